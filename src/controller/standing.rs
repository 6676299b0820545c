//! Where one parent stands in its rule's roll-outs, as far as its passes have shown.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::Services;
use super::versions::ActiveVersions;
use crate::cluster::Interest;
use crate::driver::backend::live::{Binding, Live};
use crate::driver::{self, Report};
use crate::object::version_mark::VersionMark;
use crate::object::{Name, Object, hash_of};
use crate::plan::{Event, Facts, Phase, Staging};
use crate::rollout::{Assignment, Coverage};

/// All of this may be lost. The next pass then finds it out again, from the marks on the parent's objects.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    /// The parent has objects that are newer than the version which the plan gives it.
    pub is_astray: bool,
    /// This is a hash of the version that a pass has found the parent to run, and of the term.
    admitted: u64,
    /// This is a hash of the last withdrawals that have been carried out in full.
    withdrawn: u64,
    /// The parent had this generation in its last pass, if that withheld a write.
    waiting: Option<i64>,
}

/// The parents that any rule leaves as they are until their turn, by a hash of the UID.
#[derive(Default)]
pub struct WaitingParents(Mutex<HashMap<u64, Weak<()>>>);

impl WaitingParents {
    /// The parent counts as waiting for as long as the result is kept.
    pub fn enter(&self, parent: &Object) -> Arc<()> {
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, ticket| ticket.strong_count() > 0);
        }
        let known = all.entry(hash_of(parent.uid())).or_default();
        let ticket = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&ticket);
        ticket
    }

    pub fn has(&self, uid: u64) -> bool {
        self.0.lock().get(&uid).is_some_and(|ticket| ticket.strong_count() > 0)
    }
}

/// What one pass runs.
pub struct Course<'a> {
    pub active: &'a ActiveVersions,
    pub assignment: Assignment<'a>,
    pub binding: &'a Binding,
    /// This process has run the passes since then.
    pub led_since: Timestamp,
}

/// What the abandoned versions have done for a parent, and what they have left undone.
#[derive(Default)]
pub struct Withdrawn<'a> {
    pub reports: Vec<(&'a Binding, Report)>,
    pub interests: Vec<Interest>,
    pub is_unfinished: bool,
}

impl<'a> Course<'a> {
    fn token(&self) -> u64 {
        hash_of((&self.binding.rule.version, self.led_since))
    }

    pub async fn staging(&self, parent: &Object, standing: Standing) -> Staging {
        let Binding { rule, loaded_at, .. } = self.binding;
        let present = VersionMark::new(self.binding.books().await.version_of(rule), *loaded_at);
        let is_old = parent.created_at().is_none_or(|time| time <= *loaded_at);
        self.assignment.staging(present, standing.admitted == self.token(), is_old)
    }

    /// Takes in a pass. Says whether it was one of the wrong version, so that another must follow.
    pub fn learn(&self, standing: &mut Standing, report: &mut Report) -> bool {
        let rule = &self.binding.rule;
        if standing.admitted != self.token() && Coverage::is_whole(rule, report) {
            standing.admitted = self.token();
        }
        let has_strayed =
            !report.verdict.withheld.is_empty() && rule.version != self.active.plan.newest.version;
        // Its author would otherwise not learn why an edit has no effect.
        let generation = report.parent.value()["metadata"]["generation"].as_i64();
        let waiting = generation.filter(|_| !report.verdict.withheld.is_empty());
        if std::mem::replace(&mut standing.waiting, waiting)
            .zip(waiting)
            .is_some_and(|(then, now)| then != now)
        {
            let message = format!("this edit waits until the roll-out of rule {} reaches it", rule.name);
            report.verdict.warnings.push(Event {
                warning: true,
                reason: "WaitingForRollout".into(),
                message,
            });
        }
        standing.is_astray = has_strayed || standing.is_astray && !self.assignment.is_covered;
        has_strayed
    }

    /// This comes before the parent's own pass, which would otherwise treat an adopted object as its child.
    pub async fn withdraw(&self, services: &Services, name: &Name, standing: &mut Standing) -> Withdrawn<'a> {
        let mut done = Withdrawn::default();
        let parent = self.active.parent(name);
        let withdrawals =
            parent.as_ref().map(|parent| self.assignment.withdrawals(parent)).unwrap_or_default();
        let marks: Vec<_> = withdrawals.iter().map(|(_, withdrawal)| &withdrawal.mark).collect();
        let token = hash_of((self.token(), marks));
        if withdrawals.is_empty() || standing.withdrawn == token {
            return done;
        }
        for (rule, withdrawal) in withdrawals {
            let (binding, has_reached): (&Arc<Binding>, _) =
                (self.active.binding_of(rule), withdrawal.has_reached);
            let Ok(Some(parent)) = binding.parents.get(name) else { continue };
            // Nothing is drawn, so any seed will do.
            let facts = Facts {
                peers: services.peers.borrow().below(rule),
                withdrawal: Some(withdrawal),
                ..Facts::new(parent.clone(), Timestamp::now(), [0; 32])
            };
            let replies = Default::default();
            let backend = Live::new(binding, &parent, &replies, services.pass_timeout);
            let mut report = driver::run(rule, &backend, facts).await;
            let verdict = &mut report.verdict;
            // The version's permissions may have gone with it. That matters only where it is known to have been.
            let is_denied = !verdict.failures.is_empty()
                && verdict.failures.iter().all(|failure| failure.reason == "Forbidden");
            if is_denied && !has_reached {
                verdict.failures.clear();
            } else if verdict.stale || !matches!(verdict.phase, Phase::Ignored | Phase::Released) {
                done.is_unfinished = true;
                done.interests.extend(backend.into_traces().interests);
            }
            verdict.events = None;
            done.reports.push((binding, report));
        }
        standing.withdrawn = if done.is_unfinished { 0 } else { token };
        done
    }
}
