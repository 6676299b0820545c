//! One of the twins: an engine, its users, and a count of the data that it has lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::scene::Scene;
use crate::driver::backend::memory::World;
use crate::driver::backend::server::Server;
use crate::driver::books::Past;
use crate::object::{Name, Object, ObjectKey};
use crate::rule::{Rule, files};
use crate::ruletest::Script;

/// What a user does, to both clusters.
#[derive(Debug)]
pub enum Act {
    Create(String),
    Edit(String, Value),
    Delete(String),
    /// So many minutes pass.
    Wait(i64),
}

/// Names a piece of data in both clusters: an object, and the key of a generated value or else nothing.
pub type Label = (ObjectKey, String);

pub struct Cluster {
    pub world: World,
    /// This has each rule's texts so far. The last one runs.
    pub texts: Vec<Vec<Value>>,
    rules: Vec<Arc<Rule>>,
    /// This has the UID or the value of each piece of data.
    pub data: BTreeMap<Label, String>,
    pub just_lost: Vec<Label>,
    losses: BTreeMap<Label, usize>,
}

/// Returns `None` for a text that the engine would refuse to load.
fn compile(text: &Value) -> Option<Arc<Rule>> {
    files::load_bytes("rule.yaml", text.to_string().as_bytes(), &[]).rules.pop()
}

pub fn key_of(object: &Value) -> ObjectKey {
    let key = Object::from(object.clone()).key();
    let namespace = Some(key.name.namespace()).filter(|namespace| !namespace.is_empty());
    ObjectKey { name: Name::new(namespace.unwrap_or("default"), key.name.name()), ..key }
}

impl Cluster {
    pub fn new(scene: &Scene, seed: u8) -> Self {
        let rules = scene.rules.iter().map(|text| compile(text).unwrap()).collect();
        let texts = scene.rules.iter().map(|text| vec![text.clone()]).collect();
        let mut cluster = Self::running(rules, texts, &scene.around, Timestamp::UNIX_EPOCH, seed);
        cluster.settle(scene).unwrap();
        cluster
    }

    fn running(
        rules: Vec<Arc<Rule>>,
        texts: Vec<Vec<Value>>,
        around: &[Value],
        now: Timestamp,
        seed: u8,
    ) -> Self {
        let mut world = World::new(Server::new(now), [seed; 32]);
        world.server.load(around).unwrap();
        let (data, just_lost, losses) = Default::default();
        Self { world, texts, rules, data, just_lost, losses }
    }

    /// Returns a new cluster that has only this one's rules, and the other's lookups and time.
    pub fn without_parents(&self, scene: &Scene, other: &Self) -> Self {
        let server = &other.world.server;
        let around: Vec<_> =
            scene.around.iter().filter_map(|each| Some(server.get(&key_of(each))?.to_value())).collect();
        let mut empty = Self::running(self.rules.clone(), Vec::new(), &around, server.now, 3);
        // Otherwise a mutated order would be a rule's first, and so approved.
        empty.world.past = Past::Recorded;
        empty
    }

    /// Runs this text in place of a rule's last one, unless it has a mistake that loading finds.
    pub fn edit_rule(&mut self, number: usize, text: Value) -> Option<()> {
        self.rules[number] = compile(&text)?;
        self.texts[number].push(text);
        Some(())
    }

    pub fn act(&mut self, scene: &Scene, act: &Act) {
        let server = &mut self.world.server;
        let parent = |name| key_of(&scene.objects_of(name)[0]);
        // A rule may have deleted the parent.
        match act {
            Act::Create(name) => _ = server.load(&scene.objects_of(name)).unwrap(),
            Act::Edit(name, patch) => _ = server.patch(&parent(name), patch),
            Act::Delete(name) => _ = server.delete(&parent(name)),
            Act::Wait(minutes) => server.now += SignedDuration::from_mins(*minutes),
        }
        self.take_stock(scene);
    }

    pub fn restart(&mut self) {
        self.world.forget();
    }

    /// Restarts without the saved versions, or else without the rules' records. With neither, a rule could not be
    /// told from a new one, which is trusted with what is created after it.
    pub fn lose_state_or_records(&mut self, loses_state: bool) -> String {
        self.restart();
        if !loses_state {
            self.world.past = Past::Recorded;
            let (mut records, now) = (self.world.records.0.lock(), self.world.server.now);
            let keys: Vec<_> = records.objects().map(|record| record.key()).collect();
            keys.iter().for_each(|key| _ = records.delete(key));
            records.now = now;
        }
        format!("restart without the {}", if loses_state { "state" } else { "records" })
    }

    pub fn settle(&mut self, scene: &Scene) -> Result<(), String> {
        let settled = self.world.settle(&self.rules, &Script::default());
        self.take_stock(scene);
        settled.map(|_| ())
    }

    fn take_stock(&mut self, scene: &Scene) {
        let mut data = BTreeMap::new();
        for object in self.world.server.objects().filter(|object| !object.is_deleting()) {
            let kind = object.kind();
            let is_known =
                self.data.get(&(object.key(), String::new())).is_some_and(|uid| uid == object.uid());
            if is_known
                || kind.name() == "PersistentVolumeClaim"
                || kind.group().contains('.')
                || object.label("precious").is_some()
            {
                data.insert((object.key(), String::new()), object.uid().to_owned());
            }
            for key in scene.generated.iter().filter(|_| object.is_secret()) {
                // A mutation may have put a literal there, and no value of the rule's own is data.
                let is_generated = |value: &&str| {
                    value.len() > 20
                        && object.value()["metadata"].to_string().contains(&format!("/data/{key}"))
                };
                let value = object.value()["data"][key].as_str();
                let label = (object.key(), key.clone());
                let known = value.filter(|value| self.data.get(&label).is_some_and(|known| known == value));
                data.extend(known.or(value.filter(is_generated)).map(|value| (label, value.to_owned())));
            }
        }
        for (label, _) in self.data.iter().filter(|(label, was)| data.get(label) != Some(was)) {
            *self.losses.entry(label.clone()).or_default() += 1;
            self.just_lost.push(label.clone());
        }
        self.data = data;
    }

    /// Returns the annotations of the data's object that tell the examples when it is due.
    pub fn settings(&self, (key, _): &Label) -> Value {
        let setting = |name| self.world.server.get(key)?.annotation(name);
        json!(["example.com/ttl", "example.com/rotate-after"].map(setting))
    }

    pub fn losses(&self, label: &Label) -> usize {
        self.losses.get(label).copied().unwrap_or_default()
    }

    pub fn held(&self) -> Option<String> {
        let describe = |object: &Arc<Object>| {
            Some(format!("{}: {}", object.key(), object.annotation("krule.dev/held")?))
        };
        self.world.server.objects().find_map(describe)
    }
}
