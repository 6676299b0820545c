//! Ends chains in which a rule's children become its parents.
//!
//! Each child stores its [`Lineage`], so the limits hold in every process with no count of objects. A chain in
//! which no rule comes twice ends by itself, and has no limit.

use super::Site;
use crate::object::provenance::{self, Lineage, Provenance};
use crate::plan::pass::{Halt, Pass};
use crate::plan::{Failure, Verb};

/// A loop may make this many generations of children below a parent that no rule made.
const MAX_DEPTH: usize = 8;
/// A loop may make this many objects in one generation.
const MAX_WIDTH: usize = 200;

pub fn lineage(pass: &Pass, site: &Site) -> Lineage {
    let parent = &pass.facts.parent;
    let provenance = Provenance::of(parent);
    let maker =
        provenance::owner(parent, provenance.as_ref()).map(|owner| [owner.rule, owner.step].join("/"));
    let Lineage { mut makers, cousins } = provenance.map(|provenance| provenance.lineage).unwrap_or_default();
    // A parent's author can write this annotation, and must not choose the size of the child's.
    makers.truncate(MAX_DEPTH);
    makers.extend(maker);
    makers.iter_mut().for_each(|maker| maker.truncate(maker.floor_char_boundary(128)));
    let steps = pass.rule.children().filter(|(_, child)| child.place.kind == site.key.kind).count();
    let siblings = steps * pass.progress.slots[site.at].elements.get().max(1);
    Lineage { makers, cousins: cousins.saturating_add(1).saturating_mul(siblings) - 1 }
}

/// Fails if a new child of this lineage would carry a loop past its limits.
pub fn check_chain(pass: &Pass, site: &Site, lineage: &Lineage) -> Result<(), Halt> {
    let is_ours = |maker: &String| maker.split_once('/').is_some_and(|(rule, _)| pass.rule.is_named(rule));
    let Some(start) = lineage.makers.iter().rposition(is_ours) else { return Ok(()) };
    if lineage.makers.len() < MAX_DEPTH && lineage.cousins < MAX_WIDTH {
        return Ok(());
    }
    let (key, cycle) = (site.key, lineage.makers[start..].join(" -> "));
    let message = format!(
        "{key} is not made: children are parents in the loop {cycle} -> {}/{}, and such a chain ends at \
             {MAX_DEPTH} generations, or {MAX_WIDTH} objects in one. Keep the children from matching \
             `parent.selector` or `parent.when`",
        pass.rule.name, site.step.name
    );
    Err(Failure::new(Verb::Create, "EndlessChain", message).into())
}
