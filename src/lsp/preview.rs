//! Shows what a rule makes of the first case in its test file, as both stand in the editor.

use std::path::{Path, PathBuf};

use gen_lsp_types::{Command, Uri};
use tempfile::TempDir;

use super::workspace::Workspace;
use crate::rule::files::{self, Problem};
use crate::ruletest;
use crate::yaml;

pub const COMMAND: &str = "krule.preview";

/// An editor can only be asked to show a file. These are in a private folder that goes with the server.
#[derive(Default)]
pub struct Previews(Option<TempDir>);

/// Returns the file itself if it holds a test, or else `NAME.test.yaml` beside `NAME.yaml`.
fn test_file_of(workspace: &Workspace, path: &Path) -> Option<PathBuf> {
    let named = ["test.yaml", "test.yml", "test.json"].map(|end| path.with_extension(end));
    let holds_test = |path: &PathBuf| {
        let documents = workspace.source(path).filter(|source| source.text.contains(ruletest::format::KIND));
        documents.is_some_and(|source| {
            files::is_test(path) || source.text.lines().any(|line| line.trim_end() == "kind: RuleTest")
        })
    };
    [path.to_owned()].into_iter().chain(named).find(holds_test)
}

pub fn command(workspace: &Workspace, path: &Path, uri: &Uri) -> Option<Command> {
    let (title, arguments) = ("Preview the first test case".into(), Some(vec![uri.as_str().into()]));
    test_file_of(workspace, path).map(|_| Command {
        title,
        command: COMMAND.into(),
        arguments,
        tooltip: None,
    })
}

fn render(workspace: &Workspace, path: &Path) -> Result<String, String> {
    let tests = test_file_of(workspace, path).and_then(|path| Some((workspace.source(&path)?, path)));
    let (source, tests) = tests.ok_or("this rule has no test file: write NAME.test.yaml beside NAME.yaml")?;
    let first =
        |problems: Vec<Problem>| problems.first().map(|problem| problem.render(false)).unwrap_or_default();
    let file = ruletest::File::parse(&tests, source).map_err(first)?;
    // A test may name its rule as `./rule.yaml`, or through `..`.
    let read = |path: &Path| {
        let real = path.canonicalize().ok();
        let open = workspace
            .open
            .iter()
            .find(|(other, _)| *other == path || real.is_some() && other.canonicalize().ok() == real);
        open.map_or_else(|| std::fs::read(path), |(_, document)| Ok(document.source.text.clone().into()))
    };
    let case = file.cases().into_iter().next().ok_or("the test file has no case")?;
    let outcome = case.outcomes(&read, 1).map_err(first)?;
    let title = case.name.lines().next().unwrap_or_default();
    Ok(format!("# {title}\n{}", outcome.iter().map(yaml::to_string).collect::<String>()))
}

impl Previews {
    /// Returns the preview's file and its text.
    pub fn write(&mut self, workspace: &Workspace, path: &Path) -> Result<(PathBuf, String), String> {
        let text = render(workspace, path)?;
        let cannot = |error: std::io::Error| format!("cannot write the preview: {error}");
        let folder = self.0.take().map_or_else(|| TempDir::with_prefix("krule-"), Ok).map_err(cannot)?;
        let file = self
            .0
            .insert(folder)
            .path()
            .join(path.with_extension("preview.yaml").file_name().unwrap_or_default());
        std::fs::write(&file, &text).map_err(cannot)?;
        Ok((file, text))
    }
}
