//! Evaluates the parts of a rule that are the same for every parent.

use std::cell::{Cell, OnceCell};

use serde_json::{Value, json};

use crate::expr::{Context, Path, Root, Scope, Stop, Tree};
use crate::plan::MAX_WORK;
use crate::rule::{PerStep, Rule, Step, StepKind};
use crate::yaml::Node;

pub struct Constants<'a> {
    rule: &'a Rule,
    /// A var that depends on a parent or the cluster has `None`.
    vars: PerStep<OnceCell<Option<Value>>>,
    spent: Cell<usize>,
}

struct View<'a> {
    constants: &'a Constants<'a>,
    locals: &'a [(&'a Root, &'a Value)],
}

impl<'a> Constants<'a> {
    pub fn new(rule: &'a Rule) -> Self {
        Self { rule, vars: rule.steps.map(|_| OnceCell::new()), spent: Cell::new(0) }
    }

    /// Returns every value that a tree of this step can have, or `None` if the rule alone does not say.
    pub fn values(&self, step: Option<&Step>, tree: &Tree) -> Option<Vec<Value>> {
        if let Some(value) = self.value(tree, &[]) {
            return Some(vec![value]);
        }
        let step = step?;
        let items = match self.value(step.each.as_ref()?, &[])? {
            Value::Array(items) => items,
            Value::Object(map) => {
                map.into_iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
            }
            _ => return None,
        };
        let of_item = |(index, item)| self.value(tree, &[(&step.item, item), (&Root::Index, &json!(index))]);
        items.iter().enumerate().map(of_item).collect()
    }

    /// Does what [`Self::values`] does, for a name or namespace.
    pub fn names(&self, step: Option<&Step>, tree: &Tree) -> Option<Vec<String>> {
        let name = |value| match value {
            Value::String(text) if !text.is_empty() => Some(text),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        self.values(step, tree)?.into_iter().map(name).collect()
    }

    /// Does what [`Self::values`] does, for a part of a child's template.
    pub fn values_in(&self, step: &Step, node: &Node) -> Option<Vec<Value>> {
        let mut mistakes = Vec::new();
        let locals = &[step.item.clone(), Root::Index];
        let context = Context { locals, language: self.rule.language, ..Context::default() };
        let tree = Tree::compile(node, context, &mut mistakes);
        self.values(Some(step), &tree).filter(|_| mistakes.is_empty())
    }

    fn value(&self, tree: &Tree, locals: &[(&Root, &Value)]) -> Option<Value> {
        if tree.reads().iter().any(|path| path.root == Root::Now) {
            return None;
        }
        tree.eval(&View { constants: self, locals }).ok().map(Option::unwrap_or_default)
    }

    fn var(&self, path: &Path) -> Option<&Value> {
        let at = self.rule.step_of(path)?;
        let StepKind::Var(tree) = &self.rule.steps.get(at)?.action else { return None };
        self.vars.get(at)?.get_or_init(|| self.value(tree, &[])).as_ref()
    }
}

impl Scope for View<'_> {
    fn resolve(&self, path: &Path, _uncached: bool) -> Result<&Value, Stop> {
        match self.locals.iter().find(|(name, _)| **name == path.root) {
            Some((_, value)) => Ok(value),
            None if path.root == Root::Params => Ok(&self.constants.rule.params),
            None => self.constants.var(path).ok_or(Stop::Blocked),
        }
    }

    fn spend(&self, units: usize) -> Result<(), Stop> {
        let spent = &self.constants.spent;
        spent.set(spent.get().saturating_add(units));
        if spent.get() > MAX_WORK { Err(Stop::Blocked) } else { Ok(()) }
    }
}
