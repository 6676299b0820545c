//! Gives CEL a double for each field whose schema says `number`. JSON spells `7.0` as `7`, which CEL would divide as an integer.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::pass::{Content, Pass};
use crate::object::items;
use crate::rule::define::values::mark_numbers;

impl Pass<'_> {
    fn fractions_of(&self, object: &Value) -> Option<&Value> {
        let mut known = self.facts.fractions.iter();
        let found = known
            .find(|(kind, _)| object["kind"] == kind.name() && object["apiVersion"] == kind.api_version());
        found.map(|(_, schema)| &**schema)
    }

    /// Returns an object as expressions see it.
    pub fn typed<'v>(&self, object: &'v Value) -> Cow<'v, Value> {
        let mut typed = Cow::Borrowed(object);
        self.fractions_of(object).into_iter().for_each(|schema| mark_numbers(schema, typed.to_mut()));
        typed
    }

    pub fn parent_value(&self) -> &Value {
        let parent = self.facts.parent.value();
        let typed = self
            .typed_parent
            .get_or_init(|| self.fractions_of(parent).map(|_| self.typed(parent).into_owned()));
        typed.as_ref().unwrap_or(parent)
    }

    pub fn typed_content(&self, content: Content) -> Content {
        match &content {
            _ if self.facts.fractions.is_empty() => content,
            Content::Object(object) if let Cow::Owned(typed) = self.typed(object.value()) => {
                Content::Object(Arc::new(object.edited(|value| *value = typed)))
            }
            Content::List(found) if self.fractions_of(&found.list()[0]).is_some() => Content::Value(
                items(found.list()).iter().map(|object| self.typed(object).into_owned()).collect(),
            ),
            _ => content,
        }
    }
}
