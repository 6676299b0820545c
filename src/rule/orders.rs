//! Lists a rule's standing orders: the parts that destroy something whenever it comes due, with no edit to a parent.
//!
//! They are each `deletes` step, `replaceWhen`, `finalizer.delete`, and each decision about a child or a generated
//! value that reads the clock.

use super::basis::Basis;
use super::{During, Rule, StepKind};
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

    /// Tells whether a change to a parent, or its deletion, can make this rule destroy anything.
    pub fn can_destroy(&self) -> bool {
        self.children().next().is_some()
            || self.orders().next().is_some()
            || self.patches().any(|(.., patch)| patch.fields.draws())
    }
}
