//! A patch sets fields on an object that is not a child.
//!
//! # Data model
//!
//! | Thing | What it says | Where it is |
//! |---|---|---|
//! | [`Author`] | The rule, step and parent | In both places below |
//! | [`Claim`](crate::object::claim::Claim) | One field that the patch has changed, and what it was | In both places below |
//! | [`Patched`](crate::object::parent_record::Patched) | The claims on one target | The parent's record |
//! | [`Record`] | A copy of the claims, and what the guard must know | An annotation on the target |
//!
//! The parent's record survives a rollback or a replacement of the target, and the copy survives a restore of the target
//! alone. A pass finds the claims that are [in effect](holding), splits the fields into [wishes], works out the [change],
//! and [writes](write) it.
//!
//! # Invariants
//!
//! - A claim is in the parent's record before its field is changed, and until that has been given back.
//! - Each write names the target's version, so none displaces what was not recorded.
//! - A field is given back only while it has the patch's value, and nobody else has chosen that value.
//! - A parent holds its finalizer before another object gets fields that must go with it.

mod change;
mod defaults;
mod fields;
mod holding;
mod loss;
mod owners;
pub mod removal;
mod settable;
mod store;
mod version;
mod wishes;
mod write;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::Value;

use crate::expr::{Root, Scope, merge};
use crate::object::patch::{Author, Record, field_set_of, label, parent_id};
use crate::object::topology::Topology;
use crate::object::tracking::{APPROVED_ANNOTATION, HELD};
use crate::object::{Footprint, Name, Object, ObjectKey, field_path};
use crate::plan::destroy::{Evidence, Loss, confirm, holds, writers};
use crate::plan::finalize::finalizer;
use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::{StepScope, Trail};
use crate::plan::steps::child::apply;
use crate::plan::steps::target;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Element, FIELD_CONFLICT, Failure, Verb, differs, gate, nesting};
use crate::rule::{ElementId, Patch, Reach, Step, StepId};
use change::Planner;
use fields::Wanted;
use holding::{Holding, part_of};
use wishes::Wish;
use write::{Draft, Marks};

const UNKNOWN_FORMER_VALUE: &str = "UnknownFormerValue";
/// A new CRD's schema is published within about a second.
const WAIT_FOR_SCHEMA: SignedDuration = SignedDuration::from_millis(200);

/// One patch on one target.
struct Site<'s> {
    scope: &'s StepScope<'s>,
    at: StepId,
    patch: &'s Patch,
    author: Author,
}

/// What the patches have worked out in this pass. Each key is a [`store::id`].
#[derive(Clone, Default)]
pub struct Patches {
    /// A second rendering would draw other values, and would see the patch's own writes.
    drafts: RefCell<HashMap<String, Arc<(Wanted, Draft)>>>,
    removals: RefCell<HashMap<String, Arc<Draft>>>,
    /// The parent's record has been told of these drafts.
    announced: RefCell<HashSet<String>>,
}

impl super::Action for Patch {
    fn run(&self, scope: &StepScope, step: &Step, id: ElementId) -> Result<Evaluated, Halt> {
        let pass = scope.pass;
        let key = target::aim(pass, scope, &self.target, id)?;
        let site = Site { scope, at: id.step, patch: self, author: author(pass, &step.name, &key) };
        let ran = converge(pass, &site, &key).map_err(|halt| apply::masked(scope, &key, halt));
        let live = ran.as_ref().ok().cloned();
        let ran = ran.and_then(|object| judge(scope, step, Content::Object(object)));
        let (element, content) = ran.or_else(|halt| pass.halted(step, halt))?;
        Ok((Element { key: Some(key), child: live, ..element }, content))
    }

    fn prune(&self, scope: &StepScope, at: StepId, _: &[Element]) -> Vec<Halt> {
        removal::prune_patch(scope.pass, scope, at, self)
    }
}

fn author(pass: &Pass, step: &str, target: &ObjectKey) -> Author {
    let parent = Some(pass.facts.parent.key()).filter(|parent| !parent.is_same_object(target));
    Author { rule: pass.rule.name.clone(), step: step.into(), parent: parent.as_ref().map(parent_id) }
}

/// Lists the patches that the target's marks show to be this rule's and this parent's, by whichever step.
fn ours_on(pass: &Pass, target: &Object) -> Vec<Author> {
    let parent = author(pass, "", &target.key()).parent;
    let mention = parent.map(|_| format!("/{}\"", pass.parent_name.name())).unwrap_or_default();
    let authors = Record::mentioning(target, &mention).into_iter().map(|record| record.author);
    authors.filter(|author| is_ours(pass, author, &target.key())).collect()
}

fn is_ours(pass: &Pass, other: &Author, target: &ObjectKey) -> bool {
    pass.rule.is_named(&other.rule)
        && (other.parent == author(pass, "", target).parent || has_moved(pass, other, target))
}

/// Tells whether a patch is of a parent with this one's name, in a namespace from which it could not reach the target. Both
/// objects have then been restored from there.
fn has_moved(pass: &Pass, other: &Author, target: &ObjectKey) -> bool {
    let parent = pass.facts.parent.key();
    let Some(former) = other.parent.as_ref().and_then(|id| id.rsplit('/').nth(1)) else { return false };
    let stays_at_home = |(_, step, patch): (_, &Step, &Patch)| {
        step.name == other.step
            && (patch.target.place.namespace.is_none() || patch.target.place.reach == Reach::Own)
    };
    former != parent.name.namespace()
        && target.name.namespace() == parent.name.namespace()
        && other.parent
            == Some(parent_id(&ObjectKey { name: Name::new(former, parent.name.name()), ..parent }))
        && pass.rule.patches().any(stays_at_home)
}

/// Returns the step that made one of the rule's patches, if the rule still has it.
fn step_of<'a>(pass: &Pass<'a>, author: &Author, target: &ObjectKey) -> Option<(StepId, &'a Patch)> {
    let is_it = |(_, step, patch): &(_, &Step, &Patch)| {
        let kind = &patch.target.place.kind;
        author.rule == pass.rule.name && step.name == author.step && target.kind.is(kind.group(), kind.name())
    };
    pass.rule
        .patches()
        .find(is_it)
        .filter(|_| !has_moved(pass, author, target))
        .map(|(at, _, patch)| (at, patch))
}

/// Tells whether a patch is this parent's, under a former name of its rule, its step or its namespace.
fn is_predecessor(pass: &Pass, other: &Author, target: &Object) -> bool {
    is_ours(pass, other, &target.key()) && step_of(pass, other, &target.key()).is_none()
}

fn converge(pass: &Pass, site: &Site, key: &ObjectKey) -> Result<Arc<Object>, Halt> {
    let (drafts, id) = (&pass.progress.patches.drafts, store::id(&site.author, key));
    let known = drafts.borrow().get(&id).cloned();
    let drafted = known.map_or_else(|| draft(pass, site, key).map(Arc::new), Ok)?;
    drafts.borrow_mut().insert(id, drafted.clone());
    let (wanted, draft @ Draft { holding, change, .. }) = &*drafted;
    let (live, at) = (&holding.live, Some(site.at));
    target::follow(pass, site.scope, &site.patch.target, live, &draft.rests_on)?;
    if let Some((path, owner)) = change.conflict.as_ref().filter(|_| !site.patch.force) {
        let field = field_path::describe(path);
        let message = format!(
            "{owner} has set `{field}` of {key} to another value. Remove it there, or add `force: true`"
        );
        return Err(Failure::new(Verb::Update, FIELD_CONFLICT, message).into());
    }
    if wanted.is_renewal && due(site, &change.result.clone().into())?.is_some() {
        return Err(Failure::render("`replaceWhen` would hold for the new values too").into());
    }
    let is_change = change.result != *live.value();
    if is_change && is_withheld(pass, at, live, wanted.earlier.as_ref()) {
        return Ok(live.clone());
    }
    let renewed = wanted.earlier.iter().filter(|_| wanted.is_renewal).flat_map(|earlier| &earlier.drawn);
    let renewed: Vec<_> = renewed.filter(|address| wanted.record.drawn.contains(address)).cloned().collect();
    let evidence = || wanted.evidence(pass, site, live);
    let Some(permit) = loss::ask(pass, at, live, &site.author, loss_of(draft, &renewed), evidence)? else {
        return Ok(live.clone());
    };
    let mut record = wanted.record.clone();
    if is_change || Record::of(live, &site.author).is_none() {
        record.written_by = gate::next_mark(pass, site.at, Some(live), record.written_by.take());
    }
    if change.result != change.undone {
        record.stamp.clone_from(&wanted.stamp);
        if let Some(unasked) = &mut record.unasked {
            let is_asked = wanted.earlier.is_some() && change.conflict.is_none();
            let evidence = if is_asked { evidence() } else { Evidence::of_new_patch() };
            let before = part_of(&change.undone, &holding.field_set());
            let after = part_of(&change.result, &field_set_of(&change.claims));
            writers::note_write(unasked, live, &before, &after, &evidence);
        }
    }
    // A patch that sets nothing leaves no mark.
    let record = Some(record).filter(|_| !wanted.is_empty() || !change.claims.is_empty());
    let unasked = loss::left_unasked(pass, holding, change, record.is_none(), evidence);
    let object = draft.carry_out(pass, at, &Marks { record, unasked }, permit)?;
    if is_change && differs(live, &object, "") {
        pass.progress.slots[site.at].wrote.set(Some("updated"));
        look_again_if_reflexive(site.scope, &site.patch.fields);
    }
    holds::lift(pass, at, &object, &loss::holder(pass, &site.author))
}

fn unknown_former_value(path: &[String], target: &ObjectKey) -> Halt {
    let field = field_path::describe(path);
    let message = format!(
        "krule cannot tell what `{field}` of {target} was before it was patched. Set that field to another value yourself"
    );
    Failure::new(Verb::Update, UNKNOWN_FORMER_VALUE, message).into()
}

fn loss_of(Draft { holding, change, .. }: &Draft, renewed: &[String]) -> Loss {
    let live = Some(&*holding.live).filter(|live| *live.value() != change.result);
    Loss::of(
        live,
        &change.result,
        &Value::Null,
        holding.copy.as_ref().map_or(&[], |copy| &copy.drawn),
        renewed,
    )
}

fn draft(pass: &Pass, site: &Site, key: &ObjectKey) -> Result<(Wanted, Draft), Halt> {
    let &Site { scope, at, patch, .. } = site;
    let live = target::target(pass, scope, &patch.target, key, false, patch.reads_target)?;
    let live = live.ok_or_else(|| Halt::blocked(format!("{key} does not exist")))?;
    nesting::check_object(&live)?;
    let mut holding = Holding::of(pass, &live, &site.author)?;
    version::check(&holding, key)?;
    if let Some(parent) = site.author.parent.as_ref().filter(|_| !patch.keep) {
        finalizer::hold_parent(pass)?;
        // A parent that has been let go could not take the fields back.
        if live.label(&label(parent)).is_none() {
            confirm::confirm_parent(pass, Some(at))?;
        }
    }
    let (mut inherited, mut has_sibling) = (holding.field_set(), false);
    for other in ours_on(pass, &live).iter().filter(|other| **other != site.author) {
        match is_predecessor(pass, other, &live) {
            true => {
                let predecessor = Holding::of(pass, &live, other)?;
                version::check(&predecessor, key)?;
                merge(&mut inherited, predecessor.field_set());
                holding.succeed(predecessor);
            }
            false => has_sibling = true,
        }
    }
    let wanted = fields::wanted(pass, site, &holding, &inherited)?;
    let is_metadata =
        wanted.fields.as_object().is_some_and(|fields| fields.keys().all(|key| key == "metadata"));
    let distilled = pass.facts.topologies.get(&key.kind).map(|distilled| &**distilled);
    if key.kind.is_custom() && distilled.is_none() && !is_metadata {
        pass.facts.now.checked_add(WAIT_FOR_SCHEMA).into_iter().for_each(|soon| scope.wake_at(soon));
        return Err(Halt::blocked(format!("the cluster has not published the schema of {} yet", key.kind)));
    }
    let topology = Topology::of(&key.kind, distilled.unwrap_or(&Value::Null));
    let wishes = wishes::of(&wanted.fields, &holding, topology, &patch.merge);
    let draft = plan(pass, Some(at), holding, &wishes, patch.keep)?;
    // Another step may be about to give up a field that this one takes over.
    if has_sibling && draft.change.result != *live.value() {
        target::wait_for_other_steps(pass, at)?;
    }
    Ok((wanted, draft))
}

fn plan(
    pass: &Pass,
    at: Option<StepId>,
    holding: Holding,
    wishes: &[Wish],
    keep: bool,
) -> Result<Draft, Halt> {
    let planner = Planner { pass, at, holding: &holding, wishes, keep };
    let mut change = planner.plan()?;
    let parts = store::shelve(&planner, &mut change.claims);
    let paths = wishes.iter().map(|wish| wish.path.clone()).chain(holding.claims.keys().cloned());
    // A field is left patched for the sake of another patch, which may be leaving it for the sake of this one.
    let heirs = change.given_up.iter().filter_map(|claim| holding.others(&claim.path).first());
    let marks = heirs
        .filter_map(|heir| heir.author.mark_paths().into_iter().next())
        .chain(holding.author.mark_paths());
    let mut rests_on = Footprint(paths.chain(marks).map(|path| field_path::keys(&path)).collect());
    let more: [&[&str]; 3] = [
        &["metadata", "uid"],
        &["metadata", "annotations", HELD],
        &["metadata", "annotations", APPROVED_ANNOTATION],
    ];
    rests_on.0.extend(more.map(|keys| keys.iter().map(ToString::to_string).collect()));
    Ok(Draft { holding, change, parts, keep, rests_on: Arc::new(rests_on) })
}

/// Tells whether a change to the fields must wait for a roll-out, and if so notes it.
fn is_withheld(pass: &Pass, at: Option<StepId>, target: &Arc<Object>, record: Option<&Record>) -> bool {
    let may_go = gate::may_change(pass, at, || record?.written_by.clone());
    if !may_go {
        gate::withhold(pass, at, &target.key(), Some(target));
    }
    !may_go
}

/// Returns what `replaceWhen` has read, if it holds.
fn due(site: &Site, target: &Object) -> Result<Option<Trail>, Halt> {
    let Some(test) = &site.patch.replace_when else { return Ok(None) };
    let subject = site.scope.pass.typed(target.value());
    let scope = site.scope.with(&[(&Root::Subject, &subject)]);
    Ok(scope.holds(Some(test))?.then(|| scope.trail()))
}

/// What a tree makes of `self` may have changed with its own write, whose echo starts no pass.
pub fn look_again_if_reflexive(scope: &StepScope, tree: &crate::expr::Tree) {
    if tree.lasting_reads().any(|path| path.root == Root::Subject) {
        scope.wake_at(scope.pass.facts.now);
    }
}
