//! Imported rules against what kro itself made of the same definitions.

use std::collections::{BTreeMap, BTreeSet};

use ring::digest::{SHA256, digest};

use super::*;

/// kro keeps these for its own use. All its other labels are compared.
const KROS_OWN: [&str; 6] = [
    "applyset.kubernetes.io/id",
    "applyset.kubernetes.io/additional-namespaces",
    "applyset.kubernetes.io/contains-group-kinds",
    "applyset.kubernetes.io/tooling",
    "kro.run/resource-graph-definition-",
    "kro.run/kro-version",
];

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn kind_of(object: &Value) -> String {
    let group = text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
    format!("{}.{group}", text(&object["kind"]))
}

/// Takes an object's `metadata`, or anything else with a name and a namespace.
fn name_of(metadata: &Value) -> String {
    format!("{}/{}", metadata["namespace"].as_str().unwrap_or("-"), text(&metadata["name"]))
}

fn current(t: &Test, object: &Value) -> Value {
    t.get(&kind_of(object), &name_of(&object["metadata"]))
}

fn remove(object: &mut Value, pointer: &str) {
    let (holder, key) = pointer.rsplit_once('/').unwrap();
    object.pointer_mut(holder).and_then(Value::as_object_mut).map(|holder| holder.remove(key));
}

fn as_one_file<'a>(definitions: impl Iterator<Item = &'a Value>) -> String {
    let named: BTreeMap<_, _> = definitions.map(|each| (text(&each["metadata"]["name"]), each)).collect();
    named.values().map(|definition| format!("---\n{definition}\n")).collect()
}

/// Lists an instance's children, and theirs.
fn descendants(t: &Test, definitions: &Value, instance: &Value) -> Vec<Value> {
    let own = items(definitions).iter().filter(|each| each["spec"]["schema"]["kind"] == instance["kind"]);
    let templates =
        own.flat_map(|each| items(&each["spec"]["resources"])).filter_map(|each| each.get("template"));
    let kinds: BTreeMap<_, _> = templates.map(|template| (kind_of(template), template)).collect();
    let mut found = Vec::new();
    for (kind, template) in kinds {
        for mut child in
            t.list_in("*", &kind, &format!("{INSTANCE_LABEL}={}", text(&instance["metadata"]["uid"])))
        {
            (child["apiVersion"], child["kind"]) = (template["apiVersion"].clone(), template["kind"].clone());
            found.extend(descendants(t, definitions, &child).into_iter().chain([child]));
        }
    }
    found
}

/// Leaves out what the server or either tool keeps for itself.
fn comparable(object: &Value, unordered: &Value) -> Value {
    let mut object = object.clone();
    for field in ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"] {
        remove(&mut object, &format!("/metadata/{field}"));
    }
    remove(&mut object, "/status");
    if object["kind"] == "Service" {
        ["/spec/clusterIP", "/spec/clusterIPs"].into_iter().for_each(|field| remove(&mut object, field));
    }
    for field in ["labels", "annotations"] {
        let mut marks = object["metadata"][field].as_object().cloned().unwrap_or_default();
        marks.retain(|key, _| !KROS_OWN.iter().chain(&["krule.dev/"]).any(|own| key.starts_with(own)));
        object["metadata"][field] = marks.into();
    }
    let owners =
        items(&object["metadata"]["ownerReferences"]).iter().filter(|owner| owner["controller"] != true);
    object["metadata"]["ownerReferences"] = owners.cloned().collect();
    for pointer in items(unordered) {
        if let Some(Value::Array(list)) = object.pointer_mut(text(pointer)) {
            list.sort_by_key(Value::to_string);
        }
    }
    object
}

/// Puts the recordings' placeholders where values differ from cluster to cluster.
fn with_placeholders(value: &Value, instance: &Value, children: &[Value]) -> Value {
    let mut written = value.to_string();
    for object in children.iter().chain([instance]) {
        let placeholder = format!("<UID {}/{}>", text(&object["kind"]), text(&object["metadata"]["name"]));
        written = written.replace(text(&object["metadata"]["uid"]), &placeholder);
    }
    // `random.seededString` takes four bytes of the seed's digest for each character, and then starts again.
    let hash = digest(&SHA256, text(&instance["metadata"]["uid"]).as_bytes());
    let letters = hash.as_ref().chunks(4).map(|word| u32::from_be_bytes(word.try_into().unwrap()) % 36);
    let seeded: String = letters.map(|at| char::from_digit(at, 36).unwrap()).cycle().take(10).collect();
    serde_json::from_str(&written.replace(&seeded, "<SEEDED 10 BY UID>")).unwrap()
}

fn differences(path: &str, found: &Value, wanted: &Value) -> Vec<String> {
    match (found, wanted) {
        (Value::Object(ours), Value::Object(kros)) => {
            let keys = ours.keys().chain(kros.keys().filter(|key| !ours.contains_key(*key)));
            let at = |key: &String| match (ours.get(key), kros.get(key)) {
                (Some(found), Some(wanted)) => differences(&format!("{path}/{key}"), found, wanted),
                (found, wanted) => vec![format!("{path}/{key}: {found:?}, where kro has {wanted:?}")],
            };
            keys.flat_map(at).collect()
        }
        (Value::Array(ours), Value::Array(kros)) if ours.len() == kros.len() => (0..ours.len())
            .flat_map(|at| differences(&format!("{path}/{at}"), &ours[at], &kros[at]))
            .collect(),
        _ if found == wanted => Vec::new(),
        _ => vec![format!("{path}: {found}, where kro has {wanted}")],
    }
}

/// The message of a condition that is not true is each engine's own.
fn comparable_status(status: &Value) -> Value {
    let mut status = status.clone();
    let conditions = items(&status["conditions"]).iter().cloned().map(|mut condition| {
        remove(&mut condition, "/lastTransitionTime");
        // kro orders a list that is made from a map anew in each pass, and so never sees such a child at rest.
        if text(&condition["message"]).ends_with("cluster mutated") {
            let (reason, message) = match text(&condition["type"]) {
                "Ready" => ("Ready", ""),
                _ => ("AllResourcesReady", "all resources are created and ready"),
            };
            (condition["status"], condition["reason"], condition["message"]) =
                ("True".into(), reason.into(), message.into());
        }
        if condition["reason"] == "NotReady" || condition["message"] == "" {
            remove(&mut condition, "/message");
        }
        (text(&condition["type"]).to_owned(), condition)
    });
    status["conditions"] = conditions.collect();
    status
}

/// kro lists required fields in no fixed order.
fn comparable_schema(schema: &Value) -> Value {
    let entry = |(key, value): (&String, &Value)| match (key.as_str(), value) {
        ("required", Value::Array(names)) => {
            (key.clone(), BTreeSet::from_iter(names.iter().map(text)).into_iter().collect())
        }
        _ => (key.clone(), comparable_schema(value)),
    };
    match schema {
        Value::Object(map) => map.iter().map(entry).collect(),
        Value::Array(list) => list.iter().map(comparable_schema).collect(),
        other => other.clone(),
    }
}

fn compare(t: &Test, case: &Value) -> Vec<String> {
    let instance = current(t, items(&case["given"]).last().unwrap());
    let children = descendants(t, &case["rgds"], &instance);
    let crd = t.get(
        "CustomResourceDefinition",
        &format!("{}.{}", text(&case["crd"]["names"]["plural"]), text(&case["crd"]["group"])),
    );
    let (crd, version) = (&crd["spec"], &crd["spec"]["versions"][0]);
    let by_name = |objects: &[Value]| -> Value {
        let entry = |object: &Value| {
            (
                format!("{} {}", kind_of(object), name_of(&object["metadata"])),
                comparable(object, &case["unordered"]),
            )
        };
        objects.iter().map(entry).collect()
    };
    let found = json!({
        "crd": {
            "group": crd["group"], "version": version["name"], "names": crd["names"], "scope": crd["scope"],
            "spec": comparable_schema(&version["schema"]["openAPIV3Schema"]["properties"]["spec"]),
        },
        "children": by_name(&children),
        "status": comparable_status(&instance["status"]),
    });
    let wanted = json!({"crd": comparable_schema(&case["crd"]), "children": by_name(items(&case["children"])), "status": comparable_status(&case["status"])});
    differences(text(&case["name"]), &with_placeholders(&found, &instance, &children), &wanted)
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn imported_rules_make_kros_children_statuses_and_crds() {
    let lines = std::fs::read_to_string(upstream_path("recorded/kro/cases.jsonl")).unwrap();
    let cases: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cases.len(), 46);
    let all = |key: &'static str| cases.iter().flat_map(move |case| items(&case[key]));
    let t = Test::private_with(Options { controllers: Controllers::None, ..Options::default() });
    for kind in BTreeMap::from_iter(all("crds").map(|kind| (kind.to_string(), kind))).values() {
        t.define_with(text(&kind["kind"]), |spec| {
            (spec["group"], spec["scope"]) = (kind["group"].clone(), kind["scope"].clone());
            (spec["names"]["plural"], spec["versions"][0]["name"]) =
                (kind["plural"].clone(), kind["version"].clone());
        });
    }
    let engine = t.engine().rule("imported", import(&t, as_one_file(all("rgds")))).all_namespaces().start();
    for object in all("given") {
        // One instance has a field that its schema lacks, which a create prunes and an apply refuses.
        if !t.exists(&kind_of(object), &name_of(&object["metadata"])) {
            t.create(object);
        }
        if let Some(status) = object.get("status") {
            t.patch_status(&kind_of(object), &name_of(&object["metadata"]), status);
        }
    }
    for played in all("statuses") {
        t.wait(&kind_of(played), &name_of(played));
        t.patch_status(&kind_of(played), &name_of(played), &played["status"]);
    }
    // A parent that fails is tried again and again, so each is awaited by itself.
    let mut open: Vec<&Value> = cases.iter().collect();
    engine.settle();
    let remaining = || {
        let found: Vec<_> = open.iter().map(|case| (*case, compare(&t, case))).collect();
        open = found.iter().filter(|(_, wrong)| !wrong.is_empty()).map(|(case, _)| *case).collect();
        found.into_iter().flat_map(|(_, wrong)| wrong).collect::<Vec<_>>()
    };
    wait_until("kro's results", remaining, Vec::is_empty);
    assert_eq!(deleted(&engine), [""; 0]);
}

/// Creates an object as kro left it, with its field managers. `uids` maps the recorded UIDs to this cluster's.
fn stage(t: &Test, recorded: &Value, uids: &mut BTreeMap<String, String>) {
    let written = uids.iter().fold(recorded.to_string(), |written, (old, new)| written.replace(old, new));
    let mut object: Value = serde_json::from_str(&written).unwrap();
    let managers = object["metadata"]["managedFields"].clone();
    for field in [
        "/metadata/uid",
        "/metadata/resourceVersion",
        "/metadata/managedFields",
        "/spec/clusterIP",
        "/spec/clusterIPs",
    ] {
        remove(&mut object, field);
    }
    let (kind, name) = (kind_of(&object), name_of(&object["metadata"]));
    let uid = t.apply(&object)["metadata"]["uid"].clone();
    if object["status"]["state"].is_string() {
        t.patch_status(&kind, &name, &object["status"]);
    }
    t.patch(&kind, &name, json!({"metadata": {"managedFields": managers}}));
    uids.insert(text(&recorded["metadata"]["uid"]).into(), text(&uid).into());
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn what_kro_left_is_taken_over_in_place_and_deleted_in_its_order() {
    let live: BTreeMap<String, Value> =
        serde_json::from_slice(&std::fs::read(upstream_path("recorded/kro/live.json")).unwrap()).unwrap();
    let all = |key: &'static str| live.values().flat_map(move |case| items(&case[key]));
    let t =
        Test::private_with(Options { controllers: Controllers::All, has_node: true, ..Options::default() });
    let (instances, mut uids) =
        (Vec::from_iter(live.values().map(|case| &case["instance"])), BTreeMap::new());
    for crd in all("crds") {
        stage(&t, crd, &mut uids);
        let rule =
            text(&crd["metadata"]["labels"]["kro.run/resource-graph-definition-name"]).replace('.', "-");
        t.patch(
            &kind_of(crd),
            text(&crd["metadata"]["name"]),
            json!({"metadata": {"labels": {"krule.dev/defined-by": rule}}}),
        );
    }
    let mut children: Vec<&Value> = all("children").collect();
    children.sort_by_key(|child| (child["apiVersion"] != "kro.run/v1alpha1", child["kind"] != "Namespace"));
    instances.iter().for_each(|instance| _ = t.make_namespace(text(&instance["metadata"]["namespace"])));
    instances.iter().chain(&children).for_each(|object| stage(&t, object, &mut uids));
    let pods = || Vec::from_iter(t.list_in("*", "Pod", "").iter().map(|pod| pod["metadata"]["uid"].clone()));
    for deployment in children.iter().filter(|child| child["kind"] == "Deployment") {
        let available = json!({"status": {"availableReplicas": deployment["spec"]["replicas"]}});
        t.wait_match("Deployment", &name_of(&deployment["metadata"]), available);
    }
    let look = || {
        let seen = |child: &&Value| {
            let mut now = current(&t, child);
            remove(&mut now, "/metadata/annotations/deployment.kubernetes.io~1revision");
            json!([now["metadata"]["uid"], comparable(&now, &Value::Null)])
        };
        json!({"children": Vec::from_iter(children.iter().map(seen)), "pods": pods()})
    };
    let before = look();
    assert_eq!(items(&before["pods"]).len(), 3);

    let rules = import(&t, as_one_file(all("rgds")));
    t.write("rules/imported.yaml", &rules);
    let preview = t.krule(&["diff", "--rules", "rules", "--all", "--system-namespace", "$NS"]).stdout;
    assert_contains(
        &preview,
        &format!("parents affected: {} to adopt, {} CRDs to write.", children.len(), all("rgds").count()),
    );
    children.iter().for_each(|child| assert_contains(&preview, text(&child["metadata"]["name"])));

    let engine = t.engine().rule("imported", &rules).all_namespaces().start();
    engine.settle();
    assert_eq!(differences("", &look(), &before), [""; 0]);
    for child in children.iter().map(|child| current(&t, child)) {
        assert!(child["metadata"]["labels"]["krule.dev/rule"].is_string(), "{child:#}");
        assert!(
            items(&child["metadata"]["managedFields"]).iter().all(|entry| entry["manager"] != KROS_MANAGER)
        );
    }
    for instance in &instances {
        let statuses = [&current(&t, instance), *instance].map(|each| comparable_status(&each["status"]));
        assert_eq!(statuses[0], statuses[1]);
    }

    // kro has written this field, and no other manager may keep it alive.
    engine.edit_rule("imported", "requests.memory: 1Gi", "");
    t.wait_match("ResourceQuota", "tenant001/tenant001-quota", "spec: {hard: {requests.memory: null}}");

    let order_of = |instance: &Value| {
        engine.proxy.forget();
        t.delete(&kind_of(instance), &name_of(&instance["metadata"]));
        t.wait_gone(&kind_of(instance), &name_of(&instance["metadata"]));
        let mut resources: Vec<_> =
            deleted(&engine).iter().map(|path| path.rsplit('/').nth(1).unwrap().to_owned()).collect();
        resources.dedup();
        resources.join(" ")
    };
    assert_eq!(
        Vec::from_iter(instances.iter().map(|instance| order_of(instance))),
        [
            "tenantapplications services deployments tenantenvironments networkpolicies resourcequotas namespaces",
            "configmaps namespaces",
            "services deployments",
        ]
    );
    assert!(children.iter().all(|child| !t.exists(&kind_of(child), &name_of(&child["metadata"]))));
}
