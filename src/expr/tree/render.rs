//! Renders a compiled tree. Null stands for nothing, and is left out of the map or list around it.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::place::Place;
use super::{Absence, Field, Fields, Part, Yields};
use crate::expr::analysis::flow::trace;
use crate::expr::datum::Datum;
use crate::expr::eval::run::{Env, Stop, check_elements};
use crate::expr::ir::Expr;
use crate::expr::value::{NODE_BYTES, NULL, as_text, describe, merge, weight};

impl Part {
    pub(super) fn value(&self, env: Env, place: &Place) -> Result<Value, Stop> {
        let value = self.plain_value(env, place)?;
        let is_one_value = matches!(self, Part::Expr { expr, .. } if !matches!(expr, Expr::Text(_)));
        let flows = || trace(&[], |tracer| self.trace(tracer));
        let mask = (is_one_value && !value.is_null()).then(|| env.run.scope.conceal(&flows)).flatten();
        Ok(mask.map_or(value, Value::from))
    }

    /// Returns the value of a key or an item, unless that is to be left out.
    fn entry(&self, env: Env, place: &Place) -> Result<Option<Value>, Stop> {
        let Part::Expr { expr: Expr::Typed(term), absence: Absence::Null } = self else {
            return match self.value(env, place) {
                Err(Stop::Missing(_)) if env.run.scope.allows_gaps() => Ok(None),
                value => Ok(Some(value?).filter(|value| !value.is_null())),
            };
        };
        match term.datum(env)? {
            Datum::Omitted => Ok(None),
            datum => env.run.own(term.json(&datum, env)?).map(Some),
        }
    }

    pub(super) fn plain_value(&self, env: Env, place: &Place) -> Result<Value, Stop> {
        env.run.work(1)?;
        match self {
            Part::Broken => Ok(Value::Null),
            Part::Each { .. } if self.is_ruled_out(env)? => Ok(Value::Null),
            Part::Fixed(value, weight) => env.run.make(*weight).map(|()| value.clone()),
            Part::Expr { expr, absence: Absence::Error } => env.run.own(expr.require(env)?),
            Part::Expr { expr, absence: Absence::LeftOut | Absence::Null } => env.run.own(expr.eval(env)?),
            Part::Expr { expr, absence: Absence::Expected } => env.run.own(match expr.eval(env) {
                Err(Stop::Missing(_)) => Cow::Borrowed(&NULL),
                Err(Stop::Blocked) if env.run.scope.forgives() => Cow::Borrowed(place.live.unwrap_or(&NULL)),
                result => result?,
            }),
            Part::If { .. } => self.branch(env)?.map_or(Ok(Value::Null), |part| part.value(env, place)),
            Part::Let { local, body } => local.bind(env, |env| body.value(env, place)),
            Part::Map(fields) => fields.render(env, place),
            Part::Once { tree, draws } => once(tree, *draws, env, place),
            Part::List(items) => list(items, env, place),
            Part::Each { yields: Yields::List, .. } => list(std::slice::from_ref(self), env, place),
            Part::Each { subject, body, yields: Yields::Entries, .. } => {
                let mut entries = Map::new();
                repeat(subject, env, &mut |env| add_entries(&mut entries, body.value(env, place)?))?;
                Ok(entries.into())
            }
        }
    }

    pub(super) fn first_item(&self, env: Env, on_found: &dyn Fn()) -> Result<Option<Value>, Stop> {
        env.run.work(1)?;
        match self {
            Part::Fixed(Value::Null | Value::Array(_), _) | Part::Broken => Ok(None),
            Part::List(items) => {
                items.iter().find_map(|item| item.first_item(env, on_found).transpose()).transpose()
            }
            Part::If { .. } => self.branch(env)?.map_or(Ok(None), |part| part.first_item(env, on_found)),
            Part::Let { local, body } => local.bind(env, |env| body.first_item(env, on_found)),
            Part::Each { .. } if self.is_ruled_out(env)? => Ok(None),
            Part::Each { subject, body, .. } => {
                let mut found = None;
                repeat(subject, env, &mut |env| {
                    if found.is_none() {
                        found = body.first_item(env, on_found)?;
                    }
                    Ok(())
                })?;
                Ok(found)
            }
            _ => {
                on_found();
                self.value(env, &Place::root(None)).map(Some)
            }
        }
    }

    fn is_ruled_out(&self, env: Env) -> Result<bool, Stop> {
        let Part::Each { body, guarded: true, .. } = self else { return Ok(false) };
        Ok(body.branch(env.within(&env.turn(&NULL, None, 0, 0)))?.is_none())
    }

    /// Returns the side of an `$if` that applies.
    fn branch(&self, env: Env) -> Result<Option<&Part>, Stop> {
        let Part::If { test, then, otherwise } = self else { return Ok(Some(self)) };
        Ok(if test.holds(env)? { Some(then) } else { otherwise.as_deref() })
    }

    /// Calls `add` with each part that this item of a list stands for.
    fn splice(&self, env: Env, add: &mut dyn FnMut(&Part, Env) -> Result<(), Stop>) -> Result<(), Stop> {
        match self {
            Part::If { .. } => self.branch(env)?.map_or(Ok(()), |part| part.splice(env, add)),
            Part::Each { .. } if self.is_ruled_out(env)? => Ok(()),
            Part::Each { subject, body, .. } => repeat(subject, env, &mut |env| body.splice_turn(env, add)),
            Part::Let { local, body } => local.bind(env, |env| body.splice(env, add)),
            _ => add(self, env),
        }
    }

    /// Splices the body of a loop, in which a list of further loops is flattened.
    fn splice_turn(&self, env: Env, add: &mut dyn FnMut(&Part, Env) -> Result<(), Stop>) -> Result<(), Stop> {
        if let Part::Let { local, body } = self {
            return local.bind(env, |env| body.splice_turn(env, add));
        }
        match self.branch(env)? {
            Some(Part::List(items)) if items.iter().any(|item| matches!(item, Part::Each { .. })) => {
                items.iter().try_for_each(|item| item.splice(env, add))
            }
            body => body.map_or(Ok(()), |body| body.splice(env, add)),
        }
    }
}

fn list(items: &[Part], env: Env, place: &Place) -> Result<Value, Stop> {
    env.run.make(NODE_BYTES)?;
    let mut values = Vec::with_capacity(items.len());
    for item in items {
        item.splice(env, &mut |part, env| {
            let value = part.entry(env, &place.item(values.len()))?;
            values.extend(value.or(matches!(item, Part::Fixed(..)).then_some(Value::Null)));
            Ok(())
        })?;
    }
    Ok(values.into())
}

/// Calls `turn` with each element of the subject bound.
fn repeat(subject: &Part, env: Env, turn: &mut dyn FnMut(Env) -> Result<(), Stop>) -> Result<(), Stop> {
    let value = match subject {
        Part::Fixed(value, _) => Cow::Borrowed(value),
        Part::Expr { expr, .. } => expr.require(env)?,
        _ => Cow::Owned(subject.plain_value(env, &Place::root(None))?),
    };
    let name = || match subject {
        Part::Expr { expr, .. } => expr.name(),
        _ => "its subject".to_owned(),
    };
    let mut bind = |item: &Value, index, count| {
        env.run.work(1)?;
        turn(env.within(&env.turn(item, None, index, count)))
    };
    match &*value {
        Value::Array(items) => {
            check_elements(items.len(), "the subject of `$each`")?;
            items.iter().enumerate().try_for_each(|(index, item)| bind(item, index, items.len()))
        }
        Value::Object(map) => {
            check_elements(map.len(), "the subject of `$each`")?;
            map.iter().enumerate().try_for_each(|(index, (key, value))| {
                env.run.make(key.len() + weight(value))?;
                bind(&json!({"key": key, "value": value}), index, map.len())
            })
        }
        other => {
            Err(Stop::Error(format!("`$each` needs a list or a map, but {} is {}", name(), describe(other))))
        }
    }
}

fn add_entries(entries: &mut Map<String, Value>, more: Value) -> Result<(), Stop> {
    let more = match more {
        Value::Null => return Ok(()),
        Value::Object(more) => more,
        other => {
            return Err(Stop::Error(format!(
                "`$each` repeats a map's entries here, but got {}",
                describe(&other)
            )));
        }
    };
    let expected = entries.len() + more.len();
    entries.extend(more);
    if entries.len() < expected {
        let message =
            "`$each` gives the same key twice; to make a list, write it as a list item or use `$value`";
        return Err(Stop::Error(message.to_owned()));
    }
    Ok(())
}

fn once(tree: &Part, draws: bool, env: Env, place: &Place) -> Result<Value, Stop> {
    let is_empty = |value: &Value| match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => value.is_null(),
    };
    let value = match place.live.filter(|live| !is_empty(live)) {
        Some(live) => env.run.own(Cow::Borrowed(live))?,
        None => tree.value(Env { uncached: env.uncached || draws, ..env }, place)?,
    };
    if !value.is_null() {
        env.run.once.borrow_mut().push((place.pointer(), draws));
    }
    Ok(value)
}

impl Fields {
    fn render(&self, env: Env, place: &Place) -> Result<Value, Stop> {
        env.run.make(NODE_BYTES)?;
        let place = &if self.holds_once && place.is_item() { self.pair_by_name(env, place)? } else { *place };
        let mut merged = self.base(env, place)?;
        let mut map = Map::new();
        for field in &self.entries {
            // A key is needed only if its value is there, unless a `$once` must find its place first.
            let early_key = if self.holds_once { Some(field.key(env)?) } else { None };
            let key = early_key.as_deref().or(field.key.fixed()).unwrap_or_default();
            if let Some(value) = field.value.entry(env, &place.key(key))?
                && map.insert(early_key.map_or_else(|| field.key(env), Ok)?, value).is_some()
            {
                return Err(Stop::Error(format!("the key `{}` renders the same as another", field.written)));
            }
        }
        if !(map.is_empty() && (self.observes || env.run.scope.allows_gaps())) {
            merge(&mut merged, map.into());
        }
        Ok(merged)
    }

    /// Returns the maps of `$merge` as one, or null if there are none.
    fn base(&self, env: Env, place: &Place) -> Result<Value, Stop> {
        let mut merged = Value::Null;
        let Some(Part::List(parts)) = &self.base else { return Ok(merged) };
        for part in parts {
            part.splice(env, &mut |part, env| {
                let maps = match part.value(env, place)? {
                    Value::Array(maps) => maps,
                    map => vec![map],
                };
                if let Some(other) = maps.iter().find(|map| !map.is_object() && !map.is_null()) {
                    return Err(Stop::Error(format!("`$merge` needs maps, but got {}", describe(other))));
                }
                maps.into_iter().for_each(|map| merge(&mut merged, map));
                Ok(())
            })?;
        }
        Ok(merged)
    }

    /// A list item that has a `name` takes its live values from the item of that name, wherever it now stands.
    fn pair_by_name<'p>(&self, env: Env, place: &Place<'p>) -> Result<Place<'p>, Stop> {
        let nowhere = Place::root(None);
        let name = match self.entries.iter().find(|field| field.written == "name") {
            Some(field) if !field.value.holds_once() => field.value.value(env, &nowhere)?,
            None if !self.base.as_ref().is_some_and(Part::holds_once) => {
                self.base(env, &nowhere)?.get_mut("name").map(Value::take).unwrap_or_default()
            }
            _ => Value::Null,
        };
        if name.is_null() {
            return Ok(*place);
        }
        let (place, searched) = place.named(&name);
        env.run.work(searched)?;
        Ok(place)
    }
}

impl Field {
    fn key(&self, env: Env) -> Result<String, Stop> {
        if let Some(key) = self.key.fixed() {
            return env.run.make(key.len()).map(|()| key.to_owned());
        }
        match self.key.require(env)? {
            Cow::Owned(Value::String(key)) => Ok(key),
            other => {
                let key = as_text(&other).ok_or_else(|| {
                    Stop::Error(format!("the key `{}` is {}, not text", self.written, describe(&other)))
                })?;
                env.run.make(key.len())?;
                Ok(key.into_owned())
            }
        }
    }
}
