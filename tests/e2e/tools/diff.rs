use super::*;
use crate::standins::web::Web;

/// Also asserts that nothing was written.
#[track_caller]
fn diff(t: &Test, rule: &str, arguments: &[&str]) -> Output {
    t.write("next.yaml", rule);
    let proxy = t.proxy();
    let common = ["diff", "--rules", "next.yaml", "--kubeconfig", proxy.kubeconfig().to_str().unwrap()];
    let ended = t.krule(&[&common[..], &["--system-namespace", "$NS"], arguments].concat());
    assert!(proxy.writes().is_empty(), "{:#?}", proxy.writes());
    Output { stdout: ended.stdout.replace(&t.namespace, "NS"), ..ended }
}

#[test]
fn an_edit_is_grouped_and_its_restarts_and_deletions_are_called_out() {
    let t = converged(&[("a", "{notes: true}"), ("b", "{notes: true}"), ("c", "{}"), ("d", "{}")]);
    let same = diff(&t, RULE, &[]);
    assert_eq!((same.code, same.stdout.as_str()), (Some(0), "No changes for 4 parents.\n"), "{same:?}");

    let extra = "    extra: {when: \"$.parent.metadata.name == 'd'\", template: {apiVersion: v1, kind: Service, \
        metadata: {name: extra}, spec: {ports: [{port: 80}]}}}\n";
    let edited = format!("{}    {extra}", RULE.replace("when: $.parent.spec.notes", "when: false"));
    let ended = diff(&t, &edited, &["--set", "site.port=90"]);
    assert_eq!(ended.code, Some(1), "{ended:?}");
    insta::assert_snapshot!(ended.stdout + &ended.stderr);
    assert_shows(&diff(&t, RULE, &["--set", "site.port=90", "--all"]).stdout, &["  NS/d\n"]);

    let scaled = diff(&t, &RULE.replace("replicas: 1", "replicas: 2"), &[]).stdout;
    assert!(scaled.contains("+   replicas: 2") && !scaled.contains("RESTARTS"), "{scaled}");
    let elsewhere = diff(&t, &edited, &["-n", "default"]);
    assert_eq!((elsewhere.code, elsewhere.stdout.as_str()), (Some(0), "No changes for 0 parents.\n"));
}

#[test]
fn what_the_server_would_refuse_or_recreate_is_shown() {
    let t = converged(&[("a", "{}"), ("b", "{}")]);
    let relabelled = RULE.replace("{site: ", "{place: ");
    let ended = diff(&t, &relabelled, &[]);
    assert_shows(
        &ended.stdout,
        &["! FAIL on 2 × Site (site, children.web)", "field is immutable", "2 failing"],
    );

    let uid = t.uid("Deployment", "a");
    let ended = diff(
        &t,
        &relabelled.replace("        web:\n", "        web:\n          onImmutable: recreate\n"),
        &[],
    );
    assert_shows(&ended.stdout, &["± RECREATE 2 × Deployment (site, children.web)  RESTARTS PODS"]);
    assert_eq!(t.uid("Deployment", "a"), uid);

    let mistaken = diff(&t, &RULE.replace("replicas: 1", "replica: 1"), &[]);
    assert_eq!((mistaken.code, mistaken.stdout.as_str()), (Some(1), ""));
    assert_shows(&mistaken.stderr, &["did you mean `replicas`?"]);
}

#[test]
fn a_secret_shows_as_changed_but_only_on_request_as_it_is() {
    let t = converged(&[("a", "{}")]);
    t.patch("Secret", "login", "stringData: {password: hunter-three}");
    let masked = diff(&t, RULE, &[]).stdout;
    assert_shows(&masked, &["*** (before)", "*** (after)"]);
    assert!(!masked.contains("aHVudGVy"), "{masked}");
    assert_shows(&diff(&t, RULE, &["--show-secrets"]).stdout, &["aHVudGVyLXR3bw==", "aHVudGVyLXRocmVl"]);
}

#[test]
fn only_read_only_calls_are_made_and_a_new_namespace_can_be_filled() {
    let (t, web) = (converged(&[("a", "{}")]), Web::start());
    let rule = r#"
        apiVersion: krule.dev/v1
        kind: Rule
        metadata: {name: caller}
        spec:
          parent: {apiVersion: $GROUP/v1, kind: Site}
          calls:
            look: {http: {url: URL/look}, readOnly: true}
            act: {http: {url: URL/act, method: POST}}
          children:
            home: {template: {apiVersion: v1, kind: Namespace, metadata: {name: $NS-new}}}
            seen:
              after: [children.home]
              template: {apiVersion: v1, kind: ConfigMap, metadata: {name: seen, namespace: $NS-new},
                         data: {target: "{{calls.look.result.body.target}}"}}
            done: {after: [calls.act], template: {apiVersion: v1, kind: ConfigMap, metadata: {name: done}}}
    "#;
    let ended = diff(&t, &rule.replace("URL", &web.url("")), &["--allow-calls", "127.0.0.1"]);
    assert_shows(
        &ended.stdout,
        &["+ create ConfigMap NS-new/seen", "target: /look", "2 to create, 1 to get a finalizer."],
    );
    assert_shows(&ended.stderr, &["calls.act is not `readOnly`", "children.done is held"]);
    assert_match(&web.requests().into(), "[{target: /look}]");
}

#[test]
fn an_unreachable_cluster_is_no_finding() {
    let t = Test::new();
    t.write("site.yaml", RULE);
    let proxy = t.proxy();
    proxy.cut();
    let ended =
        t.krule(&["diff", "--rules", "site.yaml", "--kubeconfig", proxy.kubeconfig().to_str().unwrap()]);
    assert!(ended.code == Some(2) && ended.stderr.contains("cannot reach the API server"), "{ended:?}");
}
