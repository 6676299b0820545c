//! `--update`: writes what happened into the test file. Only the entries that differ are rewritten, so
//! comments and layout elsewhere stay.

use std::io::Write;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use serde_json::Value;

use super::case::{Failure, Mismatch};
use super::suite::File;
use crate::yaml::{self, Data, Entry, Node, Source};

type Edit = (Range<usize>, String);

/// Changes nothing unless the new text reads back as exactly what was meant.
pub fn record(file: &File, failures: &[Failure]) -> Result<(), String> {
    let mismatches: Vec<&Mismatch> = failures
        .iter()
        .filter_map(|failure| if let Failure::Mismatch(mismatch) = failure { Some(mismatch) } else { None })
        .collect();
    let name = &file.source.name;
    let meant: Vec<Value> = file.documents.iter().map(|document| updated(document, &mismatches)).collect();
    let reads_back = |text: &String| {
        let documents = yaml::parse(&Source { name: name.clone(), text: text.clone() });
        documents.is_ok_and(|documents| documents.iter().map(Node::to_value).eq(meant.iter().cloned()))
    };
    let text = edited(&file.source.text, &mismatches).filter(reads_back).ok_or_else(|| {
        format!(
            "{name} was left as it is: `--update` needs each `expect` to start its own line, \
             with no anchor in it that is used elsewhere"
        )
    })?;
    save(file, &text).map_err(|error| format!("cannot write {name}: {error}"))
}

fn updated(node: &Node, mismatches: &[&Mismatch]) -> Value {
    match &node.data {
        Data::List(items) => items.iter().map(|item| updated(item, mismatches)).collect(),
        Data::Map(entries) => {
            let mut map: Value =
                entries.iter().map(|entry| (entry.key.clone(), updated(&entry.value, mismatches))).collect();
            let is_this =
                |mismatch: &&&Mismatch| mismatch.step.span == node.span && mismatch.step.to_value() == map;
            if let Some(mismatch) = mismatches.iter().find(is_this) {
                map["expect"] = mismatch.actual.clone();
            }
            map
        }
        _ => node.to_value(),
    }
}

fn edited(text: &str, mismatches: &[&Mismatch]) -> Option<String> {
    let mut edits = Vec::new();
    for Mismatch { step, actual, .. } in mismatches {
        let Data::Map(entries) = &step.data else { return None };
        match entries.iter().find(|entry| entry.key == "expect") {
            Some(entry) => edits.extend(rewrite(text, entry, actual)?),
            None => {
                let (indent, last) = block(text, entries.iter().max_by_key(|entry| entry.key_span)?)?;
                let added = format!("\n{}{}", " ".repeat(indent), printed("expect", actual, indent));
                edits.push((last.end..last.end, added));
            }
        }
    }
    edits.sort_by_key(|(range, _)| range.start);
    let (mut result, mut done) = (String::new(), 0);
    for (range, replacement) in edits {
        result.extend([text.get(done..range.start)?, &replacement]);
        done = range.end;
    }
    Some(result + text.get(done..)?)
}

fn rewrite(text: &str, entry: &Entry, value: &Value) -> Option<Vec<Edit>> {
    if entry.value.to_value() == *value {
        return Some(Vec::new());
    }
    let (indent, range) = block(text, entry)?;
    let inside = || {
        let (Data::Map(entries), Value::Object(map)) = (&entry.value.data, value) else { return None };
        let is_block = !text.get(range.clone())?.lines().next()?.contains('{');
        let is_inside = |inner: &Entry| range.contains(&inner.key_span.start) && map.contains_key(&inner.key);
        if !is_block || entries.len() != map.len() || !entries.iter().all(is_inside) {
            return None;
        }
        let edits = entries.iter().map(|inner| rewrite(text, inner, &value[&inner.key]));
        Some(edits.collect::<Option<Vec<_>>>()?.concat())
    };
    inside().or_else(|| Some(vec![(range.clone(), printed(&entry.key, value, indent))]))
}

/// Returns the column of an entry that starts its line, and the text from its key to the end of its value.
fn block(text: &str, entry: &Entry) -> Option<(usize, Range<usize>)> {
    let before = text.get(..entry.key_span.start)?;
    let lead = before.rsplit('\n').next()?.trim_end_matches(['"', '\'']);
    if !lead.chars().all(|c| c == ' ' || c == '-') {
        return None;
    }
    let start = before.rfind('\n').map_or(0, |at| at + 1) + lead.len();
    let mut lines = text.get(start..)?.split('\n');
    let mut end = start + lines.next()?.len();
    let mut at = end;
    for line in lines {
        at += line.len() + 1;
        let content = line.trim_start_matches(' ');
        let depth = line.len() - content.len();
        let continues = depth > lead.len() || depth == lead.len() && content.starts_with(['-', '}', ']']);
        if content.is_empty() || !continues && content.starts_with('#') {
            continue;
        }
        if !continues {
            break;
        }
        end = at;
    }
    Some((lead.len(), start..end))
}

fn printed(key: &str, value: &Value, indent: usize) -> String {
    let text = yaml::to_string(&Value::from_iter([(key, value.clone())]));
    let pad = |(at, line): (usize, &str)| {
        format!("{}{line}", " ".repeat(if at == 0 || line.is_empty() { 0 } else { indent }))
    };
    text.lines().enumerate().map(pad).collect::<Vec<_>>().join("\n")
}

/// Writes the file all at once, in the encoding and with the line ends that it had.
fn save(file: &File, text: &str) -> std::io::Result<()> {
    let path = file.path.canonicalize()?;
    let old = std::fs::read(&path)?;
    let marked = Encoding::for_bom(&old).map(|(encoding, _)| encoding);
    let text = if old.contains(&b'\r') { text.replace('\n', "\r\n") } else { text.into() };
    let text = if marked.is_some() { format!("\u{feff}{text}") } else { text };
    // encoding_rs reads UTF-16, but does not write it.
    let bytes: Vec<u8> = match marked {
        Some(encoding) if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        Some(encoding) if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.into_bytes(),
    };
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(&bytes)?;
    new.as_file().set_permissions(path.metadata()?.permissions())?;
    new.persist(&path).map(|_| ()).map_err(|error| error.error)
}
