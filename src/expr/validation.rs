//! The CEL of a CRD's validation rules, which reads `self` and `oldSelf` with the types that the schema gives them.

use std::cell::Cell;

use base64::prelude::*;
use serde_json::Value;

use super::analysis::names::{Binding, BindingKind};
use super::compiler::Compiler;
use super::datum::Datum;
use super::eval::run::{Run, Slot};
use super::functions::time;
use super::syntax::cel::lower;
use super::term::Term;
use super::units::nanoseconds;
use super::{Context, Language, Name, Path, Root, Scope, Stop};
use crate::yaml::{Diagnostic, Node};

const OLD_SELF: &str = "oldSelf";
/// The API server stops a rule long before it has done this much.
const MAX_WORK: usize = 50_000_000;
const RESERVED: &str = "true false null in as break const continue else for function if import let loop package \
                        namespace return var void while";
const ESCAPES: [(&str, &str); 4] =
    [("__", "__underscores__"), (".", "__dot__"), ("-", "__dash__"), ("/", "__slash__")];

pub struct Validation {
    term: Term,
    reads: Vec<Path>,
}

/// A value, and the one that it replaces.
pub struct Validated<'a> {
    new: Datum<'a>,
    old: Option<Datum<'a>>,
}

impl Validation {
    /// Reports every mistake. It is CEL whatever the language of the rule around it.
    pub fn compile(node: &Node, context: Context, diagnostics: &mut Vec<Diagnostic>) -> Option<Self> {
        let before = diagnostics.len();
        let context = Context { language: Language::Cel, mentions: None, ..context };
        let mut compiler = Compiler::new(context, diagnostics);
        for root in [Root::of(OLD_SELF), Root::Subject] {
            let names = vec![(Name::new(root.name(), None), Slot::Value)];
            let source = Path::new(root, Vec::new(), node.span);
            compiler.bindings.push(Binding::new(BindingKind::With, names, Some(source)));
        }
        let source = compiler.scalar(node.as_str()?, node.span);
        let term = lower(&mut compiler, &source, false, 2)?;
        for path in compiler.reads.clone().iter().filter(|path| path.root.is_global()) {
            let help = "a validation reads only `self` and `oldSelf`";
            compiler.refuse::<()>(path.span, format!("the API server does not know `{}`", path.root), help);
        }
        let reads = compiler.reads;
        (diagnostics.len() == before).then_some(Self { term, reads })
    }

    /// Each path starts at `self` or `oldSelf`, and spells its fields as [`escape_field`] does.
    pub fn reads(&self) -> &[Path] {
        &self.reads
    }

    /// Tells whether it is a transition rule, which compares a value with the one that it replaces.
    pub fn reads_old(&self) -> bool {
        self.reads.iter().any(|path| path.root.name() == OLD_SELF)
    }

    /// With `is_old_optional`, `oldSelf` is an optional. The error quotes no value.
    pub fn eval(&self, subject: &Validated, is_old_optional: bool) -> Result<Value, String> {
        let old = match is_old_optional {
            true => Datum::optional(subject.old.clone()),
            false => subject.old.clone().unwrap_or(Datum::Null),
        };
        let meter = Meter::default();
        let run = Run::new(&meter);
        let found = self.term.datum_with(run.env(), [old, subject.new.clone()]);
        let found = found.and_then(|datum| Ok(self.term.json(&datum, run.env())?.into_owned()));
        found.map_err(|stop| match stop {
            Stop::Error(message) | Stop::Missing(message) => message,
            Stop::Blocked => "it reads more than `self` and `oldSelf`".into(),
        })
    }
}

#[derive(Default)]
struct Meter(Cell<usize>);

impl Scope for Meter {
    fn resolve(&self, _: &Path, _uncached: bool) -> Result<&Value, Stop> {
        Err(Stop::Blocked)
    }

    fn spend(&self, units: usize) -> Result<(), Stop> {
        self.0.update(|spent| spent.saturating_add(units));
        if self.0.get() > MAX_WORK { Err(Stop::Error("it costs too much".into())) } else { Ok(()) }
    }
}

impl<'a> Validated<'a> {
    pub fn new(schema: &Value, new: &'a Value, old: Option<&'a Value>) -> Self {
        Self { new: typed(schema, new), old: old.map(|old| typed(schema, old)) }
    }
}

fn typed<'a>(schema: &Value, value: &'a Value) -> Datum<'a> {
    let special = match (value, schema["type"].as_str()) {
        (Value::Number(number), Some("number")) => number.as_f64().map(Datum::Double),
        (Value::Number(_), Some("integer")) => {
            Datum::of(value).whole().and_then(|whole| whole.try_into().ok()).map(Datum::Int)
        }
        (Value::String(text), _) => match schema["format"].as_str() {
            Some("date-time") => time::parse(text).map(Datum::Time),
            Some("date") => time::parse(&format!("{text}T00:00:00Z")).map(Datum::Time),
            Some("duration") => nanoseconds(text).map(Datum::Duration),
            Some("byte") => BASE64_STANDARD.decode(text).ok().map(|bytes| Datum::Bytes(bytes.into())),
            _ => None,
        },
        (Value::Array(list), Some(_)) => {
            Some(Datum::List(list.iter().map(|item| typed(&schema["items"], item)).collect()))
        }
        (Value::Object(map), Some(_)) => {
            let mut entries = Vec::new();
            for (name, value) in map.iter().filter(|(_, value)| !value.is_null()) {
                let field = schema["properties"].get(name);
                let datum = typed(field.unwrap_or(&schema["additionalProperties"]), value);
                let escaped = field.map(|_| escape_field(name)).filter(|escaped| escaped != name);
                entries.extend(escaped.map(|escaped| (Datum::text(escaped), datum.clone())));
                entries.push((Datum::text(name), datum));
            }
            Datum::map(entries).ok()
        }
        _ => None,
    };
    special.unwrap_or_else(|| Datum::of(value))
}

/// Spells the name of a field as a validation rule must.
pub fn escape_field(name: &str) -> String {
    if RESERVED.split_whitespace().any(|word| word == name) {
        return format!("__{name}__");
    }
    ESCAPES.iter().fold(name.into(), |name, (plain, escaped)| name.replace(plain, escaped))
}
