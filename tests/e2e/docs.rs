//! The manual's links lead somewhere, its examples work, and it lacks no key.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::*;

fn pages(folder: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "md")).collect()
}

fn all_pages() -> impl Iterator<Item = (PathBuf, String)> {
    let pages = [".", "docs", "docs/rules", "examples"].into_iter().flat_map(pages);
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap()))
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let slug = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    std::fs::read_to_string(page).unwrap().lines().any(|line| line.starts_with('#') && slug(line) == anchor)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    let (mut followed, mut broken) = (0, Vec::new());
    for (page, text) in all_pages() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            followed += 1;
            if !target.exists() || found.get(2).is_some_and(|anchor| !has_heading(&target, anchor.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(followed > 50 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let index = std::fs::read_to_string("docs/README.md").unwrap();
    let names = ["docs", "docs/rules"]
        .into_iter()
        .flat_map(pages)
        .map(|page| page.strip_prefix("docs").unwrap().display().to_string());
    assert_eq!(Vec::from_iter(names.filter(|name| !index.contains(&format!("]({name})")))), ["README.md"]);
}

#[test]
fn every_whole_example_passes_the_check() {
    let (folder, block) = (tempfile::tempdir().unwrap(), Regex::new(r"(?s)```yaml\n(.*?)```").unwrap());
    let (is_whole, mut checked) = (Regex::new(r"(?m)^ *kind: Rule$").unwrap(), 0);
    for (page, text) in all_pages() {
        for example in block.captures_iter(&text).filter(|example| is_whole.is_match(&example[1])) {
            std::fs::write(folder.path().join("example.yaml"), &example[1]).unwrap();
            let ended = output(krule().args(["check", "--rules", "example.yaml"]).current_dir(folder.path()));
            assert_eq!(ended.code, Some(0), "{}:\n{}\n{}", page.display(), &example[1], ended.stderr);
            checked += 1;
        }
    }
    assert!(checked >= 5, "{checked}");
}

fn keys_of(schema: &Value, keys: &mut BTreeSet<String>) {
    keys.extend(
        schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, key)| key["description"].is_string())
            .map(|(name, _)| name.clone()),
    );
    let members = schema.as_object().into_iter().flat_map(|map| map.values());
    members.chain(schema.as_array().into_iter().flatten()).for_each(|member| keys_of(member, keys));
}

#[test]
fn every_key_has_a_heading_with_a_default_and_an_example() {
    let mut keys = BTreeSet::new();
    keys_of(
        &serde_json::from_str(&std::fs::read_to_string("schemas/rule.schema.json").unwrap()).unwrap(),
        &mut keys,
    );
    assert!(keys.len() > 100, "{keys:?}");
    let (heading, name) = (Regex::new(r"(?m)^#{2,} ").unwrap(), Regex::new(r"([$\w]+)`").unwrap());
    for (_, text) in all_pages() {
        for (title, body) in heading.split(&text).filter_map(|section| section.split_once('\n')) {
            if body.contains("```yaml") && (body.contains("Default") || body.contains("Required")) {
                name.captures_iter(title).for_each(|found| _ = keys.remove(&found[1]));
            }
        }
    }
    assert_eq!(keys, BTreeSet::new());
}
