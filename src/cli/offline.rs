//! Runs rules on objects from files, with no cluster.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use ring::rand::{SystemRandom, generate};
use serde_json::Value;

use super::Exit;
use super::terminal::report;
use crate::driver::backend::memory::World;
use crate::driver::backend::server::Server;
use crate::rule::Rule;
use crate::rule::files::{self, Problem};
use crate::ruletest::Script;
use crate::yaml::{self, MAX_FILE_BYTES, Source};

pub fn seed() -> Result<[u8; 32], Exit> {
    let seed = generate(&SystemRandom::new())
        .map_err(|_| Exit::trouble("the system has no source of randomness"))?;
    Ok(seed.expose())
}

/// The objects in these files and folders. `-` is standard input.
fn read(paths: &[PathBuf]) -> Result<Vec<Value>, Exit> {
    let mut objects = Vec::new();
    for path in paths {
        objects.extend(if path == Path::new("-") { standard_input() } else { objects_in(path) }?);
    }
    Ok(objects)
}

fn standard_input() -> Result<Vec<Value>, Exit> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(Exit::trouble)?;
    files::objects_from("standard input", &bytes).map_err(|problem| report(&[problem]))
}

/// A path that is not there is a misuse; a mistake in a file is a finding.
pub fn objects_in(path: &Path) -> Result<Vec<Value>, Exit> {
    path.metadata().map_err(|error| Exit::unreadable(path, error))?;
    files::objects_in(path).map_err(|problem| report(&[problem]))
}

/// A cluster that holds the objects of `paths`, and knows the CRDs among them and beside the rules.
pub fn world(
    rules: &[Arc<Rule>],
    rule_paths: &[PathBuf],
    paths: &[PathBuf],
    namespace: Option<&str>,
) -> Result<World, Exit> {
    let mut world = World::new(Server::new(Timestamp::now()), seed()?);
    world.server.namespace = namespace.unwrap_or("default").into();
    world.learn(rules, rule_paths);
    world.server.load(&read(paths)?).map_err(|error| Exit::Finding(error.message))?;
    Ok(world)
}

/// The replies in a file, written as in a test.
pub fn script(path: Option<&Path>, rules: &[Arc<Rule>]) -> Result<Script, Exit> {
    let mut script = Script::default();
    let Some(path) = path else { return Ok(script) };
    let bytes = std::fs::read(path).map_err(|error| Exit::unreadable(path, error))?;
    let source = Arc::new(Source::decode(&path.display().to_string(), &bytes).map_err(Exit::Finding)?);
    yaml::parse(&source)
        .and_then(|documents| documents.iter().try_for_each(|replies| script.add_replies(replies, rules)))
        .map_err(|error| report(&[Problem::At(source.clone(), error)]))?;
    Ok(script)
}
