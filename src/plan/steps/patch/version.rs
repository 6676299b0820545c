//! Follows a patch from one version of its target's kind to another.
//!
//! A claim names its field as one version spells it. Where the next version has renamed the field or changed its values, only
//! the API server can convert what the field was before. So the patch is taken off in the former version, and made anew.

use super::holding::Holding;
use crate::object::claim::Claim;
use crate::object::{Kind, ObjectKey, Query, field_path};
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::target;
use crate::plan::{Failure, Read, Verb};
use crate::rule::StepId;

/// Returns what the patch holds in the version that it was written in, if the holding's own version does not show all of that.
pub(super) fn left_behind(
    pass: &Pass,
    at: Option<StepId>,
    holding: &Holding,
) -> Result<Option<Holding>, Halt> {
    let Holding { live, author, copy, entry, .. } = holding;
    let key = live.key();
    let recorded = entry.iter().map(|entry| (entry.target.kind.api_version(), &entry.claims));
    let copied = copy.iter().filter_map(|copy| Some((copy.api_version.as_deref()?, &copy.claims)));
    let is_hidden = |claim: &Claim| !holding.claims.contains_key(&claim.path);
    let is_other = |(version, claims): &(&str, &Vec<Claim>)| {
        *version != key.kind.api_version() && claims.iter().any(is_hidden)
    };
    let kinds =
        recorded.chain(copied).filter(is_other).map(|(version, _)| Kind::new(version, key.kind.name()));
    // Whoever can write the target can write its copy, which must not lead to another kind.
    let Some(kind) = kinds.into_iter().find(|kind| kind.group() == key.kind.group()) else { return Ok(None) };
    let former = ObjectKey { kind, ..key };
    let found = match pass.read(at, Read { query: Query::one(&former), fresh: true, watch: None })? {
        Err(error) if error.is_not_served() => {
            return stranded(holding, &former).map(|()| None);
        }
        found => found.map_err(|error| Failure::api(Verb::Get, error))?.first(),
    };
    let found = found.filter(|found| found.uid() == live.uid()).ok_or_else(|| pass.stale())?;
    let behind = Holding::of(pass, &target::newest(pass, found), author)?;
    Ok(Some(behind).filter(|behind| behind.claims.values().any(is_hidden)))
}

/// Fails if the patch has displaced the value of a field that no served version has. To go on would forget that value.
fn stranded(Holding { live, author, copy, .. }: &Holding, former: &ObjectKey) -> Result<(), Halt> {
    let is_lost = |claim: &&Claim| claim.added == 0 && field_path::get(live.value(), &claim.path).is_none();
    let Some(claim) = copy.iter().flat_map(|copy| &copy.claims).filter(|it| !it.is_eviction()).find(is_lost)
    else {
        return Ok(());
    };
    let message = format!(
        "`{}` of {former} was patched in {}, which is no longer served. Serve that version again, so that the field can get its \
         former value back. To do without that value, remove the annotation {}",
        field_path::describe(&claim.path),
        former.kind.api_version(),
        author.annotation(),
    );
    Err(Failure::new(Verb::Update, super::UNKNOWN_FORMER_VALUE, message).into())
}
