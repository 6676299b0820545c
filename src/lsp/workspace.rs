//! The files that the editor has open, and those on disk that they depend on.
//!
//! A file is judged together with the rest of its folder, as `krule check --rules FOLDER` would. The wider workspace only adds the
//! libraries and the schemas that the folder lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gen_lsp_types::Uri;

use super::survey::{self, Survey, is_ours};
use crate::check::{self, File, Findings};
use crate::cluster::Api;
use crate::object::Kind;
use crate::rule::library::Library;
use crate::rule::{self, Rule, files};
use crate::schema::{self, Catalog};
use crate::yaml::{MAX_FILE_BYTES, Source};

pub struct Document {
    pub uri: Uri,
    pub version: Option<i64>,
    pub source: Arc<Source>,
    /// The server is silent about a file that is not.
    pub is_ours: bool,
    pub has_diagnostics: bool,
}

#[derive(Default)]
pub struct Workspace {
    roots: Vec<PathBuf>,
    pub open: BTreeMap<PathBuf, Document>,
    surveys: BTreeMap<PathBuf, Survey>,
    is_searched: bool,
    contents: BTreeMap<PathBuf, Content>,
    /// These are the libraries that were last linked, and so most likely will be next.
    linked: Vec<Arc<Library>>,
    api: Option<Api>,
    /// The cluster has been asked for these kinds, and has given those schemas.
    cluster: (BTreeSet<Kind>, Catalog),
    may_ask_cluster: bool,
}

struct Content {
    source: Arc<Source>,
    file: File,
    /// This has the file's CRDs.
    crds: Catalog,
    /// This has those with their descriptions, and the kinds that its rules define.
    described: Catalog,
}

/// A buffer that has never been saved gets a path in no folder.
pub fn path_of(uri: &Uri) -> PathBuf {
    uri.to_file_path().unwrap_or_else(|()| uri.as_str().replace('/', "-").into())
}

impl Workspace {
    pub fn new(roots: BTreeSet<PathBuf>, api: Option<Api>) -> Self {
        Self {
            roots: roots.into_iter().collect(),
            api,
            cluster: (BTreeSet::new(), Catalog::described()),
            ..Self::default()
        }
    }

    pub fn edit(&mut self, uri: &Uri, text: &str, version: Option<i64>) {
        let path = path_of(uri);
        let name = path.display().to_string();
        let source =
            Source::decode(&name, text.as_bytes()).unwrap_or_else(|_| Source { name, text: String::new() });
        let has_diagnostics = self.close(uri).is_some_and(|document| document.has_diagnostics);
        self.surveys.insert(path.clone(), Survey::of(&source.text, None));
        let (uri, is_ours) = (uri.clone(), is_ours(&source));
        self.open.insert(path, Document { uri, version, is_ours, source: source.into(), has_diagnostics });
    }

    pub fn close(&mut self, uri: &Uri) -> Option<Document> {
        let path = path_of(uri);
        self.surveys.remove(&path);
        self.contents.remove(&path);
        self.open.remove(&path)
    }

    /// The whole workspace and the cluster are looked at when a file is opened or saved, and not at each key stroke.
    pub fn expect_changes(&mut self) {
        (self.is_searched, self.may_ask_cluster) = (false, true);
    }

    pub fn uri_of(&self, source: &Source) -> Option<Uri> {
        let open = self.open.get(Path::new(&source.name)).map(|document| document.uri.clone());
        open.or_else(|| Uri::from_file_path(&source.name).ok())
    }

    /// Returns a file as the editor has it, or else as it is saved.
    pub fn source(&self, path: &Path) -> Option<Arc<Source>> {
        if let Some(document) = self.open.get(path) {
            return Some(document.source.clone());
        }
        path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_FILE_BYTES as u64)?;
        files::decode(&path.display().to_string(), &std::fs::read(path).ok()?).ok()
    }

    fn survey(&mut self, path: &Path) {
        let saved = path.metadata().ok().and_then(|file| Some((file.modified().ok()?, file.len())));
        if self.open.contains_key(path) || self.surveys.get(path).is_some_and(|survey| survey.saved == saved)
        {
            return;
        }
        self.contents.remove(path);
        match self.source(path) {
            Some(source) => self.surveys.insert(path.into(), Survey::of(&source.text, saved)),
            None => self.surveys.remove(path),
        };
    }

    fn search(&mut self) {
        if std::mem::replace(&mut self.is_searched, true) {
            return;
        }
        let mut found = survey::manifests_below(&self.roots);
        found.extend(self.surveys.keys().cloned());
        found.iter().for_each(|path| self.survey(path));
    }

    fn content(&mut self, path: &Path) -> Option<&Content> {
        if !self.contents.contains_key(path) {
            let source = self.source(path)?;
            let mut file = File::read(&source, &[], &self.linked);
            let (mut crds, mut described) = (Catalog::default(), Catalog::described());
            file.rules().filter_map(|rule| schema::definition(rule)).for_each(|crd| described.add_crd(&crd));
            for crd in std::mem::take(&mut file.crds) {
                crds.add_crd(&crd);
                described.add_crd(&crd);
            }
            self.contents.insert(path.into(), Content { source, file, crds, described });
        }
        self.contents.get(path)
    }

    /// Reads the other files of this one's folder that matter to rules, and returns their paths.
    fn siblings(&mut self, path: &Path) -> Vec<PathBuf> {
        self.search();
        let saved = path.parent().and_then(|folder| files::rule_files_in(folder).ok()).unwrap_or_default();
        let is_unsaved = |other: &&PathBuf| {
            other.is_absolute() && other.parent() == path.parent() && !files::is_test(other)
        };
        let mut siblings: BTreeSet<PathBuf> =
            self.open.keys().filter(is_unsaved).cloned().chain(saved).collect();
        siblings.retain(|other| {
            self.survey(other);
            let matters = self
                .surveys
                .get(other)
                .is_some_and(|survey| survey.mentions_krule || survey.may_define_kinds);
            other != path && matters && self.content(other).is_some()
        });
        siblings.into_iter().collect()
    }

    /// Reads the files of other folders that `wanted` accepts, and returns their paths with the nearest first.
    fn elsewhere(&mut self, path: &Path, wanted: impl Fn(&Survey) -> bool) -> Vec<PathBuf> {
        let is_wanted =
            |(other, survey): &(&PathBuf, &Survey)| other.parent() != path.parent() && wanted(survey);
        let mut found: Vec<PathBuf> =
            self.surveys.iter().filter(is_wanted).map(|(other, _)| other.clone()).collect();
        found.sort_by_key(|other| {
            std::cmp::Reverse(other.iter().zip(path).take_while(|(a, b)| a == b).count())
        });
        found.retain(|other| {
            self.survey(other);
            self.content(other).is_some()
        });
        found
    }

    fn contents_of<'a>(&'a self, paths: &'a [PathBuf]) -> impl Iterator<Item = &'a Content> {
        paths.iter().filter_map(|path| self.contents.get(path))
    }

    /// Returns the libraries of other folders whose names are not among `known`.
    fn imported(&mut self, path: &Path, mut known: BTreeSet<String>) -> Vec<Arc<Library>> {
        let holders = self
            .elsewhere(path, |survey| survey.mentions_krule && survey.kinds.contains(rule::library::KIND));
        let libraries = self.contents_of(&holders).flat_map(|content| content.file.libraries());
        libraries.filter(|library| known.insert(library.name.clone())).cloned().collect()
    }

    /// Returns the files that may describe a kind which this file or its folder names.
    fn definers(&mut self, path: &Path, siblings: &[PathBuf]) -> Vec<PathBuf> {
        let surveys =
            siblings.iter().map(PathBuf::as_path).chain([path]).filter_map(|path| self.surveys.get(path));
        let mut named: BTreeSet<String> =
            surveys.filter(|survey| survey.mentions_krule).flat_map(|survey| survey.kinds.clone()).collect();
        named.retain(|kind| {
            !["Rule", rule::library::KIND, "CustomResourceDefinition"].contains(&kind.as_str())
        });
        let far = self.elsewhere(path, |survey| survey.may_define_kinds && !survey.kinds.is_disjoint(&named));
        siblings.iter().cloned().chain(far).collect()
    }

    /// Returns what a file is compiled with: the other files' libraries, the texts of its folder, and schemas for suggestions.
    pub fn surroundings(
        &mut self,
        path: &Path,
        own_libraries: BTreeSet<String>,
    ) -> (Vec<Arc<Library>>, Vec<Arc<Source>>, Catalog) {
        let siblings = self.siblings(path);
        let mut libraries: Vec<_> =
            self.contents_of(&siblings).flat_map(|content| content.file.libraries()).cloned().collect();
        libraries.extend(self.imported(
            path,
            libraries.iter().map(|library| library.name.clone()).chain(own_libraries).collect(),
        ));
        let (definers, mut catalog) = (self.definers(path, &siblings), Catalog::described());
        self.contents_of(&definers).for_each(|content| catalog.extend(&content.described, |_| true));
        catalog.extend(&self.cluster.1, |_| true);
        (libraries, self.contents_of(&siblings).map(|content| content.source.clone()).collect(), catalog)
    }

    /// Returns every file of ours in the workspace whose text holds this.
    pub fn holding(&mut self, text: &str) -> Vec<PathBuf> {
        self.expect_changes();
        self.search();
        let ours = self.surveys.iter().filter(|(_, survey)| survey.mentions_krule).map(|(path, _)| path);
        ours.filter(|path| self.source(path).is_some_and(|source| source.text.contains(text)))
            .cloned()
            .collect()
    }

    /// Returns what `check` finds in this file's folder. It leaves out what only other files would show.
    pub fn findings(&mut self, path: &Path) -> Findings {
        let mut folder = self.siblings(path);
        let definers = self.definers(path, &folder);
        folder.extend(self.content(path).map(|_| path.to_owned()));
        let names = self
            .contents_of(&folder)
            .flat_map(|content| content.file.libraries())
            .map(|library| library.name.clone());
        let mut imported = File::of_libraries(self.imported(path, names.collect()));
        let contents = self.contents.iter_mut().filter(|(other, _)| folder.contains(other));
        let loaded = check::link(contents.map(|(_, content)| &mut content.file).chain([&mut imported]), &[]);
        self.linked = loaded.libraries.clone();

        let rules = || loaded.rules.iter().chain(&loaded.drafts).map(Arc::as_ref);
        let mut catalog = Catalog::of_rules(rules());
        self.contents_of(&folder)
            .chain(self.contents_of(&definers))
            .for_each(|content| catalog.extend(&content.crds, |_| true));
        self.ask_cluster(rules());
        // As in `check --cluster`, the cluster's own schemas of built-in kinds only judge what the embedded ones refuse.
        let mut newer = catalog.clone();
        newer.extend(&self.cluster.1, |_| true);
        catalog.extend(&self.cluster.1, |kind| !Catalog::default().knows(kind));
        let name = path.display().to_string();
        let files: Vec<&File> = self.contents_of(&folder).map(|content| &content.file).collect();
        check::findings(&files, &loaded, |rule| {
            let is_here =
                rule.source.name == name || rule.files.added().iter().any(|(_, source)| source.name == name);
            let mistakes = is_here.then(|| schema::check(rule, &catalog))?;
            Some(if mistakes.is_empty() || self.api.is_none() {
                mistakes
            } else {
                schema::check(rule, &newer)
            })
        })
    }

    fn ask_cluster<'a>(&mut self, rules: impl Iterator<Item = &'a Rule>) {
        let (Some(api), true) = (&self.api, self.may_ask_cluster) else { return };
        let (asked, catalog) = &mut self.cluster;
        // A kind that the cluster lacked may have been installed since.
        asked.retain(|kind| catalog.knows(kind));
        let kinds: Vec<&Kind> =
            rules.flat_map(Rule::kinds).filter(|kind| asked.insert(Kind::clone(kind))).collect();
        tokio::runtime::Handle::current().block_on(catalog.learn(api, &kinds));
    }

    /// Every open file has had its diagnostics.
    pub fn settle(&mut self) {
        self.may_ask_cluster = false;
    }
}
