//! Reads YAML nodes against the key tables, collecting every mistake on the way.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::keys::{Key, Shape};
use super::params::Constants;
use crate::expr::budget::Budget;
use crate::expr::{Context, Language, Mention, Path, Root, Stop, Test, Tree, parse_duration};
use crate::object::{Kind, Selector};
use crate::yaml::{Data, Diagnostic, Entry, Files, Node, Span, suggest};

#[derive(Default)]
pub struct Reader {
    pub errors: Vec<Diagnostic>,
    /// All the rules of a file share one.
    pub budget: Rc<Budget>,
    pub files: Files,
    pub mentions: Option<RefCell<Vec<Mention>>>,
    pub language: Language,
    pub keeps_nulls: bool,
    pub divides: Cell<bool>,
    pub params: Value,
    pub parent_kind: Option<Kind>,
    /// These are the values of the keys that were evaluated at load. A param can change one with no edit to its text.
    constants: Vec<Option<Value>>,
}

/// Returns the value of a key, unless it is absent or null.
pub fn given<'n>(node: &'n Node, key: &str) -> Option<&'n Node> {
    node.get(key).filter(|value| !matches!(value.data, Data::Null))
}

impl Reader {
    fn is_template(&self, node: &Node) -> bool {
        match &node.data {
            Data::Text(text) => self.language.is_template(text),
            Data::Map(entries) => entries.iter().any(|entry| entry.key.starts_with('$')),
            _ => false,
        }
    }

    pub fn within(budget: &Rc<Budget>, files: Files) -> Self {
        Self { budget: budget.clone(), files, ..Self::default() }
    }

    pub fn error(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) {
        self.errors.push(Diagnostic::new(span, message).help(help));
    }

    pub fn unknown<'a>(
        &mut self,
        span: Span,
        what: &str,
        word: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) {
        let known: Vec<&str> = known.into_iter().collect();
        if self.budget.spend(known.iter().map(|name| 1 + name.len() / 16).sum(), span).is_none() {
            return;
        }
        let help = suggest(word, known.iter().copied()).unwrap_or_else(|| match known.as_slice() {
            [] => "none is defined: define it, or remove this".into(),
            _ => format!("use one of: {}", known.join(", ")),
        });
        self.error(span, format!("unknown {what} `{word}`"), help);
    }

    fn mistyped(&mut self, node: &Node, wanted: &str) {
        let help = match (&node.data, wanted) {
            (Data::Bool(_) | Data::Number(_), "text") => "put it in quotes".into(),
            _ => format!("write {wanted} here"),
        };
        self.error(node.span, format!("expected {wanted}, found {}", node.describe()), help);
    }

    pub fn entries<'n>(&mut self, node: Option<&'n Node>) -> &'n [Entry] {
        match node.map(|node| (node, &node.data)) {
            Some((_, Data::Map(entries))) => return entries,
            Some((node, _)) => self.mistyped(node, "a map"),
            None => {}
        }
        &[]
    }

    pub fn list<'n>(&mut self, node: Option<&'n Node>) -> &'n [Node] {
        match node.map(|node| (node, &node.data)) {
            Some((_, Data::List(items))) => return items,
            Some((node, _)) => self.mistyped(node, "a list"),
            None => {}
        }
        &[]
    }

    /// Reports unknown and missing keys.
    pub fn keys(&mut self, node: &Node, keys: &[Key]) {
        let entries = self.entries(Some(node));
        let mut unknown =
            entries.iter().filter(|entry| keys.iter().all(|key| key.name != entry.key)).peekable();
        // A misspelt key is one mistake, not an unknown key and a missing one.
        let misspelt = |key: &Key| {
            entries.iter().any(|entry| entry.key != key.name && suggest(&entry.key, [key.name]).is_some())
        };
        if matches!(node.data, Data::Map(_)) {
            for key in keys.iter().filter(|key| key.required && given(node, key.name).is_none()) {
                if unknown.peek().is_none() || !misspelt(key) {
                    let span = entries.first().map_or(node.span, |entry| entry.key_span);
                    self.error(
                        span,
                        format!("`{}` is missing", key.name),
                        format!("add `{}`. {}", key.name, key.doc),
                    );
                }
            }
        }
        for entry in unknown {
            self.unknown(entry.key_span, "key", &entry.key, keys.iter().map(|key| key.name));
        }
    }

    /// Checks the literal parts of a connector's arguments. Templates are checked once they are rendered.
    pub fn shape(&mut self, node: &Node, shape: &Shape) {
        if self.is_template(node) {
            return;
        }
        match (shape, &node.data) {
            (Shape::Any | Shape::Test | Shape::Open(_), _) | (_, Data::Null) => {}
            (Shape::Text, Data::Text(_) | Data::Number(_) | Data::Bool(_))
            | (Shape::Boolean, Data::Bool(_)) => {}
            (Shape::Integer, Data::Number(number)) if !number.is_f64() => {}
            (Shape::Text, _) => self.mistyped(node, "text"),
            (Shape::Boolean, _) => self.mistyped(node, "`true` or `false`"),
            (Shape::Integer, _) => self.mistyped(node, "a whole number"),
            (Shape::Duration, _) => _ = self.duration(Some(node)),
            (Shape::OneOf(words), _) => _ = self.word(node, words),
            (Shape::List(item), _) => self.list(Some(node)).iter().for_each(|node| self.shape(node, item)),
            (Shape::Map(item), _) => {
                self.entries(Some(node)).iter().for_each(|entry| self.shape(&entry.value, item))
            }
            (Shape::Fields(keys), _) => {
                self.keys(node, keys);
                for key in *keys {
                    given(node, key.name).into_iter().for_each(|value| self.shape(value, &key.shape));
                }
            }
        }
    }

    /// Reads text that is taken as written.
    pub fn literal<'n>(&mut self, node: Option<&'n Node>) -> Option<&'n str> {
        let node = node?;
        if self.is_template(node) {
            self.error(node.span, "this cannot be a template", "write the value itself");
            return None;
        }
        self.text(node)
    }

    /// Reads text in which a template means nothing.
    pub fn text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        if node.as_str().is_none() {
            self.mistyped(node, "text");
        }
        node.as_str()
    }

    fn word<'n>(&mut self, node: &'n Node, words: &[&str]) -> Option<&'n str> {
        let word = self.literal(Some(node))?;
        if !words.contains(&word) {
            self.unknown(node.span, "value", word, words.iter().copied());
        }
        Some(word)
    }

    /// Reads one of the words that the table allows for this key.
    pub fn choice<'n>(&mut self, node: &'n Node, keys: &[Key], name: &str) -> Option<&'n str> {
        let Shape::OneOf(words) = keys.iter().find(|key| key.name == name)?.shape else { return None };
        self.word(given(node, name)?, words)
    }

    pub fn flag(&mut self, node: Option<&Node>) -> Option<bool> {
        let node = node?;
        let flag = self.constant(node)?.as_bool();
        if flag.is_none() {
            self.mistyped(node, "`true` or `false`");
        }
        flag
    }

    /// Compiles a tree, a test or a query as a part of this file.
    pub fn compile<T>(
        &mut self,
        compile: fn(&Node, Context, &mut Vec<Diagnostic>) -> T,
        node: &Node,
        context: Context,
    ) -> T {
        let (budget, files, mentions) = (Some(&*self.budget), Some(&self.files), self.mentions.as_ref());
        compile(
            node,
            Context {
                budget,
                files,
                mentions,
                divides: Some(&self.divides),
                language: self.language,
                ..context
            },
            &mut self.errors,
        )
    }

    pub fn tree(&mut self, node: Option<&Node>, context: Context) -> Option<Tree> {
        Some(self.compile(Tree::compile, node?, context))
    }

    pub fn test(&mut self, node: Option<&Node>, locals: &[Root]) -> Option<Test> {
        Some(self.compile(Test::compile, node?, Context { locals, ..Context::default() }))
    }

    /// Reports each path whose root is not among these, and says whether there was none.
    pub fn only_reads(&mut self, paths: &[Path], roots: &[Root]) -> bool {
        let before = self.errors.len();
        for path in paths.iter().filter(|path| !roots.contains(&path.root)) {
            let help = format!(
                "only `{}` can be read here",
                roots.iter().map(Root::name).collect::<Vec<_>>().join("`, `")
            );
            self.error(path.span, format!("`{}` is not known at this point", path.root), help);
        }
        self.errors.len() == before
    }

    /// Evaluates a value that is fixed at load, and so may read `params` alone.
    pub fn constant(&mut self, node: &Node) -> Option<Value> {
        let before = self.errors.len();
        let tree = self.tree(Some(node), Context { required: true, ..Context::default() })?;
        if !self.only_reads(tree.reads(), &[Root::Params]) || self.errors.len() > before {
            return None;
        }
        let scope = Constants::new(&self.params, &Value::Null);
        let value = tree.eval(&scope);
        self.budget.spend(scope.spent() / 8, node.span)?;
        match value {
            Ok(value) => {
                self.constants.push(value.clone());
                value
            }
            Err(Stop::Error(message) | Stop::Missing(message)) => {
                self.error(node.span, message, "give the param a default under `spec.params`");
                None
            }
            Err(Stop::Blocked) => None,
        }
    }

    /// Runs `read`, and also returns the constants that it evaluated, in order.
    pub(super) fn recording<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, Vec<Option<Value>>) {
        let outer = std::mem::take(&mut self.constants);
        let result = read(self);
        (result, std::mem::replace(&mut self.constants, outer))
    }

    pub fn constant_text(&mut self, node: Option<&Node>) -> Option<String> {
        let node = node?;
        match self.constant(node)? {
            Value::String(text) => return Some(text),
            _ => self.mistyped(node, "text"),
        }
        None
    }

    pub fn selector(&mut self, node: &Node) -> Option<Selector> {
        let parsed = Selector::from_value(&self.constant(node)?);
        parsed.map_err(|message| self.error(node.span, message, "write labels, as in `{team: a}`")).ok()
    }

    pub fn duration(&mut self, node: Option<&Node>) -> Option<Duration> {
        let node = node?;
        let duration =
            self.constant(node)?.as_str().and_then(parse_duration).filter(|duration| !duration.is_zero());
        if duration.is_none() {
            self.error(
                node.span,
                "this is not a positive duration",
                "write it with a unit, as in `30s`, `2m` or `1h30m`",
            );
        }
        duration
    }

    /// Returns the literal `apiVersion` and `kind` of this map.
    pub fn kind(&mut self, node: &Node) -> Kind {
        let api_version = self.literal(given(node, "apiVersion"));
        let name = self.literal(given(node, "kind"));
        self.checked_kind(node, api_version, name)
    }

    pub fn checked_kind(&mut self, node: &Node, api_version: Option<&str>, name: Option<&str>) -> Kind {
        let plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        if let (Some(text), Some(at)) = (api_version, node.get("apiVersion"))
            && !text.splitn(2, '/').all(plain)
        {
            self.error(
                at.span,
                "this is not an API version",
                "write `v1`, or `GROUP/VERSION` as in `apps/v1`",
            );
        }
        Kind::new(api_version.unwrap_or_default(), name.unwrap_or_default())
    }
}
