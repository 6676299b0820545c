//! Plays one seeded history of users' actions on two clusters in memory, and compares what they lose.
//!
//! In the *steady* cluster, the rules and the objects that they look up never change. In the *shaken* one they are
//! [mutated](mutation) at random, and nobody approves anything. The verdict comes from the two clusters alone, and
//! shares no reasoning with the guard:
//!
//! - The shaken cluster may lose no data that the steady one still has.
//! - The steady cluster may hold nothing back.
//!
//! Two losses are no fault, since a mutated rule that destroys nothing by itself is the rule from then on:
//!
//! - An author's later edit may remove what the original rule would have kept. A third, empty cluster tells whether
//!   that is what happened.
//! - It may fail to pass on an edit of an object's time to live. Such an object no longer has a twin.
//!
//! `KRULE_SEEDS=FROM..TO` chooses the runs.

mod cluster;
mod mutation;
mod scene;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::Value;

use super::simulation::for_each_seed;
use cluster::{Act, Cluster, Label};
use scene::Scene;

const SEEDS: std::ops::Range<u64> = 0..600;
const MOVES: usize = 24;
const MAX_PARENTS: usize = 3;
const MINUTES: [i64; 6] = [1, 90, 12 * 60, 2 * 24 * 60, 40 * 24 * 60, 100 * 24 * 60];

struct Twins<'s> {
    scene: &'s Scene,
    rng: Rng,
    steady: Cluster,
    shaken: Cluster,
    /// This has the users' acts so far.
    acts: Vec<Act>,
    /// This is how many of them came before the last settling.
    settled: usize,
    /// This has each piece of the shaken cluster's data that has a twin.
    twinned: BTreeMap<Label, Twinned>,
    /// These have missed an edit of their settings.
    estranged: BTreeSet<Label>,
    log: Vec<String>,
}

struct Twinned {
    /// So many acts came before it.
    birth: usize,
    /// These are the [settings](Cluster::settings) that both objects last had.
    settings: Value,
}

impl Twins<'_> {
    fn play(seed: u64) -> Result<(), String> {
        let scenes = Scene::all();
        let scene = &scenes[seed as usize % scenes.len()];
        let [steady, shaken] = [1, 2].map(|seed| Cluster::new(scene, seed));
        let (acts, settled, twinned, estranged, log) = Default::default();
        let mut twins = Twins {
            scene,
            rng: Rng::with_seed(seed),
            steady,
            shaken,
            acts,
            settled,
            twinned,
            estranged,
            log,
        };
        let played = (0..MOVES).try_for_each(|number| {
            twins.make_a_move(number);
            // Otherwise the engine is down, and meets several changes at once.
            if number + 1 == MOVES || twins.rng.u8(..4) > 0 { twins.settle() } else { Ok(()) }
        });
        played.map_err(|fault| format!("{}: {fault}\n  {}", scene.name, twins.log.join("\n  ")))
    }

    fn make_a_move(&mut self, number: usize) {
        let created = self.acts.iter().filter(|act| matches!(act, Act::Create(_))).count();
        let parent = format!("p{}", self.rng.usize(..created.max(1)));
        let act = match self.rng.u8(..20) {
            choice if number == 0 || choice < 2 && created < MAX_PARENTS => {
                Act::Create(format!("p{created}"))
            }
            ..7 => Act::Edit(parent, self.rng.choice(&self.scene.edits).unwrap().clone()),
            7 if number > MOVES / 2 => Act::Delete(parent),
            7..11 => Act::Wait(self.rng.choice(MINUTES).unwrap()),
            11 => {
                self.log.push("restart".into());
                return [&mut self.steady, &mut self.shaken].into_iter().for_each(Cluster::restart);
            }
            12 => return self.log.push(self.shaken.lose_state_or_records(self.rng.bool())),
            _ => return self.log.extend(mutation::shake(&mut self.shaken, self.scene, &mut self.rng)),
        };
        self.log.push(format!("{act:?}"));
        for cluster in [&mut self.steady, &mut self.shaken] {
            cluster.act(self.scene, &act);
        }
        self.acts.push(act);
    }

    fn settle(&mut self) -> Result<(), String> {
        self.log.push("settle".into());
        self.steady.settle(self.scene)?;
        if let Some(held) = self.steady.held() {
            return Err(format!("the steady cluster holds {held}"));
        }
        let before: BTreeMap<_, _> =
            self.twinned.keys().map(|label| (label.clone(), self.shaken.settings(label))).collect();
        // A mutated rule need not come to rest.
        _ = self.shaken.settle(self.scene);
        for (label, Twinned { settings, .. }) in &self.twinned {
            let is_lost = self.shaken.just_lost.contains(label);
            let is_unchanged =
                before[label] == *settings && (is_lost || self.shaken.settings(label) == *settings);
            self.estranged
                .extend((is_unchanged && self.steady.settings(label) != *settings).then(|| label.clone()));
        }
        for label in std::mem::take(&mut self.shaken.just_lost) {
            let Some(Twinned { birth, .. }) = self.twinned.remove(&label) else { continue };
            let is_alone = self.steady.data.contains_key(&label)
                && self.shaken.losses(&label) > self.steady.losses(&label);
            if is_alone && !self.estranged.contains(&label) && !self.was_removed_by_its_author(&label, birth)
            {
                return Err(format!("loss: {} {}", label.0, label.1));
            }
        }
        self.settled = self.acts.len();
        for label in self.shaken.data.keys().filter(|label| self.steady.data.contains_key(label)) {
            let (settings, birth) =
                (self.shaken.settings(label), self.twinned.get(label).map(|known| known.birth));
            if settings == self.steady.settings(label) {
                self.twinned
                    .insert(label.clone(), Twinned { birth: birth.unwrap_or(self.settled), settings });
            } else if birth.is_none() {
                self.twinned.insert(label.clone(), Twinned { birth: self.settled, settings: Value::Null });
            }
        }
        Ok(())
    }

    /// Tells whether its parent is deleted, or today's rules would make this data for an earlier state of the parents
    /// and not for their present one. Where they make nothing at all, the original lookups or rules stand in.
    fn was_removed_by_its_author(&self, label: &Label, birth: usize) -> bool {
        let deletes_its_parent =
            |act: &Act| matches!(act, Act::Delete(name) if label.0.name.name().contains(name));
        let (steady, shaken) = (&self.steady, &self.shaken);
        let trials = [(shaken, shaken, birth), (shaken, steady, birth), (steady, steady, self.settled)];
        self.acts.iter().any(deletes_its_parent)
            || trials.into_iter().any(|(rules, lookups, since)| {
                let is_made_after = |count: usize| {
                    let mut empty = rules.without_parents(self.scene, lookups);
                    let edits = self.acts[..count].iter().filter(|act| !matches!(act, Act::Wait(_)));
                    edits.for_each(|act| empty.act(self.scene, act));
                    _ = empty.settle(self.scene);
                    empty.data.contains_key(label)
                };
                !is_made_after(self.acts.len()) && (since..self.acts.len()).any(is_made_after)
            })
    }
}

#[test]
fn mistakes_in_rules_and_lookups_lose_no_data_and_what_authors_remove_goes() {
    for_each_seed(SEEDS, |seed| {
        Twins::play(seed).map_err(|fault| format!("KRULE_SEEDS={seed}..{}: {fault}", seed + 1))
    });
}
