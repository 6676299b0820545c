//! Templates that rules share.
//!
//! A rule is linked before it is compiled: each `$use` gets the template itself in place of its name. The linked
//! document stands alone, so a rule's version, its stamps and its saved text all follow its libraries.

use std::sync::Arc;

use super::format::{LIBRARY, LIBRARY_SPEC, METADATA, TEMPLATE};
use super::reader::{Reader, given};
use crate::expr::Language;
use crate::yaml::{Data, Diagnostic, Entry, Node, Source, Span};

pub const KIND: &str = "Library";
/// The linked document must still be readable as a file.
const MAX_DEPTH: usize = 60;

pub struct Library {
    pub name: String,
    pub source: Arc<Source>,
    pub language: Language,
    pub templates: Vec<Entry>,
    pub mistakes: Vec<Diagnostic>,
}

impl Library {
    pub(super) fn read(source: &Arc<Source>, document: &Node) -> Self {
        let mut reader = Reader::default();
        reader.keys(document, LIBRARY);
        reader.choice(document, LIBRARY, "apiVersion");
        let name = given(document, "metadata").and_then(|metadata| {
            reader.keys(metadata, METADATA);
            super::compile::dns_label(&mut reader, given(metadata, "name")?, "library")
        });
        let spec = given(document, "spec").inspect(|spec| reader.keys(spec, LIBRARY_SPEC));
        spec.and_then(|spec| reader.choice(spec, LIBRARY_SPEC, "language"));
        let templates = reader.entries(spec.and_then(|spec| given(spec, "templates"))).to_vec();
        for template in &templates {
            reader.keys(&template.value, TEMPLATE);
            reader.entries(given(&template.value, "defaults"));
            for name in reader.list(given(&template.value, "args")) {
                reader.literal(Some(name));
            }
        }
        Self {
            name: name.unwrap_or_default(),
            source: source.clone(),
            language: Language::of(spec),
            templates,
            mistakes: reader.errors,
        }
    }

    pub(super) fn is_in(&self, source: &Arc<Source>) -> bool {
        Arc::ptr_eq(&self.source, source)
    }
}

pub(super) struct Linker<'a> {
    reader: &'a mut Reader,
    libraries: &'a [Arc<Library>],
    /// The rule names a template, whether or not that was found.
    pub has_uses: bool,
    /// These templates are being linked, each inside the one before.
    open: Vec<String>,
}

impl<'a> Linker<'a> {
    pub fn link(reader: &'a mut Reader, libraries: &'a [Arc<Library>], document: &mut Node) -> Self {
        let mut linker = Self { reader, libraries, has_uses: false, open: Vec::new() };
        for spec in entries_mut(document).filter(|entry| entry.key == "spec") {
            // These two hold data and schemas, in which `$use` is a key like any other.
            let trees =
                entries_mut(&mut spec.value).filter(|entry| !["params", "parent"].contains(&&*entry.key));
            trees.for_each(|entry| linker.visit(&mut entry.value, 2));
            let versions =
                ["parent", "define", "formerVersions"].into_iter().try_fold(&mut spec.value, |node, key| {
                    Some(&mut entries_mut(node).find(|it| it.key == key)?.value)
                });
            let keys = versions
                .into_iter()
                .flat_map(entries_mut)
                .flat_map(|version| entries_mut(&mut version.value));
            let conversions = keys.filter(|entry| ["toCurrent", "fromCurrent"].contains(&&*entry.key));
            conversions.for_each(|entry| linker.visit(&mut entry.value, 6));
        }
        linker
    }

    fn visit(&mut self, node: &mut Node, depth: usize) {
        if !self.open.is_empty() && depth == MAX_DEPTH {
            let message = format!("templates nest more than {MAX_DEPTH} levels deep here");
            self.reader.error(node.span, message, "use one of them in a var, and read that");
            return node.data = Data::Null;
        }
        if let Data::List(items) = &mut node.data {
            items.iter_mut().for_each(|item| self.visit(item, depth + 1));
        }
        let trees = entries_mut(node).filter(|entry| entry.key != "$raw");
        trees.for_each(|entry| self.visit(&mut entry.value, depth + 1));
        // A saved rule is linked already.
        if let Some(name) = node.get("$use").filter(|name| name.get("template").is_none()).cloned() {
            self.has_uses = true;
            self.replace(node, &name, depth);
        }
    }

    fn replace(&mut self, node: &mut Node, name: &Node, depth: usize) -> Option<()> {
        let (id, span) = (self.reader.literal(Some(name))?, name.span);
        let (mut template, language) = self.find(id, span)?;
        if self.open.iter().any(|open| open == id) {
            self.reader.error(
                span,
                format!("the template `{id}` uses itself"),
                "use fewer templates inside templates",
            );
            return None;
        }
        self.open.push(id.into());
        let own = std::mem::replace(&mut self.reader.language, language);
        self.visit(&mut template, depth + 1);
        self.reader.language = own;
        self.open.pop();
        let arguments = self.arguments(node, &template, span, language)?;
        let Data::Map(entries) = &mut node.data else { return None };
        let key_span = entries.iter().find(|entry| entry.key == "$use")?.key_span;
        let map = |key: &str, entries| Entry {
            key: key.into(),
            key_span,
            value: Node { span, data: Data::Map(entries) },
        };
        let body =
            in_language(template.entries().iter().find(|entry| entry.key == "template")?.clone(), language);
        entries.retain(|entry| entry.key != "$use" && entry.key != "$with");
        entries.extend([map("$use", body), map("$with", arguments)]);
        Some(())
    }

    /// Returns a copy of the template's entry in its library, at its place among the rule's files.
    fn find(&mut self, id: &str, span: Span) -> Option<(Node, Language)> {
        let Some((name, template)) = id.split_once('.') else {
            self.reader.error(span, "this does not name a template", "write `LIBRARY.TEMPLATE`");
            return None;
        };
        let named: Vec<_> = self.libraries.iter().filter(|library| library.name == name).collect();
        let (message, help) = match named[..] {
            [library] if let Some(mistake) = library.mistakes.first() => {
                let line = library.source.line_col(mistake.span.start).0;
                (
                    format!("the library `{name}` has a mistake: {}", mistake.message),
                    format!("see {}:{line}", library.source.name),
                )
            }
            [library] => {
                let Some(entry) = library.templates.iter().find(|entry| entry.key == template) else {
                    let known = library.templates.iter().map(|entry| entry.key.as_str());
                    self.reader.unknown(span, "template", template, known);
                    return None;
                };
                // Templates that use templates can multiply, and a rule keeps its text in several forms.
                self.reader.budget.spend(0, span)?;
                self.reader.budget.spend(3 * entry.value.size() + library.templates.len() / 64, span)?;
                let mut found = entry.value.clone();
                shift(&mut found, self.reader.files.add(&library.source));
                return Some((found, library.language));
            }
            [] => {
                let help =
                    crate::yaml::suggest(name, self.libraries.iter().map(|library| library.name.as_str()));
                let place = "give its file to `--rules` too; or for a Rule object, apply it as an object";
                (format!("unknown library `{name}`"), help.unwrap_or(place.into()))
            }
            [one, other, ..] => {
                let files = format!("{} and {}", one.source.name, other.source.name);
                (format!("the library `{name}` is defined twice, in {files}"), "rename one of them".into())
            }
        };
        self.reader.error(span, message, help);
        None
    }

    /// Checks the arguments of one use, and adds the defaults.
    fn arguments(
        &mut self,
        user: &Node,
        template: &Node,
        span: Span,
        language: Language,
    ) -> Option<Vec<Entry>> {
        let before = self.reader.errors.len();
        let mut arguments = self.reader.entries(given(user, "$with")).to_vec();
        let required: Vec<&str> =
            self.reader.list(given(template, "args")).iter().filter_map(Node::as_str).collect();
        let defaults = self.reader.entries(given(template, "defaults"));
        // Names are found by comparing each with every other.
        let names = arguments.len() + required.len() + defaults.len();
        self.reader.budget.spend(names.saturating_mul(names) / 100, span)?;
        let known = || required.iter().copied().chain(defaults.iter().map(|entry| entry.key.as_str()));
        for argument in arguments.iter().filter(|argument| known().all(|name| name != argument.key)) {
            self.reader.unknown(argument.key_span, "argument", &argument.key, known());
        }
        let is_given = |name: &str| user.get("$with").is_some_and(|given| given.get(name).is_some());
        let is_foreign = language != self.reader.language;
        let default = |entry: &Entry| if is_foreign { foreign(entry, language) } else { entry.clone() };
        arguments.extend(defaults.iter().filter(|entry| !is_given(&entry.key)).map(default));
        let absent = required.iter().find(|name| arguments.iter().all(|argument| argument.key != **name));
        // A misspelt argument is one mistake, not an unknown one and a missing one.
        if let Some(name) = absent.filter(|_| self.reader.errors.len() == before) {
            self.reader.error(span, format!("the argument `{name}` is missing"), "add it under `$with`");
        }
        (self.reader.errors.len() == before).then_some(arguments)
    }
}

/// Returns what stands under a linked `$use`. The default language is not named, since stored digests cover this text.
fn in_language(template: Entry, language: Language) -> Vec<Entry> {
    let name = Node { span: template.value.span, data: Data::Text("cel".into()) };
    let named = Entry { key: "language".into(), key_span: template.key_span, value: name };
    [template].into_iter().chain((language == Language::Cel).then_some(named)).collect()
}

/// A default stands among its user's arguments, so it must be marked if its library has another language.
fn foreign(default: &Entry, language: Language) -> Entry {
    let map = |entries| Node { span: default.value.span, data: Data::Map(entries) };
    let linked = map(in_language(Entry { key: "template".into(), ..default.clone() }, language));
    Entry {
        value: map(vec![Entry { key: "$use".into(), key_span: default.key_span, value: linked }]),
        ..default.clone()
    }
}

fn entries_mut(node: &mut Node) -> impl Iterator<Item = &mut Entry> {
    if let Data::Map(entries) = &mut node.data { entries.iter_mut() } else { [].iter_mut() }
}

fn shift(node: &mut Node, offset: usize) {
    let moved = |span: Span| Span { start: span.start + offset, end: span.end + offset };
    node.span = moved(node.span);
    if let Data::List(items) = &mut node.data {
        items.iter_mut().for_each(|item| shift(item, offset));
    }
    for entry in entries_mut(node) {
        entry.key_span = moved(entry.key_span);
        shift(&mut entry.value, offset);
    }
}
