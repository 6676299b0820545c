//! Gathers for the guard what a child has on record, when its step no longer wants it as it is.

use std::sync::Arc;

use super::manifest::Wanted;
use super::{Site, ownership};
use crate::object::Object;
use crate::object::hold::{Act, Cause};
use crate::object::provenance::{self, Provenance};
use crate::object::stamp::Stamp;
use crate::plan::destroy::holds::Holder;
use crate::plan::destroy::{Evidence, Request, Witness};
use crate::plan::pass::Pass;
use crate::plan::scope::Trail;
use crate::rule::{Child, StepId};

pub fn request<'r>(at: StepId, child: &Child, object: &'r Arc<Object>, act: Act) -> Request<'r> {
    Request { at: Some(at), object, act, protect: child.protect, holder: Holder::Child }
}

/// `stamp` picks the decision's stamp, and `is_existence` tells which holds are that decision's.
pub fn witness<'w>(
    pass: &Pass,
    object: &'w Object,
    stamp: fn(&Provenance) -> Option<Stamp>,
    is_existence: bool,
) -> Witness<'w> {
    let hold = Holder::Child.stored(pass, object).filter(|hold| (hold.act == Act::Delete) == is_existence);
    let provenance = Provenance::of(object).filter(|provenance| provenance.describes(object));
    let stamp = provenance.as_ref().and_then(stamp);
    let Provenance { generation, birth, .. } = provenance.unwrap_or_default();
    Witness { stamp, generation, birth, object: Some(object), hold, manager: None }
}

/// Tells why the step, which has read `trail`, no longer yields this child.
pub fn of_existence(pass: &Pass, child: &Child, trail: &Trail, object: &Object) -> Evidence {
    let witness = witness(pass, object, |provenance| Some(provenance.existence.clone()), true);
    let evidence = Evidence::of_change(pass, &child.existence, trail, &witness);
    // A step that calls its children disposable may never have marked them, and then only the answers tell.
    let is_unmarked =
        witness.stamp.is_none() && child.protect == Some(false) && trail.has_read_any(&child.existence);
    if is_unmarked && evidence.cause() == Cause::Unknown { evidence.blaming(Cause::Answer) } else { evidence }
}

/// Tells why the template no longer comes out as it did for this object.
pub fn of_template(pass: &Pass, site: &Site, object: &Object) -> Evidence {
    // A child has no stamp for its content until an edit of the rule calls for one.
    let witness =
        witness(pass, object, |provenance| Some(provenance.content.clone().unwrap_or_default()), false);
    Evidence::of_change(pass, &site.child.content, &site.scope.trail(), &witness)
}

/// Tells why the manifest is not what the live object holds.
pub fn of_manifest(pass: &Pass, site: &Site, wanted: &Wanted, live: &Object) -> Evidence {
    let &Site { step, child, key, .. } = site;
    let applied = live.applied_fields(&pass.rule.field_manager());
    if wanted.was_applied_to(live, applied, pass.rule) {
        return Evidence::of_drift();
    }
    // A parent may switch between two steps that make the same object.
    let provenance = Provenance::of(live);
    let maker = provenance::owner(live, provenance.as_ref()).filter(|owner| owner.step != step.name);
    if let Some((_, maker)) = maker.and_then(|owner| pass.rule.child(owner.step)) {
        let trail = Trail {
            sources: maker.existence.sources.keys().copied().collect(),
            read_clock: true,
            has_misread: false,
        };
        return of_existence(pass, maker, &trail, live);
    }
    // A restored child differs from its manifest with no edit to the parent, if only by its owner.
    let is_restored =
        applied.is_none() || !live.has_controller() && !ownership::needs_finalizer(pass, child, key);
    let evidence = of_template(pass, site, live);
    let is_in_doubt =
        evidence.cause() == Cause::Asked && !pass.is_deleting() && (is_restored || child.content.reads_self);
    if is_in_doubt { evidence.blaming(Cause::Unknown) } else { evidence }
}
