//! Splits a patch's fields into the single values that it can own.

use std::collections::{BTreeMap, HashSet};
use std::mem::discriminant;

use serde_json::{Map, Value};

use super::holding::Holding;
use crate::object::claim::Claim;
use crate::object::field_path::{self, FieldPath};
use crate::object::topology::{Topology, item_name};
use crate::object::{items, unions};
use crate::rule::Merge;

pub(super) struct Wish {
    pub path: FieldPath,
    /// With null, the field must be absent.
    pub value: Value,
    /// This is as in a [claim](crate::object::claim::Claim::list).
    pub list: usize,
    /// This is as in a [claim](Claim::is_whole).
    pub is_whole: bool,
}

struct Splitter<'a> {
    choices: &'a BTreeMap<String, Merge>,
    holding: &'a Holding,
    wishes: Vec<Wish>,
}

/// The wishes are in the order of their lists' items. Those that make room in a union come last.
pub(super) fn of(
    fields: &Value,
    holding: &Holding,
    topology: Topology,
    choices: &BTreeMap<String, Merge>,
) -> Vec<Wish> {
    let (live, mut splitter) = (holding.live.value(), Splitter { choices, holding, wishes: Vec::new() });
    for (key, value) in fields.as_object().into_iter().flatten() {
        splitter.split(value, topology.field(key), vec![format!("f:{key}")], 0);
    }
    let (mut wishes, mut seen) = (splitter.wishes, HashSet::new());
    wishes.retain(|wish| seen.insert(wish.path.clone()));
    let rivals: Vec<_> =
        wishes.iter().flat_map(|wish| unions::rivals(live, &wish.path, &wish.value)).collect();
    for path in rivals {
        if wishes.iter().all(|wish| !wish.path.starts_with(&path)) {
            wishes.push(Wish { path, value: Value::Null, list: 0, is_whole: false });
        }
    }
    wishes
}

impl Splitter<'_> {
    fn split(&mut self, value: &Value, topology: Topology, path: FieldPath, list: usize) {
        let field = path.last().and_then(|member| member.strip_prefix("f:"));
        // The target's own labels and annotations hold krule's marks, although a pod template's have the same names.
        let choice =
            field.and_then(|field| self.choices.get(field)).filter(|_| path[0] != "f:metadata").copied();
        let below = |member: String| [&path[..], &[member]].concat();
        match value {
            Value::Null => {}
            Value::Object(_) | Value::Array(_)
                if choice == Some(Merge::Whole) || self.changes_type(&path, value) =>
            {
                let is_whole = list == 0
                    && value
                        .as_array()
                        .map_or(!topology.is_atomic_map(), |all| topology.item_names(all).is_some());
                self.wishes.push(Wish { path, value: value.clone(), list, is_whole });
            }
            Value::Object(map) if !map.is_empty() && (!topology.is_atomic_map() || choice.is_some()) => {
                let list = if list == 0 && topology.is_atomic_map() { path.len() } else { list };
                for (key, inner) in map {
                    self.split(inner, topology.field(key), below(format!("f:{key}")), list);
                }
            }
            Value::Array(all) => match topology.item_names(all) {
                Some(names) => self.split_items(names, value, topology, &path, list),
                None => match self.names_in_atomic_list(&path, all, choice) {
                    Some(names) => self.split_items(
                        names,
                        value,
                        topology,
                        &path,
                        if list == 0 { path.len() } else { list },
                    ),
                    None => self.wishes.push(Wish { path, value: value.clone(), list, is_whole: false }),
                },
            },
            _ => self.wishes.push(Wish { path, value: value.clone(), list, is_whole: false }),
        }
    }

    /// A map that takes the place of a text, for one, displaces that as a whole.
    fn changes_type(&self, path: &[String], value: &Value) -> bool {
        let differs = |other: &Value| discriminant(other) != discriminant(value);
        let has_changed = |claim: &Claim| claim.is_whole && claim.was.as_ref().is_none_or(differs);
        field_path::get(self.holding.live.value(), path).is_some_and(differs)
            || self.holding.claims.get(path).is_some_and(has_changed)
    }

    fn split_items(
        &mut self,
        names: Vec<String>,
        all: &Value,
        topology: Topology,
        path: &[String],
        list: usize,
    ) {
        for (name, item) in names.into_iter().zip(items(all)) {
            let is_keyed = name.starts_with("k:");
            let path = [path, &[name]].concat();
            if is_keyed {
                self.split(item, topology.item(), path, list);
            } else {
                self.wishes.push(Wish { path, value: item.clone(), list, is_whole: false });
            }
        }
    }

    /// A list of texts, such as a command, means something as a whole. An empty list can only ask for no items.
    fn names_in_atomic_list(
        &self,
        path: &[String],
        all: &[Value],
        choice: Option<Merge>,
    ) -> Option<Vec<String>> {
        if choice.is_none() && (all.is_empty() || !all.iter().all(Value::is_object)) {
            return None;
        }
        // The server refuses two taints that differ only in their values.
        let keys: Map<_, _> = ["effect", "key"].into_iter().map(|key| (key.into(), Value::Null)).collect();
        let is_taints =
            self.holding.live.kind().is("", "Node") && field_path::keys(path) == ["spec", "taints"];
        Some(
            all.iter()
                .map(|item| if is_taints { item_name(&keys, item) } else { format!("v:{item}") })
                .collect(),
        )
    }
}
