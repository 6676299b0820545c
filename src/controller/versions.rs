//! The versions of a rule that are in service, each with its caches.

use std::collections::HashSet;
use std::sync::Arc;

use crate::cluster::WatchState;
use crate::driver::backend::live::Binding;
use crate::object::{Name, Object};
use crate::rollout::{Forecast, Plan};
use crate::rule::Rule;

pub struct ActiveVersions {
    pub plan: Arc<Plan>,
    pub forecast: Arc<Forecast>,
    pub newest: Arc<Binding>,
    older: Vec<Arc<Binding>>,
}

impl ActiveVersions {
    /// A version that was active `before` too keeps its binding, and so its watches and its deletion budget.
    pub fn new(
        plan: Arc<Plan>,
        forecast: Option<Forecast>,
        before: Option<&Self>,
        bind: impl Fn(Arc<Rule>) -> Arc<Binding>,
    ) -> Self {
        let bound = |rule: &Arc<Rule>| {
            let known =
                before.and_then(|before| before.bindings().find(|known| Arc::ptr_eq(&known.rule, rule)));
            known.cloned().unwrap_or_else(|| bind(rule.clone()))
        };
        let same = before.filter(|before| plan.is_staged() && Arc::ptr_eq(&before.plan.newest, &plan.newest));
        let forecast = forecast.filter(|_| plan.is_staged()).map(Arc::new);
        Self {
            forecast: forecast.or_else(|| Some(same?.forecast.clone())).unwrap_or_default(),
            newest: bound(&plan.newest),
            older: plan.older.iter().map(bound).collect(),
            plan,
        }
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        std::iter::once(&self.newest).chain(&self.older)
    }

    /// Lists the parents that any version follows.
    pub fn names(&self) -> HashSet<Name> {
        self.bindings().flat_map(|binding| binding.parents.names()).collect()
    }

    pub fn parent(&self, name: &Name) -> Option<Arc<Object>> {
        self.bindings().find_map(|binding| binding.parents.get(name).ok().flatten())
    }

    /// Every pass gets its version here.
    pub fn version_for(&self, name: &Name) -> &Arc<Binding> {
        let Some(stable) = self.older.first() else { return &self.newest };
        let rule = self.parent(name).map(|parent| self.plan.version_of(&parent).clone());
        let found = rule.and_then(|rule| self.bindings().find(|binding| Arc::ptr_eq(&binding.rule, &rule)));
        Some(found.unwrap_or(stable)).filter(|binding| !is_extinct(binding)).unwrap_or(&self.newest)
    }

    /// Returns a version whose passes would not find their parent and its children as they are, nor know that.
    pub fn unsynced(&self) -> Option<&Arc<Binding>> {
        self.bindings().find(|binding| match binding.parents.state() {
            WatchState::Synced => {
                binding.children.values().any(|children| children.state() == WatchState::Syncing)
            }
            WatchState::Syncing => true,
            WatchState::Failed(_) => Arc::ptr_eq(binding, &self.newest) || !is_extinct(binding),
        })
    }
}

/// An older version of a rule may name a version of its parents' kind that is served no longer.
fn is_extinct(binding: &Binding) -> bool {
    matches!(binding.parents.state(), WatchState::Failed(error) if error.is_not_served())
}
