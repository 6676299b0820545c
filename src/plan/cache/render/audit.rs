//! Renders the children that the cache spared, and checks that this would have changed nothing.
//!
//! Only debug builds do this, and they panic on a difference. The rendering works on a copy of the pass's
//! progress, and its effects are never carried out, so a debug build plans exactly what a release build does.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::expr::Root;
use crate::object::Object;
use crate::object::stamp::Stamp;
use crate::plan::Effect;
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::steps::child;
use crate::plan::steps::child::Site;
use crate::rule::{ElementId, StepId};

/// All that is needed to render a child that the cache spared.
#[derive(Clone)]
pub struct Hit {
    pub live: Arc<Object>,
    pub is_ours: bool,
    pub existence: Stamp,
}

pub fn note_hit(pass: &Pass, id: ElementId, hit: Hit) {
    pass.progress.cache.hits.borrow_mut().entry(id.step).or_default().insert(id.index, hit);
}

/// Audits the cache hits of a step whose elements have all been evaluated.
pub fn audit_hits(pass: &Pass, at: StepId, child: &crate::rule::Child, items: Option<&[Value]>) {
    let (step, slot) = (&pass.rule.steps[at], &pass.progress.slots[at]);
    let hits = pass.progress.cache.hits.borrow_mut().remove(&at).unwrap_or_default();
    if hits.is_empty() {
        return;
    }
    let progress = pass.progress.clone();
    let pass = Pass::new(pass.rule, pass.facts, &progress, None);
    for (index, hit) in hits {
        // The cache has charged the pass for this work already.
        progress.scope.spent.set(0);
        let (position, item) = (json!(index), items.and_then(|items| items.get(index)));
        let locals = item.map(|item| [(&step.item, item), (&Root::Index, &position)]);
        let scope = StepScope::new(&pass, Some(at), false).with(locals.as_slice().as_flattened());
        let site = Site { scope: &scope, at, step, child, key: &hit.live.key() };
        let rendered = child::render_child(&pass, &site, Some(hit.live), hit.is_ours, hit.existence, None);
        let fails = matches!(rendered, Err(Halt::Failed(_) | Halt::Blocked(..) | Halt::Idle(_)));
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
