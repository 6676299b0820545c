//! `krule explain` and `krule status` with nothing but a kubeconfig.

use super::*;
use crate::standins::web::Web;

const CALLER: &str = r#"
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: caller}
    spec:
      parent: {apiVersion: $GROUP/v1, kind: Site}
      events: []
      calls:
        register: {http: {url: "URL/status/{{parent.spec.code}}", method: POST}}
      children:
        note:
          after: [calls.register]
          template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"}}
"#;
const AT_HOME: [&str; 2] = ["--system-namespace", "$NS"];

#[track_caller]
fn wait_shown(t: &Test, arguments: &[&str], part: &str) -> Output {
    wait_until(part, || run(t, arguments), |ended| ended.stdout.contains(part))
}

#[test]
fn the_controllers_error_shows_for_a_call_that_cannot_be_repeated() {
    let (t, web) = (Test::new(), Web::start());
    t.define("Site");
    let rule = CALLER.replace("URL", &web.url(""));
    let mut engine = t
        .engine()
        .with_state()
        .args(&AT_HOME)
        .args(&["--allow-calls", "127.0.0.1"])
        .rule("caller", &rule)
        .start();
    wait_shown(&t, &["status"], "caller: Running");
    let writes = engine.writes_after(|| t.apply(site("good", "{code: 200}")));
    assert!(writes.len() == 1 && writes[0].path.ends_with("/configmaps/good"), "{writes:#?}");
    let calls = web.requests().len();
    assert_shows(
        &run(&t, &["explain", "site/good"]).stdout,
        &["is probably ready", "not repeated here", "had no error"],
    );
    assert_eq!(web.requests().len(), calls);

    t.apply(site("bad", "{code: 422}"));
    let viewer = reader(&t, "sites, configmaps");
    let failed =
        wait_shown(&t, &["explain", "site/bad", "--kubeconfig", &viewer], "calls.register: failed").stdout;
    assert_shows(&failed, &["is not ready", "422", "the controller has failed on this parent since"]);
    t.write("caller.yaml", &rule);
    let tree = yaml(run(&t, &["explain", "site/bad", "--rules", "caller.yaml", "-o", "json"]).stdout);
    assert_match(&tree[0], "{verdict: not ready, controllerErrors: [{step: calls.register}]}");
    assert_shows(
        &run(&t, &["tree", "sites"]).stdout,
        &["bad   failed    calls.register: ", "422", "good  ready\n"],
    );

    // A parent of the same name is not blamed for it, even while no controller is there to say so.
    engine.kill();
    assert_shows(&run(&t, &["explain", "site/bad"]).stdout, &["422"]);
    t.delete("Site", "bad");
    t.apply(site("bad", "{code: 201}"));
    assert!(!run(&t, &["explain", "site/bad"]).stdout.contains("422"));
    engine.start();
    t.wait_for("ConfigMap", "krule-state", |state| !state["data"].to_string().contains(".failures"));
}

#[test]
fn without_a_state_the_last_warning_stands_in() {
    let (t, web) = (Test::new(), Web::start());
    t.define("Site");
    let rule = CALLER.replace("URL", &web.url("")).replace("events: []", "");
    let _engine = t.engine().args(&["--allow-calls", "127.0.0.1"]).rule("caller", &rule).start();
    t.write("caller.yaml", &rule);
    t.apply(site("bad", "{code: 422}"));
    wait_shown(&t, &["explain", "site/bad", "--rules", "caller.yaml"], "422");
}

#[test]
fn what_only_the_controller_is_denied_shows_and_what_only_the_user_is_denied_does_not_fail() {
    let t = Test::new();
    t.define("Site");
    t.apply(LOGIN);
    let role = "{kind: ClusterRole, rules: [{apiGroups: ['*'], resources: ['*'], verbs: [get, list, watch]},
        {apiGroups: ['*'], resources: [configmaps, secrets, controllerrevisions, events], verbs: ['*']}]}";
    let _engine = t.engine().with_state().args(&AT_HOME).rbac(role).rule("site", RULE).start();
    t.apply(site("a", "{}"));
    let shown = wait_shown(&t, &["explain", "site/a"], "children.web: failed").stdout;
    assert_shows(&shown, &["Forbidden", r#"cannot patch resource "deployments""#, "children.copy: ready"]);
    let shown =
        run(&t, &["explain", "site/a", "--kubeconfig", &reader(&t, "sites, configmaps, deployments")]).stdout;
    assert_shows(
        &shown,
        &["children.web: failed", "children.copy: held", "this is not checked, since you cannot"],
    );
    let shown =
        run(&t, &["tree", "site/a", "--kubeconfig", &reader(&t, "sites, configmaps, deployments")]).stdout;
    assert_shows(&shown, &["(children.copy): unknown, this is not checked"]);
}

#[test]
fn each_parent_is_explained_under_the_version_that_it_runs() {
    let t = Test::new();
    t.define("Site");
    t.apply(LOGIN);
    let rule = RULE.replace("maxReloadDeletions: 1", "rollout: {first: [{ring: canary}], soak: 1h}");
    let engine = t.engine().with_state().args(&AT_HOME).rule("site", &rule).start();
    for name in ["a", "b"] {
        t.apply(site(name, "{}"));
        t.wait("Deployment", name);
        t.patch_status("Deployment", name, rolled_out(1));
    }
    t.patch("Site", "a", "metadata: {labels: {ring: canary}}");
    engine.settle();
    engine.reload("site", rule.replace("        notes:", "        memo:").replace("port: 80", "port: 81"));
    t.wait_for("Deployment", "a", |web| web.to_string().contains("port=81"));
    wait_shown(&t, &["explain", "site/a"], "children.memo");
    let waiting = run(&t, &["explain", "site/b"]).stdout;
    assert_shows(&waiting, &["is ready", "children.notes", "since the roll-out of"]);
    assert!(!waiting.contains("yet"), "{waiting}");
}

#[test]
fn a_param_from_the_engines_flags_is_read_from_its_pod_or_named() {
    let t = Test::new();
    t.define("Site");
    t.apply(LOGIN);
    let rule =
        RULE.replace("port: 80", "port: null").replace("{{params.port}}", "{{default params.port 80}}");
    let rule = rule.replace("ready: $.self.status.readyReplicas > 0 || !$.parent.spec.strict", "");
    let engine = t
        .engine()
        .with_state()
        .args(&AT_HOME)
        .args(&["--leader-elect"])
        .set("site.port=90")
        .rule("site", &rule)
        .start();
    t.apply(site("a", "{}"));
    t.wait("Deployment", "a");
    t.patch_status("Deployment", "a", rolled_out(1));
    engine.settle();
    assert_shows(&wait_shown(&t, &["explain", "site/a"], "is ready").stdout, &["--set site.port=…"]);
    t.write("other.yaml", rule.replace("port: null", "port: null, spare: null"));
    assert_shows(
        &run(&t, &["explain", "site/a", "--rules", "other.yaml", "--set", "site.port=90"]).stdout,
        &["is ready"],
    );

    t.patch("Lease", "krule", "spec: {holderIdentity: leader_1, leaseDurationSeconds: 3600}");
    t.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}");
    t.apply("{apiVersion: v1, kind: Pod, metadata: {name: leader}, spec: {containers: [{name: krule, image: krule, args: [run, --set=site.port=90]}]}}");
    let shown = run(&t, &["explain", "site/a"]).stdout;
    assert!(shown.contains("is ready") && !shown.contains("--set") && !shown.contains("yet"), "{shown}");
    t.write("site.yaml", &rule);
    assert_eq!(run(&t, &["diff", "--rules", "site.yaml"]).stdout, "No changes for 1 parent.\n");
}

#[test]
fn status_says_when_no_leader_is_running() {
    let t = Test::new();
    t.define("Site");
    t.apply(site("a", "{}"));
    let start =
        |flags: &[&str]| t.engine().with_state().args(&AT_HOME).args(flags).rule("site", RULE).start();
    let mut engine = start(&["--leader-elect", "--lease-duration", "4s"]);
    let led = wait_shown(&t, &["status"], "site: Running");
    assert_eq!((led.code, led.stderr.as_str()), (Some(0), ""));

    engine.kill();
    let ended = wait_shown(&t, &["status"], "site: No leader");
    assert!(
        ended.code == Some(1) && ended.stdout.contains("NS/krule has not been renewed since"),
        "{ended:?}"
    );
    assert_shows(&run(&t, &["explain", "site/a"]).stdout, &["no leader is running"]);
    engine.start();
    assert_match(
        &yaml(run(&t, &["status", "--watch", "-o", "json"]).stdout),
        "rules: [{leader: {state: running}}]",
    );
    engine.terminate();
    assert_match(&yaml(run(&t, &["status", "-o", "json"]).stdout), "rules: [{leader: {state: absent}}]");

    let _alone = start(&[]);
    assert_shows(
        &wait_shown(&t, &["status"], "site: Running").stderr,
        &["cannot tell whether krule is running", "--leader-elect"],
    );
}

#[test]
fn an_engine_that_has_moved_to_other_namespaces_is_shown_once() {
    let t = Test::new();
    t.define("Site");
    t.make_namespace("$NS-other");
    let engine = || {
        t.engine()
            .with_state()
            .args(&AT_HOME)
            .args(&["--leader-elect"])
            .rule("site", RULE)
            .set("site.port=90")
    };
    let wide = engine().namespace("$NS-other").start();
    wait_shown(&t, &["status"], "in NS,NS-other");
    wide.terminate();
    let _narrow = engine().start();
    let ended = wait_shown(&t, &["status"], "in NS)");
    assert!(ended.code == Some(0) && !ended.stdout.contains("NS-other"), "{ended:?}");

    t.write("next.yaml", RULE.replace("params: {port: 80}", "").replace("{{params.port}}", "80"));
    let ended = run(&t, &["diff", "--rules", "next.yaml"]);
    assert!(ended.code == Some(1) && ended.stderr.contains("runs with `--set site.port`"), "{ended:?}");
}
