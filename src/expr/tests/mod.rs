//! The languages, through the module's own interface, against a scope that notes what it is asked.

mod cel;
mod compliance;
mod conformance;
mod helpers;
mod jsonpath;
mod mistakes;
mod names;
mod properties;
mod templates;
mod trees;

use std::cell::{Cell, RefCell};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::yaml::tests::source;
use crate::yaml::{self, Data, Diagnostic, Node, Span};

const NOW: &str = "2030-01-01T00:00:00Z";
const BUDGET: usize = 5_000_000;
const CHILD: Context = Context {
    divides: None,
    locals: &[],
    once: true,
    required: false,
    manifest: true,
    strings: false,
    language: Language::Handlebars,
    keeps_nulls: false,
    observes: false,
    budget: None,
    files: None,
    mentions: None,
};

/// `vars.blocked` stops whatever reaches it.
struct World {
    roots: Value,
    notes: RefCell<Vec<String>>,
    spent: Cell<usize>,
}

impl World {
    fn new(roots: Value) -> World {
        World { roots, notes: RefCell::default(), spent: Cell::new(0) }
    }

    fn sample() -> World {
        World::new(json!({
            "parent": {
                "metadata": {"name": "web", "labels": {"example.com/tier": "front"}},
                "spec": {
                    "zero": 0, "blank": "", "off": false, "none": null, "empty": [], "bare": {},
                    "big": 9_007_199_254_740_993_u64, "names": ["a", "b"], "sizes": {"s": 1, "m": 2},
                    "ports": [{"name": "http", "port": 80, "open": true}, {"name": "dns", "port": 53, "open": false}],
                    "past": "2029-12-31T23:00:00Z", "future": "2030-01-01T02:00:00+01:00",
                },
            },
            "vars": {"port": 53, "secret": "hunter2("},
            "children": {"db": {"status": {}}},
            "deleting": false,
        }))
    }

    fn note(&self, note: String) {
        self.notes.borrow_mut().push(note);
    }
}

impl Scope for World {
    fn resolve(&self, path: &Path, uncached: bool) -> Result<&Value, Stop> {
        if uncached {
            self.note(format!("uncached {path}"));
        }
        match path.step() {
            Some("blocked") => Err(Stop::Blocked),
            Some(step) => Ok(&self.roots[path.root.name()][step]),
            None => Ok(&self.roots[path.root.name()]),
        }
    }

    fn missing(&self, path: &Path) -> Result<(), Stop> {
        self.note(format!("missing {path}"));
        Ok(())
    }

    fn random(&self, length: usize) -> String {
        "r".repeat(length)
    }

    fn now(&self) -> Timestamp {
        NOW.parse().unwrap()
    }

    fn wake_at(&self, time: Timestamp) {
        self.note(format!("wake {time}"));
    }

    fn spend(&self, units: usize) -> Result<(), Stop> {
        self.spent.set(self.spent.get() + units);
        if self.spent.get() > BUDGET { Err(Stop::Error("over budget".to_owned())) } else { Ok(()) }
    }
}

fn node(text: &str) -> Node {
    yaml::parse(&source(text)).unwrap().remove(0)
}

fn string(text: &str) -> Node {
    Node { span: Span { start: 0, end: text.len() }, data: Data::Text(text.to_owned()) }
}

fn clean<T>(compile: fn(&Node, Context, &mut Vec<Diagnostic>) -> T, node: &Node, context: Context) -> T {
    let mut mistakes = Vec::new();
    let compiled = compile(node, context, &mut mistakes);
    assert!(mistakes.is_empty(), "{}: {mistakes:?}", node.to_value());
    compiled
}

/// A value, or the text of an error after `!`, or that of a missing field after `?`.
fn outcome(node: &Node, context: Context, world: &World) -> Value {
    match clean(Tree::compile, node, context).eval(world) {
        Ok(value) => value.unwrap_or_default(),
        Err(Stop::Error(message)) => format!("!{message}").into(),
        Err(Stop::Missing(message)) => format!("?{message}").into(),
        Err(Stop::Blocked) => "!blocked".into(),
    }
}

/// Checks every row, so that one run shows every difference.
#[track_caller]
fn check(read: fn(&str) -> Node, context: Context, rows: &[(&str, Value)]) {
    let wrong: Vec<String> = rows
        .iter()
        .map(|(text, expected)| (text, expected, outcome(&read(text), context, &World::sample())))
        .filter(|(_, expected, found)| *expected != found)
        .map(|(text, expected, found)| format!("{text}\n  expected {expected}\n     found {found}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn listed(paths: &[Path]) -> Vec<String> {
    paths.iter().map(Path::to_string).collect()
}

/// CEL's limit on nesting assumes more stack than a test has.
fn with_the_programs_stack(run: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(crate::cli::STACK_BYTES).spawn(run).unwrap().join().unwrap();
}
