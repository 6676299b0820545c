//! The five examples that act on objects which are not theirs. Each has only the roles that `krule rbac` derives.

use jiff::{Timestamp, ToSpan};

use super::*;

const CHORES: [&str; 5] = ["reloader", "replicator", "secret-generator", "janitor", "downscaler"];

fn annotate(t: &Test, kind: &str, name: &str, key: &str, value: Option<&str>) -> Value {
    t.patch(kind, name, json!({"metadata": {"annotations": {format!("example.com/{key}"): value}}}))
}

#[track_caller]
fn assert_restart_is_quiet(engine: &mut Engine) {
    engine.settle();
    engine.kill();
    let before = engine.proxy.writes().len();
    engine.start();
    engine.settle();
    let writes = engine.proxy.writes().split_off(before);
    assert!(writes.is_empty(), "{writes:#?}");
}

/// Returns hours in Berlin that are open now, or that open in two hours.
fn uptime(is_open: bool) -> String {
    let from_now =
        |hours: i32| (Timestamp::now() + hours.hours()).in_tz("Europe/Berlin").unwrap().strftime("%H:%M");
    format!("Mon-Sun {}-{} Europe/Berlin", from_now(if is_open { -2 } else { 2 }), from_now(4))
}

fn pods_of(t: &Test, name: &str) -> Value {
    t.get("Deployment", name)["spec"]["template"].take()
}

#[test]
fn the_reloader_restarts_for_a_change_of_content_and_for_nothing_else() {
    let t = Test::new();
    let builder = example(&t, "reloader").least_privilege();
    let mut pods = pods_of(&t, "api");
    let mut engine = builder.start();
    assert_restart_is_quiet(&mut engine);
    assert_eq!(pods_of(&t, "api"), pods);
    for (kind, change) in [("ConfigMap", "data: {LOG_LEVEL: debug}"), ("Secret", "stringData: {token: new}")]
    {
        assert_eq!(
            engine
                .writes_after(|| t.patch(kind, "api", change))
                .iter()
                .filter(|it| it.is("*", "/deployments"))
                .count(),
            1
        );
        assert_ne!(std::mem::replace(&mut pods, pods_of(&t, "api")), pods);
    }
    assert_restart_is_quiet(&mut engine);
    engine.kill();
    t.patch("ConfigMap", "api", "data: {LOG_LEVEL: warn}");
    engine.start();
    t.wait_for("Deployment", "api", |api| api["spec"]["template"] != pods);
    engine.assert_quiet(|| {
        annotate(&t, "Deployment", "api", "reload", None);
        engine.settle();
        t.patch("ConfigMap", "api", "data: {LOG_LEVEL: error}");
    });
}

#[test]
fn the_reloader_makes_no_revision_for_a_missing_or_a_new_reference() {
    let t = Test::with_workloads();
    let engine = example(&t, "reloader").start();
    let assert_revisions = |count: usize| {
        engine.settle();
        t.wait_for("Deployment", "api", |api| {
            api["status"]["observedGeneration"] == api["metadata"]["generation"]
        });
        assert_eq!(t.list("ReplicaSet").len(), count);
    };
    assert_revisions(1);
    t.delete("Secret", "api");
    t.wait_event("Deployment", "api", "MissingReference");
    assert_revisions(1);
    t.create("{apiVersion: v1, kind: Secret, metadata: {name: api}, stringData: {token: another}}");
    assert_revisions(2);

    t.create("{apiVersion: v1, kind: Secret, metadata: {name: more}, stringData: {a: b}}");
    let before = pods_of(&t, "api");
    t.patch("Deployment", "api", "spec: {template: {spec: {containers: [{name: api, image: 'api:2', envFrom: [{secretRef: {name: more}}]}]}}}");
    assert_revisions(3);
    t.kubectl(&["-n", "$NS", "rollout", "undo", "deployment/api"]);
    assert_revisions(3);
    assert_eq!(pods_of(&t, "api"), before);
}

#[test]
fn the_htpasswd_line_follows_a_password_that_is_changed_by_hand() {
    let t = Test::new();
    let engine = example(&t, "secret-generator").start();
    t.wait_for("Secret", "login", |login| login["data"]["auth"].is_string());
    let by_hand: [&dyn Fn(&str) -> Value; 2] = [
        &|password| t.patch("Secret", "login", json!({"stringData": {"password": password}})),
        &|password| {
            t.apply_as("person", json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": password}}))
        },
    ];
    for (change, password) in by_hand.into_iter().rev().zip(["my-own-password", "another-password"]) {
        change(password);
        engine.settle();
        let login = t.get("Secret", "login");
        assert_eq!(secret_text(&login, "password"), password);
        assert!(bcrypt::verify(password, secret_text(&login, "auth").split_once(':').unwrap().1).unwrap());
    }
}

#[test]
fn the_replicator_removes_the_copies_of_a_secret_that_is_replaced() {
    let t = Test::private();
    let _engine = example(&t, "replicator").all_namespaces().start();
    wait_until(
        "a copy",
        || t.list_in("*", "Secret", "krule.dev/rule=replicator").len(),
        |copies| *copies > 0,
    );
    let plain = t.write(
        "plain.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: licence, namespace: vault}\nstringData: {a: b}",
    );
    t.kubectl(&["replace", "-f", plain.to_str().unwrap()]);
    let copies = || t.list_in("*", "Secret", "krule.dev/parent=vault.licence");
    wait_until("the copies to go", copies, Vec::is_empty);
}

#[test]
fn the_secret_generator_fills_missing_keys_once_and_rotates_only_those() {
    let t = Test::new();
    let mut engine = example(&t, "secret-generator").least_privilege().start();
    let check = |secret: &Value| {
        let auth = secret_text(secret, "auth");
        assert!(
            bcrypt::verify(secret_text(secret, "password"), auth.strip_prefix("admin:").unwrap()).unwrap()
        );
        assert_eq!((secret_text(secret, "pin").as_str(), secret_text(secret, "token").len()), ("1234", 32));
        t.assert_serves_tls(secret, "tls.crt");
    };
    let generated = ["token", "password", "auth", "tls.key", "tls.crt"];
    let wait_new = |old: &Value, keys: &[&str]| {
        let is_new = |secret: &Value, key: &str| {
            secret["data"][key].is_string() && secret["data"][key] != old["data"][key]
        };
        t.wait_for("Secret", "login", |secret| keys.iter().all(|key| is_new(secret, key)))
    };
    let first = wait_new(&Value::Null, &generated);
    check(&first);
    assert_restart_is_quiet(&mut engine);

    t.patch("Secret", "login", "data: {tls.key: null, auth: null}");
    let mended = wait_new(&first, &["tls.key", "tls.crt", "auth"]);
    check(&mended);
    assert_eq!(
        [&mended["data"]["token"], &mended["data"]["password"]],
        [&first["data"]["token"], &first["data"]["password"]]
    );
    annotate(&t, "Secret", "login", "rotate-after", Some("3s"));
    let rotated = wait_new(&mended, &generated);
    check(&wait_new(&rotated, &generated));
    assert!(!engine.log_text().contains(&secret_text(&rotated, "token")));
}

#[test]
fn the_janitor_deletes_on_time_and_spares_what_it_cannot_read() {
    let t = Test::new();
    let mut engine = example(&t, "janitor").least_privilege().build();
    let make = |name: &str, ttl: &str| {
        let metadata = json!({"name": name, "annotations": {"example.com/ttl": ttl}});
        t.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
    };
    make("older", "0s");
    let kept = [("forever", "forever"), ("mistyped", "1 s"), ("negative", "-1d"), ("unitless", "0")];
    kept.iter().for_each(|(name, ttl)| _ = make(name, ttl));
    engine.start();
    (0..12).for_each(|number| _ = make(&format!("expired{number}"), "0s"));
    let made: Timestamp =
        make("soon", "2s")["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
    t.wait_gone("ConfigMap", "soon");
    assert!(Timestamp::now() >= made + 2.seconds());
    t.wait_event("ConfigMap", "mistyped", "InvalidTTL");
    engine.settle();
    let left = t
        .list("ConfigMap")
        .into_iter()
        .filter(|map| map["metadata"]["annotations"]["example.com/ttl"].is_string());
    let left: Vec<Value> = left.map(|map| map["metadata"]["name"].clone()).collect();
    assert_eq!(left, ["forever", "mistyped", "negative", "older", "scratch", "unitless"]);
    assert!(engine.proxy.find("PATCH", "/configmaps").iter().all(|patch| patch.path.ends_with("/older")));
    assert_eq!(t.krule(&["approve", "janitor", "-n", "$NS", "--kind", "ConfigMap", "--yes"]).code, Some(0));
    t.wait_gone("ConfigMap", "older");
}

#[test]
fn the_downscaler_gives_back_the_replicas_that_were_last_asked_for() {
    let t = Test::new();
    let builder = example(&t, "downscaler").least_privilege();
    annotate(&t, "Deployment", "staging", "uptime", Some(&uptime(false)));
    let mut engine = builder.start();
    t.wait_match("Deployment", "staging", "spec: {replicas: 0}");
    assert_restart_is_quiet(&mut engine);
    annotate(&t, "Deployment", "staging", "uptime", Some(&uptime(true)));
    t.wait_match("Deployment", "staging", "spec: {replicas: 5}");

    annotate(&t, "Deployment", "staging", "uptime", Some(&uptime(false)));
    t.wait_match("Deployment", "staging", "spec: {replicas: 0}");
    t.kubectl(&["scale", "-n", "$NS", "deployment/staging", "--replicas=7"]);
    t.wait_match("Deployment", "staging", "spec: {replicas: 0}");
    engine.kill();
    annotate(&t, "Deployment", "staging", "uptime", None);
    engine.start();
    t.wait_match(
        "Deployment",
        "staging",
        "{metadata: {annotations: null, finalizers: null}, spec: {replicas: 7}}",
    );
}

/// The replicator sees every namespace, so this has a cluster of its own.
#[test]
fn all_five_work_together_in_one_process() {
    let t = Test::private();
    let mut builder = t.engine().all_namespaces();
    for name in CHORES {
        apply_objects(&t, name);
        builder = builder
            .rule(name, std::fs::read_to_string(project_path(format!("examples/{name}/rule.yaml"))).unwrap());
    }
    annotate(&t, "Deployment", "staging", "uptime", Some(&uptime(true)));
    let mut engine = builder.least_privilege().start();
    let copies = || {
        Value::from_iter(
            t.list_in("*", "Secret", "krule.dev/rule=replicator")
                .iter()
                .map(|it| it["metadata"]["namespace"].clone()),
        )
    };
    wait_until("the copies", copies, |found| *found == json!(["team-blue", "team-red"]));
    annotate(&t, "Namespace", "team-closed", "accept-from", Some("vault"));
    t.wait("Secret", "team-closed/licence");

    // One Secret is generated and copied, and one Deployment is both reloaded and scaled.
    annotate(&t, "Secret", "vault/licence", "passwords", Some("token"));
    let copy = t.wait_for("Secret", "team-red/licence", |copy| copy["data"]["token"].is_string());
    assert_eq!(copy["data"], t.get("Secret", "vault/licence")["data"]);
    let pods = pods_of(&t, "api");
    annotate(&t, "Deployment", "api", "uptime", Some(&uptime(false)));
    annotate(&t, "Secret", "api", "passwords", Some("extra"));
    t.wait_for("Deployment", "api", |api| api["spec"]["replicas"] == 0 && api["spec"]["template"] != pods);
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: draft, annotations: {example.com/ttl: 1s}}}");
    t.wait_gone("ConfigMap", "draft");
    assert_restart_is_quiet(&mut engine);

    annotate(&t, "Deployment", "api", "uptime", None);
    t.wait_match("Deployment", "api", "spec: {replicas: 1}");
    annotate(&t, "Secret", "vault/licence", "copy-to-labels", Some("{tier: web}"));
    wait_until("the selected copy", copies, |found| *found == json!(["team-red"]));
    t.patch(
        "Secret",
        "vault/licence",
        "metadata: {annotations: {example.com/copy-to: null, example.com/copy-to-labels: null}}",
    );
    t.wait_match("Secret", "vault/licence", "metadata: {finalizers: null}");
    assert_eq!(copies(), json!([]));
    engine.assert_never_forbidden();
}
