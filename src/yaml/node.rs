//! A parsed document, in which every key and value knows its place in the file.

use serde_json::Value;

use super::Span;

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub data: Data,
}

/// Anchors and merge keys are already resolved. A map is in file order and has no key twice.
#[derive(Clone, Debug)]
pub enum Data {
    Null,
    Bool(bool),
    Number(serde_json::Number),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub value: Node,
}

impl Node {
    pub fn to_value(&self) -> Value {
        match &self.data {
            Data::Null => Value::Null,
            Data::Bool(flag) => Value::Bool(*flag),
            Data::Number(number) => Value::Number(number.clone()),
            Data::Text(text) => Value::String(text.clone()),
            Data::List(items) => items.iter().map(Node::to_value).collect(),
            Data::Map(entries) => {
                entries.iter().map(|entry| (entry.key.clone(), entry.value.to_value())).collect()
            }
        }
    }

    /// Returns about how much memory the node takes as a value, without what is in it. The unit is 64 bytes.
    pub fn own_size(&self) -> usize {
        match &self.data {
            Data::Text(text) => 1 + text.len() / 64,
            // A map's smallest block has room for eleven entries.
            Data::Map(entries) => 10 + entries.iter().map(|entry| 1 + entry.key.len() / 64).sum::<usize>(),
            _ => 1,
        }
    }

    /// Returns the same, with all that is in it.
    pub fn size(&self) -> usize {
        let inner = match &self.data {
            Data::List(items) => items.iter().map(Node::size).sum::<usize>(),
            _ => self.entries().iter().map(|entry| entry.value.size()).sum(),
        };
        self.own_size() + inner
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.data {
            Data::Map(entries) => entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value),
            _ => None,
        }
    }

    /// Returns the node that stands where `other` does, in another reading of the same file. A list whose dash is not
    /// indented can have the same place as its only item.
    pub fn twin_of(&self, other: &Node) -> Option<&Node> {
        let is_list = |node: &Node| matches!(node.data, Data::List(_));
        if self.span == other.span && is_list(self) == is_list(other) {
            return Some(self);
        }
        // Members stand in the order of the file, so the last that starts before it has it, unless an alias has moved it.
        let (items, entries) = (self.items(), self.entries());
        let item = items[..items.partition_point(|item| item.span.start <= other.span.start)].last();
        let entry =
            entries[..entries.partition_point(|entry| entry.key_span.start <= other.span.start)].last();
        let likeliest = item.or(entry.map(|entry| &entry.value));
        let members = items.iter().chain(entries.iter().map(|entry| &entry.value));
        let others = members.filter(|member| likeliest.is_none_or(|tried| !std::ptr::eq(tried, *member)));
        likeliest.into_iter().chain(others).find_map(|member| member.twin_of(other))
    }

    /// Anything but a map has no entries.
    pub fn entries(&self) -> &[Entry] {
        match &self.data {
            Data::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Anything but a list has no items.
    pub fn items(&self) -> &[Node] {
        if let Data::List(items) = &self.data { items } else { &[] }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.data {
            Data::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The node's type, worded to follow "found".
    pub fn describe(&self) -> &'static str {
        match self.data {
            Data::Null => "nothing",
            Data::Bool(_) => "a boolean",
            Data::Number(_) => "a number",
            Data::Text(_) => "text",
            Data::List(_) => "a list",
            Data::Map(_) => "a map",
        }
    }
}
