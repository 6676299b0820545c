//! Works out what a target is to become: what a patch gives back, and what it then displaces.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::holding::{Holding, Other, digest_unless};
use super::owners::Role;
use super::wishes::Wish;
use crate::expr::parse_quantity;
use crate::object::claim::{self, Claim};
use crate::object::field_path::{self, FieldPath, get};
use crate::object::fields::is_empty;
use crate::object::patch::is_secret_data;
use crate::object::unions;
use crate::plan::pass::{Halt, Pass};
use crate::rule::StepId;

#[derive(Default)]
pub(super) struct Change {
    /// This is the target once all that is no longer wanted has been given back.
    pub undone: Value,
    pub result: Value,
    pub claims: Vec<Claim>,
    /// Each of these lists the managers who get its field.
    pub given_up: Vec<Claim>,
    /// Somebody, who is named here, has set this field to another value.
    pub conflict: Option<(FieldPath, String)>,
    /// This field should be given back, and its former value cannot be found.
    pub unknown: Option<FieldPath>,
}

pub(super) struct Planner<'a> {
    pub pass: &'a Pass<'a>,
    pub at: Option<StepId>,
    pub holding: &'a Holding,
    pub wishes: &'a [Wish],
    /// What is no longer wanted stays as it is.
    pub keep: bool,
}

/// These maps gather the keys of many writers.
pub(super) fn is_shared_map(path: &[String]) -> bool {
    matches!(path, [first] if first == "f:data" || first == "f:metadata")
        || matches!(path, [first, _] if first == "f:metadata")
}

impl Planner<'_> {
    pub fn plan(&self) -> Result<Change, Halt> {
        let mut change = Change { result: self.holding.live.value().clone(), ..Change::default() };
        change.given_up.clone_from(&self.holding.lapsed);
        let wished: HashSet<&[String]> = self
            .wishes
            .iter()
            .flat_map(|wish| (1..=wish.path.len()).map(|length| &wish.path[..length]))
            .collect();
        let exact: HashSet<&FieldPath> = self.wishes.iter().map(|wish| &wish.path).collect();
        let mut unwanted = Vec::new();
        for claim in self.holding.claims.values().filter(|claim| !exact.contains(&claim.path)) {
            let outer = &claim.path[..claim.path.len().saturating_sub(1)];
            // A default lasts as long as its map, and an eviction as long as the member that it made room for.
            let is_needed = claim.is_default && wished.contains(outer)
                || claim.is_eviction() && self.wishes.iter().any(|wish| self.evicts(wish, claim));
            if is_needed { change.claims.push(claim.clone()) } else { unwanted.push(claim) }
        }
        self.give_back(&mut change, unwanted, &wished)?;
        change.undone = change.result.clone();
        let added = self.holding.claims.values().filter(|claim| claim.added > 1);
        let roots: BTreeSet<&[String]> = added.map(Claim::root).collect();
        for wish in self.wishes {
            let claim = self.grant(&mut change, wish, &roots)?;
            change.claims.extend(claim);
        }
        change.claims.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(change)
    }

    fn evicts(&self, wish: &Wish, claim: &Claim) -> bool {
        let mut before = self.holding.live.value().clone();
        field_path::put(&mut before, &claim.path, true.into());
        !wish.value.is_null() && unions::rivals(&before, &wish.path, &wish.value).contains(&claim.path)
    }

    fn give_back(
        &self,
        change: &mut Change,
        mut claims: Vec<&Claim>,
        wished: &HashSet<&[String]>,
    ) -> Result<(), Halt> {
        let Holding { live, author, .. } = self.holding;
        let mut undone: Vec<&Claim> = Vec::new();
        claims.sort_by_key(|claim| claim.is_eviction());
        for claim in claims {
            let (others, outer) = (
                self.holding.others(&claim.path),
                claim.path.split_last().map_or(&[][..], |(_, outer)| outer),
            );
            let decider = unions::decider(live.value(), &claim.path);
            let has_room = !claim.is_eviction()
                || undone.iter().any(|rival| rival.path.starts_with(decider.as_deref().unwrap_or(outer)));
            if self.keep || !others.is_empty() || !has_room {
                if claim.list > 0 || others.iter().all(|other| other.author.writer() != author.writer()) {
                    let owners = if claim.list > 0 { claim.owners.clone() } else { Vec::new() };
                    change.given_up.push(Claim { owners, ..claim.clone() });
                }
                continue;
            }
            if claim.added > 0 {
                self.remove(
                    &mut change.result,
                    claim,
                    &claim.place(live.value(), self.is_ours(claim)),
                    wished,
                );
            } else if let Some(was) = self.holding.former(self.pass, self.at, author, claim)? {
                for rival in unions::rivals(&change.result, &claim.path, &was) {
                    field_path::remove(&mut change.result, &rival);
                }
                field_path::put(&mut change.result, &claim.path, was);
            } else {
                change.unknown.get_or_insert_with(|| claim.path.clone());
                change.claims.push(claim.clone());
                continue;
            }
            change.given_up.push(claim.clone());
            undone.push(claim);
        }
        for claim in undone.into_iter().filter(|claim| claim.added > 1) {
            for length in (claim.root().len().max(1)..claim.path.len()).rev() {
                let outer = &claim.path[..length];
                if get(&change.result, outer).is_some_and(is_empty)
                    && !self.holding.owners.has(&[Role::Chooser], outer)
                {
                    field_path::remove(&mut change.result, outer);
                }
            }
        }
        Ok(())
    }

    fn is_ours(&self, claim: &Claim) -> bool {
        self.holding.owners.has(&[Role::Own], claim.tracked_path())
    }

    /// An item that the patch has added goes whole, unless somebody else wants the item itself.
    fn remove(&self, result: &mut Value, claim: &Claim, place: &[String], wished: &HashSet<&[String]>) {
        let is_wanted = |key: &FieldPath| {
            claim.list == 0 && self.holding.owners.has(&[Role::Chooser], key)
                || !self.holding.others(key).is_empty()
        };
        let is_spare_item = |item: &&[String]| {
            let keys = field_path::item_keys(item);
            !keys.is_empty() && !wished.contains(item) && !keys.iter().any(is_wanted)
        };
        match (claim.root().len()..=place.len()).map(|length| &place[..length]).find(is_spare_item) {
            Some(item) => field_path::remove(result, item),
            None if field_path::is_item_key(place) => {}
            None => [place.to_vec()]
                .into_iter()
                .chain(unions::alias(place))
                .for_each(|path| field_path::remove(result, &path)),
        }
    }

    /// Sets one field, and returns the claim on it. A field that is so already has none, unless another patch has made it so.
    fn grant(
        &self,
        change: &mut Change,
        wish: &Wish,
        roots: &BTreeSet<&[String]>,
    ) -> Result<Option<Claim>, Halt> {
        let (Wish { path, value, list, is_whole }, live) = (wish, self.holding.live.value());
        let set = digest_unless(self.is_secret(path), value);
        let write = |result: &mut Value| match value {
            Value::Null => field_path::remove(result, path),
            _ => field_path::put(result, path, value.clone()),
        };
        if let Some(held) = self.holding.claims.get(path) {
            let is_met = held.set == set && !set.is_empty() && held.matches(live);
            // An item that is known by its value can differ from that only by defaults.
            if !is_met && held.place(live, self.is_ours(held)) == *path {
                write(&mut change.result);
            }
            let stored = if is_met { held.stored.clone() } else { self.foreseen(wish, held.added) };
            return Ok(Some(Claim { set, stored, is_default: false, ..held.clone() }));
        }
        let before = get(&change.undone, path).cloned();
        let is_met = is_same(path, before.as_ref(), value);
        let others = self.holding.others(path);
        let mut claim = Claim { path: path.clone(), set, list: *list, ..Claim::default() };
        if !is_met {
            write(&mut change.result);
            if let Some(owner) = before.as_ref().and_then(|before| self.objector(&claim, before, others)) {
                change.conflict.get_or_insert((path.clone(), owner));
            }
        }
        // The value of a patch that is to be removed is no more the field's own than ours is.
        let donor = others.iter().find(|other| !other.keep || is_met && self.is_predecessor(other));
        match (donor.filter(|_| !is_met || !self.is_mere_key(path)), before) {
            (Some(Other { author, claim: theirs, .. }), _) => {
                (claim.added, claim.owners) = (theirs.added, theirs.owners.clone());
                claim.is_whole = theirs.is_whole;
                claim.stored = if is_met { theirs.stored.clone() } else { self.foreseen(wish, claim.added) };
                claim.was = self.holding.former(self.pass, self.at, author, theirs)?;
                return Ok(Some(claim));
            }
            (None, _) if is_met => return Ok(None),
            (None, Some(before)) => {
                (claim.was, claim.is_whole, claim.stored) = (Some(before), *is_whole, self.foreseen(wish, 0))
            }
            (None, None) => {
                let is_new = |outer: &[String]| roots.contains(outer) || get(&change.undone, outer).is_none();
                claim.added =
                    path.len() - (0..path.len()).find(|last| is_new(&path[..=*last])).unwrap_or_default();
            }
        }
        claim.owners = self.holding.owners.foreign(claim.tracked_path());
        Ok(Some(claim))
    }

    /// The server leaves most zeros of its own kinds out. No manager then shows that the patch has emptied the field, so the
    /// claim must say beforehand that it may come to be absent.
    fn foreseen(&self, Wish { value, .. }: &Wish, added: usize) -> String {
        let is_zero = !value.is_null() && (is_empty(value) || *value == 0 || *value == false || *value == "");
        let may_vanish = is_zero && added == 0 && !self.holding.live.kind().is_custom();
        if may_vanish { claim::digest(None) } else { String::new() }
    }

    /// Tells whether the patch names an item only in order to set other fields in it.
    fn is_mere_key(&self, path: &[String]) -> bool {
        let Some((_, item)) = path.split_last().filter(|_| field_path::is_item_key(path)) else {
            return false;
        };
        let inside = self
            .wishes
            .iter()
            .filter(|wish| wish.path.starts_with(item) && !field_path::is_item_key(&wish.path));
        let is_shared = |wish: &Wish| {
            self.holding.others(&wish.path).iter().any(|other| other.claim.root().len() <= item.len())
        };
        inside.map(is_shared).reduce(|one, other| one || other) == Some(false)
    }

    fn is_predecessor(&self, other: &Other) -> bool {
        super::is_predecessor(self.pass, &other.author, &self.holding.live)
    }

    /// Names whoever has chosen the value that a field has. Nobody has chosen a default.
    fn objector(&self, claim: &Claim, before: &Value, others: &[Other]) -> Option<String> {
        let owners = &self.holding.owners;
        if is_empty(before) || !others.is_empty() && others.iter().all(|other| self.is_predecessor(other)) {
            return None;
        }
        let patch =
            others.iter().find(|other| !self.is_predecessor(other)).map(|other| other.author.manager());
        let owner = patch.or_else(|| owners.foreign(claim.tracked_path()).pop().map(|owner| owner.manager));
        // The server records no manager for a scale to zero, or for a key that was written through `stringData`.
        let is_chosen = *before == 0
            || claim.list > 0
            || is_shared_map(&claim.path[..claim.path.len() - 1])
            || owners.is_untracked()
            || owners.has_unmatched_field(self.holding.live.value());
        owner.map(|owner| format!("`{owner}`")).or_else(|| is_chosen.then(|| "somebody".into()))
    }

    pub fn is_secret(&self, path: &[String]) -> bool {
        let (live, parent) = (&self.holding.live, &self.pass.rule.parent);
        is_secret_data(live.value(), path)
            || live.kind() == parent.kind
                && !live.is_secret()
                && parent.is_secret(&field_path::segments(path))
    }
}

/// The server respells a quantity, so `1000m` is `1`. An empty map only asks that the map exist.
fn is_same(path: &[String], live: Option<&Value>, wanted: &Value) -> bool {
    let amount = |value: &Value| value.as_f64().or_else(|| parse_quantity(value.as_str()?));
    let is_quantity =
        matches!(path, [.., map, _] if ["f:limits", "f:requests", "f:hard"].contains(&map.as_str()));
    match (live, wanted) {
        (None, _) => wanted.is_null() || wanted.as_array().is_some_and(Vec::is_empty),
        (Some(Value::Object(_)), Value::Object(map)) if map.is_empty() => true,
        (Some(live), _) => {
            live == wanted || is_quantity && amount(live).is_some_and(|live| amount(wanted) == Some(live))
        }
    }
}
