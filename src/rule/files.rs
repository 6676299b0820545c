//! Finds and loads the rule files that `--rules` names.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::library::Library;
use super::{Rule, Setting, compile};
use crate::yaml::{Diagnostic, Files, Source, Span};

/// Something that keeps a rule from loading.
#[derive(Clone)]
pub enum Problem {
    /// The problem concerns the file as a whole.
    File {
        name: String,
        message: String,
    },
    At(Arc<Source>, Diagnostic),
}

impl Problem {
    pub fn in_rule(rule: &Rule, diagnostic: Diagnostic) -> Self {
        Self::among(&rule.files, &rule.source, &rule.name, diagnostic)
    }

    /// Places a mistake in the rule's own file, or in the library's that it lies in.
    pub(super) fn among(files: &Files, own: &Arc<Source>, rule: &str, mistake: Diagnostic) -> Self {
        let Some((source, span)) = files.locate(mistake.span).filter(|(_, span)| *span != mistake.span)
        else {
            return Self::At(own.clone(), mistake);
        };
        let message = format!("{}, as the rule `{rule}` uses this template", mistake.message);
        Self::At(source.clone(), Diagnostic { span, message, ..mistake })
    }

    pub fn file(&self) -> &str {
        match self {
            Self::File { name, .. } => name,
            Self::At(source, _) => &source.name,
        }
    }

    pub fn render(&self, colour: bool) -> String {
        match self {
            Self::File { name, message } => format!("error: {name}: {message}"),
            Self::At(source, diagnostic) => diagnostic.render(source, colour),
        }
    }
}

/// What one file holds.
#[derive(Clone, Default)]
pub struct Loaded {
    pub rules: Vec<Arc<Rule>>,
    pub problems: Vec<Problem>,
    /// The names of the rules that did not load, where they could be read.
    pub broken: Vec<String>,
    /// Those rules, as far as they compiled. They must not run.
    pub drafts: Vec<Arc<Rule>>,
    pub libraries: Vec<Arc<Library>>,
    pub holds_other_objects: bool,
    /// If a rule in it names a template, this has its text and the libraries that were at hand.
    pub linked: Option<(Arc<Source>, Vec<Arc<Library>>)>,
}

impl From<Problem> for Loaded {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem], ..Self::default() }
    }
}

/// Lets the rules of each file use the libraries of all. A file is compiled again only if those have changed.
pub fn link<'a>(files: impl IntoIterator<Item = &'a mut Arc<Loaded>>, settings: &[Setting]) {
    let files = Vec::from_iter(files);
    let libraries: Vec<_> = files.iter().flat_map(|file| &file.libraries).cloned().collect();
    for file in files {
        if let Some((source, known)) = &file.linked
            && !known.iter().map(Arc::as_ptr).eq(libraries.iter().map(Arc::as_ptr))
        {
            *file = Arc::new(Loaded {
                libraries: file.libraries.clone(),
                ..compile(source, settings, &libraries)
            });
        }
    }
}

/// Dot names do not count: editors and ConfigMap volumes keep their work there.
pub fn has_manifest_name(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end))
}

/// Returns the file itself, or the YAML and JSON files directly in a folder.
pub fn manifests_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let file = entry?.path();
        if has_manifest_name(&file) && !file.is_dir() {
            files.push(file);
        }
    }
    files.sort();
    Ok(files)
}

pub fn is_test(file: &Path) -> bool {
    file.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with(".test"))
}

/// Lists what [`manifests_in`] does, without the rule tests that a folder holds.
pub fn rule_files_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(manifests_in(path)?.into_iter().filter(|file| file == path || !is_test(file)).collect())
}

/// Returns the Kubernetes objects in a file or folder, without its rules and tests.
pub fn objects_in(path: &Path) -> Result<Vec<Value>, Problem> {
    let mut objects = Vec::new();
    for file in rule_files_in(path).map_err(|error| cannot_read(path, &error))? {
        let bytes = std::fs::read(&file).map_err(|error| cannot_read(&file, &error))?;
        objects.extend(objects_from(&file.display().to_string(), &bytes)?);
    }
    Ok(objects)
}

pub fn objects_from(name: &str, bytes: &[u8]) -> Result<Vec<Value>, Problem> {
    let source =
        Source::decode(name, bytes).map_err(|message| Problem::File { name: name.into(), message })?;
    let mut objects = crate::yaml::objects(&source).map_err(|error| Problem::At(Arc::new(source), error))?;
    objects.retain(|object| object["apiVersion"] != super::format::API_VERSION);
    Ok(objects)
}

pub fn is_crd(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

pub fn unreadable(path: &Path, error: &io::Error) -> Loaded {
    cannot_read(path, error).into()
}

fn cannot_read(path: &Path, error: &io::Error) -> Problem {
    Problem::File { name: path.display().to_string(), message: format!("cannot be read: {error}") }
}

pub fn load_bytes(name: &str, bytes: &[u8], settings: &[Setting]) -> Loaded {
    decode(name, bytes).map_or_else(Loaded::from, |source| compile(&source, settings, &[]))
}

pub fn decode(name: &str, bytes: &[u8]) -> Result<Arc<Source>, Problem> {
    Source::decode(name, bytes).map(Arc::new).map_err(|message| {
        let message = message.strip_prefix(name).unwrap_or(&message).trim_start().into();
        Problem::File { name: name.into(), message }
    })
}

pub fn duplicate(rule: &Rule, first: &Rule) -> Problem {
    let name = rule.document.get("metadata").and_then(|metadata| metadata.get("name"));
    let message = format!("a rule named `{}` is already defined in {}", rule.name, first.source.name);
    Problem::in_rule(
        rule,
        Diagnostic::new(name.map_or(Span::default(), |name| name.span), message).help("rename one of them"),
    )
}

/// Gives a file's content, which for an editor may not be saved yet.
pub type Read<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<u8>>;
pub const FROM_DISK: Read = &|path| std::fs::read(path);

/// Loads everything once, for commands that do not follow changes.
pub fn load(paths: &[PathBuf], settings: &[Setting]) -> Loaded {
    load_with(paths, settings, FROM_DISK)
}

pub fn load_with(paths: &[PathBuf], settings: &[Setting], read: Read) -> Loaded {
    let loaded = read_each(paths, read, |name, bytes| load_bytes(name, bytes, settings));
    let mut files: Vec<_> =
        loaded.into_iter().map(|file| Arc::new(file.unwrap_or_else(Loaded::from))).collect();
    assemble(&mut files, settings)
}

/// Hands each rule file among these paths to `load`, with its name.
pub fn read_each<T>(
    paths: &[PathBuf],
    read: Read,
    load: impl Fn(&str, &[u8]) -> T,
) -> Vec<Result<T, Problem>> {
    let one = |file: &PathBuf| match read(file) {
        Ok(bytes) => Ok(load(&file.display().to_string(), &bytes)),
        Err(error) => Err(cannot_read(file, &error)),
    };
    let in_path = |path: &PathBuf| match rule_files_in(path) {
        Ok(files) => files.iter().map(one).collect(),
        Err(error) => vec![Err(cannot_read(path, &error))],
    };
    paths.iter().flat_map(in_path).collect()
}

/// Links these files, and gathers their rules in the order of their names.
pub fn assemble<'a>(files: impl IntoIterator<Item = &'a mut Arc<Loaded>>, settings: &[Setting]) -> Loaded {
    let (mut files, mut all) = (Vec::from_iter(files), Loaded::default());
    let mut by_name: BTreeMap<&str, &Arc<Rule>> = BTreeMap::new();
    link(files.iter_mut().map(|file| &mut **file), settings);
    for file in &files {
        all.problems.extend_from_slice(&file.problems);
        all.broken.extend_from_slice(&file.broken);
        all.drafts.extend_from_slice(&file.drafts);
        all.libraries.extend_from_slice(&file.libraries);
        for rule in &file.rules {
            match by_name.get(rule.name.as_str()) {
                Some(first) => all.problems.push(duplicate(rule, first)),
                None => _ = by_name.insert(&rule.name, rule),
            }
        }
    }
    all.rules = by_name.into_values().cloned().collect();
    all
}
