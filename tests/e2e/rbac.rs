//! `krule rbac`: what it prints, that the engine runs on just that, and `spec.serviceAccount`.

use std::collections::BTreeSet;

use crate::support::*;

/// One line for each thing that the roles allow: `NAMESPACE VERB RESOURCE[.GROUP][#NAME]`, with `*` for the cluster.
pub fn permissions(objects: &[Value]) -> BTreeSet<String> {
    let texts =
        |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap_or(vec![String::new()]);
    let mut lines = BTreeSet::new();
    for role in objects.iter().filter(|object| object["kind"] == "Role" || object["kind"] == "ClusterRole") {
        let namespace = role["metadata"]["namespace"].as_str().unwrap_or("*");
        for rule in role["rules"].as_array().unwrap() {
            let [groups, resources, names, verbs] =
                ["apiGroups", "resources", "resourceNames", "verbs"].map(|key| texts(&rule[key]));
            for (group, resource) in pairs(&groups, &resources) {
                for (name, verb) in pairs(&names, &verbs) {
                    let target = format!("{}#{name}", format!("{resource}.{group}").trim_end_matches('.'));
                    lines.insert(format!("{namespace} {verb} {}", target.trim_end_matches('#')));
                }
            }
        }
    }
    lines
}

fn pairs<'a>(left: &'a [String], right: &'a [String]) -> impl Iterator<Item = (&'a String, &'a String)> {
    left.iter().flat_map(move |one| right.iter().map(move |other| (one, other)))
}

/// The same, from lines whose verbs are joined by commas.
fn expected(lines: &str) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for line in lines.lines().filter(|line| !line.trim().is_empty()) {
        let [namespace, verbs, target] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        all.extend(verbs.split(',').map(|verb| format!("{namespace} {verb} {target}")));
    }
    all
}

/// Runs `krule rbac` with no cluster to ask, and for the rules alone unless the arguments name a state.
pub fn offline(arguments: &[&str]) -> Output {
    let has_state = arguments.iter().any(|argument| argument.starts_with("--state"));
    output(krule().arg("rbac").args(arguments).args((!has_state).then_some("--state=none")))
}

#[track_caller]
pub fn objects_of(output: &Output) -> Vec<Value> {
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    yaml_all(&output.stdout)
}

const RECORD: &str = "controllerrevisions.apps#krule-rule-r";

fn rule(spec: &str) -> String {
    json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": "r"}, "spec": yaml(spec)})
        .to_string()
}

fn for_spec(spec: &str, arguments: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rule(spec)).unwrap();
    offline(&[&["--rules", file.path().to_str().unwrap()], arguments].concat())
}

#[test]
fn the_nats_rule_gets_exactly_what_it_uses() {
    let printed = offline(&["--rules", "rules/nats.yaml", "--set", "nats.namespace=events"]);
    let wanted = "
        * get,list,watch,patch eventbus.argoproj.io
        * patch eventbus/status.argoproj.io
        * update eventbus/finalizers.argoproj.io
        * list,watch eventsources.argoproj.io
        * list,watch sensors.argoproj.io
        * get,list,watch,create,patch,delete services
        * get,list,watch,create,patch,delete configmaps
        * get,list,watch,create,patch,delete secrets
        * get,list,watch,create,patch,delete statefulsets.apps
        * get,list,delete persistentvolumeclaims
        * create,patch events
        * get,create,delete controllerrevisions.apps
        default list,watch controllerrevisions.apps
        default patch controllerrevisions.apps#krule-rule-nats";
    assert_eq!(permissions(&objects_of(&printed)), expected(wanted));
    assert_eq!(printed.stderr, "");
}

#[test]
fn the_engine_gets_its_state_by_default_and_what_rule_objects_need_if_asked() {
    let state = "krule get,create,patch configmaps#krule-state\nkrule create,patch events";
    let printed = objects_of(&output(krule().args(["rbac", "--rules", "examples/hello"])));
    assert!(permissions(&printed).into_iter().filter(|line| line.starts_with("krule ")).eq(expected(state)));
    let wanted = "
        * get,create,patch customresourcedefinitions.apiextensions.k8s.io#rules.krule.dev
        * get,create,patch customresourcedefinitions.apiextensions.k8s.io#libraries.krule.dev
        * list,watch libraries.krule.dev
        * list,watch,patch rules.krule.dev
        * patch rules/status.krule.dev
        default create,patch events
        krule create,patch events
        krule get,create,patch,delete configmaps";
    assert_eq!(permissions(&objects_of(&output(krule().args(["rbac", "--rule-objects"])))), expected(wanted));
}

#[test]
fn each_part_of_a_rule_asks_for_no_more_than_it_needs() {
    // A spec beside a Pod as parent, the flags, what it adds to reading Pods, and part of the warning.
    let cases: &[(&str, &[&str], &str, &str)] = &[
        ("patches: {p: {target: parent, onDelete: keep, fields: {metadata: {labels: {a: b}}}}}", &[], "* patch pods", ""),
        (
            "patches: {p: {target: parent, fields: {metadata: {labels: {a: b}}}}}",
            &[],
            "* patch pods\n * get,list,watch,create,patch,delete controllerrevisions.apps",
            "",
        ),
        (
            "patches: {p: {target: {apiVersion: v1, kind: Secret, namespace: a, name: s}, force: true, fields: {}}}",
            &[],
            "* patch pods\n * get,list,watch,create,patch,delete controllerrevisions.apps\n a patch secrets#s\n a get,list,watch,create,delete secrets",
            "",
        ),
        (
            "calls: {c: {once: true, http: {url: 'http://a'}}}",
            &[],
            "* patch pods\n * get,list,watch,create,patch,delete controllerrevisions.apps\n * get,create,delete secrets",
            "",
        ),
        (
            "patches: {p: {target: {apiVersion: v1, kind: Secret, namespace: a, name: s}, onDelete: keep, fields: {}}}",
            &[],
            "a get,patch secrets#s\n a list,watch secrets",
            "",
        ),
        (
            "deletes: {d: {target: parent}}",
            &[],
            "* patch,delete pods\n default get controllerrevisions.apps#krule-deletes-r",
            "",
        ),
        ("lookups: {unread: {apiVersion: v1, kind: Secret, name: a}}", &[], "", ""),
        (
            "params: {ns: a}
             vars: {ns: '{{params.ns}}-system'}
             lookups: {s: {apiVersion: v1, kind: Secret, namespace: '{{vars.ns}}', name: x}}
             checks: {c: {require: $.lookups.s}}",
            &["--set", "r.ns=b"],
            "b-system get,list,watch secrets",
            "",
        ),
        (
            "lookups: {s: {each: [a, b], apiVersion: v1, kind: Secret, namespace: '{{item}}'}}
             checks: {c: {require: $.lookups.s}}",
            &[],
            "a list,watch secrets\n b list,watch secrets",
            "",
        ),
        (
            "lookups: {seed: {apiVersion: v1, kind: Secret, namespace: a, name: seed}}
             vars: {seed: '{{lookups.seed.data.x}}'}
             children: {c: {onDelete: orphan, template: {apiVersion: v1, kind: ConfigMap, metadata: {name: c},
               data: {x: {$once: '{{default vars.seed (random 8)}}'}}}}}",
            &[],
            "a get secrets#seed\n * get,list,watch,create,patch configmaps\n * patch pods",
            "",
        ),
        (
            "lookups: {seed: {apiVersion: v1, kind: Secret, namespace: a, name: seed}}
             children: {c: {owns: {a: b}, template: {apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: b},
               data: {x: {$once: '{{default lookups.seed.type (random 8)}}'}, z: '{{lookups.seed.type}}'}}}}",
            &[],
            "a get,list,watch secrets\n b get,list,watch,create,patch,delete configmaps\n * patch pods
             * get,create,delete controllerrevisions.apps",
            "",
        ),
        (
            "children: {c: {template: {apiVersion: v1, kind: Service, metadata: {name: c, namespace: a}}}}",
            &[],
            "* list,watch services\n a get,create,patch,delete services\n * patch pods\n * update pods/finalizers
             * get,create,delete controllerrevisions.apps",
            "",
        ),
        ("status: {fields: {a: b}}", &[], "* patch pods/status", ""),
        (
            "retired: {old: {apiVersion: batch/v1, kind: Job}}",
            &[],
            "* get,list,watch,patch,delete jobs.batch\n * patch pods",
            "",
        ),
        (
            "lookups: {s: {apiVersion: v1, kind: Secret, namespace: b, name: x}}
             checks: {c: {require: $.lookups.s}}",
            &["-n", "a"],
            "",
            "lookups.s uses a namespace that is left out: add `-n b`",
        ),
        (
            "lookups: {nodes: {apiVersion: v1, kind: Node}}
             checks: {c: {require: $.lookups.nodes}}",
            &["-n", "a"],
            "* list,watch nodes",
            "needs a ClusterRole despite `-n`",
        ),
        ("{}", &["--leader-elect", "--state", "s"], "krule get,create,patch leases.coordination.k8s.io#krule\n krule get,create,patch configmaps#s\n krule create,patch events", ""),
    ];
    for (part, arguments, added, warning) in cases {
        let mut spec = yaml(format!("             {part}"));
        spec["parent"] = json!({"apiVersion": "v1", "kind": "Pod"});
        spec["events"] = json!([]);
        let printed = for_spec(&spec.to_string(), arguments);
        let parents = if arguments.contains(&"-n") { "a" } else { "*" };
        // A grant for every ControllerRevision covers the record's too.
        let verbs = if added.contains("* get,create,delete controllerrevisions") {
            "patch"
        } else {
            "get,create,patch"
        };
        let home = if parents == "*" { "default" } else { parents };
        let mut wanted = expected(&format!("{parents} get,list,watch pods\n{added}"));
        if !added.contains("create,patch,delete controllerrevisions") {
            wanted.extend(expected(&format!("{home} {verbs} {RECORD}")));
        }
        if !spec["params"].is_null() {
            wanted.extend(expected(&format!("{home} get,create,patch secrets#krule-key-r")));
        }
        if ["children", "deletes", "retired"].iter().any(|section| !spec[section].is_null()) {
            wanted.extend(expected(&format!("{home} list,watch controllerrevisions.apps")));
        }
        assert_eq!(permissions(&objects_of(&printed)), wanted, "{part}");
        assert!(
            printed.stderr.contains(warning) && printed.stderr.is_empty() == warning.is_empty(),
            "{printed:?}"
        );
    }
}

#[test]
fn roles_and_bindings_as_children_get_the_narrowest_right_to_grant() {
    let granting = |children: Value| {
        let printed = for_spec(
            &json!({"parent": {"apiVersion": "v1", "kind": "Node"}, "children": children}).to_string(),
            &[],
        );
        let all = permissions(&objects_of(&printed));
        assert!(all.contains("default create events") && !all.contains("* create events"), "{all:#?}");
        let granting = all
            .into_iter()
            .filter(|line| [" bind ", " escalate ", " pods"].iter().any(|part| line.contains(part)));
        (
            granting.map(|line| line.replace(".rbac.authorization.k8s.io", "")).collect::<Vec<_>>(),
            printed.stderr,
        )
    };
    let child = |kind: &str, key: &str, value: Value| {
        let metadata = json!({"name": "{{parent.metadata.name}}", "namespace": "a"});
        json!({"template": {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata, key: value}})
    };
    let role = |verb: &str| {
        child("Role", "rules", json!([{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]))
    };
    let binding =
        |kind: &str, name: &str| child("RoleBinding", "roleRef", json!({"kind": kind, "name": name}));

    let held = json!({"role": role("get"), "binding": binding("Role", "{{children.role.metadata.name}}")});
    assert_eq!(granting(held), (vec!["a get pods".into()], String::new()));
    assert_eq!(
        granting(json!({"binding": binding("ClusterRole", "view")})),
        (vec!["a bind clusterroles#view".into()], String::new())
    );
    for open in [role("*"), role("{{parent.metadata.labels.verb}}")] {
        let (granted, warning) = granting(json!({"role": open}));
        assert_eq!(granted, ["a escalate roles"]);
        assert!(warning.contains("children.role needs `escalate`"), "{warning}");
    }
    let (granted, warning) = granting(json!({"binding": binding("Role", "{{parent.metadata.name}}")}));
    assert_eq!(granted, ["a bind roles"]);
    assert!(warning.contains("`bind` on every Role"), "{warning}");
}

#[test]
fn plurals_come_from_a_crd_or_the_cluster_and_are_never_guessed() {
    let t = Test::new();
    t.define_with("Mouse", |spec| spec["names"]["plural"] = json!("mice"));
    let file = t.write("rule.yaml", rule("{parent: {apiVersion: $GROUP/v1, kind: Mouse}, events: []}"));
    let file = file.to_str().unwrap();
    let wanted =
        expected(&t.expand(format!("* get,list,watch mice.$GROUP\ndefault get,create,patch {RECORD}")));

    let unknown = offline(&["--rules", file]);
    assert_eq!((unknown.code, unknown.stdout.as_str()), (Some(2), ""));
    assert!(unknown.stderr.contains("Mouse") && unknown.stderr.contains("--crds"), "{}", unknown.stderr);

    assert_eq!(permissions(&objects_of(&t.krule(&["rbac", "--state=none", "--rules", file]))), wanted);
    let crd = t.write("crd.yaml", t.get("CustomResourceDefinition", "mice.$GROUP"));
    let listed = objects_of(&offline(&["--rules", file, "--crds", crd.to_str().unwrap(), "-o", "json"]));
    assert_eq!(permissions(listed[0]["items"].as_array().unwrap()), wanted);

    let broken = t.write("broken.yaml", rule("{parent: {kind: Pod}}"));
    let refused = offline(&["--rules", "rules/nats.yaml", "--rules", broken.to_str().unwrap()]);
    assert_eq!(
        (refused.code, refused.stdout.as_str()),
        (Some(1), ""),
        "half a set of roles is worse than none"
    );
}

#[test]
fn built_in_plurals_and_scopes_agree_with_the_server() {
    let t = Test::new();
    let get = |path: &str| t.request("GET", path, "application/json", Value::Null).ok();
    let groups = get("/apis")["groups"].as_array().unwrap().clone();
    let versions = groups.iter().map(|group| group["preferredVersion"]["groupVersion"].as_str().unwrap());
    let is_built_in = |version: &&str| version.contains(".k8s.io/") || !version.contains('.');
    let (mut lookups, mut wanted) =
        (json!({}), format!("a get,list,watch pods\na get,create,patch {RECORD}\n"));
    for version in versions.filter(is_built_in).chain(["v1"]) {
        let root = if version == "v1" { "api" } else { "apis" };
        for resource in get(&format!("/{root}/{version}"))["resources"].as_array().unwrap() {
            if resource["verbs"].as_array().unwrap().contains(&json!("watch")) {
                let (plural, group) =
                    (resource["name"].as_str().unwrap(), version.rsplit_once('/').unwrap_or_default().0);
                let step = format!("l{}", wanted.len());
                lookups[step] = json!({"apiVersion": version, "kind": resource["kind"]});
                let extent = if resource["namespaced"] == true { "a" } else { "*" };
                wanted +=
                    &format!("{extent} list,watch {}\n", format!("{plural}.{group}").trim_end_matches('.'));
            }
        }
    }
    let after: Vec<_> = lookups.as_object().unwrap().keys().map(|step| format!("lookups.{step}")).collect();
    assert!(after.len() > 50);
    let spec = json!({"parent": {"apiVersion": "v1", "kind": "Pod"}, "events": [], "lookups": lookups, "checks": {"all": {"require": true, "after": after}}});
    assert_eq!(permissions(&objects_of(&for_spec(&spec.to_string(), &["-n", "a"]))), expected(&wanted));
}

/// Applies what `krule rbac` prints, bindings and all, and returns a token for the engine's account.
fn install(t: &Test, arguments: &[&str]) -> (Vec<Value>, String) {
    t.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: engine}}");
    let objects = objects_of(
        &t.krule(&[&["rbac", "--state=none", "--service-account", "$NS/engine"], arguments].concat()),
    );
    objects.iter().for_each(|object| _ = t.apply(object));
    t.wait_for_roles();
    (objects, t.token("engine"))
}

#[test]
fn a_confined_engine_runs_on_roles_alone_where_owner_references_are_policed() {
    let t = Test::private_with(Options {
        controllers: Controllers::None,
        api_server_flags: vec!["--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into()],
        ..Options::default()
    });
    t.define("Widget");
    t.make_namespace("$NS-b");
    t.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: nodes},
        rules: [{apiGroups: [''], resources: [nodes], verbs: [get]}]}",
    );
    let text = rule(
        "
        parent: {apiVersion: $GROUP/v1, kind: Widget}
        lookups:
          seed: {apiVersion: v1, kind: Secret, name: seed, optional: true}
        children:
          near:
            when: $.parent.spec.near
            adopt: true
            template:
              {apiVersion: v1, kind: ConfigMap, metadata: {name: near}, data: {x: {$once: '{{default lookups.seed.type (random 8)}}'}}}
          far:
            template: {apiVersion: v1, kind: ServiceAccount, metadata: {name: far, namespace: $NS-b}}
          role:
            template:
              apiVersion: rbac.authorization.k8s.io/v1
              kind: Role
              metadata: {name: '{{parent.metadata.name}}'}
              rules: [{apiGroups: [''], resources: [pods/log], verbs: [get]}]
          binding:
            after: [children.role]
            template:
              apiVersion: rbac.authorization.k8s.io/v1
              kind: RoleBinding
              metadata: {name: '{{parent.metadata.name}}'}
              roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: '{{parent.metadata.name}}'}
              subjects: [{kind: ServiceAccount, name: far, namespace: $NS-b}]
          nodes:
            template:
              apiVersion: rbac.authorization.k8s.io/v1
              kind: RoleBinding
              metadata: {name: nodes}
              roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodes}
              subjects: [{kind: ServiceAccount, name: far, namespace: $NS-b}]
        status:
          fields: {ready: '{{ready}}'}",
    );
    t.write("r.yaml", &text);
    let (objects, token) = install(&t, &["--rules", "r.yaml", "-n", "$NS", "-n", "$NS-b"]);
    assert!(objects.iter().all(|object| object["kind"] == "Role" || object["kind"] == "RoleBinding"));
    let engine = t.engine().rule("r", &text).namespace("$NS-b").token(&token).start();

    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: near}}");
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}, spec: {near: true}}");
    t.wait_match("Widget", "a", "status: {ready: true}");
    t.wait_match("ConfigMap", "near", "metadata: {ownerReferences: [{name: a, blockOwnerDeletion: true}]}");
    assert!(
        t.exists("RoleBinding", "a")
            && t.exists("RoleBinding", "nodes")
            && t.exists("ServiceAccount", "$NS-b/far")
    );
    t.wait_event("Widget", "a", "Created");
    t.patch("Widget", "a", "spec: {near: false}");
    t.wait_gone("ConfigMap", "near");
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert!(!t.exists("ServiceAccount", "$NS-b/far"));
    engine.assert_never_forbidden();
}

#[test]
fn a_rule_acts_as_its_service_account_in_reads_and_writes() {
    let t = Test::new();
    t.define("Widget");
    t.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: tenant}}");
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: private}, stringData: {a: b}}");
    let spec = "
        serviceAccount: {namespace: $NS, name: tenant}
        parent: {apiVersion: $GROUP/v1, kind: Widget}
        children:
          copy:
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: copy}, data: {a: constant}}
        status:
          fields: {reason: '{{error.reason}}', message: '{{error.message}}', ready: '{{ready}}'}";
    t.write("r.yaml", rule(spec));
    let (objects, token) = install(&t, &["--rules", "r.yaml", "-n", "$NS"]);
    let bound = |account: &str| {
        let bindings = objects.iter().filter(|object| object["subjects"][0]["name"] == account);
        let roles = bindings
            .flat_map(|binding| objects.iter().filter(|role| role["metadata"] == binding["metadata"]));
        permissions(&roles.cloned().collect::<Vec<_>>())
    };
    assert_eq!(bound("engine"), expected(&t.expand("$NS impersonate serviceaccounts#tenant")));
    assert!(bound("tenant").contains(&t.expand("$NS create configmaps")));

    let engine = t.engine().rule("r", rule(spec)).token(&token).start();
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}}");
    t.wait_match("Widget", "a", "status: {ready: true}");
    t.wait_event("Widget", "a", "Created");
    engine.assert_never_forbidden();
    engine.kill();

    // Even an engine that may do everything lends the rule nothing.
    let prying = format!(
        "{spec}
        lookups: {{private: {{apiVersion: v1, kind: Secret, name: private}}}}
        checks: {{seen: {{require: $.lookups.private}}}}"
    );
    let engine = t.engine().rule("r", rule(&prying)).start();
    let widget = t.wait_match("Widget", "a", "status: {reason: Forbidden}");
    assert!(
        widget["status"]["message"].as_str().unwrap().contains(&t.expand("system:serviceaccount:$NS:tenant"))
    );

    // Without the key, it is the engine that acts.
    engine.reload("r", rule(&prying.replace("serviceAccount: {namespace: $NS, name: tenant}", "")));
    t.wait_match("Widget", "a", "status: {ready: true, reason: null}");
}

#[test]
fn a_defined_kind_needs_no_cluster_and_gets_its_crd() {
    let printed = for_spec("{parent: {apiVersion: a.example/v1, kind: Site, define: {}}, events: []}", &[]);
    let crd = "customresourcedefinitions.apiextensions.k8s.io#sites.a.example";
    let wanted = format!(
        "* get,list,watch sites.a.example\n* get,create,patch {crd}\ndefault get,create,patch {RECORD}"
    );
    assert_eq!(permissions(&objects_of(&printed)), expected(&wanted));
}
