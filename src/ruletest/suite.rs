//! Finds test files and reads them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::case::{self, Failure};
use super::{format, script};
use crate::rule::files::{Problem, Read, manifests_in};
use crate::rule::keys::Shape;
use crate::rule::reader::{Reader, given};
use crate::yaml::{self, Node, Source};

pub struct File {
    pub path: PathBuf,
    pub source: Arc<Source>,
    /// Every document, tests or not.
    pub(super) documents: Vec<Node>,
    /// The same documents, as kubectl would read them.
    objects: Vec<Node>,
}

/// A case, checked against the format.
pub struct TestCase<'a> {
    pub name: String,
    pub(super) file: &'a File,
    pub(super) document: &'a Node,
    pub(super) node: &'a Node,
}

/// Returns the file itself, or the files with tests in a folder and below it.
pub fn find(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let holds_test = |file: &Path| {
        let source = std::fs::read(file).ok().and_then(|bytes| Source::decode("", &bytes).ok());
        source.is_some_and(|source| source.text.lines().any(|line| line.trim_end() == "kind: RuleTest"))
    };
    let mut files = manifests_in(path)?;
    files.retain(|file| subject(file).is_some() || holds_test(file));
    let mut folders = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        // Links are not followed, so that a loop of them ends.
        if entry.file_type()?.is_dir() && !entry.file_name().to_string_lossy().starts_with('.') {
            folders.push(entry.path());
        }
    }
    folders.sort();
    for folder in folders {
        files.extend(find(&folder)?);
    }
    Ok(files)
}

/// Returns the `NAME` of `NAME.test.yaml`.
fn subject(file: &Path) -> Option<&str> {
    file.file_stem()?.to_str()?.strip_suffix(".test")
}

pub(super) fn list<'a>(node: &'a Node, key: &str) -> &'a [Node] {
    node.get(key).map_or(&[], Node::items)
}

impl File {
    pub fn read(path: &Path) -> Result<Self, Vec<Problem>> {
        let name = path.display().to_string();
        let whole = |message| vec![Problem::File { name: name.clone(), message }];
        let bytes = std::fs::read(path).map_err(|error| whole(format!("cannot be read: {error}")))?;
        Self::parse(path, Arc::new(Source::decode(&name, &bytes).map_err(whole)?))
    }

    pub fn parse(path: &Path, source: Arc<Source>) -> Result<Self, Vec<Problem>> {
        let documents = yaml::parse(&source).map_err(|error| vec![Problem::At(source.clone(), error)])?;
        let objects =
            yaml::parse_as_kubectl(&source).map_err(|error| vec![Problem::At(source.clone(), error)])?;
        let file = Self { path: path.into(), source, documents, objects };
        let mut reader = Reader::default();
        for document in file.tests() {
            reader.shape(document, &Shape::Fields(format::DOCUMENT));
            let cases = list(document, "cases");
            let steps = cases.iter().flat_map(|case| list(case, "steps"));
            for holder in cases.iter().chain(steps).chain([document]) {
                script::check_replies(&mut reader, given(holder, "replies"));
            }
        }
        if !reader.errors.is_empty() {
            reader.errors.sort_by_key(|error| error.span);
            reader.errors.dedup_by(|a, b| a.span == b.span && a.message == b.message);
            return Err(reader
                .errors
                .into_iter()
                .map(|error| Problem::At(file.source.clone(), error))
                .collect());
        }
        if file.cases().is_empty() {
            let message = "holds no test: write a document of kind RuleTest, with `cases`".into();
            return Err(vec![Problem::File { name: file.source.name.clone(), message }]);
        }
        Ok(file)
    }

    /// A test file may hold its rule too. Anything else in it is taken for a test, so that a slip is reported.
    fn tests(&self) -> impl Iterator<Item = &Node> {
        self.documents.iter().filter(|document| match document.get("kind").and_then(Node::as_str) {
            Some(format::KIND) => true,
            Some("Rule") => false,
            _ => subject(&self.path).is_some(),
        })
    }

    pub fn cases(&self) -> Vec<TestCase<'_>> {
        let cases = self
            .tests()
            .flat_map(|document| list(document, "cases").iter().map(move |node| (document, node)));
        cases
            .map(|(document, node)| {
                let name = node.get("name").map(super::matching::text_of).unwrap_or_default();
                TestCase { name, file: self, document, node }
            })
            .collect()
    }

    /// Returns an object or a patch in this file, as kubectl would send it.
    pub(super) fn object(&self, node: &Node) -> serde_json::Value {
        self.objects.iter().find_map(|document| document.twin_of(node)).unwrap_or(node).to_value()
    }

    /// Returns a path as the file names it.
    pub(super) fn beside(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// Lists the rule files and folders of one of its tests.
    pub(super) fn rules_of(&self, test: &Node) -> Vec<PathBuf> {
        let named = list(test, "rules").iter().map(|path| self.beside(&super::matching::text_of(path)));
        Some(named.collect::<Vec<_>>())
            .filter(|paths| !paths.is_empty())
            .unwrap_or_else(|| vec![self.default_rules()])
    }

    /// Returns those of its tests that load this rule file.
    pub fn tests_of(&self, rule: &Path) -> Vec<&Node> {
        let real = rule.canonicalize().ok();
        let loads = |path: &PathBuf| {
            let files = manifests_in(path).unwrap_or_default();
            path == rule || real.is_some() && files.iter().any(|file| file.canonicalize().ok() == real)
        };
        self.tests().filter(|test| self.rules_of(test).iter().any(loads)).collect()
    }

    /// Chooses this file if it holds a rule, or else the file that it is named after, or else its folder.
    fn default_rules(&self) -> PathBuf {
        if self.documents.iter().any(|document| document.get("kind").and_then(Node::as_str) == Some("Rule")) {
            return self.path.clone();
        }
        let named = subject(&self.path)
            .into_iter()
            .flat_map(|name| ["yaml", "yml", "json"].map(|end| format!("{name}.{end}")));
        named.map(|name| self.beside(&name)).find(|path| path.is_file()).unwrap_or_else(|| self.beside("."))
    }
}

impl TestCase<'_> {
    /// Returns nothing if the case passes. With `recording`, it goes on past a step that fails, and may expect
    /// nothing.
    pub fn run(&self, recording: bool) -> Vec<Failure> {
        case::run(self, recording)
    }

    /// Returns all that each of the first steps comes to, as `--update` would record it. `read` gives the rule files.
    pub fn outcomes(&self, read: Read, steps: usize) -> Result<Vec<serde_json::Value>, Vec<Problem>> {
        case::outcomes(self, read, steps)
    }
}
