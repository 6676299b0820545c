//! Finds and loads the rule files that `--rules` names.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::library::Library;
use super::{Rule, Setting, compile};
use crate::yaml::{Diagnostic, Source, Span};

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
        rule.imports.locate(&rule.source, &rule.name, diagnostic)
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
    /// Only [`load_with_objects`] fills this.
    pub crds: Vec<Value>,
    /// If a rule in it names a template, this has its text and the libraries that were at hand.
    pub linked: Option<(Arc<Source>, Vec<Arc<Library>>)>,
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
                crds: file.crds.clone(),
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

fn is_test(file: &Path) -> bool {
    file.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with(".test"))
}

/// Lists what [`manifests_in`] does, without the rule tests that a folder holds.
pub fn rule_files_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(manifests_in(path)?.into_iter().filter(|file| file == path || !is_test(file)).collect())
}

/// Returns the Kubernetes objects in a file or folder, without its rules and tests.
pub fn objects_in(path: &Path) -> Result<Vec<Value>, Problem> {
    let unreadable = |path: &Path, error| Problem::File {
        name: path.display().to_string(),
        message: format!("cannot be read: {error}"),
    };
    let mut objects = Vec::new();
    for file in rule_files_in(path).map_err(|error| unreadable(path, error))? {
        let bytes = std::fs::read(&file).map_err(|error| unreadable(&file, error))?;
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
    let problem =
        Problem::File { name: path.display().to_string(), message: format!("cannot be read: {error}") };
    Loaded { problems: vec![problem], ..Loaded::default() }
}

pub fn load_bytes(name: &str, bytes: &[u8], settings: &[Setting]) -> Loaded {
    match Source::decode(name, bytes) {
        Ok(source) => compile(&Arc::new(source), settings, &[]),
        Err(message) => {
            let message = message.strip_prefix(name).unwrap_or(&message).trim_start().into();
            Loaded { problems: vec![Problem::File { name: name.into(), message }], ..Loaded::default() }
        }
    }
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
    gather(paths, settings, read, |name, bytes| vec![load_bytes(name, bytes, settings)])
}

/// Also gathers the CRDs beside the rules, and loads each key of a ConfigMap that would be a rule file if the
/// ConfigMap were mounted.
pub fn load_with_objects(paths: &[PathBuf], settings: &[Setting]) -> Loaded {
    gather(paths, settings, FROM_DISK, |name, bytes| {
        let file = load_bytes(name, bytes, settings);
        let objects = file.holds_other_objects.then(|| objects_from(name, bytes).ok()).flatten();
        let (crds, objects): (Vec<_>, Vec<_>) = objects.into_iter().flatten().partition(is_crd);
        let mut found = vec![Loaded { crds, ..file }];
        for map in
            objects.iter().filter(|object| object["apiVersion"] == "v1" && object["kind"] == "ConfigMap")
        {
            let files = map["data"]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(key, text)| Some((key, text.as_str()?)));
            let files: Vec<_> = files
                .filter(|(key, _)| has_manifest_name(Path::new(key)) && !is_test(Path::new(key)))
                .collect();
            // Beside one rule, a file that is cut short or mistyped would be read too.
            if files.iter().any(|(_, text)| text.contains(super::format::API_VERSION)) {
                let place =
                    format!("{name}[ConfigMap {}]", map["metadata"]["name"].as_str().unwrap_or_default());
                found.extend(
                    files
                        .iter()
                        .map(|(key, text)| load_bytes(&format!("{place}/{key}"), text.as_bytes(), settings)),
                );
            }
        }
        found
    })
}

fn gather(
    paths: &[PathBuf],
    settings: &[Setting],
    read: Read,
    load: impl Fn(&str, &[u8]) -> Vec<Loaded>,
) -> Loaded {
    let mut all = Loaded::default();
    let mut by_name: BTreeMap<String, Arc<Rule>> = BTreeMap::new();
    let read = |file: &PathBuf| match read(file) {
        Ok(bytes) => load(&file.display().to_string(), &bytes),
        Err(error) => vec![unreadable(file, &error)],
    };
    let in_path = |path: &PathBuf| match rule_files_in(path) {
        Ok(files) => files.iter().flat_map(read).collect(),
        Err(error) => vec![unreadable(path, &error)],
    };
    let mut files: Vec<Arc<Loaded>> = paths.iter().flat_map(in_path).map(Arc::new).collect();
    link(&mut files, settings);
    for mut file in files.into_iter().map(Arc::unwrap_or_clone) {
        all.problems.append(&mut file.problems);
        all.broken.append(&mut file.broken);
        all.drafts.append(&mut file.drafts);
        all.crds.append(&mut file.crds);
        for rule in file.rules {
            match by_name.get(&rule.name) {
                Some(first) => all.problems.push(duplicate(&rule, first)),
                None => _ = by_name.insert(rule.name.clone(), rule),
            }
        }
    }
    all.rules = by_name.into_values().collect();
    all
}
