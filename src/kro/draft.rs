//! What a translation has found so far, and the means to build a rule's nodes.

use serde_json::Value;

use crate::rule::reader::Reader;
use crate::yaml::{Data, Diagnostic, Entry, Node, Span, suggest};

#[derive(Default)]
pub struct Draft {
    pub reader: Reader,
    pub notes: Vec<Diagnostic>,
}

impl Draft {
    pub fn error(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) {
        self.reader.error(span, message, help);
    }

    pub fn note(&mut self, span: Span, message: impl Into<String>) {
        self.notes.push(Diagnostic::new(span, message));
    }

    /// Reports each key that is not among these, since it would be dropped.
    pub fn keys(&mut self, node: &Node, known: &[&str]) {
        for entry in self.reader.entries(Some(node)).iter().filter(|entry| !known.contains(&&*entry.key)) {
            let help = suggest(&entry.key, known.iter().copied());
            let help = help
                .unwrap_or_else(|| format!("remove it; kro 0.9 has these keys here: {}", known.join(", ")));
            self.error(entry.key_span, format!("unknown key `{}`", entry.key), help);
        }
    }

    pub fn required<'n>(&mut self, holder: &'n Node, key: &str) -> Option<&'n Node> {
        let found = crate::rule::reader::given(holder, key);
        // A misspelt key has been reported already.
        if found.is_none() && holder.entries().iter().all(|entry| suggest(&entry.key, [key]).is_none()) {
            self.error(holder.span, format!("`{key}` is missing"), format!("add `{key}`"));
        }
        found
    }

    pub fn required_text<'n>(&mut self, holder: &'n Node, key: &str) -> Option<&'n str> {
        self.required(holder, key).and_then(|node| self.reader.text(node))
    }
}

/// Builds nodes that all have this place.
#[derive(Clone, Copy)]
pub struct At(pub Span);

impl At {
    pub fn text(self, text: impl Into<String>) -> Node {
        Node { span: self.0, data: Data::Text(text.into()) }
    }

    pub fn list(self, items: impl IntoIterator<Item = Node>) -> Node {
        Node { span: self.0, data: Data::List(items.into_iter().collect()) }
    }

    pub fn map<K: Into<String>>(self, entries: impl IntoIterator<Item = (K, Node)>) -> Node {
        let entry = |(key, value): (K, Node)| Entry { key: key.into(), key_span: value.span, value };
        Node { span: self.0, data: Data::Map(entries.into_iter().map(entry).collect()) }
    }

    /// Leaves out the keys that have nothing, or an empty list or map.
    pub fn filled<'k>(self, entries: impl IntoIterator<Item = (&'k str, Option<Node>)>) -> Node {
        let has_content = |node: &Node| {
            !matches!(node.data, Data::List(_) | Data::Map(_))
                || node.items().len() + node.entries().len() > 0
        };
        self.map(entries.into_iter().filter_map(|(key, value)| Some((key, value.filter(has_content)?))))
    }

    pub fn texts<'t>(self, entries: impl IntoIterator<Item = (&'t str, &'t str)>) -> Node {
        self.map(entries.into_iter().map(|(key, text)| (key, self.text(text))))
    }

    pub fn value(self, value: impl Into<Value>) -> Node {
        let data = match value.into() {
            Value::Null => Data::Null,
            Value::Bool(flag) => Data::Bool(flag),
            Value::Number(number) => Data::Number(number),
            Value::String(text) => Data::Text(text),
            Value::Array(items) => return self.list(items.into_iter().map(|item| self.value(item))),
            Value::Object(map) => {
                return self.map(map.into_iter().map(|(key, value)| (key, self.value(value))));
            }
        };
        Node { span: self.0, data }
    }
}

/// Returns the value of a key in a map, which it adds at the end if need be. A null becomes an empty map.
pub fn slot<'n>(map: &'n mut Node, key: &str) -> Option<&'n mut Node> {
    let (empty, Data::Map(entries)) = (Node { span: map.span, data: Data::Map(Vec::new()) }, &mut map.data)
    else {
        return None;
    };
    entries.retain(|entry| entry.key != key || !matches!(entry.value.data, Data::Null));
    if entries.iter().all(|entry| entry.key != key) {
        entries.push(Entry { key: key.into(), key_span: empty.span, value: empty });
    }
    entries.iter_mut().find(|entry| entry.key == key).map(|entry| &mut entry.value)
}

pub fn set(map: &mut Node, key: &str, value: Node) {
    slot(map, key).into_iter().zip([value]).for_each(|(slot, value)| *slot = value);
}
