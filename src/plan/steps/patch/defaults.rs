//! Notes what the server has made of a patch: the values that it has respelt, and the defaults that it has filled in.
//!
//! A probe that the patch has added is invalid without its handler, so the defaults beside that must go with it.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::change::is_shared_map;
use super::holding::Holding;
use super::owners::Role;
use crate::object::claim::{self, Claim};
use crate::object::field_path::{self, FieldPath, get};

/// Returns the claims as they stand in the target that `after` has.
pub(super) fn confirmed(after: &Holding, claims: &[Claim]) -> Vec<Claim> {
    let (live, mut claims) = (after.live.value(), claims.to_vec());
    for claim in claims.iter_mut().filter(|claim| !claim.set.is_empty()) {
        let found = claim::digest(get(live, &claim.place(live, !claim.matches(live))));
        claim.stored = if found == claim.set { String::new() } else { found };
    }
    claims.extend(unclaimed(after, claims.iter()));
    claims.sort_by(|one, other| one.path.cmp(&other.path));
    claims
}

/// Returns a claim for each default that has none yet, inside the maps that these claims have added.
pub(super) fn unclaimed<'c>(
    holding: &Holding,
    claims: impl Iterator<Item = &'c Claim> + Clone,
) -> Vec<Claim> {
    let (live, owners) = (holding.live.value(), &holding.owners);
    // An added item goes whole, so its defaults need no claims.
    let is_plain_map = |root: &&[String]| !is_shared_map(root) && field_path::item_keys(root).is_empty();
    let roots = claims.clone().filter(|claim| claim.added > 1 && claim.list == 0).map(Claim::root);
    let mut open: Vec<FieldPath> =
        BTreeSet::from_iter(roots.filter(is_plain_map)).into_iter().map(Vec::from).collect();
    let (claimed, mut found): (HashSet<_>, _) = (claims.map(|claim| &claim.path).collect(), Vec::new());
    while let Some(path) = open.pop() {
        match get(live, &path) {
            _ if claimed.contains(&path) => {}
            Some(Value::Object(map)) => {
                open.extend(map.keys().map(|key| [&path[..], &[format!("f:{key}")]].concat()))
            }
            Some(Value::Array(_)) | None => {}
            Some(value) => {
                // The server gives a default to whoever updates an object, but to nobody after an apply.
                let is_ours = owners.has(&[Role::Own], &path)
                    || owners.applied().is_some() && owners.foreign(&path).is_empty();
                if is_ours && holding.others(&path).is_empty() {
                    found.push(Claim {
                        path,
                        set: claim::digest(Some(value)),
                        added: 1,
                        is_default: true,
                        ..Claim::default()
                    });
                }
            }
        }
    }
    found
}
