//! Times `krule lsp` as an editor sees it: from a key stroke to its suggestions, and to its diagnostics.
//!
//! It cuts a line short at each dot of a rule. `cargo bench --bench editor -- FILE…` takes other files than the longest bundled rule.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a benchmark may stop at anything unexpected")]

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/e2e/editor/client.rs"]
mod client;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use client::Editor;

/// Returns the median and the 95th percentile, in milliseconds.
fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    format!("{:.1} ms, {:.1} ms", at(50), at(95))
}

fn measure(root: &Path, file: &Path) {
    let text = std::fs::read_to_string(file).unwrap();
    let started = Instant::now();
    let mut editor = Editor::start(Command::new(env!("CARGO_BIN_EXE_krule")).arg("lsp"), root);
    editor.edit(file, &text);
    editor.diagnostics(file);
    let (opening, mut completions, mut diagnostics) = (started.elapsed(), Vec::new(), Vec::new());
    let dots: Vec<usize> = text.match_indices('.').map(|(at, _)| at + 1).collect();
    for &cursor in dots.iter().step_by(dots.len().div_ceil(500)) {
        let cut =
            format!("{}{}", &text[..cursor], &text[cursor + text[cursor..].find('\n').unwrap_or_default()..]);
        let started = Instant::now();
        editor.edit(file, &cut);
        editor.diagnostics(file);
        diagnostics.push(started.elapsed());
        // This is a key stroke of its own, so the suggestions may have to wait for its diagnostics.
        let started = Instant::now();
        editor.complete(file, &cut, cursor);
        completions.push(started.elapsed());
        editor.edit(file, &text);
        editor.diagnostics(file);
        editor.heard.clear();
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", editor.server.id())).unwrap_or_default();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
    println!(
        "| {} | {} | {} ms | {} | {} | {} MiB |",
        file.file_name().unwrap().display(),
        text.lines().count(),
        opening.as_millis(),
        percentiles(completions),
        percentiles(diagnostics),
        peak.unwrap_or_default() / 1024
    );
}

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut files: Vec<PathBuf> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).map(|file| root.join(file)).collect();
    if files.is_empty() {
        files.push(root.join("rules/jetstream.yaml"));
    }
    println!(
        "| File | Lines | Start and open | Completion: median, 95th | Diagnostics: median, 95th | Peak memory |"
    );
    files.iter().for_each(|file| measure(root, file));
}
