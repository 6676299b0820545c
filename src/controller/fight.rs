//! Notices writes that keep being undone, whoever undoes them: a person, another controller or another krule.
//!
//! A write was undone if the next one to the same object asks for the same thing. A parent or a lookup that
//! goes back and forth asks for two things in turn, and so is no fight.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::back_off;
use crate::driver::{Action, Change, Report};
use crate::object::{Object, hash_of};
use crate::plan::{CONTESTED, Failure, Verb};
use crate::rule::Rule;

/// This many times undone, with no long gap, is a fight.
const ROUNDS: u8 = 5;
/// An object is forgotten once it has gone unwritten for between one and two of these.
const PEACE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// One parent's recent writes. Every parent has one of these, so hashes are cut short.
#[derive(Default)]
pub struct Fights {
    /// Sorted by object.
    writes: Vec<LastWrite>,
    /// The present period of [`PEACE`] began then.
    period: Option<Instant>,
    fight: Option<Box<Fight>>,
}

struct LastWrite {
    object: u32,
    intent: u32,
    undone: u8,
    is_of_this_period: bool,
}

struct Fight {
    failure: Failure,
    /// No pass starts before this, unless the parent or the rule is edited.
    resumes: Instant,
    /// It is reported until then, which leaves the other writer time for its next move.
    ends: Instant,
    /// A hash of the rule and of what the parent's author wrote.
    wishes: u64,
}

/// Another krule's write to the status or the finalizers looks like an edit, so those are left out.
fn wishes(rule: &Rule, parent: &Object) -> u64 {
    let fields = parent.value().as_object().into_iter().flatten();
    let fields: Vec<_> = fields.filter(|(key, _)| !["metadata", "status"].contains(&key.as_str())).collect();
    let metadata =
        ["uid", "labels", "annotations", "deletionTimestamp"].map(|key| &parent.value()["metadata"][key]);
    hash_of((&rule.version, fields, metadata))
}

impl Fights {
    /// When the next pass may start, if that is not yet.
    pub fn pause(&self, rule: &Rule, parent: &Object, now: Instant) -> Option<Instant> {
        let fight =
            self.fight.as_ref().filter(|fight| now < fight.resumes && fight.wishes == wishes(rule, parent));
        fight.map(|fight| fight.resumes)
    }

    /// What passes are to report, and until when.
    pub fn failure(&self, now: Instant) -> Option<(&Failure, Instant)> {
        self.fight.as_ref().filter(|fight| now < fight.ends).map(|fight| (&fight.failure, fight.ends))
    }

    /// Takes in a pass's writes. If one was a round of a fight, gives the time at which the next may follow.
    pub fn note(&mut self, rule: &Rule, report: &Report, now: Instant) -> Option<Instant> {
        self.fight.take_if(|fight| now >= fight.ends);
        self.forget_old_writes(now);
        let is_real = |change: &&Change| {
            let versions =
                [&change.before, &change.after].map(|side| side.as_ref().map(|object| object.version_hash()));
            // A patch's second write hands fields back, and would hide that its first asks for the same thing again.
            versions[0] != versions[1] && !change.is_tidying
        };
        let counted = report
            .changes
            .iter()
            .filter(is_real)
            .map(|change| (self.count(Self::identity(change), change.intent, change.action), change));
        let (undone, change) = counted.max_by_key(|(undone, _)| *undone)?;
        self.writes.shrink_to_fit();
        let pause = back_off(u32::from(undone.checked_sub(ROUNDS)?) + 1, FIRST_PAUSE, LONGEST_PAUSE);
        let step = change.step.map_or("parent", |at| &rule.steps[at].id);
        let message = format!(
            "another writer keeps undoing this rule's writes to {}, so they are slowed down. Stop that writer, \
             which may be another krule, or leave its fields out of the rule",
            report.verdict.secrets.mask(&change.key.to_string())
        );
        let failure = Failure {
            step: step.into(),
            source: step.into(),
            verb: Verb::Update,
            reason: CONTESTED.into(),
            message,
            failed_on: None,
        };
        let (resumes, ends) = (now + pause, now + PEACE.min(pause * 4 + Duration::from_secs(1)));
        self.fight = Some(Box::new(Fight { failure, resumes, ends, wishes: wishes(rule, &report.parent) }));
        Some(resumes)
    }

    fn forget_old_writes(&mut self, now: Instant) {
        let age = now - *self.period.get_or_insert(now);
        if age >= PEACE {
            self.writes.retain_mut(|write| std::mem::take(&mut write.is_of_this_period) && age < PEACE * 2);
            self.writes.shrink_to_fit();
            self.period = Some(now);
        }
    }

    /// The status and the finalizers of the parent are undone apart.
    fn identity(change: &Change) -> u64 {
        hash_of((&change.key, change.action == Action::WroteStatus))
    }

    /// How often writes to this object have been undone; 0 if this one is news.
    fn count(&mut self, object: u64, intent: u64, action: Action) -> u8 {
        let [object, intent] = [object, intent].map(|hash| hash as u32);
        let at = self.writes.binary_search_by_key(&object, |write| write.object).unwrap_or_else(|at| {
            self.writes.insert(at, LastWrite { object, intent: !intent, undone: 0, is_of_this_period: true });
            at
        });
        let last = &mut self.writes[at];
        last.is_of_this_period = true;
        if std::mem::replace(&mut last.intent, intent) != intent && action != Action::Repaired {
            return 0;
        }
        last.undone = last.undone.saturating_add(1);
        last.undone
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_new_objects_is_forgotten_while_a_fight_among_them_is_counted() {
        let (mut fights, start) = (Fights::default(), Instant::now());
        for round in 1..200_u8 {
            fights.forget_old_writes(start + Duration::from_secs(10) * round.into());
            assert_eq!(fights.count(round.into(), 1, Action::Created), 0);
            assert_eq!(fights.count(0, 1, Action::Updated), round - 1);
            assert!(fights.writes.len() <= 7, "{}", fights.writes.len());
        }
        fights.forget_old_writes(start + Duration::from_secs(3000));
        assert!(fights.writes.is_empty());
    }
}
