//! Renders the children that the cache spared, and checks that this would have changed nothing.
//!
//! Only debug builds do this, and they panic on a difference. The rendering works on a copy of the pass's
//! progress, and its effects are never carried out, so a debug build plans exactly what a release build does.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::expr::Root;
use crate::object::Object;
use crate::object::provenance::Stamp;
use crate::plan::Effect;
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::Reader;
use crate::plan::steps::child::Site;
use crate::rule::{ElementId, StepId, StepKind};

/// All that is needed to render a child that the cache spared.
#[derive(Clone)]
pub struct Hit {
    pub live: Arc<Object>,
    pub is_ours: bool,
    pub existence: Stamp,
}

impl Pass<'_> {
    pub fn note_hit(&self, id: ElementId, hit: Hit) {
        self.progress.slots[id.step].hits.borrow_mut().insert(id.index, hit);
    }

    /// Audits the cache hits of a step whose elements have all been evaluated.
    pub fn audit_hits(&self, at: StepId, items: Option<&[Value]>) {
        let (step, slot) = (&self.rule.steps[at], &self.progress.slots[at]);
        let hits = slot.hits.take();
        let StepKind::Child(child) = &step.action else { return };
        if hits.is_empty() {
            return;
        }
        let progress = self.progress.clone();
        let pass = Pass::new(self.rule, self.facts, &progress, None);
        for (index, hit) in hits {
            // The cache has charged the pass for this work already.
            progress.spent.set(0);
            let (position, item) = (json!(index), items.and_then(|items| items.get(index)));
            let locals = item.map(|item| [(&step.item, item), (&Root::Index, &position)]);
            let reader = Reader::new(&pass, Some(at), false).with(locals.as_slice().as_flattened());
            let site = Site { reader: &reader, at, step, child, key: &hit.live.key() };
            let rendered = pass.render_child(&site, Some(hit.live), hit.is_ours, hit.existence, None);
            let fails = matches!(rendered, Err(Halt::Failed(_) | Halt::Held(..) | Halt::Idle(_)));
            let writes = pass.take_effects().iter().any(|(_, effect)| matches!(effect, Effect::Write(_)));
            let unmasks =
                progress.slots[at].tainted.get() && !slot.tainted.get() && !child.place.kind.is("", "Secret");
            debug_assert!(
                !(fails || writes || unmasks),
                "the render cache is wrong about element {index} of {}: fails: {fails}, writes: {writes}, unmasks: {unmasks}",
                step.id
            );
        }
    }
}
