//! Lists a rule's standing orders: the parts that destroy something whenever it comes due, with no edit to a parent.
//!
//! They are each `deletes` step, `replaceWhen`, `finalizer.delete` that is not about one parent, and each decision about a child or a generated
//! value that reads the clock.

use serde_json::{Map, Value, json};

use super::basis::Basis;
use super::reader::given;
use super::{During, Rule, StepKind};
use crate::expr::Language;
use crate::object::Kind;
use crate::yaml::Diagnostic;

pub struct Order<'a> {
    pub name: &'a str,
    pub basis: &'a Basis,
    pub kinds: Vec<&'a Kind>,
    /// A rule's first version is trusted even with what is older than the rule. That is so where the step says
    /// `protect: false`, and where a parent's deletion sets it off.
    pub covers_older: bool,
}

impl Rule {
    /// Lists the basis of each decision that can destroy something, with its step's kinds and `covers_older`.
    fn decisions(&self) -> impl Iterator<Item = (&Basis, Vec<&Kind>, bool)> {
        let of_steps = self.steps.iter().flat_map(|step| {
            let (bases, protect) = match &step.action {
                StepKind::Child(child) => {
                    (vec![&child.existence, &child.content, &child.replacement], child.protect)
                }
                StepKind::Patch(patch) => (vec![&patch.basis, &patch.replacement], None),
                StepKind::Delete(delete) => (vec![&delete.basis], delete.protect),
                StepKind::Var(_) | StepKind::Lookup(_) | StepKind::Check(_) | StepKind::Call(_) => {
                    (Vec::new(), None)
                }
            };
            let covers_older = protect == Some(false) || step.during == During::Finalize;
            bases.into_iter().map(move |basis| (basis, Vec::from_iter(step.kind()), covers_older))
        });
        let cleaned = self.finalizer.iter().map(|finalizer| {
            (&finalizer.basis, finalizer.delete.iter().map(|lookup| &lookup.place.kind).collect(), true)
        });
        of_steps.chain(cleaned)
    }

    pub fn orders(&self) -> impl Iterator<Item = Order<'_>> {
        self.decisions().filter_map(|(basis, kinds, covers_older)| {
            Some(Order { name: basis.order.as_deref()?, basis, kinds, covers_older })
        })
    }

    /// Points out each child of a custom kind that a lookup or a call decides on, so that its author says whether it
    /// holds data before the first hold does.
    pub fn unchosen_protections(&self) -> impl Iterator<Item = Diagnostic> {
        let unchosen = self
            .children()
            .filter(|(_, child)| child.protect.is_none() && !child.orphan && child.place.kind.is_custom());
        unchosen.filter_map(|(step, child)| {
            let deciding = [
                Some(&child.existence),
                Some(&child.content).filter(|_| child.recreate),
                Some(&child.replacement),
            ];
            let mut sources = deciding
                .into_iter()
                .flatten()
                .flat_map(|basis| basis.sources.keys())
                .map(|&at| &self.steps[at]);
            let source = sources.find(|source| !source.section.writes_its_value())?;
            let message = format!(
                "a {} may hold data, so {} is held when {} no longer calls for it",
                child.place.kind.name(),
                step.id,
                source.id
            );
            Some(
                Diagnostic::new(step.span, message)
                    .help("write `protect: false` to let it go, or `protect: true` to keep it so"),
            )
        })
    }

    /// Returns a `spec` that selects this rule's parents, if their deletion takes children along and their kind does
    /// not already say that they may hold data. With a value from `--set`, which may be secret, it selects all of the kind.
    pub fn selection(&self) -> Option<Value> {
        let kind =
            Some(&self.parent.kind).filter(|kind| !kind.is_custom() && self.children().next().is_some())?;
        let written = given(given(&self.document, "spec")?, "parent")?;
        let tests = ["selector", "when"]
            .into_iter()
            .filter_map(|key| Some((key.into(), given(written, key)?.to_value())));
        let mut spec = json!({"parent": Map::from_iter(tests)});
        match (spec.to_string().contains("params"), self.set_params.is_empty()) {
            (true, true) => spec["params"] = self.params.clone(),
            (true, false) => spec["parent"] = json!({}),
            (false, _) => {}
        }
        if self.language == Language::Cel {
            spec["language"] = "cel".into();
        }
        (spec["parent"]["apiVersion"], spec["parent"]["kind"]) =
            (kind.api_version().into(), kind.name().into());
        Some(spec)
    }

    /// Tells whether a change to a parent, or its deletion, can make this rule destroy anything.
    pub fn can_destroy(&self) -> bool {
        self.children().next().is_some()
            || self.orders().next().is_some()
            || self.finalizer.iter().any(|finalizer| !finalizer.delete.is_empty())
            || self.patches().any(|(.., patch)| patch.fields.draws())
    }
}
