//! Reads the scenes.

use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use crate::yaml::{self, Node, Source};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scene {
    pub name: String,
    pub rules: Vec<Value>,
    pub around: Vec<Value>,
    pub parent: Vec<Value>,
    pub edits: Vec<Value>,
    pub generated: Vec<String>,
    files: Vec<String>,
    around_files: Vec<String>,
}

fn documents(files: &[String]) -> Vec<Value> {
    let read = |file: &String| {
        let bytes = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
        yaml::parse(&Source::decode(file, &bytes).unwrap())
            .ok()
            .unwrap()
            .iter()
            .map(Node::to_value)
            .collect::<Vec<_>>()
    };
    files.iter().flat_map(read).collect()
}

impl Scene {
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Scene>> = LazyLock::new(|| {
            let scenes = yaml::from_str(include_str!("scenes.yaml")).ok().unwrap();
            let mut scenes: Vec<Scene> = serde_json::from_value(scenes).unwrap();
            for scene in &mut scenes {
                scene.rules.extend(documents(&scene.files));
                scene.around.extend(documents(&scene.around_files));
                scene.around.retain(|object| object["kind"] != "Namespace");
                for rule in &mut scene.rules {
                    (rule["apiVersion"], rule["kind"]) = ("krule.dev/v1".into(), "Rule".into());
                }
            }
            scenes
        });
        &ALL
    }

    /// Returns what a user creates for a parent of this name.
    pub fn objects_of(&self, name: &str) -> Vec<Value> {
        serde_json::from_str(&Value::from(self.parent.clone()).to_string().replace("NAME", name)).unwrap()
    }
}
