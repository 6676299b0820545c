//! `krule lsp`, as an editor meets it.

mod cel;
pub mod client;
mod completion;
mod cuts;
pub mod diagnostics;
mod navigation;
mod typing;

use std::path::{Path, PathBuf};

use client::{Editor, position, uri};
use tempfile::TempDir;

use crate::support::*;

const HEAD: &str = "apiVersion: krule.dev/v1\nkind: Rule\nmetadata: {name: a}\nspec:\n  parent: {apiVersion: v1, kind: Pod}\n";
const LIBRARY: &str = "apiVersion: krule.dev/v1\nkind: Library\nmetadata: {name: lib}\nspec:\n  templates:\n";
/// In a test's text, this stands where the cursor is.
const CURSOR: char = '¦';

fn start(root: &Path) -> Editor {
    Editor::start(krule().arg("lsp"), root)
}

/// An editor on a folder of its own.
struct Project {
    editor: Editor,
    folder: TempDir,
}

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::with_prefix("my rules é").unwrap();
        for (name, text) in files {
            std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        Self { editor: start(folder.path()), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Gives the file this text, and asks about the place of its cursor.
    fn ask(&mut self, what: &str, name: &str, text: &str, params: Value) -> Result<Value, String> {
        let (path, offset, text) = (self.path(name), text.find(CURSOR).unwrap(), text.replace(CURSOR, ""));
        self.editor.edit(&path, &text);
        self.editor.ask(what, &path, position(&text, offset), params)
    }
}

fn offset(text: &str, position: &Value) -> usize {
    let [line, units] = ["line", "character"].map(|key| position[key].as_u64().unwrap() as usize);
    let start: usize = text.split_inclusive('\n').take(line).map(str::len).sum();
    start + String::from_utf16(&text[start..].encode_utf16().take(units).collect::<Vec<_>>()).unwrap().len()
}

fn applied(text: &str, edits: &[Value]) -> String {
    let mut edits = edits.to_vec();
    edits.sort_by_key(|edit| offset(text, &edit["range"]["start"]));
    edits.iter().rev().fold(text.to_owned(), |mut edited, edit| {
        let [start, end] = ["start", "end"].map(|end| offset(text, &edit["range"][end]));
        edited.replace_range(start..end, edit["newText"].as_str().unwrap());
        edited
    })
}

/// Lists the rules and libraries in `rules` and `examples`.
fn repository_files() -> Vec<PathBuf> {
    let entries =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<PathBuf> =
        entries(project_path("rules")).chain(entries(project_path("examples")).flat_map(entries)).collect();
    files.retain(|file| {
        std::fs::read_to_string(file)
            .is_ok_and(|text| text.contains("\nkind: Rule\n") || text.contains("\nkind: Library\n"))
    });
    files.sort();
    assert!(files.len() >= 20);
    files
}
