//! Works out the types of a rule's names, paths and templates.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::model::{Fields, Schema};
use super::{Catalog, in_spec};
use crate::expr::{Outline, Path, Returns, Root, Segment, Tree};
use crate::object::Kind;
use crate::rule::{ConditionCase, Rule, Section, Step, StepId, StepKind};
use crate::yaml::{Data, Entry, Node};

pub struct Types<'a> {
    pub rule: &'a Rule,
    catalog: &'a Catalog,
    /// The value of each step, by position.
    steps: RefCell<HashMap<StepId, Schema>>,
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
        Self { rule, catalog, steps: RefCell::default(), unknown_writes: Cell::default() }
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
            let inner = match (segment, &schema) {
                (Segment::Index(_) | Segment::Any, Schema::List(inner))
                | (Segment::Any, Schema::Map(inner)) => Some(Schema::clone(inner)),
                (Segment::Key(key), _) => schema.field(key),
                // Handlebars writes a key of digits as it does an index.
                (Segment::Index(index), _) => schema.field(&index.to_string()),
                (Segment::Any | Segment::Unknown, _) => Some(Schema::Any),
            };
            schema = inner.ok_or(Miss { depth, holder: schema })?;
        }
        Ok(schema)
    }

    /// A map among them may be overridden by one with other keys.
    fn params(&self) -> Schema {
        let params = self.rule.params.as_object().into_iter().flatten();
        let fields = params.map(|(name, value)| (name.clone(), Schema::of(value))).collect();
        Schema::Object(Fields::Listed { fields: Arc::new(fields), open: true })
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
        let pair = |value| Schema::object([("key", Schema::Text), ("value", value)]);
        match each.map(|(node, tree)| self.value(node, tree, &Locals::default())) {
            Some(Schema::List(item)) => Schema::clone(&item),
            Some(Schema::Map(value)) => pair(Schema::clone(&value)),
            Some(Schema::Object(_)) => pair(Schema::Any),
            _ => Schema::Any,
        }
    }

    /// Returns the type of what a part of `tree` gives.
    pub fn value(&self, node: &Node, tree: &Tree, locals: &Locals) -> Schema {
        match &node.data {
            Data::Text(text) if text.contains("{{") => self.yielded(node, tree, locals),
            Data::List(_) => Schema::list(Schema::Any),
            Data::Map(_) if node.get("$each").is_some() => Schema::Any,
            Data::Map(entries) => {
                let own = self.map(node, entries, tree, locals);
                node.get("$else").map_or(own.clone(), |other| own.either(&self.value(other, tree, locals)))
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
            return cases.reduce(|one, other| one.either(&other)).unwrap_or(Schema::Any);
        }
        if let Some(query) = node.get("$first").or(node.get("$all")) {
            return self.yielded(query, tree, locals);
        }
        let own = entries.iter().filter(|entry| !matches!(entry.key.as_str(), "$if" | "$else" | "$let"));
        if own.clone().any(|entry| entry.key.starts_with('$') || entry.key.contains("{{")) {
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
            Outline::Literal(value) => Schema::of(value),
            Outline::All(path) => Schema::list(follow(path)),
            Outline::Path(path) => match path.segments.split_last() {
                // Over a map, `$each` gives pairs, which its path does not show.
                Some((Segment::Any, outer)) => {
                    element_of(self.follow(&Path { segments: outer.to_vec(), ..path.clone() }, locals).ok())
                }
                _ => follow(path),
            },
            Outline::Call(returns, arguments) => self.result(*returns, arguments, locals),
        }
    }

    fn result(&self, returns: Returns, arguments: &[Outline], locals: &Locals) -> Schema {
        let subject = || arguments.first().map(|subject| self.outlined(subject, locals));
        let one_of = |choices: &[Outline]| {
            let choices = choices.iter().map(|choice| self.outlined(choice, locals));
            choices.reduce(|one, other| one.either(&other)).unwrap_or(Schema::Any)
        };
        match returns {
            Returns::SubjectOrFallback if matches!(arguments, [_, fallback] if is_empty(fallback)) => {
                match (subject(), one_of(arguments)) {
                    (Some(subject), Schema::List(_) | Schema::Map(_)) => subject,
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
