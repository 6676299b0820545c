//! The versions of a rule that are in service, each with its caches.

use std::collections::HashSet;
use std::sync::Arc;

use crate::cluster::WatchState;
use crate::driver::backend::live::Binding;
use crate::object::{Name, Object};
use crate::rollout::{Assignment, Forecast, Plan};
use crate::rule::Rule;

pub struct ActiveVersions {
    pub plan: Arc<Plan>,
    pub forecast: Arc<Forecast>,
    pub newest: Arc<Binding>,
    older: Vec<Arc<Binding>>,
    abandoned: Vec<Arc<Binding>>,
}

impl ActiveVersions {
    /// A version that was active `before` too keeps its binding, and so its watches and its deletion budget.
    pub fn new(
        plan: Arc<Plan>,
        forecast: Option<Forecast>,
        before: Option<&Self>,
        bind: impl Fn(Arc<Rule>) -> Arc<Binding>,
    ) -> Self {
        let mut known: Vec<_> = before.into_iter().flat_map(Self::all).cloned().collect();
        let mut bound = |rule: &Arc<Rule>| {
            let found = known.iter().find(|known| Arc::ptr_eq(&known.rule, rule)).cloned();
            let binding = found.unwrap_or_else(|| bind(rule.clone()));
            known.push(binding.clone());
            binding
        };
        let same = before.filter(|before| plan.is_staged() && Arc::ptr_eq(&before.plan.newest, &plan.newest));
        let forecast = forecast.filter(|_| plan.is_staged()).map(Arc::new);
        Self {
            forecast: forecast.or_else(|| Some(same?.forecast.clone())).unwrap_or_default(),
            newest: bound(&plan.newest),
            older: plan.older.iter().map(&mut bound).collect(),
            abandoned: plan.abandoned.iter().map(bound).collect(),
            plan,
        }
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        std::iter::once(&self.newest).chain(&self.older)
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.bindings().chain(&self.abandoned)
    }

    pub fn binding_of(&self, rule: &Arc<Rule>) -> &Arc<Binding> {
        self.all().find(|binding| Arc::ptr_eq(&binding.rule, rule)).unwrap_or(&self.newest)
    }

    /// Lists the parents that any version follows.
    pub fn names(&self) -> HashSet<Name> {
        self.all().flat_map(|binding| binding.parents.names()).collect()
    }

    pub fn parent(&self, name: &Name) -> Option<Arc<Object>> {
        self.all().find_map(|binding| binding.parents.get(name).ok().flatten())
    }

    /// Every pass gets its version here.
    pub fn assign(&self, name: &Name, is_astray: bool) -> (Assignment<'_>, &Arc<Binding>) {
        let assign = |is_astray| {
            let assignment = self.plan.assign(|| self.parent(name), is_astray);
            let binding = self.binding_of(assignment.rule);
            (assignment, binding)
        };
        let (assignment, binding) = assign(is_astray);
        if self.plan.is_staged() && is_extinct(binding) { assign(true) } else { (assignment, binding) }
    }

    /// Returns a version whose passes would not find their parent and its children as they are, nor know that.
    pub fn unsynced(&self) -> Option<&Arc<Binding>> {
        self.all().find(|binding| match binding.parents.state() {
            WatchState::Synced => {
                binding.children.values().any(|children| children.state() == WatchState::Syncing)
            }
            WatchState::Syncing => true,
            WatchState::Failed(_) => {
                let is_needed = |older: &Arc<Binding>| Arc::ptr_eq(binding, older) && !is_extinct(older);
                Arc::ptr_eq(binding, &self.newest) || self.older.iter().any(is_needed)
            }
        })
    }
}

/// An older version of a rule may name a version of its parents' kind that is served no longer.
fn is_extinct(binding: &Binding) -> bool {
    matches!(binding.parents.state(), WatchState::Failed(error) if error.is_not_served())
}
