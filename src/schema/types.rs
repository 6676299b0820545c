//! Works out the types of a rule's names, paths and templates.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use serde_json::Value;

use super::model::Schema;
use super::{Catalog, in_spec};
use crate::expr::{Language, Outline, Path, Returns, Root, Segment, Tree};
use crate::object::Kind;
use crate::rule::{ConditionCase, Rule, Section, Step, StepId, StepKind};
use crate::yaml::{Data, Entry, Node};

pub struct Types<'a> {
    pub rule: &'a Rule,
    catalog: &'a Catalog,
    /// The value of each step, by position.
    steps: RefCell<HashMap<StepId, Schema>>,
    /// A wrong guess costs an editor one suggestion, but would keep a sound rule from loading.
    guesses: bool,
    /// So many unknown fields have been reported among those that the rule writes.
    pub unknown_writes: Cell<usize>,
}

/// The names that only some places have.
#[derive(Default)]
pub struct Locals(Vec<(Root, Schema)>);

/// A path that leaves its schema.
pub struct Miss {
    /// How many of its segments were sound.
    pub depth: usize,
    /// What they led to.
    pub holder: Schema,
}

impl<'a> Types<'a> {
    pub fn new(rule: &'a Rule, catalog: &'a Catalog) -> Self {
        Self { rule, catalog, steps: RefCell::default(), guesses: false, unknown_writes: Cell::default() }
    }

    /// Also gives the likely type where none is certain.
    pub fn guessing(rule: &'a Rule, catalog: &'a Catalog) -> Self {
        Self { guesses: true, ..Self::new(rule, catalog) }
    }

    pub fn kind(&self, kind: &Kind) -> Schema {
        self.catalog.schema(kind).unwrap_or(Schema::Any)
    }

    pub fn in_step(&self, step: &Step) -> Locals {
        let mut locals = vec![(Root::Subject, self.element(step))];
        if step.each.is_some() {
            locals.extend([(step.item.clone(), self.item(step)), (Root::Index, Schema::Integer)]);
        }
        Locals(locals)
    }

    pub fn in_status(&self) -> Locals {
        let error = ["step", "source", "verb", "reason", "message"].map(|name| (name, Schema::Text));
        let waiting = Schema::list(Schema::Text);
        Locals(vec![
            (Root::Ready, Schema::Boolean),
            (Root::Waiting, waiting),
            (Root::Error, Schema::object(error)),
        ])
    }

    pub fn in_case(&self, case: &ConditionCase) -> Locals {
        let mut locals = self.in_status();
        let from = case.from.as_ref().and_then(|from| from.reads().first());
        locals
            .0
            .extend(from.and_then(|path| Some((Root::Subject, self.follow(path, &Locals::default()).ok()?))));
        locals
    }

    pub fn follow(&self, path: &Path, locals: &Locals) -> Result<Schema, Miss> {
        let local = locals.0.iter().find(|(name, _)| *name == path.root);
        let (mut schema, skipped) = match (local, &path.root, self.rule.step_of(path)) {
            (Some((_, schema)), ..) => (schema.clone(), 0),
            (_, Root::Wrote, _) => (Schema::Text, 1),
            (_, _, Some(at)) => (self.step(at), 1),
            (_, Root::Parent, _) => (self.kind(&self.rule.parent.kind), 0),
            (_, Root::Params, _) => (self.params(), 0),
            (_, Root::Deleting, _) => (Schema::Boolean, 0),
            _ => (Schema::Any, 0),
        };
        for (depth, segment) in path.segments.iter().enumerate().skip(skipped) {
            schema = schema.at(segment).ok_or(Miss { depth, holder: schema })?;
        }
        Ok(schema)
    }

    /// A map among them may be overridden by one with other keys.
    fn params(&self) -> Schema {
        let params = self.rule.params.as_object().into_iter().flatten();
        Schema::with_fields(params.map(|(name, value)| (name.as_str(), self.literal(value))), true)
    }

    fn literal(&self, value: &Value) -> Schema {
        if self.guesses { Schema::like(value) } else { Schema::of(value) }
    }

    fn either(&self, one: Schema, other: Schema) -> Schema {
        let fields = |schema: &Schema| {
            let inner = if let Schema::List(item) = schema { item } else { schema };
            if let Schema::Object(fields) = inner { fields.names().len() } else { 0 }
        };
        match (fields(&one), fields(&other)) {
            (first, second) if self.guesses && first + second > 0 => {
                if first >= second {
                    one
                } else {
                    other
                }
            }
            _ => one.either(&other),
        }
    }

    fn step(&self, at: StepId) -> Schema {
        if let Some(known) = self.steps.borrow().get(&at) {
            return known.clone();
        }
        // A rule that does not compile is checked too, and may have a cycle.
        self.steps.borrow_mut().insert(at, Schema::Any);
        let schema = self.rule.steps.get(at).map_or(Schema::Any, |step| match (&step.each, &step.action) {
            (None, _) => self.element(step),
            (Some(_), StepKind::Call(_)) => Schema::list(call(Some(self.item(step)))),
            (Some(_), _) => Schema::list(self.element(step)),
        });
        self.steps.borrow_mut().insert(at, schema.clone());
        schema
    }

    /// Returns the value of one run of a step.
    fn element(&self, step: &Step) -> Schema {
        match &step.action {
            StepKind::Var(tree) if step.section == Section::Vars => in_spec(self.rule, &["vars", &step.name])
                .map_or(Schema::Any, |node| self.value(node, tree, &Locals::default())),
            StepKind::Lookup(lookup) if lookup.name.is_some() => self.kind(&lookup.place.kind),
            StepKind::Lookup(lookup) => Schema::list(self.kind(&lookup.place.kind)),
            StepKind::Child(child) => self.kind(&child.place.kind),
            StepKind::Patch(patch) => self.kind(&patch.target.place.kind),
            StepKind::Call(_) => call(None),
            StepKind::Var(_) | StepKind::Check(_) | StepKind::Delete(_) => Schema::Any,
        }
    }

    fn item(&self, step: &Step) -> Schema {
        let each = in_spec(self.rule, &[step.section.key(), &step.name, "each"]).zip(step.each.as_ref());
        entry_of(each.map_or(Schema::Any, |(node, tree)| self.value(node, tree, &Locals::default())))
    }

    /// Returns the type of what a part of `tree` gives.
    pub fn value(&self, node: &Node, tree: &Tree, locals: &Locals) -> Schema {
        match &node.data {
            Data::Text(_) if tree.computes(node.span) => self.yielded(node, tree, locals),
            Data::List(items) if let Some(first) = items.first().filter(|_| self.guesses) => {
                match self.value(first, tree, locals) {
                    spliced @ Schema::List(_) => spliced,
                    item => Schema::list(item),
                }
            }
            Data::List(_) => Schema::list(Schema::Any),
            Data::Map(entries) if self.guesses && node.get("$each").is_some() => {
                Schema::list(self.map(node, entries, tree, locals))
            }
            Data::Map(_) if node.get("$each").is_some() => Schema::Any,
            Data::Map(entries) => {
                let own = self.map(node, entries, tree, locals);
                node.get("$else")
                    .map_or(own.clone(), |other| self.either(own, self.value(other, tree, locals)))
            }
            _ => Schema::of(&node.to_value()),
        }
    }

    fn map(&self, node: &Node, entries: &[Entry], tree: &Tree, locals: &Locals) -> Schema {
        if let Some(inner) =
            node.get("$value").or(node.get("$once")).or_else(|| node.get("$use")?.get("template"))
        {
            return self.value(inner, tree, locals);
        }
        if let Some(Node { data: Data::List(cases), .. }) = node.get("$cases") {
            let cases = cases.iter().map(|case| self.value(case, tree, locals));
            return cases.reduce(|one, other| self.either(one, other)).unwrap_or(Schema::Any);
        }
        if let Some(query) = node.get("$first").or(node.get("$all")) {
            return self.yielded(query, tree, locals);
        }
        let own = entries.iter().filter(|entry| !matches!(entry.key.as_str(), "$if" | "$else" | "$let"));
        let is_computed = |entry: &&Entry| Language::is_computed_key(&entry.key);
        if own.clone().any(|entry| is_computed(&entry)) {
            if self.guesses {
                let plain = own.filter(|entry| !is_computed(entry));
                let plain = Schema::with_fields(
                    plain.map(|entry| (entry.key.as_str(), self.value(&entry.value, tree, locals))),
                    true,
                );
                return node.get("$merge").map_or(plain.clone(), |base| {
                    self.either(plain, element_or_self(self.value(base, tree, locals)))
                });
            }
            return if node.get("$merge").is_some() { Schema::any_map() } else { Schema::Any };
        }
        Schema::object(own.map(|entry| (entry.key.as_str(), self.value(&entry.value, tree, locals))))
    }

    /// Returns the type of one template or query.
    pub fn yielded(&self, node: &Node, tree: &Tree, locals: &Locals) -> Schema {
        tree.outline(node.span).map_or(Schema::Any, |outline| self.outlined(outline, locals))
    }

    pub fn outlined(&self, outline: &Outline, locals: &Locals) -> Schema {
        let follow = |path| self.follow(path, locals).unwrap_or(Schema::Any);
        match outline {
            Outline::Unknown => Schema::Any,
            Outline::Text => Schema::Text,
            Outline::Literal(value) => self.literal(value),
            Outline::All(path) => Schema::list(follow(path)),
            Outline::Path(path) => match path.segments.split_last() {
                // Over a map, `$each` gives pairs, which its path does not show.
                Some((Segment::Any, outer)) => {
                    element_of(self.follow(&Path { segments: outer.to_vec(), ..path.clone() }, locals).ok())
                }
                _ => follow(path),
            },
            Outline::Entry(subject) => entry_of(self.outlined(subject, locals)),
            Outline::Call(returns, arguments) => self.result(*returns, arguments, locals),
        }
    }

    fn result(&self, returns: Returns, arguments: &[Outline], locals: &Locals) -> Schema {
        let subject = || arguments.first().map(|subject| self.outlined(subject, locals));
        let one_of = |choices: &[Outline]| {
            let choices = choices.iter().map(|choice| self.outlined(choice, locals));
            choices.reduce(|one, other| self.either(one, other)).unwrap_or(Schema::Any)
        };
        match returns {
            Returns::SubjectOrFallback if matches!(arguments, [_, fallback] if is_empty(fallback)) => {
                match (subject(), one_of(arguments)) {
                    (Some(subject), Schema::List(_) | Schema::Map(_) | Schema::Object(_)) => subject,
                    _ => Schema::Any,
                }
            }
            Returns::SubjectOrFallback | Returns::AnyArgument => one_of(arguments),
            Returns::Branch => one_of(arguments.get(1..).unwrap_or_default()),
            Returns::Subject => subject().unwrap_or(Schema::Any),
            Returns::Element => element_of(subject()),
            Returns::Text => Schema::Text,
            Returns::Boolean => Schema::Boolean,
            Returns::Integer => Schema::Integer,
            Returns::List => Schema::list(Schema::Any),
            Returns::TextList => Schema::list(Schema::Text),
            Returns::Map => Schema::any_map(),
            Returns::Any => Schema::Any,
        }
    }
}

fn call(item: Option<Schema>) -> Schema {
    let error = Schema::object([("code", Schema::Text), ("message", Schema::Text)]);
    Schema::object(
        [("result", Schema::Any), ("error", error)].into_iter().chain(item.map(|item| ("item", item))),
    )
}

fn entry_of(subject: Schema) -> Schema {
    let pair = |value| Schema::object([("key", Schema::Text), ("value", value)]);
    match subject {
        Schema::List(item) => Schema::clone(&item),
        Schema::Map(value) => pair(Schema::clone(&value)),
        Schema::Object(_) => pair(Schema::Any),
        _ => Schema::Any,
    }
}

fn element_or_self(schema: Schema) -> Schema {
    if let Schema::List(item) = schema { Schema::clone(&item) } else { schema }
}

fn element_of(list: Option<Schema>) -> Schema {
    if let Some(Schema::List(item)) = list { Schema::clone(&item) } else { Schema::Any }
}

fn is_empty(outline: &Outline) -> bool {
    match outline {
        Outline::Call(Returns::Map | Returns::List, arguments) => arguments.is_empty(),
        Outline::Literal(value) => *value == serde_json::json!([]) || *value == serde_json::json!({}),
        _ => false,
    }
}
