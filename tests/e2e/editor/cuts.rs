//! Measures completion on the repository's rules: each path is cut at each dot, and each map at each key.
//!
//! A schema counts as known where `check` would refuse a misspelling, which does not depend on how completion works.
//! `KRULE_CUTS=1` tries every cut, and prints the figures with `--nocapture`.

use std::collections::BTreeMap;

use regex::Regex;

use super::*;

/// Without `KRULE_CUTS`, one in so many cuts is tried.
const STRIDE: usize = 23;

#[test]
fn the_right_name_is_offered_at_least_95_times_in_100() {
    let stride = std::env::var("KRULE_CUTS").map_or(STRIDE, |stride| stride.parse().unwrap());
    let names = Regex::new(r"[\w\]$@]\.(?<path>[A-Za-z]\w*)|(?:^|[\s{,])(?<key>[A-Za-z]\w*):\s").unwrap();
    let (mut editor, mut tallies, mut seen) =
        (start(&project_path(".")), BTreeMap::<_, (usize, usize)>::new(), 0);
    for file in repository_files() {
        let text = std::fs::read_to_string(&file).unwrap();
        let starts = (0..text.len()).filter(|at| text.is_char_boundary(*at));
        let mut cuts: Vec<_> = starts
            .filter_map(|at| names.captures_at(&text, at))
            .map(|found| match found.name("path") {
                Some(name) => ("paths", name.range()),
                None => ("keys", found.name("key").unwrap().range()),
            })
            .collect();
        cuts.dedup();
        for (kind, range) in cuts {
            seen += 1;
            if seen % stride != 0 {
                continue;
            }
            let (before, name, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
            editor.edit(&file, &format!("{before}{name}Typo{after}"));
            let names_it = |found: &Value| {
                found["message"].as_str().unwrap().lines().next().unwrap().contains(&format!("{name}Typo`"))
            };
            if !editor.diagnostics(&file).iter().any(names_it) {
                continue;
            }
            for (state, rest) in [("closed", after), ("open", &after[after.find('\n').unwrap()..])] {
                let is_offered =
                    |item: &Value| item["label"].as_str().unwrap().rsplit('.').next() == Some(name);
                let is_hit =
                    editor.complete(&file, &format!("{before}{rest}"), before.len()).iter().any(is_offered);
                let (hits, all) = tallies.entry((kind, state)).or_default();
                (*hits, *all) = (*hits + usize::from(is_hit), *all + 1);
                if !is_hit {
                    println!("{}:{}: no `{name}` while {state}", file.display(), before.lines().count());
                }
            }
            editor.heard.clear();
        }
        editor.close(&file);
    }
    println!("{tallies:?}");
    assert!(
        tallies.len() == 4 && tallies.values().all(|(hits, all)| *all >= 30 && hits * 100 >= all * 95),
        "{tallies:?}"
    );
}
