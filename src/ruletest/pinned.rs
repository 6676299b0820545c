//! Pins what each rule in the repository stores and makes.
//!
//! Objects in clusters carry these digests, so a change to the compiler must leave the snapshots as they are. An edit to a rule
//! changes its own lines, and `INSTA_UPDATE=always` records them.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::json;

use crate::rule::basis::{Basis, digest};
use crate::rule::files::{self, FROM_DISK};
use crate::rule::{Rule, StepKind};

fn test_files() -> Vec<PathBuf> {
    ["rules", "examples"].iter().flat_map(|folder| super::find(Path::new(folder)).unwrap()).collect()
}

fn bases(action: &StepKind) -> Vec<&Basis> {
    match action {
        StepKind::Child(child) => vec![&child.existence, &child.content, &child.replacement],
        StepKind::Patch(patch) => vec![&patch.basis, &patch.replacement],
        StepKind::Delete(delete) => vec![&delete.basis],
        StepKind::Call(call) => call.once.iter().map(|once| &once.basis).collect(),
        StepKind::Var(_) | StepKind::Lookup(_) | StepKind::Check(_) => Vec::new(),
    }
}

fn describe(rule: &Rule, text: &mut String) {
    // Stamps hash what is read in this order, and the render cache relies on each read's depth.
    let reads: Vec<String> = rule.reads().iter().map(|path| format!("{path} {:?}", path.depth)).collect();
    writeln!(text, "{} {}, reads {}", rule.name, rule.text_version, digest(&json!(reads))).unwrap();
    let steps = rule.steps.iter().map(|step| (step.id.as_str(), bases(&step.action)));
    let finalizer = rule.finalizer.iter().map(|finalizer| ("finalizer", vec![&finalizer.basis]));
    for (id, bases) in steps.chain(finalizer).filter(|(_, bases)| !bases.is_empty()) {
        let digests: Vec<&str> = bases.iter().map(|basis| basis.digest.as_str()).collect();
        let inputs = bases
            .iter()
            .map(|basis| format!("{} {:?} {:?}", basis.checks, basis.sources, basis.parent_paths));
        writeln!(text, "  {id}: {}, inputs {}", digests.join(" ").trim_end(), digest(&inputs.collect()))
            .unwrap();
    }
}

#[test]
fn the_digests_of_every_rule() {
    let mut folders: Vec<PathBuf> = test_files().iter().map(|file| file.parent().unwrap().into()).collect();
    folders.dedup();
    let mut text = String::new();
    for folder in folders {
        let loaded = files::load(&[folder], &[]);
        assert!(loaded.problems.is_empty() && !loaded.rules.is_empty());
        loaded.rules.iter().for_each(|rule| describe(rule, &mut text));
    }
    insta::assert_snapshot!(text);
}

#[test]
fn the_output_of_every_case() {
    // Keys and salts come from the system's randomness.
    let drawn = Regex::new(r"-----BEGIN [^-]+-----[^-]+|\$2[aby]\$[^\x22]+").unwrap();
    let mut text = String::new();
    for path in test_files() {
        for case in super::File::read(&path).ok().unwrap().cases() {
            let outcomes = json!(case.outcomes(FROM_DISK, usize::MAX).ok().unwrap()).to_string();
            writeln!(
                text,
                "{} {}: {}",
                digest(&json!(drawn.replace_all(&outcomes, ""))),
                path.display(),
                case.name
            )
            .unwrap();
        }
    }
    insta::assert_snapshot!(text);
}
