//! Evaluates the validation rules of a CRD as the API server does.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::validations::VALIDATIONS;
use super::values::{Violation, field_of, identity_in};
use crate::expr::{Context, Validated, Validation};
use crate::object::items;
use crate::yaml::{Data, Node, Span};

/// Each rule is compiled when it is first needed, since a large CRD has hundreds.
#[derive(Default)]
pub struct Validator {
    compiled: Mutex<HashMap<String, Result<Arc<Validation>, String>>>,
    is_of_stored: bool,
}

#[derive(Clone, Copy)]
struct Place<'a> {
    schema: &'a Value,
    value: &'a Value,
    /// This is the value that it replaces, if one can be told.
    old: Option<&'a Value>,
    /// A value that an update leaves alone need not pass rules that came later.
    is_unchanged: bool,
}

impl Validator {
    /// This is for objects that exist already, so it runs no rule that reads `oldSelf`. Nor does it run a `messageExpression`,
    /// which could quote a tenant's secret.
    pub fn of_stored() -> Self {
        Self { is_of_stored: true, ..Self::default() }
    }

    /// `old` is the object before an update.
    pub fn violations(&self, schema: &Value, old: Option<&Value>, object: &Value) -> Vec<Violation> {
        if schema.get(VALIDATIONS).is_none() {
            return self.violations_of_value(schema, old, object);
        }
        // A rule on the whole object sees no more of its metadata than the name.
        let visible = |object: &Value| {
            let (mut object, metadata) = (object.clone(), &object["metadata"]);
            object["metadata"] = json!({"name": metadata["name"], "generateName": metadata["generateName"]});
            object["metadata"].as_object_mut().into_iter().for_each(|map| map.retain(|_, it| !it.is_null()));
            object
        };
        self.violations_of_value(schema, old.map(visible).as_ref(), &visible(object))
    }

    /// This takes a value that is no whole object, with its own schema.
    pub fn violations_of_value(&self, schema: &Value, old: Option<&Value>, value: &Value) -> Vec<Violation> {
        let mut found = Vec::new();
        self.visit(Place { schema, value, old, is_unchanged: false }, "", &mut found);
        found
    }

    /// Lists the rules that have been met and that krule could not compile, each with the cause. They give no verdict.
    pub fn unevaluated(&self) -> Vec<String> {
        let compiled = self.compiled.lock();
        let failed =
            compiled.iter().filter_map(|(code, rule)| Some(format!("`{code}`: {}", rule.as_ref().err()?)));
        failed.collect()
    }

    fn compiled(&self, code: &Value) -> Option<Arc<Validation>> {
        let (code, mut known) = (code.as_str()?, self.compiled.lock());
        if !known.contains_key(code) {
            let (node, mut mistakes) =
                (Node { span: Span::default(), data: Data::Text(code.into()) }, Vec::new());
            let rule = Validation::compile(&node, Context::default(), &mut mistakes).map(Arc::new);
            known.insert(
                code.into(),
                rule.ok_or_else(|| mistakes.pop().map(|it| it.message).unwrap_or_default()),
            );
        }
        known.get(code)?.clone().ok()
    }

    fn visit(&self, place: Place, path: &str, found: &mut Vec<Violation>) {
        let Place { schema, value, old, .. } = place;
        if value.is_null() || !schema.is_object() {
            return;
        }
        let old = old.filter(|old| !old.is_null());
        let is_unchanged = place.is_unchanged || old == Some(value);
        self.apply(Place { old, is_unchanged, ..place }, path, found);
        for (name, value) in value.as_object().into_iter().flatten() {
            let (schema, old) = (field_of(schema, name), old.and_then(|old| old.get(name)));
            self.visit(Place { schema, value, old, is_unchanged }, &format!("{path}.{name}"), found);
        }
        let earlier = old.filter(|_| schema["x-kubernetes-list-type"] == "map").map_or(&[][..], items);
        let earlier: HashMap<Value, &Value> =
            earlier.iter().map(|item| (identity_in(schema, item), item)).collect();
        for (index, value) in items(value).iter().enumerate() {
            let old =
                (!earlier.is_empty()).then(|| earlier.get(&identity_in(schema, value)).copied()).flatten();
            let place = Place { schema: &schema["items"], value, old, is_unchanged };
            self.visit(place, &format!("{path}[{index}]"), found);
        }
    }

    fn apply(
        &self,
        Place { schema, value, old, is_unchanged }: Place,
        path: &str,
        found: &mut Vec<Violation>,
    ) {
        let branches = items(&schema["allOf"]).iter().flat_map(|branch| items(&branch[VALIDATIONS]));
        let mut rules = items(&schema[VALIDATIONS]).iter().chain(branches).peekable();
        if rules.peek().is_none() {
            return;
        }
        let old = old.map(|old| in_order_of(schema, value, old));
        let subject = Validated::new(schema, value, old.as_ref());
        for rule in rules {
            let Some(test) = self.compiled(&rule["rule"]) else { continue };
            let is_old_optional = rule["optionalOldSelf"] == true;
            if if test.reads_old() {
                old.is_none() && !is_old_optional || self.is_of_stored
            } else {
                is_unchanged
            } {
                continue;
            }
            let text = |key: &str| rule[key].as_str().map(str::trim).filter(|text| !text.is_empty());
            let code = text("rule").unwrap_or_default();
            let (inner, message) = match test.eval(&subject, is_old_optional) {
                Ok(Value::Bool(true)) => continue,
                Ok(_) => {
                    let message = self.computed_message(rule, &subject).or(text("message").map(Into::into));
                    (text("fieldPath"), message.unwrap_or_else(|| format!("failed rule: {code}")))
                }
                Err(cause) => (None, format!("{cause} evaluating rule: {}", text("message").unwrap_or(code))),
            };
            let path = format!("{path}{}", inner.unwrap_or_default());
            found.push(Violation { path, cause: format!("fails validation: {message}") });
        }
    }

    fn computed_message(&self, rule: &Value, subject: &Validated) -> Option<String> {
        let message = self.compiled(&rule["messageExpression"]).filter(|_| !self.is_of_stored)?;
        let message = message.eval(subject, false).ok()?.as_str()?.trim().to_owned();
        (!message.is_empty() && !message.contains('\n')).then_some(message)
    }
}

/// The order of a `set` or a `map` list does not count in a comparison. So where `old` has the same items as `new`, this
/// gives them the same order.
fn in_order_of(schema: &Value, new: &Value, old: &Value) -> Value {
    match (new, old) {
        (Value::Object(_), Value::Object(fields)) => {
            let ordered = |(name, old): (&String, _)| {
                (name.clone(), in_order_of(field_of(schema, name), &new[name], old))
            };
            fields.iter().map(ordered).collect()
        }
        (Value::Array(list), Value::Array(earlier)) if list.len() == earlier.len() => {
            let is_unordered = matches!(schema["x-kubernetes-list-type"].as_str(), Some("set" | "map"));
            let known = earlier.iter().filter(|_| is_unordered).map(|item| (identity_in(schema, item), item));
            let known: HashMap<Value, &Value> = known.collect();
            let sorted: Option<Vec<_>> =
                list.iter().map(|item| known.get(&identity_in(schema, item)).copied()).collect();
            let pairs = list.iter().zip(sorted.unwrap_or_else(|| earlier.iter().collect()));
            pairs.map(|(new, old)| in_order_of(&schema["items"], new, old)).collect()
        }
        _ => old.clone(),
    }
}
