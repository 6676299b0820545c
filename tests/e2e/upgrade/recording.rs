//! Saves what a release has left in a test's namespaces, and puts it back.

use std::path::PathBuf;

use crate::support::*;

const CRD: &str = "CustomResourceDefinition";
/// Owners come before what they own, so that garbage collection finds them.
const KINDS: [&str; 10] = [
    "EventBus",
    "EventSource",
    "Sensor",
    "Deployment",
    "StatefulSet",
    "Service",
    super::PVC,
    "ConfigMap",
    "Secret",
    "ControllerRevision",
];

#[derive(Clone, Copy)]
pub struct Release(pub &'static str);

impl Release {
    /// Returns a file of the release's: its binary `krule`, or one of its rules.
    pub fn file(self, name: &str) -> PathBuf {
        PathBuf::from(std::env::var_os("KRULE_RELEASES").unwrap()).join(self.0).join(name)
    }

    pub fn engine(self, engine: EngineBuilder<'_>) -> EngineBuilder<'_> {
        engine.program(self.file("krule"))
    }

    /// Returns a test whose cluster is as `steps` leave it. They must end the release's processes.
    pub fn leaves(self, scene: &str, steps: impl FnOnce(&Test)) -> Test {
        let t = Test::named(&format!("v{}-{scene}", self.0.replace('.', "-")));
        t.make_namespace("$NS-far");
        let file = project_path(format!("tests/e2e/upgrade/recorded/{}/{scene}.jsonl", self.0));
        if std::env::var_os("KRULE_RELEASES").is_some() {
            steps(&t);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, saved(&t)).unwrap();
        } else {
            std::fs::read_to_string(file).unwrap().lines().for_each(|line| restore(&t, line));
        }
        t
    }
}

fn saved(t: &Test) -> String {
    // An item of a list has no kind.
    let whole = |kind: &str, item: &Value| {
        let [namespace, name] = ["namespace", "name"].map(|key| item["metadata"][key].as_str());
        t.get(kind, &namespace.into_iter().chain(name).collect::<Vec<_>>().join("/"))
    };
    let definitions = t.list(CRD).into_iter().filter(|definition| definition["spec"]["group"] == t.group);
    let mut objects: Vec<_> = definitions.map(|definition| whole(CRD, &definition)).collect();
    let mut kinds: Vec<String> = objects
        .iter()
        .map(|definition| definition["spec"]["names"]["kind"].as_str().unwrap().into())
        .collect();
    kinds.sort_by_key(|kind| kind == "Lamp");
    for kind in kinds.iter().map(String::as_str).chain(KINDS) {
        let items = ["$NS", "$NS-far"].into_iter().flat_map(|namespace| t.list_in(namespace, kind, ""));
        objects.extend(items.map(|item| whole(kind, &item)));
    }
    let line = |mut object: Value| {
        object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
        format!("{object}\n")
    };
    objects.into_iter().map(line).collect()
}

/// Marks and names hold hashes of UIDs, and the API server lets nobody choose a UID. So this writes to etcd.
fn restore(t: &Test, line: &str) {
    let object: Value = serde_json::from_str(line).unwrap();
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (kind, name, namespace) = (text("/kind"), text("/metadata/name"), text("/metadata/namespace"));
    let located = if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") };
    let path = t.path(kind, &located);
    let plural = path.rsplit('/').nth(1).unwrap();
    let folder = match text("/apiVersion").split_once('/') {
        Some((group, _)) if group.contains('.') => format!("{group}/{plural}"),
        _ if kind == "Service" => "services/specs".into(),
        _ => plural.into(),
    };
    let mut etcdctl = t.plane().etcdctl().expect("this test needs etcdctl");
    let ended = output(etcdctl.args(["put", &format!("/registry/{folder}/{located}"), line]));
    assert_eq!(ended.code, Some(0), "{ended:?}");
    assert_eq!(t.uid(kind, &located), text("/metadata/uid"));
    if kind == CRD {
        t.wait_served(&t.group, text("/spec/names/kind"));
    }
}
