//! Sends a child's manifest if the live object differs from it, and takes in the server's answer.

use std::sync::Arc;

use serde_json::Value;

use super::change;
use super::manifest::{Digest, Wanted};
use super::recreate::{Fallback, unusable};
use super::{Site, being_deleted};
use crate::object::field_set;
use crate::object::hold::Cause;
use crate::object::provenance::Provenance;
use crate::object::tracking::PROVENANCE_ANNOTATION;
use crate::object::{ApiError, ErrorClass, Object, ObjectKey, quirks};
use crate::plan::cache::render;
use crate::plan::cache::render::Inputs;
use crate::plan::destroy::{self, Loss, feeding, writers};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::steps::child::manifest;
use crate::plan::steps::child::marks;
use crate::plan::steps::child::predecessor;
use crate::plan::steps::child::recreate;
use crate::plan::steps::child::terminating;
use crate::plan::steps::patch;
use crate::plan::{Effect, Failure, Operation, Verb, Write, WriteKind, Written, differs, gate, secrets};

/// An apply that has been asked for.
pub struct Sent {
    pub live: Option<Arc<Object>>,
    digest: Digest,
    inputs: Option<Inputs>,
    fallback: Option<Fallback>,
    /// A child that refuses the apply gets this provenance. It is still wanted, and holds what it held.
    if_refused: Provenance,
    /// The node ports and addresses that it asks for.
    allocations: Vec<(String, Value)>,
}

pub fn apply(
    pass: &Pass,
    site: &Site,
    live: Option<Arc<Object>>,
    provenance: Provenance,
    inputs: Option<Inputs>,
) -> Result<Arc<Object>, Halt> {
    let &Site { scope, at, child, key, .. } = site;
    let once_backup = recreate::once_backup(pass, site).filter(|_| live.is_none());
    let interrupted = once_backup
        .as_ref()
        .map(|once_backup| recreate::interrupted(pass, at, once_backup))
        .transpose()?
        .flatten();
    // The content is still that of an earlier generation, so this one must not pass for unedited.
    let mut if_refused = provenance.clone();
    if_refused.generation = None;
    let mut wanted = manifest::manifest(pass, site, live.as_deref().or(interrupted.as_ref()), provenance)?;
    let inputs = inputs.and_then(|inputs| render::rendered_from(pass, inputs, scope, key));
    if let Some(converged) =
        live.as_ref().map(|live| converged(pass, site, &wanted, inputs, live)).transpose()?.flatten()
    {
        return Ok(converged);
    }
    super::rehearsal::stop_on_render_error(pass)?;
    match &live {
        Some(live) if gate::may_change(pass, Some(at), || wanted.digest.provenance.written_by.clone()) => {
            let mark = &mut wanted.digest.provenance.written_by;
            *mark = gate::next_mark(pass, at, Some(live), mark.take());
        }
        // A repair changes nothing but what another writer has changed, and so keeps the mark.
        Some(live)
            if wanted.was_applied_to(live, live.applied_fields(&pass.rule.field_manager()), pass.rule) => {}
        Some(live) => {
            gate::withhold(pass, Some(at), key, Some(live));
            return Ok(live.clone());
        }
        None => wanted.digest.provenance.written_by = gate::next_mark(pass, at, None, None),
    }
    let is_parent = wanted.digest.provenance.unasked.is_some();
    let evidence = live.as_ref().map(|live| change::of_manifest(pass, site, &wanted, live));
    let generated = wanted.generated_before.clone();
    let (mut manifest, mut digest) = wanted.into_manifest(pass.rule);
    let before = live.as_deref().or(interrupted.as_ref());
    let mut loss = Loss::of(before, &manifest, before.map_or(&Value::Null, Object::value), &generated, &[]);
    if let (Some(once_backup), Some(kept), Some(_)) = (&once_backup, &interrupted, loss.act()) {
        let evidence = change::of_template(pass, site, kept);
        if evidence.cause() != Cause::Asked || evidence.is_order() {
            return Err(unusable(once_backup, "holds a generated value that the rule now leaves out").into());
        }
        loss = Loss::of(None, &manifest, &Value::Null, &[], &[]);
    }
    let permit = destroy::ask_to_write(pass, loss, |act| {
        let evidence = evidence.clone()?;
        // No edit to the parent is behind a manifest that has not changed.
        let evidence =
            if evidence.cause() == Cause::Drift { evidence.blaming(Cause::Unknown) } else { evidence };
        Some((change::request(at, child, live.as_ref()?, act), evidence))
    })?;
    let Some(permit) = permit else { return live.ok_or_else(|| pass.stale()) };
    if let (true, Some(live), Some(evidence)) = (is_parent, &live, &evidence) {
        let held =
            live.applied_fields(&pass.rule.field_manager()).and_then(|set| serde_json::from_str(set).ok());
        let held = held.map_or(Value::Null, |set| field_set::extract(live.value(), &set));
        writers::note_write(
            digest.provenance.unasked.get_or_insert_default(),
            live,
            &held,
            &manifest,
            evidence,
        );
        manifest["metadata"]["annotations"][PROVENANCE_ANNOTATION] = digest.provenance.to_json().into();
    }
    if is_parent && live.is_none() {
        let unasked = feeding::unasked_at_birth(pass, site.scope, at, &manifest)?;
        if !unasked.is_empty() {
            digest.provenance.unasked = Some(unasked);
            manifest["metadata"]["annotations"][PROVENANCE_ANNOTATION] = digest.provenance.to_json().into();
        }
    }
    if let Some(applied) = live.as_ref().and_then(|live| live.applied_fields(&pass.rule.field_manager()))
        && quirks::may_restore(applied)
    {
        quirks::spell_out_dropped(
            &key.kind,
            &mut manifest,
            &serde_json::from_str(applied).unwrap_or_default(),
        );
    }
    let repair = live
        .as_ref()
        .filter(|live| !pass.facts.pass_cache.secret_versions.contains(live.version_hash()))
        .is_some_and(|live| live.annotation(&pass.rule.hash_annotation) == Some(&digest.hash));
    let fallback =
        evidence.filter(|_| child.recreate).map(|evidence| Fallback { manifest: manifest.clone(), evidence });
    let sent = Sent {
        live: live.clone(),
        digest,
        inputs,
        fallback,
        if_refused,
        allocations: quirks::allocations(&manifest),
    };
    pass.progress.children.sent.borrow_mut().insert(key.clone(), Arc::new(sent));
    let once_backup = once_backup.filter(|_| interrupted.is_some());
    let former_manager = pass.rule.take_over.as_ref().map(|take_over| take_over.field_manager.clone());
    let operation =
        Operation::Apply { permit, manifest, recreate: child.recreate, repair, once_backup, former_manager };
    Err(pass.ask(Some(at), Effect::Write(Write { key: key.clone(), live, operation })).into())
}

/// Returns the child, with its marks put right, if it needs no other write.
fn converged(
    pass: &Pass,
    site: &Site,
    wanted: &Wanted,
    inputs: Option<Inputs>,
    live: &Arc<Object>,
) -> Result<Option<Arc<Object>>, Halt> {
    let applied = live.applied_fields(&pass.rule.field_manager());
    let fingerprint = wanted.digest.fingerprint(live, applied, pass.rule);
    if pass.facts.pass_cache.converged.contains(fingerprint) {
        render::accept(pass, fingerprint, inputs, live);
        return Ok(Some(live.clone()));
    }
    let is_met = wanted.is_met_by(live, applied, pass.rule);
    is_met.then(|| finish(pass, site, &wanted.digest, inputs, live)).transpose()
}

/// Marks a child that is as near to its manifest as it will come, and remembers that.
fn finish(
    pass: &Pass,
    site: &Site,
    digest: &Digest,
    inputs: Option<Inputs>,
    object: &Arc<Object>,
) -> Result<Arc<Object>, Halt> {
    let object = marks::mark(pass, site, object, &digest.provenance)?;
    let applied = object.applied_fields(&pass.rule.field_manager());
    render::accept(pass, digest.fingerprint(&object, applied, pass.rule), inputs, &object);
    Ok(object)
}

pub fn applied<'a>(
    pass: &Pass<'a>,
    site: &Site,
    outcome: &'a Result<Written, ApiError>,
) -> Result<Arc<Object>, Halt> {
    let Some(sent) = pass.progress.children.sent.borrow().get(site.key).cloned() else {
        return Err(pass.stale());
    };
    let Sent { live, digest, inputs, fallback, if_refused, allocations } = &*sent;
    if let (Err(refusal), None) = (outcome, live) {
        predecessor::make_way(pass, site, allocations, refusal)?;
    }
    let written = match (outcome, live, fallback) {
        (Err(refusal), Some(live), Some(fallback)) if refusal.class == ErrorClass::Immutable => {
            match recreate::recreate(pass, site, live, fallback, refusal).transpose() {
                Some(written) => written,
                None => return Ok(live.clone()),
            }
        }
        _ => pass.guarded(outcome, if live.is_some() { Verb::Update } else { Verb::Create }),
    };
    match (&written, outcome.as_ref().map_err(|error| error.class), live) {
        (_, Err(ErrorClass::NamespaceTerminating), _) => terminating::refused_as_terminating(pass, site.key),
        (Err(Halt::Failed(_)), Err(ErrorClass::Invalid | ErrorClass::Immutable), Some(live))
            if pass.written(site.key, WriteKind::Recreate).is_none() && Provenance::of(live).is_some() =>
        {
            mark_refused(pass, site, live, if_refused)?;
        }
        _ => {}
    }
    let object = match written? {
        Written::Stored(object) | Written::Recreated(object) => object,
        Written::Terminating | Written::Gone => return Err(being_deleted(site.key)),
    };
    let wrote = &pass.progress.slots[site.at].wrote;
    match live {
        Some(live) if live.uid() == object.uid() && !differs(live, object, &pass.rule.hash_annotation) => {}
        Some(live) if live.uid() == object.uid() => wrote.set(Some("updated")),
        _ => wrote.set(Some("created")),
    }
    if wrote.get().is_some() {
        patch::look_again_if_reflexive(site.scope, &site.child.template);
    }
    // The reply is as near as the server will come, even where admission rewrote it.
    // It is an input of each `$once` too, which may now keep a value that the server has filled in.
    finish(pass, site, digest, inputs.filter(|_| !site.child.template.holds_once()), object)
}

/// The refusal is what the pass must report, whatever becomes of this write.
fn mark_refused(pass: &Pass, site: &Site, live: &Arc<Object>, provenance: &Provenance) -> Result<(), Halt> {
    match marks::mark(pass, site, live, provenance) {
        Err(Halt::Pending) => Err(Halt::Pending),
        _ => Ok(()),
    }
}

/// The server quotes values back, and those of a manifest that holds a secret may be secret in any form.
pub fn masked(scope: &StepScope, key: &ObjectKey, halt: Halt) -> Halt {
    match halt {
        Halt::Failed(failure) if scope.is_step_tainted() || key.kind.is("", "Secret") => {
            let message = secrets::mask_quoted(&failure.message, key.name.name());
            Failure { message, ..failure }.into()
        }
        other => other,
    }
}
