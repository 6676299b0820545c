//! No text crashes the server. `KRULE_SEEDS=0..100` tries more.

use super::*;

const QUESTIONS: [&str; 8] = [
    "completion",
    "hover",
    "definition",
    "references",
    "prepareRename",
    "rename",
    "documentSymbol",
    "codeAction",
];
const SLIPS: [&str; 27] = [
    "${", ".?", ".map(x, ", "é", "😀", "\u{a0}", "\u{2028}", "\u{feff}", "\r\n", "\r", "\t", "{{", "}}",
    "{{#each ", "\"", "'", "\\", "[", "[?@.", "]", "(", "$.", ": ", "- ", "&a ", "*a", "\n---\n",
];

fn seeds() -> std::ops::Range<u64> {
    let given = std::env::var("KRULE_SEEDS").unwrap_or("0..2".into());
    let (first, end) = given.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// Asks for completion at the cursor, and one more question nearby, perhaps in the middle of a character or past the end.
fn edit(editor: &mut Editor, path: &Path, text: &str, cursor: usize, random: &mut fastrand::Rng) {
    let asked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        editor.complete(path, text, cursor);
        let mut nearby = position(text, cursor);
        nearby["character"] = random.u32(0..90).into();
        let params =
            json!({"newName": "other", "context": {}, "range": {"start": position(text, 0), "end": nearby}});
        _ = editor.ask(random.choice(QUESTIONS).unwrap(), path, nearby, params);
        editor.heard.clear();
    }));
    assert!(asked.is_ok(), "with the cursor at {cursor} of {text:?}");
}

#[test]
fn a_rule_is_typed_one_character_at_a_time() {
    let mut files: Vec<String> =
        repository_files().iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    files.sort_by_key(String::len);
    for seed in seeds() {
        let (mut random, mut project) = (fastrand::Rng::with_seed(seed), Project::new(&[]));
        let lines = files[seed as usize % files.len()].lines().filter(|line| !line.starts_with('#'));
        let rule = lines.collect::<Vec<_>>().join(["\n", "\r\n"][seed as usize % 2]).replace("}}", "}}é😀");
        let path = project.path("a.yaml");
        for (cursor, _) in rule.char_indices() {
            edit(&mut project.editor, &path, &rule[..cursor], cursor, &mut random);
        }
    }
}

#[test]
fn random_ranges_are_deleted_and_slips_are_typed() {
    for seed in seeds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut editor = start(&project_path("."));
        for file in repository_files() {
            let mut text =
                std::fs::read_to_string(&file).unwrap().replace('\n', ["\n", "\r\n"][random.usize(0..2)]);
            for _ in 0..4 {
                let start = text.floor_char_boundary(random.usize(..=text.len()));
                let end = text.floor_char_boundary(start + random.choice([0, 1, 5, 40, 400]).unwrap());
                let slip = if random.bool() { random.choice(SLIPS).unwrap() } else { "" };
                text.replace_range(start..end, slip);
                edit(&mut editor, &file, &text, start + slip.len(), &mut random);
            }
            editor.close(&file);
        }
    }
}
