//! Reads a file of Kubernetes objects.

use serde_json::Value;

use super::{Data, Diagnostic, Node, Source, parse_as_kubectl};

/// Returns every object in the file, with the items of a `List` in its place.
pub fn objects(source: &Source) -> Result<Vec<Value>, Diagnostic> {
    let mut found = Vec::new();
    for document in parse_as_kubectl(source)? {
        collect(&document, None, &mut found)?;
    }
    Ok(found)
}

/// `implied` is the `apiVersion` and `kind` that a typed list, such as a `PodList`, gives its items.
fn collect(node: &Node, implied: Option<(&str, &str)>, found: &mut Vec<Value>) -> Result<(), Diagnostic> {
    if !matches!(node.data, Data::Map(_)) {
        let message = format!("expected a Kubernetes object, found {}", node.describe());
        return Err(Diagnostic::new(node.span, message).help("put `---` between objects, or use a `List`"));
    }
    let field = |key: &str, implied| {
        node.get(key).and_then(Node::as_str).or(implied).filter(|text| !text.is_empty()).ok_or_else(|| {
            Diagnostic::new(node.span, format!("this object has no `{key}`"))
                .help("every Kubernetes object needs `apiVersion` and `kind`, as text")
        })
    };
    let api_version = field("apiVersion", implied.map(|(api_version, _)| api_version))?;
    let kind = field("kind", implied.map(|(_, kind)| kind))?;
    match (kind.strip_suffix("List"), node.get("items").map(|items| &items.data)) {
        (Some(item_kind), Some(Data::List(items))) => {
            let implied = (!item_kind.is_empty()).then_some((api_version, item_kind));
            items.iter().try_for_each(|item| collect(item, implied, found))?;
        }
        (Some(""), None | Some(Data::Null)) => {}
        _ => {
            let mut object = node.to_value();
            object["apiVersion"] = api_version.into();
            object["kind"] = kind.into();
            found.push(object);
        }
    }
    Ok(())
}
