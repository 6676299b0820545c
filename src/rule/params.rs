//! A rule's params, and their overrides from the command line.

use std::cell::Cell;
use std::str::FromStr;

use serde_json::Value;

use crate::expr::{Path, Root, Scope, Stop};
use crate::yaml;

/// A setting overrides one param, and is written `RULE.PARAM=VALUE`.
#[derive(Clone, Debug)]
pub struct Setting {
    pub rule: String,
    pub param: String,
    pub value: String,
}

impl FromStr for Setting {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('=').and_then(|(name, value)| Some((name.split_once('.')?, value)));
        let ((rule, param), value) = parsed.ok_or("write RULE.PARAM=VALUE, as in nats.namespace=events")?;
        Ok(Self { rule: rule.into(), param: param.into(), value: value.into() })
    }
}

impl Setting {
    /// Tells whether the rule has the param.
    pub fn fits(&self, rule: &super::Rule) -> bool {
        self.param.split('.').try_fold(&rule.params, |map, key| map.get(key)).is_some()
    }

    /// Overrides the param, giving the text the type of its default. Dots reach into a map.
    pub(super) fn apply(&self, params: &mut Value) -> Result<(), String> {
        let Self { param, value, .. } = self;
        let known: Vec<String> = params.as_object().into_iter().flat_map(|map| map.keys().cloned()).collect();
        let slot = param.split('.').try_fold(params, |map, key| map.get_mut(key)).ok_or_else(|| {
            let cure = yaml::suggest(param, known.iter().map(String::as_str));
            cure.unwrap_or_else(|| format!("the rule has no such param; it has: {}", known.join(", ")))
        })?;
        *slot = match (&*slot, yaml::from_str(value)) {
            (Value::String(_) | Value::Null, _) => Value::from(value.as_str()),
            (default, Ok(typed)) if std::mem::discriminant(default) == std::mem::discriminant(&typed) => {
                typed
            }
            (default, _) => return Err(format!("the value must have the type of the default, {default}")),
        };
        Ok(())
    }
}

/// The scope of expressions that read nothing but `params` and `parent`.
pub struct Constants<'a> {
    params: &'a Value,
    parent: &'a Value,
    spent: Cell<usize>,
    pub has_misread: Cell<bool>,
}

impl<'a> Constants<'a> {
    pub fn spent(&self) -> usize {
        self.spent.get()
    }

    pub fn new(params: &'a Value, parent: &'a Value) -> Self {
        Self { params, parent, spent: Cell::new(0), has_misread: Cell::new(false) }
    }
}

impl Scope for Constants<'_> {
    fn resolve(&self, path: &Path, _uncached: bool) -> Result<&Value, Stop> {
        match path.root {
            Root::Params => Ok(self.params),
            Root::Parent => Ok(self.parent),
            _ => Err(Stop::Blocked),
        }
    }

    fn misread(&self) {
        self.has_misread.set(true);
    }

    fn spend(&self, units: usize) -> Result<(), Stop> {
        /// `parent.when` runs on the thread that all parents share, and cannot be offloaded.
        const MAX_WORK: usize = 1_000_000;
        self.spent.update(|spent| spent.saturating_add(units));
        if self.spent.get() > MAX_WORK {
            return Err(Stop::Error(format!("this needs more than {MAX_WORK} units of work")));
        }
        Ok(())
    }
}
