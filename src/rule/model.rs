//! A compiled rule.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::basis::Basis;
use super::define::Definition;
use super::define::conversion::Converter;
use super::define::values::{fill_defaults, mark_fractions};
use super::once::{Once, Request};
use super::take_over::TakeOver;
use super::{Pacing, PerStep, StepId};
pub use crate::expr::Section;
use crate::expr::{Language, Mention, Path, Query, Root, Segment, Test, Tree, is_metadata, overlaps};
use crate::object::{Kind, Object, Selector, tracking};
use crate::yaml::{Files, Node, Source, Span};

const DEFAULT_MAX_RELOAD_DELETIONS: usize = 10;

pub struct Rule {
    pub name: String,
    pub former_names: Vec<String>,
    /// A hash of the document and its params. Comments and layout do not count. It could confirm a guess at a value
    /// from `--set`, so it is never shown or stored.
    pub version: String,
    /// This is the same hash without what `--set` gave, which may be secret. This is the one that users see.
    pub text_version: String,
    pub language: Language,
    pub keeps_nulls: bool,
    /// It is in CEL and divides, so it must know which whole numbers are doubles.
    pub divides: bool,
    pub source: Arc<Source>,
    /// This has its own file, and those that it has taken templates from.
    pub files: Files,
    /// These are gathered only for an editor.
    pub mentions: Vec<Mention>,
    /// Its file holds no other document, and it uses no library.
    pub is_alone: bool,
    /// The templates that it uses are written out in this.
    pub document: Node,
    pub parent: Parent,
    pub params: Value,
    /// `--set` gave these params, each as the keys that lead to it.
    pub set_params: Vec<Vec<String>>,
    pub labels: Option<Tree>,
    pub annotations: Option<Tree>,
    pub hash_annotation: String,
    /// The render cache compares this hash of all that can go into a child besides its step. It is never stored.
    pub shared_digest: u64,
    /// The steps are in file order, and refer to each other by their ids in this list.
    pub steps: PerStep<Step>,
    pub(super) positions: BTreeMap<Section, BTreeMap<String, StepId>>,
    pub status: Option<Status>,
    /// `None` sends the default events.
    pub events: Option<Vec<Event>>,
    pub finalizer: Option<Finalizer>,
    pub retired: Vec<Retired>,
    pub resync: Option<Duration>,
    /// With none, this version reaches all parents at once.
    pub pacing: Option<Pacing>,
    /// Only a limit that is written counts as consent. See [`Rule::deletion_limit`].
    pub max_reload_deletions: Option<usize>,
    /// The standing orders with these digests are approved.
    pub approved: Vec<String>,
    /// The rule acts as the ServiceAccount with this namespace and name.
    pub service_account: Option<(String, String)>,
    pub take_over: Option<TakeOver>,
    pub stops_on_render_error: bool,
    pub reads_parent_status: bool,
}

pub struct Parent {
    pub kind: Kind,
    pub selector: Selector,
    pub when: Option<Test>,
    pub sensitive: Vec<Query>,
    pub pausable: bool,
    pub pause_when: Option<Test>,
    /// This is `onUnmatch: delete`.
    pub cleans_up_on_unmatch: bool,
    pub definition: Option<Definition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum During {
    Reconcile,
    Finalize,
    Always,
}

pub struct Step {
    pub section: Section,
    pub name: String,
    /// Users know the step by this text, which is `section.name`.
    pub id: String,
    pub span: Span,
    /// The render cache compares this hash of its name, its text and its constants. It is never stored.
    pub digest: u64,
    pub when: Option<Test>,
    pub each: Option<Tree>,
    /// What `as` calls the element.
    pub item: Root,
    pub ready: Option<Test>,
    pub after: Vec<StepId>,
    /// The checks that guard this step without being named.
    pub guards: Vec<StepId>,
    pub during: During,
    pub action: StepKind,
}

#[allow(clippy::large_enum_variant, reason = "a rule has few steps, and most are vars or lookups")]
pub enum StepKind {
    Var(Tree),
    Lookup(Lookup),
    Check(Box<Check>),
    Call(Call),
    Child(Box<Child>),
    Patch(Box<Patch>),
    Delete(Box<Delete>),
}

/// Where a lookup, child or target lives.
pub struct Place {
    pub kind: Kind,
    pub namespace: Option<Tree>,
    pub reach: Reach,
}

/// The namespaces, besides the parent's, that a step may reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Own,
    /// The step reaches whichever namespace the rule or its params spell out.
    Fixed,
    /// In each of these, a `*` stands for any text.
    Listed(Vec<String>),
    Any,
}

impl Reach {
    pub fn lists(&self, namespace: &str) -> bool {
        let Self::Listed(patterns) = self else { return false };
        let matches = |pattern: &String| {
            let Some((start, rest)) = pattern.split_once('*') else { return pattern == namespace };
            let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
            let inner = namespace.strip_prefix(start).and_then(|name| name.strip_suffix(end));
            inner
                .and_then(|inner| {
                    middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))
                })
                .is_some()
        };
        patterns.iter().any(matches)
    }
}

pub struct Lookup {
    pub place: Place,
    pub name: Option<Tree>,
    pub selector: Option<Tree>,
    pub optional: bool,
}

pub struct Check {
    pub require: Option<Test>,
    /// This tree's items are the failures of the assertions, in order.
    pub assertions: Option<Tree>,
    pub reason: Option<Tree>,
    pub message: Option<Tree>,
}

pub struct Call {
    pub request: Request,
    pub timeout: Duration,
    pub tolerate: Option<Test>,
    pub partial: bool,
    pub every: Option<Duration>,
    pub read_only: bool,
    pub once: Option<Box<Once>>,
}

pub struct Child {
    pub place: Place,
    pub name: Tree,
    pub template: Tree,
    pub adopt: bool,
    pub owns: Option<Tree>,
    pub recreate: bool,
    pub orphan: bool,
    pub update: bool,
    pub drops_unknown_fields: bool,
    pub replace_when: Option<Test>,
    pub keep_while: Option<Test>,
    pub protect: Option<bool>,
    /// Its template has a `persistentVolumeClaimRetentionPolicy`, and so may take claims along.
    pub retains_claims_by_policy: bool,
    pub existence: Basis,
    pub content: Basis,
    /// This is the basis of `replaceWhen`.
    pub replacement: Basis,
    /// With `finalizer.inOrder`, the children of these steps must be gone before this one's may go.
    pub outlasts: Vec<StepId>,
    /// Its template has `ownerReferences`, so krule adds none.
    pub sets_owners: bool,
    /// It can be rendered before the pass has written or called anything.
    pub is_rehearsed: bool,
}

/// The object that a patch or a delete acts on.
pub struct Target {
    pub place: Place,
    /// With none, it is the parent.
    pub name: Option<Tree>,
}

pub struct Patch {
    pub target: Target,
    pub fields: Tree,
    pub force: bool,
    pub keep: bool,
    pub replace_when: Option<Test>,
    pub basis: Basis,
    /// This is the basis of `replaceWhen`.
    pub replacement: Basis,
    /// It can set nothing outside the fields that these JSON pointers lead to.
    pub settable: Vec<String>,
    /// The rule has chosen how the lists and maps under these names merge.
    pub merge: BTreeMap<String, Merge>,
    /// The rule reads the target, as `self` or as this step's value.
    pub reads_target: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    Items,
    Whole,
}

pub struct Delete {
    pub target: Target,
    pub protect: Option<bool>,
    pub basis: Basis,
}

#[derive(Default)]
pub struct Status {
    pub fields: BTreeMap<String, Tree>,
    pub conditions: BTreeMap<String, Vec<ConditionCase>>,
}

pub struct ConditionCase {
    pub when: Option<Test>,
    pub from: Option<Query>,
    /// The case has `status: null`, which removes the condition.
    pub remove: bool,
    /// These are `status`, `reason`, `message` and any further field.
    pub fields: BTreeMap<String, Tree>,
}

pub struct Event {
    pub when: Option<Test>,
    pub warning: bool,
    pub reason: Tree,
    pub message: Option<Tree>,
}

#[derive(Default)]
pub struct Finalizer {
    pub name: Option<String>,
    pub hold_while: Option<Test>,
    pub message: Option<Tree>,
    pub in_order: bool,
    /// The children go in this order, if the rule lists one.
    pub order: Vec<StepId>,
    pub delete: Vec<Lookup>,
    /// This is the basis of `delete`.
    pub basis: Basis,
}

pub struct Retired {
    pub step: String,
    pub kind: Kind,
}

impl Parent {
    /// Tells whether a path into a parent may lead to a secret.
    pub fn is_secret(&self, path: &[Segment]) -> bool {
        let mut sensitive = self.sensitive.iter().filter_map(|query| query.reads().first());
        self.kind.is("", "Secret") && !is_metadata(path)
            || sensitive.any(|secret| overlaps(&secret.segments, path))
    }
}

impl Child {
    /// Tells whether it is in the parent's namespace whatever the parent says, provided that its kind has
    /// namespaces.
    pub fn stays_home(&self) -> bool {
        self.place.namespace.is_none() || self.place.reach == Reach::Own
    }

    /// Tells whether it gets no owner reference from krule even where garbage collection could follow one.
    pub fn goes_by_finalizer(&self) -> bool {
        self.sets_owners || !self.outlasts.is_empty()
    }

    /// Tells whether it has `$once` values that must outlive a recreation.
    pub fn needs_once_backup(&self) -> bool {
        self.recreate && self.template.holds_once()
    }
}

impl Patch {
    /// Lists what it can set, as [the rule's record](crate::object::rule_record::RuleRecord::patched) has that.
    pub fn settable_fields(&self) -> impl Iterator<Item = String> {
        self.settable.iter().map(|pointer| format!("{}{pointer}", self.target.place.kind.with_group()))
    }
}

impl Rule {
    /// Returns the digests of all that decides what the step of this ID writes, if there is such a step.
    pub fn digests_of(&self, id: &str) -> Option<Vec<&str>> {
        let step = self.steps.iter().find(|step| step.id == id)?;
        Some(step.bases().iter().map(|basis| basis.digest.as_str()).collect())
    }

    /// Lists the rule's name, then its former ones. What is marked with any of them is this rule's.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.name).chain(&self.former_names).map(String::as_str)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// Tells whether this finalizer is the default one of any of its names, which no other controller uses.
    pub fn owns_finalizer(&self, finalizer: &str) -> bool {
        finalizer.strip_prefix(tracking::PREFIX).is_some_and(|name| self.is_named(name))
    }

    /// Returns how many children this version may destroy because the rule has changed.
    pub fn deletion_limit(&self) -> usize {
        self.max_reload_deletions.unwrap_or(DEFAULT_MAX_RELOAD_DELETIONS)
    }

    pub fn converter(&self) -> Option<&Arc<Converter>> {
        self.parent.definition.as_ref()?.converter.as_ref()
    }

    /// Returns a parent as the rule reads it. One from a file lacks the defined defaults, and so does one that was read before
    /// its CRD last changed.
    pub fn with_defaults(&self, parent: &Arc<Object>) -> Arc<Object> {
        let Some(definition) = &self.parent.definition else { return parent.clone() };
        // The guard takes a field that nobody manages for a default, and would so miss an edit by an old client.
        let restated =
            definition.converter.as_ref().and_then(|converter| converter.with_current_managers(parent));
        Arc::new(restated.as_ref().unwrap_or(parent).edited(|value| {
            fill_defaults(&definition.schema, value);
            // The note is the conversion's own. A rule that copies annotations would otherwise change its children for it.
            if let Some(annotations) = value["metadata"].get_mut("annotations").and_then(Value::as_object_mut)
            {
                annotations.remove(tracking::KEPT_ANNOTATION);
            }
            if self.language == Language::Cel {
                mark_fractions(&definition.schema, value);
            }
        }))
    }

    /// Returns the child step of this name, and its position.
    pub fn child(&self, name: &str) -> Option<(StepId, &Child)> {
        let at = self.position(Section::Children, name)?;
        if let StepKind::Child(child) = &self.steps[at].action { Some((at, child)) } else { None }
    }

    pub fn position(&self, section: Section, name: &str) -> Option<StepId> {
        self.positions.get(&section)?.get(name).copied()
    }

    /// Returns the step that a path reads, if it reads one.
    pub fn step_of(&self, path: &Path) -> Option<StepId> {
        let name = path.step()?;
        let others = [Section::Patches, Section::Deletes].into_iter().filter(|_| path.root == Root::Wrote);
        path.root.section().into_iter().chain(others).find_map(|section| self.position(section, name))
    }

    pub fn patches(&self) -> impl Iterator<Item = (StepId, &Step, &Patch)> {
        self.steps.entries().filter_map(|(at, step)| match &step.action {
            StepKind::Patch(patch) => Some((at, step, &**patch)),
            _ => None,
        })
    }

    pub fn once_calls(&self) -> impl Iterator<Item = (StepId, &Call, &Once)> {
        self.steps.entries().filter_map(|(at, step)| match &step.action {
            StepKind::Call(call) => Some((at, call, call.once.as_deref()?)),
            _ => None,
        })
    }

    pub fn deletes(&self) -> impl Iterator<Item = (&Step, &Delete)> {
        self.steps.iter().filter_map(|step| match &step.action {
            StepKind::Delete(delete) => Some((step, &**delete)),
            _ => None,
        })
    }

    /// Lists the custom kinds that an `optional` lookup takes for empty while they are not installed.
    pub fn optional_kinds(&self) -> impl Iterator<Item = &Kind> {
        self.steps.iter().filter_map(|step| match &step.action {
            StepKind::Lookup(lookup) if lookup.optional && lookup.place.kind.is_custom() => {
                Some(&lookup.place.kind)
            }
            _ => None,
        })
    }

    /// Tells whether a parent's deletion destroys more than its children, so that `--cascade=orphan` must be noticed
    /// even where it has none.
    pub fn destroys_beyond_children(&self) -> bool {
        let loses_values = |patch: &Patch| patch.target.name.is_some() && !patch.keep && patch.fields.draws();
        self.finalizer.iter().any(|finalizer| !finalizer.delete.is_empty())
            || self.deletes().any(|(step, _)| step.during != During::Reconcile)
            || self.patches().any(|(.., patch)| loses_values(patch))
            || self.once_calls().any(|(.., once)| once.undo.is_some())
    }

    /// Tells whether a parent can need a [record](crate::object::parent_record).
    pub fn needs_records(&self) -> bool {
        self.patches().any(|(.., patch)| !patch.keep) || self.once_calls().next().is_some()
    }

    pub fn cleans_up_calls(&self) -> bool {
        self.once_calls().any(|(.., once)| once.is_cleaned_up)
    }

    /// Tells whether it stores something that only a secret key can keep from being read or forged.
    pub fn needs_key(&self) -> bool {
        !self.set_params.is_empty() || self.cleans_up_calls()
    }

    pub fn deletes_in_order(&self) -> bool {
        self.finalizer.as_ref().is_some_and(|finalizer| finalizer.in_order)
    }

    pub fn children(&self) -> impl Iterator<Item = (&Step, &Child)> {
        self.steps.iter().filter_map(|step| match &step.action {
            StepKind::Child(child) => Some((step, &**child)),
            _ => None,
        })
    }

    /// Returns the kinds whose children are found by tracking label.
    pub fn tracked_kinds(&self) -> Vec<&Kind> {
        let current =
            self.children().filter(|(_, child)| child.owns.is_none()).map(|(_, child)| &child.place.kind);
        distinct(current.chain(self.retired.iter().map(|retired| &retired.kind)))
    }

    /// Returns every kind that the rule touches.
    pub fn kinds(&self) -> Vec<&Kind> {
        let cleaned = self.finalizer.iter().flat_map(|finalizer| &finalizer.delete);
        let of_steps = self.steps.iter().filter_map(Step::kind);
        distinct(
            of_steps
                .chain(cleaned.map(|lookup| &lookup.place.kind))
                .chain(self.tracked_kinds())
                .chain([&self.parent.kind]),
        )
    }

    pub fn field_manager(&self) -> String {
        tracking::field_manager(&self.name)
    }

    pub fn finalizer_name(&self) -> String {
        let named = self.finalizer.as_ref().and_then(|finalizer| finalizer.name.clone());
        named.unwrap_or_else(|| tracking::finalizer(&self.name))
    }

    /// Tells whether every parent needs a finalizer, whatever children it gets.
    pub fn always_finalizes(&self) -> bool {
        self.finalizer.is_some()
            || self.parent.cleans_up_on_unmatch
            || self.once_calls().next().is_some()
            || self.steps.iter().any(|step| !step.section.is_lazy() && step.during != During::Reconcile)
    }

    /// Returns the cases of every condition.
    pub fn cases(&self) -> impl Iterator<Item = &ConditionCase> {
        self.status.iter().flat_map(|status| status.conditions.values().flatten())
    }
}

impl Step {
    /// Tells whether its children need a [sentinel](crate::object::sentinel), given whether they are out of the
    /// garbage collector's reach. A step that owns by labels and runs during deletion sees to them itself.
    pub fn needs_sentinel(&self, is_far: bool) -> bool {
        let StepKind::Child(child) = &self.action else { return false };
        let is_far = is_far || child.goes_by_finalizer();
        !child.orphan && if child.owns.is_some() { self.during == During::Reconcile } else { is_far }
    }

    /// Lists the bases of all that a child step or a patch writes.
    pub fn bases(&self) -> Vec<&Basis> {
        match &self.action {
            StepKind::Child(child) => vec![&child.existence, &child.content],
            StepKind::Patch(patch) => vec![&patch.basis],
            StepKind::Var(_)
            | StepKind::Lookup(_)
            | StepKind::Check(_)
            | StepKind::Call(_)
            | StepKind::Delete(_) => Vec::new(),
        }
    }

    pub fn place(&self) -> Option<&Place> {
        match &self.action {
            StepKind::Lookup(lookup) => Some(&lookup.place),
            StepKind::Child(child) => Some(&child.place),
            StepKind::Patch(patch) => Some(&patch.target.place),
            StepKind::Delete(delete) => Some(&delete.target.place),
            StepKind::Var(_) | StepKind::Check(_) | StepKind::Call(_) => None,
        }
    }

    pub(super) fn place_mut(&mut self) -> Option<&mut Place> {
        match &mut self.action {
            StepKind::Lookup(lookup) => Some(&mut lookup.place),
            StepKind::Child(child) => Some(&mut child.place),
            StepKind::Patch(patch) => Some(&mut patch.target.place),
            StepKind::Delete(delete) => Some(&mut delete.target.place),
            StepKind::Var(_) | StepKind::Check(_) | StepKind::Call(_) => None,
        }
    }

    /// Returns the kind that this step reads, makes or acts on.
    pub fn kind(&self) -> Option<&Kind> {
        self.place().map(|place| &place.kind)
    }

    /// Returns the tree that can hold `$once`.
    pub fn template(&self) -> Option<&Tree> {
        match &self.action {
            StepKind::Child(child) => Some(&child.template),
            StepKind::Patch(patch) => Some(&patch.fields),
            StepKind::Var(_)
            | StepKind::Lookup(_)
            | StepKind::Check(_)
            | StepKind::Call(_)
            | StepKind::Delete(_) => None,
        }
    }
}

impl Place {
    /// Tells whether its namespace is the same whatever a parent and its elements say.
    pub fn has_one_namespace(&self) -> bool {
        self.reach == Reach::Own
            || self
                .namespace
                .as_ref()
                .is_none_or(|tree| tree.reads().iter().all(|path| path.root == Root::Params))
    }
}

fn distinct<'a>(kinds: impl Iterator<Item = &'a Kind>) -> Vec<&'a Kind> {
    let mut kinds: Vec<_> = kinds.collect();
    kinds.sort();
    kinds.dedup();
    kinds
}
