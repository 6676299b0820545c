//! The state of one evaluation: where its values come from, the names that loops bind, and what it has cost.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

use jiff::Timestamp;
use serde_json::Value;

use crate::expr::value::{NODE_BYTES, NULL, weight};
use crate::expr::{Flow, Path};

/// The most elements in one loop or range.
pub const MAX_ELEMENTS: usize = 10_000;
/// The most that one evaluation may make, intermediate values included.
pub(in crate::expr) const MAX_RENDERED_BYTES: usize = 32 << 20;
/// Work is reported to the scope in batches of this size.
const WORK_BATCH: usize = 4096;

/// What an expression can see.
pub trait Scope {
    /// Returns the value of the path's root, or of its step if it names one. It is called only for paths that are
    /// reached. `uncached` is true inside a `$once` that draws a random value.
    fn resolve(&self, path: &Path, uncached: bool) -> Result<&Value, Stop>;
    /// A template found nothing at this path, and has no fallback or test for that.
    fn missing(&self, _path: &Path) -> Result<(), Stop> {
        Ok(())
    }
    /// Tells whether a key or an item that misses a value is left out, and with it a map that has nothing else.
    fn allows_gaps(&self) -> bool {
        false
    }
    /// Tells whether the evaluation that has just been blocked only waits for a step, and if so lets the others go on.
    fn forgives(&self) -> bool {
        false
    }
    /// Returns what to show in place of a value that has just been worked out from these flows, if it is secret.
    fn conceal(&self, _flows: &dyn Fn() -> Vec<Flow>) -> Option<&'static str> {
        None
    }
    /// Only a pass has entropy and a clock.
    fn random(&self, _length: usize) -> String {
        String::new()
    }
    /// A generator has made this secret.
    fn drew(&self, _secret: &str) {}
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }
    /// A test may give another answer at this time.
    fn wake_at(&self, _time: Timestamp) {}
    /// A test could not make sense of a value. JSONPath calls that false, but it proves nothing.
    fn misread(&self) {}
    /// Accounts for work done: values visited, plus bytes made divided by 16.
    fn spend(&self, units: usize) -> Result<(), Stop>;
}

/// Why an evaluation gave no value.
#[derive(Clone, Debug)]
pub enum Stop {
    Error(String),
    /// CEL has read a field that is not there.
    Missing(String),
    /// The scope cannot give a value yet, and knows why.
    Blocked,
}

/// A path that a test reached: as it is written, as it is parsed, and what it found.
pub(in crate::expr) type PathRead = (String, Path, Option<Value>);

pub(in crate::expr) struct Run<'a> {
    pub scope: &'a dyn Scope,
    /// Pointers to the `$once` fields rendered so far, and whether each draws.
    pub once: RefCell<Vec<(String, bool)>>,
    /// These are kept only while a test explains itself.
    pub paths_read: Option<RefCell<Vec<PathRead>>>,
    unreported: Cell<usize>,
    made: Cell<usize>,
}

impl<'a> Run<'a> {
    pub fn new(scope: &'a dyn Scope) -> Self {
        Run {
            scope,
            once: RefCell::default(),
            paths_read: None,
            unreported: Cell::new(0),
            made: Cell::new(0),
        }
    }

    pub fn env(&self) -> Env<'_> {
        Env { run: self, frame: None, current: &NULL, uncached: false }
    }

    /// Reports the last of the work. The evaluation's own failure comes first.
    pub fn finish<T>(&self, outcome: Result<T, Stop>) -> Result<T, Stop> {
        let spent = self.scope.spend(self.unreported.take());
        outcome.and_then(|value| spent.map(|()| value))
    }

    pub fn work(&self, units: usize) -> Result<(), Stop> {
        self.unreported.set(self.unreported.get().saturating_add(units));
        if self.unreported.get() < WORK_BATCH { Ok(()) } else { self.scope.spend(self.unreported.take()) }
    }

    pub fn make(&self, bytes: usize) -> Result<(), Stop> {
        self.afford(bytes)?;
        self.made.update(|made| made + bytes);
        self.work(bytes / NODE_BYTES)
    }

    /// Refuses so many bytes before they are made.
    pub fn afford(&self, bytes: usize) -> Result<(), Stop> {
        if self.made.get().saturating_add(bytes) > MAX_RENDERED_BYTES {
            Err(Stop::Error(too_large()))
        } else {
            Ok(())
        }
    }

    /// Takes a value, paying for the copy if it is borrowed.
    pub fn own(&self, value: Cow<'_, Value>) -> Result<Value, Stop> {
        if let Cow::Borrowed(value) = value {
            self.make(weight(value))?;
        }
        Ok(value.into_owned())
    }
}

pub(in crate::expr) fn too_large() -> String {
    format!("the result would be larger than {} MiB", MAX_RENDERED_BYTES >> 20)
}

pub(in crate::expr) fn check_elements(count: usize, what: &str) -> Result<(), Stop> {
    if count <= MAX_ELEMENTS {
        return Ok(());
    }
    Err(Stop::Error(format!("{what} has more than {MAX_ELEMENTS} elements")))
}

/// A value that is worked out when it is first read.
pub(in crate::expr) trait Deferred {
    /// `env` has the names that were in reach where the value is written.
    fn value(&self, env: Env) -> Result<&Value, Stop>;
}

/// One turn of a loop, the subject of a `#with`, or a local name.
pub(in crate::expr) struct Frame<'a> {
    pub value: &'a Value,
    /// This stands in for the value.
    pub deferred: Option<&'a dyn Deferred>,
    /// This is the key in a map, or the index in a list.
    pub key: Value,
    pub index: Value,
    pub first: bool,
    pub last: bool,
    pub outer: Option<&'a Frame<'a>>,
}

/// The part of a frame that a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::expr) enum Slot {
    Value,
    Key,
    Index,
    First,
    Last,
}

/// Where a path starts, as settled at load.
#[derive(Clone, Copy, Debug)]
pub(in crate::expr) enum Origin {
    Scope,
    Frame { up: usize, slot: Slot },
}

#[derive(Clone, Copy)]
pub(in crate::expr) struct Env<'a> {
    pub run: &'a Run<'a>,
    pub frame: Option<&'a Frame<'a>>,
    /// This is the element that a filter is testing.
    pub current: &'a Value,
    pub uncached: bool,
}

impl<'a> Env<'a> {
    /// Returns the frame for element `index` of `count`.
    pub fn turn(self, value: &'a Value, key: Option<&str>, index: usize, count: usize) -> Frame<'a> {
        let key = key.map_or(index.into(), Value::from);
        Frame {
            value,
            deferred: None,
            key,
            index: index.into(),
            first: index == 0,
            last: index + 1 == count,
            outer: self.frame,
        }
    }

    pub fn within(self, frame: &'a Frame<'a>) -> Env<'a> {
        Env { frame: Some(frame), ..self }
    }

    /// Returns the value at which a path starts, and how many of its segments that has used.
    pub fn start(self, origin: Origin, path: &Path) -> Result<(&'a Value, usize), Stop> {
        static BOOLEANS: [Value; 2] = [Value::Bool(false), Value::Bool(true)];
        let Origin::Frame { up, slot } = origin else {
            return Ok((self.run.scope.resolve(path, self.uncached)?, usize::from(path.step().is_some())));
        };
        let frame = std::iter::successors(self.frame, |frame| frame.outer).nth(up);
        if let Some(&Frame { deferred: Some(deferred), outer, .. }) = frame {
            return Ok((deferred.value(Env { frame: outer, ..self })?, 0));
        }
        let value = frame.map_or(&NULL, |frame| match slot {
            Slot::Value => frame.value,
            Slot::Key => &frame.key,
            Slot::Index => &frame.index,
            Slot::First => &BOOLEANS[usize::from(frame.first)],
            Slot::Last => &BOOLEANS[usize::from(frame.last)],
        });
        Ok((value, 0))
    }
}
