//! Prints a value as YAML that reads back the same, here and in kubectl.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{FlowMap, FlowSeq};

use super::{Data, Node};

/// A list or a map of plain words goes on one line if it has no more than so many bytes.
const SHORT_BYTES: usize = 60;

/// Prints one document, which ends in a line break.
pub fn to_string(value: &Value) -> String {
    print(value, || value.to_string())
}

/// Prints a document for people to read and keep: its keys stay in their order, and short lists and maps take one line.
pub fn to_string_in_order(node: &Node) -> String {
    print(&Laid(node), || node.to_value().to_string())
}

struct Laid<'a>(&'a Node);
struct Bare<'a>(&'a Node);

impl Serialize for Laid<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let is_word = |text: &str| {
            text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./*".contains(letter))
        };
        let length = |node: &Node| match &node.data {
            Data::Text(text) => is_word(text).then_some(text.len() + 2),
            Data::Bool(_) | Data::Number(_) => Some(6),
            Data::Null | Data::List(_) | Data::Map(_) => None,
        };
        let entries =
            self.0.entries().iter().map(|entry| {
                Some(length(&entry.value).filter(|_| is_word(&entry.key))? + entry.key.len() + 2)
            });
        let is_short = self
            .0
            .items()
            .iter()
            .map(length)
            .chain(entries)
            .sum::<Option<usize>>()
            .is_some_and(|sum| sum <= SHORT_BYTES);
        match self.0.data {
            Data::List(_) if is_short => FlowSeq(Bare(self.0)).serialize(out),
            Data::Map(_) if is_short => FlowMap(Bare(self.0)).serialize(out),
            _ => Bare(self.0).serialize(out),
        }
    }
}

impl Serialize for Bare<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match &self.0.data {
            Data::List(items) => out.collect_seq(items.iter().map(Laid)),
            Data::Map(entries) => {
                out.collect_map(entries.iter().map(|entry| (&entry.key, Laid(&entry.value))))
            }
            _ => self.0.to_value().serialize(out),
        }
    }
}

fn print(value: &impl Serialize, as_json: impl FnOnce() -> String) -> String {
    // Folded lines would make diffs and searches harder to read.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: 1 << 30 };
    // JSON is YAML too, so a value that the printer refuses is still not lost.
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| as_json() + "\n")
}
