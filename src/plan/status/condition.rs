//! Works out one condition of the parent from its cases.

use serde_json::{Map, Value};

use super::{CONDITION_DEPTH, Observer, status_value};
use crate::expr::{Query, Root, Scope, Segment};
use crate::object::items;
use crate::plan::Failure;
use crate::plan::pass::{Halt, Pending};
use crate::rule::ConditionCase;

/// The longest message that a standard condition may hold.
const MAX_MESSAGE_BYTES: usize = 32_768;

type Fields = Map<String, Value>;

enum Outcome {
    /// Without a `status`, the condition is to be removed.
    Applies(Fields),
    DoesNotApply,
    /// Nobody can tell whether it applies, for this reason.
    Undecided(String),
}

impl Observer<'_> {
    pub fn condition(
        &mut self,
        conditions: &mut Vec<Value>,
        name: &str,
        cases: &[ConditionCase],
    ) -> Result<(), Pending> {
        let (part, mut doubt) = (format!("status.conditions.{name}"), None);
        for case in cases {
            let mut halts = Vec::new();
            let outcome = self.case(case, &mut halts).unwrap_or_else(|halt| {
                let outcome = self.cause(&halt).map_or(Outcome::DoesNotApply, Outcome::Undecided);
                halts.push(halt);
                outcome
            });
            halts.into_iter().try_for_each(|halt| self.attempt::<()>(&part, Err(halt)).map(|_| ()))?;
            match outcome {
                Outcome::Applies(wanted) => {
                    self.set_condition(conditions, name, wanted);
                    return Ok(());
                }
                Outcome::DoesNotApply => {}
                Outcome::Undecided(why) => _ = doubt.get_or_insert(why),
            }
        }
        // What was true may be so no longer.
        let is_true = conditions.iter().any(|old| old["type"] == name && old["status"] == "True");
        if let Some(why) = doubt.filter(|_| is_true) {
            let fields = [("status", "Unknown"), ("reason", "Undecided"), ("message", &why)];
            self.set_condition(
                conditions,
                name,
                fields.iter().map(|(key, text)| ((*key).into(), (*text).into())).collect(),
            );
        }
        Ok(())
    }

    /// An idle step casts no doubt, since it is not meant to run now.
    fn cause(&self, halt: &Halt) -> Option<String> {
        match halt {
            Halt::Blocked(_, why) => Some(self.scope.pass.secrets().mask(why)),
            Halt::Failed(failure) => Some(self.scope.pass.secrets().mask(&failure.message)),
            Halt::Pending | Halt::Idle(_) => None,
        }
    }

    /// `halts` gets what stopped those fields that a case can do without.
    fn case(&self, case: &ConditionCase, halts: &mut Vec<Halt>) -> Result<Outcome, Halt> {
        let found = match case.from.as_ref().map(|from| self.current_condition(from)).transpose()? {
            Some(None) => {
                return Ok(Outcome::Undecided(
                    "the condition that it follows is missing or out of date".into(),
                ));
            }
            found => found.flatten().unwrap_or_default(),
        };
        let scope = self.scope.with(&[(&Root::Subject, &found)]);
        let mut fields = Map::new();
        if !scope.holds(case.when.as_ref())? {
            return Ok(Outcome::DoesNotApply);
        }
        if case.remove {
            return Ok(Outcome::Applies(fields));
        }
        let status = match case.fields.get("status") {
            Some(tree) => status_value(&scope, tree, None, CONDITION_DEPTH)?.unwrap_or_default(),
            None => found["status"].clone(),
        };
        let status = match status.as_str() {
            Some("True" | "true") => "True",
            Some("False" | "false") => "False",
            Some("Unknown") => "Unknown",
            _ => return Err(Failure::render("a condition's status must be True, False or Unknown").into()),
        };
        for key in ["reason", "message"] {
            let text = found[key].as_str().filter(|text| !text.is_empty());
            fields.extend(text.map(|text| (key.into(), scope.pass.secrets().mask(text).into())));
        }
        for (key, tree) in case.fields.iter().filter(|(key, _)| *key != "status") {
            match status_value(&scope, tree, None, CONDITION_DEPTH) {
                // Only a rule that spells out an empty text gets one.
                Ok(Some(value)) if value != "" || tree.literal().is_some() => {
                    fields.insert(key.clone(), value)
                }
                Ok(_) => fields.remove(key),
                // Bad news must not wait for its wording.
                Err(halt) => {
                    let cause = self.cause(&halt).filter(|_| status != "True").ok_or_else(|| halt.clone())?;
                    halts.push(halt);
                    if key == "message" {
                        fields.insert(key.clone(), cause.into())
                    } else {
                        fields.remove(key)
                    }
                }
            };
        }
        fields.insert("status".into(), status.into());
        Ok(Outcome::Applies(fields))
    }

    /// Returns the condition that `from` finds, unless it speaks of an older generation of its object.
    fn current_condition(&self, from: &Query) -> Result<Option<Value>, Halt> {
        let Some(found) = self.scope.all(from)?.into_iter().next() else { return Ok(None) };
        let generation = from.reads().first().and_then(|path| {
            let mut holder = self.scope.resolve(path, false).ok()?;
            for segment in path.segments.iter().skip(usize::from(path.step().is_some())) {
                holder = match segment {
                    Segment::Key(key) if key == "status" => break,
                    Segment::Key(key) => holder.get(key)?,
                    Segment::Index(index) => holder.get(usize::try_from(*index).ok().or_else(|| {
                        items(holder).len().checked_add_signed(isize::try_from(*index).ok()?)
                    })?)?,
                    Segment::Any | Segment::Unknown => return None,
                };
            }
            holder["metadata"]["generation"].as_i64()
        });
        let is_stale = matches!((found["observedGeneration"].as_i64(), generation), (Some(seen), Some(current)) if seen != current);
        Ok(Some(found).filter(|_| !is_stale))
    }

    fn set_condition(&self, conditions: &mut Vec<Value>, name: &str, mut wanted: Fields) {
        let Some(status) = wanted.get("status") else {
            return conditions.retain(|condition| condition["type"] != name);
        };
        let facts = self.scope.pass.facts;
        let old = conditions.iter_mut().find(|condition| condition["type"] == name);
        let since = old.as_ref().filter(|old| old["status"] == *status).and_then(|old| {
            let times =
                old.as_object()?.iter().filter(|(key, _)| key.ends_with("Time")).map(|(_, time)| time);
            // A schema may have another time in place of the usual one.
            old.get("lastTransitionTime").into_iter().chain(times).next().cloned()
        });
        let now = || facts.now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into();
        wanted.insert("lastTransitionTime".into(), since.unwrap_or_else(now));
        wanted.insert("type".into(), name.into());
        if let Some(Value::String(message)) = wanted.get_mut("message") {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        }
        if let Some(schema) = facts.conditions.get(&self.scope.pass.rule.parent.kind) {
            schema.fit(&mut wanted, &facts.parent.value()["metadata"]["generation"]);
        }
        match old {
            Some(old) => *old = wanted.into(),
            None => conditions.push(wanted.into()),
        }
    }
}
