//! Compiles `scale`, the paths behind a kind's scale subresource.

use serde_json::{Value, json};

use super::conversion::paths::{self, EACH};
use super::format::SCALE;
use super::validations::{check_read, is_always_there};
use crate::expr::{Path, Root, Segment};
use crate::rule::reader::{Reader, given};
use crate::yaml::Node;

/// Each path is in kubectl's spelling, with a leading dot.
#[derive(Clone)]
pub struct Scale {
    pub spec: String,
    pub status: String,
    pub selector: Option<String>,
}

impl Scale {
    pub fn restated(&self, path: impl Fn(&str) -> String) -> Self {
        Self {
            spec: path(&self.spec),
            status: path(&self.status),
            selector: self.selector.as_deref().map(path),
        }
    }

    pub fn subresource(&self) -> Value {
        let mut scale = json!({"specReplicasPath": self.spec, "statusReplicasPath": self.status});
        self.selector.iter().for_each(|path| scale["labelSelectorPath"] = path.as_str().into());
        scale
    }
}

pub(super) fn compile(reader: &mut Reader, node: &Node, schema: &Value) -> Option<Scale> {
    reader.keys(node, SCALE);
    let mut path = |key: &str, tops: &[&str]| {
        let node = given(node, key)?;
        let is_fit = |path: &Vec<String>| {
            path.len() > 1 && tops.contains(&path[0].as_str()) && path.iter().all(|step| step != EACH)
        };
        let Some(path) = paths::parse(reader.literal(Some(node))?).filter(is_fit) else {
            let help =
                format!("write it as in `.{}.{}`", tops[0], if key == "selector" { key } else { "replicas" });
            reader.error(
                node.span,
                format!("this is not the path of a field in `{}`", tops.join("` or `")),
                help,
            );
            return None;
        };
        if path[0] == "spec" {
            check_field(reader, node, schema, &path, if key == "selector" { "string" } else { "integer" });
        }
        Some(format!(".{}", paths::show(&path)))
    };
    let (spec, status, selector) =
        (path("spec", &["spec"]), path("status", &["status"]), path("selector", &["status", "spec"]));
    Some(Scale { spec: spec?, status: status?, selector })
}

fn check_field(reader: &mut Reader, node: &Node, schema: &Value, path: &[String], wanted: &str) {
    check_read(
        reader,
        schema,
        &Path::new(Root::Subject, path.iter().cloned().map(Segment::Key).collect(), node.span),
    );
    let Some(found) = paths::schema_at(schema, path).get("type") else { return };
    let is_certain =
        (1..path.len()).all(|at| is_always_there(paths::schema_at(schema, &path[..at]), &path[at]));
    if found != wanted {
        reader.error(
            node.span,
            format!("this field's type is not `{wanted}`"),
            "name another field, or change its type",
        );
    } else if wanted == "integer" && !is_certain {
        let help = "give the field, and each object around it, a `default` or `required: true`";
        reader.error(node.span, "an autoscaler cannot read an object that lacks this field", help);
    }
}
