//! Rewrites the names that kro's expressions start from, and leaves the rest of their text as it is.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::draft::{At, Draft};
use crate::expr::{
    Context, Language, Mention, Outline, Path, Root, Segment, Test, cel_scan, stray_handlebars,
};
use crate::rule::define::values::field_of;
use crate::yaml::{Data, Entry, Files, Node, Source, Span};

/// What a name of kro's stands for in the rule.
#[derive(Clone, Default)]
pub struct Meaning {
    pub code: String,
    /// kro reads the values under this key of the object as bytes, where JSON has base64.
    pub bytes_under: Option<&'static str>,
    /// This is the schema of a custom kind, which gives kro's values types that JSON does not show.
    pub schema: Option<Arc<Value>>,
}

impl Meaning {
    pub fn plain(code: impl Into<String>) -> Self {
        Self { code: code.into(), ..Self::default() }
    }
}

pub struct Rewriter<'a> {
    pub draft: &'a mut Draft,
    pub names: BTreeMap<String, Meaning>,
    /// These of the names have been read.
    pub read: BTreeSet<String>,
    /// Each expression is passed to this helper.
    pub wrapper: Option<&'static str>,
}

/// Compiles the code, only to find its names.
fn mentions<'n>(code: &str, names: impl Iterator<Item = &'n String>) -> Vec<Mention> {
    let (span, found) = (Span { start: 0, end: code.len() }, RefCell::default());
    let files = Files::of(&Arc::new(Source { name: String::new(), text: code.into() }));
    let locals: Vec<Root> = names.map(|name| Root::of(name)).collect();
    let context = Context {
        language: Language::Cel,
        locals: &locals,
        files: Some(&files),
        mentions: Some(&found),
        ..Context::default()
    };
    Test::compile(&At(span).text(code), context, &mut Vec::new());
    found.into_inner()
}

/// Tells whether the code is one path with an optional link, and so gives an optional.
pub fn is_optional_path(code: &str) -> bool {
    let bare = cel_scan::blank_literals(code.trim());
    (bare.contains(".?") || bare.contains("[?"))
        && bare.chars().all(|letter| letter.is_ascii_alphanumeric() || "._?[]'\" ".contains(letter))
        && !bare.contains(" ?")
}

/// Returns text that a rule in CEL writes out as it stands.
fn escaped(text: &str) -> String {
    let text = text.replace("${", "${'${'}");
    if stray_handlebars(&text).is_some() { text.replace("{{", "${'{{'}") } else { text }
}

impl<'a> Rewriter<'a> {
    pub fn new(draft: &'a mut Draft, names: BTreeMap<String, Meaning>) -> Self {
        Self { draft, names, read: BTreeSet::new(), wrapper: None }
    }

    /// kro takes keys as they are written, where a rule would read directives and templates.
    pub fn tree(&mut self, node: &Node) -> Node {
        let data = match &node.data {
            Data::Text(text) => Data::Text(self.text(text, node.span)),
            Data::List(items) => Data::List(items.iter().map(|item| self.tree(item)).collect()),
            Data::Map(entries) => {
                let entry = |Entry { key, key_span, value }: &Entry| {
                    let sign = if key.starts_with('$') && !key.starts_with("${") { "$" } else { "" };
                    Entry {
                        key: format!("{sign}{}", escaped(key)),
                        key_span: *key_span,
                        value: self.tree(value),
                    }
                };
                Data::Map(entries.iter().map(entry).collect())
            }
            other => other.clone(),
        };
        Node { span: node.span, data }
    }

    fn text(&mut self, text: &str, span: Span) -> String {
        let (mut rewritten, mut rest) = (String::new(), text);
        loop {
            let (found, unclosed) = cel_scan::expressions(rest);
            let mut done = 0;
            for code in found {
                let inner = self.code(&rest[code.clone()], span);
                let inner = self.wrapper.map_or(inner.clone(), |helper| format!("{helper}({inner})"));
                rewritten.extend([escaped(&rest[done..code.start - 2]), format!("${{{inner}}}")]);
                done = code.end + 1;
            }
            // To kro, a `${` that is never closed is text.
            let end = unclosed.unwrap_or(rest.len());
            rewritten.push_str(&escaped(&rest[done..end]));
            rest = &rest[end..];
            if rest.is_empty() {
                return rewritten;
            }
        }
    }

    /// Returns the code of a value that must be one `${…}`.
    pub fn standalone(&mut self, node: &Node) -> Option<String> {
        let text = node.as_str().unwrap_or_default();
        let Some(code) = cel_scan::standalone(text) else {
            self.draft.error(
                node.span,
                "kro takes exactly one `${…}` here",
                "remove all that stands around it",
            );
            return None;
        };
        Some(self.code(&text[code], node.span).trim().into())
    }

    pub fn code(&mut self, code: &str, span: Span) -> String {
        let (mut edits, mut variables, mut used) =
            (Vec::<(Range<usize>, String)>::new(), Vec::new(), Vec::new());
        let words =
            BTreeSet::from_iter(code.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
        for mention in
            mentions(code, words.into_iter().filter_map(|word| Some(self.names.get_key_value(word)?.0)))
        {
            match mention {
                Mention::Declaration(name) => variables.push(name.text),
                Mention::Function(_, usage) if usage.starts_with("random.seededString") => self.draft.note(
                    span,
                    "`random.seededString` repeats after 8 characters, and anyone who knows its seed can work it out, so it is weak as a password",
                ),
                Mention::Path { path, base, local, .. } => {
                    edits.extend(self.as_typed(code, &path, &base).into_iter().flatten());
                    let name = path.root.name();
                    match self.names.get(name) {
                        _ if local.is_some() => {}
                        Some(meaning) => {
                            edits.push((path.span.start..path.span.start + name.len(), meaning.code.clone()));
                            used.extend(meaning.code.split('.').next().map(String::from));
                            self.read.insert(name.into());
                            self.note_version(&path, span);
                        }
                        None => self.unknown(name, span),
                    }
                }
                Mention::Function(..) | Mention::Helper(..) => {}
            }
        }
        if let Some(name) =
            variables.iter().find(|name| used.contains(name) && !self.names.contains_key(*name))
        {
            let message = format!("the variable `{name}` would hide the rule's own `{name}`");
            self.draft.error(span, message, "give the variable another name");
        }
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut rewritten, mut done) = (String::new(), 0);
        for (range, new) in edits {
            rewritten.extend([code.get(done..range.start).unwrap_or_default(), &new]);
            done = range.end;
        }
        rewritten + code.get(done..).unwrap_or_default()
    }

    fn note_version(&mut self, path: &Path, span: Span) {
        if let [.., Segment::Key(metadata), Segment::Key(field)] = &path.segments[..]
            && metadata == "metadata"
            && (field == "resourceVersion" || field == "generation" && path.root.name() != "schema")
        {
            let message = format!(
                "the take-over can change `{path}`, since it writes krule's marks; a pod template that holds this value then restarts its pods once"
            );
            self.draft.note(span, message);
        }
    }

    fn unknown(&mut self, name: &str, span: Span) {
        if name == "runtime" {
            let message = "a rule has each condition under its type, so it cannot make conditions here";
            return self.draft.error(
                span,
                message,
                "give each condition a `${runtime.newCondition({type: 'Name', …})}` of its own",
            );
        }
        self.draft.reader.unknown(span, "name", name, self.names.keys().map(String::as_str));
    }

    /// Returns the edits that give what a path finds the type that it has in kro. A value that is only copied needs none.
    fn as_typed(&self, code: &str, path: &Path, base: &Outline) -> Option<[(Range<usize>, String); 2]> {
        let (Outline::Path(base), Span { start, end }) = (base, path.span) else { return None };
        let (meaning, before, written) =
            (self.names.get(base.root.name())?, code.get(..start)?, code.get(start..end)?);
        if written == code.trim() || before.trim_end().ends_with("has(") {
            return None;
        }
        let whole = [&base.segments[..], &path.segments].concat();
        let inside: Vec<_> = whole.iter().skip_while(|segment| !matches!(segment, Segment::Key(_))).collect();
        let data = meaning.bytes_under.map(|key| Segment::Key(key.into()));
        // A variable that stands for a part of the data has been decoded already.
        let is_data =
            data.as_ref().is_some_and(|key| inside.first() == Some(&key) && !base.segments.contains(key));
        let field = meaning.schema.as_deref().map_or(&Value::Null, |schema| schema_at(schema, &inside));
        let function = if is_data || field["format"] == "byte" && !path.segments.is_empty() {
            "base64.decode"
        } else {
            (field["type"] == "number").then_some("double")?
        };
        let (opening, closing) = match (is_data && inside.len() == 1, is_optional_path(written)) {
            (true, false) => (String::new(), ".transformMap(k, v, base64.decode(v))".into()),
            (true, true) => {
                (String::new(), ".optMap(data, data.transformMap(k, v, base64.decode(v)))".into())
            }
            (false, false) => (format!("{function}("), ")".into()),
            (false, true) => (String::new(), format!(".optMap(v, {function}(v))")),
        };
        Some([(start..start, opening), (end..end, closing)])
    }
}

fn schema_at<'s>(schema: &'s Value, path: &[&Segment]) -> &'s Value {
    path.iter().fold(schema, |schema, segment| match segment {
        Segment::Key(key) => field_of(schema, key),
        _ => schema.get("items").unwrap_or(&schema["additionalProperties"]),
    })
}

/// Joins tests with `&&`.
pub fn all_of(tests: &[String]) -> Option<String> {
    let operand = |test: &String| {
        let bare = cel_scan::blank_literals(test).replace(".?", ".").replace("[?", "[");
        match bare.contains(['?', '|']) || test.contains("//") {
            _ if is_optional_path(test) => format!("{test}.orValue(false)"),
            true if tests.len() > 1 => format!("({})", on_own_lines(test)),
            _ => test.clone(),
        }
    };
    (!tests.is_empty()).then(|| tests.iter().map(operand).collect::<Vec<_>>().join(" && "))
}

/// A comment runs to the end of its line, and would take a bracket with it.
pub fn on_own_lines(code: &str) -> String {
    if code.contains("//") && code.contains('\n') { format!("{code}\n") } else { code.into() }
}
