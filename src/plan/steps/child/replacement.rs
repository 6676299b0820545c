//! Deletes a child that is still wanted, so that it is made anew: for `replaceWhen`, or because its Job has expired.

use std::sync::Arc;

use super::{Site, being_deleted, change, manifest, prune};
use crate::expr::Root;
use crate::object::hold::Act;
use crate::object::provenance::Provenance;
use crate::object::{Object, quirks};
use crate::plan::Written;
use crate::plan::destroy::{self, Evidence};
use crate::plan::pass::{Halt, Pass};

pub enum Replacement {
    NotDue,
    Held,
    Deleted,
}

pub fn replace_if_due(
    pass: &Pass,
    site: &Site,
    live: &Arc<Object>,
    is_ours: bool,
) -> Result<Replacement, Halt> {
    let Some(evidence) = reason(pass, site, live, is_ours)? else { return Ok(Replacement::NotDue) };
    let ruling = destroy::ask(pass, change::request(site.at, site.child, live, Act::Recreate), &evidence)?;
    let Some(permit) = ruling.permit() else { return Ok(Replacement::Held) };
    match prune::delete(pass, Some(site.at), live, permit, false)? {
        Written::Terminating => Err(being_deleted(site.key)),
        _ => Ok(Replacement::Deleted),
    }
}

fn reason(pass: &Pass, site: &Site, live: &Object, is_ours: bool) -> Result<Option<Evidence>, Halt> {
    if let Some(test) = &site.child.replace_when {
        let subject = pass.typed(live.value());
        let scope = site.scope.with(&[(&Root::Subject, &subject)]);
        if scope.holds(Some(test))? {
            let basis = &site.child.replacement;
            // What the test reads back from the live child came from these, whether or not it has read them itself.
            let mut trail = scope.trail();
            trail.sources.extend(basis.sources.keys());
            let witness = change::witness(pass, live, |_| None, false);
            return Ok(Some(Evidence::of_order(pass, basis, &trail, &witness)));
        }
    }
    Ok((is_ours && has_expired(pass, site, live)?).then(Evidence::of_consent))
}

/// Tells whether this is a finished Job whose template has a time to live, and now asks for other work.
fn has_expired(pass: &Pass, site: &Site, live: &Object) -> Result<bool, Halt> {
    if !live.kind().is("batch", "Job") || !quirks::is_finished_job(live) {
        return Ok(false);
    }
    match manifest::manifest(pass, site, Some(live), Provenance::default()) {
        Err(Halt::Pending) => Err(Halt::Pending),
        wanted => {
            Ok(wanted.is_ok_and(|wanted| wanted.expires && wanted.has_other_spec_than(live, pass.rule)))
        }
    }
}
