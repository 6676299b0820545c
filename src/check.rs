//! Finds all that is wrong with rule files, short of running them. `krule check` prints it, and the language server shows it.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::rule::files::{self, Loaded, Problem};
use crate::rule::format::API_VERSION;
use crate::rule::library::Library;
use crate::rule::{MAX_MISTAKES, Rule, Setting, changed_by_kubectl, compile_documents};
use crate::schema;
use crate::yaml::{self, Diagnostic, Repaired, Source, Span};

/// A file that may hold rules, read around its syntax errors.
#[derive(Default)]
pub struct File {
    /// The file itself comes first. Then come the rule files that a ConfigMap in it would give if it were mounted.
    loaded: Vec<Arc<Loaded>>,
    pub crds: Vec<Value>,
    repair: Option<Repair>,
}

struct Repair {
    written: Arc<Source>,
    repaired: Arc<Source>,
    mistakes: Vec<Diagnostic>,
    lines: Vec<Span>,
}

#[derive(Default)]
pub struct Findings {
    pub problems: Vec<Problem>,
    /// None of these keeps a rule from loading.
    pub notes: Vec<(Arc<Source>, Diagnostic)>,
}

impl From<Problem> for File {
    fn from(problem: Problem) -> Self {
        Self { loaded: vec![Arc::new(problem.into())], ..Self::default() }
    }
}

impl File {
    /// If `libraries` are those of the other files already, linking need not compile this one again.
    pub fn read(written: &Arc<Source>, settings: &[Setting], libraries: &[Arc<Library>]) -> Self {
        let Repaired { source, documents, mistakes, lines } = match yaml::parse_around_mistakes(written) {
            Ok(repaired) => repaired,
            Err(mistake) => return Problem::At(written.clone(), mistake).into(),
        };
        let source = if lines.is_empty() { written.clone() } else { Arc::new(source) };
        let own = compile_documents(&source, &documents, settings, libraries, false);
        drop(documents);
        let objects = own.holds_other_objects.then(|| yaml::objects(&source).ok()).flatten();
        let (crds, objects): (Vec<_>, Vec<_>) = objects.into_iter().flatten().partition(files::is_crd);
        let mounted = objects.iter().flat_map(|object| mounted(&source.name, object, settings));
        Self {
            loaded: [own].into_iter().chain(mounted).map(Arc::new).collect(),
            crds,
            repair: (!lines.is_empty()).then(|| Repair {
                written: written.clone(),
                repaired: source,
                mistakes,
                lines,
            }),
        }
    }

    pub fn of_libraries(libraries: Vec<Arc<Library>>) -> Self {
        Self { loaded: vec![Arc::new(Loaded { libraries, ..Loaded::default() })], ..Self::default() }
    }

    pub fn libraries(&self) -> impl Iterator<Item = &Arc<Library>> {
        self.loaded.iter().flat_map(|loaded| &loaded.libraries)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.loaded.iter().flat_map(|loaded| loaded.rules.iter().chain(&loaded.drafts))
    }
}

fn mounted(file: &str, object: &Value, settings: &[Setting]) -> Vec<Loaded> {
    let data =
        object["data"].as_object().filter(|_| object["apiVersion"] == "v1" && object["kind"] == "ConfigMap");
    let texts = data.into_iter().flatten().filter_map(|(key, text)| Some((key, text.as_str()?)));
    let texts: Vec<_> = texts
        .filter(|(key, _)| files::has_manifest_name(Path::new(key)) && !files::is_test(Path::new(key)))
        .collect();
    // Beside one rule, a file that is cut short or mistyped would be read too.
    if !texts.iter().any(|(_, text)| text.contains(API_VERSION)) {
        return Vec::new();
    }
    let place = format!("{file}[ConfigMap {}]", object["metadata"]["name"].as_str().unwrap_or_default());
    texts
        .iter()
        .map(|(key, text)| files::load_bytes(&format!("{place}/{key}"), text.as_bytes(), settings))
        .collect()
}

impl Repair {
    /// Tells whether a mistake may be there only because some lines were left out. `is_here` says that it is in this file.
    fn explains(&self, mistake: &Diagnostic, is_here: bool) -> bool {
        self.lines.iter().any(|lines| {
            let text = &self.written.text;
            // What is left out can only have declared something by a key. The key before it may have lost its colon.
            let above = yaml::line_at(text, text[..lines.start].trim_end().len());
            let before = Some(&text[above.clone()]).filter(|line| !line.contains(':'));
            let parts = text[lines.start..lines.end].lines().chain(before);
            let is_emptied =
                above.contains(&mistake.span.start) && mistake.message.ends_with("found nothing");
            let keys: Vec<&str> = parts.flat_map(keys_in).collect();
            let declares = ["each", "as", "let", "with", "args", "defaults", "from"]
                .iter()
                .any(|key| keys.contains(key));
            let mut quoted =
                mistake.message.split('`').skip(1).step_by(2).flat_map(|quote| quote.split(['.', '$']));
            let is_about = |starts: &[&str]| starts.iter().any(|start| mistake.message.starts_with(start));
            is_here && (is_emptied || (lines.start..=lines.end).contains(&mistake.span.start))
                || declares && is_about(&["unknown name", "unknown argument"])
                || (is_here || is_about(&["unknown template", "the library"]))
                    && quoted.any(|word| keys.contains(&word))
        })
    }
}

fn keys_in(line: &str) -> Vec<&str> {
    let words = |text| {
        str::split(text, |letter: char| !letter.is_alphanumeric() && letter != '_')
            .filter(|word| !word.is_empty())
    };
    match line.rsplit_once(':') {
        Some((heads, _)) => heads.split(':').filter_map(|head| words(head).next_back()).collect(),
        None => words(line).take(1).collect(),
    }
}

pub fn link<'a>(files: impl IntoIterator<Item = &'a mut File>, settings: &[Setting]) -> Loaded {
    files::assemble(files.into_iter().flat_map(|file| &mut file.loaded), settings)
}

/// `loaded` comes from [`link`]. `against_schemas` gives `None` for a rule that is of no interest.
pub fn findings(
    files: &[&File],
    loaded: &Loaded,
    against_schemas: impl Fn(&Rule) -> Option<Vec<Diagnostic>>,
) -> Findings {
    let all = || loaded.rules.iter().chain(&loaded.drafts);
    let (mut problems, mut checked) = (loaded.problems.clone(), Vec::new());
    for (at, rule) in all().enumerate() {
        let Some(mut mistakes) = against_schemas(rule) else { continue };
        mistakes.extend(all().take(at).flat_map(|other| schema::clashes(rule, other)));
        problems.extend(mistakes.into_iter().map(|mistake| Problem::in_rule(rule, mistake)));
        checked.push(&**rule);
    }
    let mut notes = Vec::new();
    checked.sort_by_key(|rule| &rule.source.name);
    for rules in checked.chunk_by(|one, other| Arc::ptr_eq(&one.source, &other.source)) {
        let (source, protections) =
            (&rules[0].source, rules.iter().flat_map(|rule| rule.unchosen_protections()));
        notes.extend(
            changed_by_kubectl(source, rules)
                .into_iter()
                .chain(protections)
                .chain(rules.iter().filter_map(|rule| rule.stray_cel()))
                .map(|note| (source.clone(), note)),
        );
    }
    for repair in files.iter().flat_map(|file| &file.repair) {
        let keeps = |source: &mut Arc<Source>, mistake: &Diagnostic| {
            let is_here = Arc::ptr_eq(source, &repair.repaired);
            if is_here {
                *source = repair.written.clone();
            }
            !repair.explains(mistake, is_here)
        };
        problems.retain_mut(|problem| match problem {
            Problem::At(source, mistake) => keeps(source, mistake),
            Problem::File { name, .. } => *name != repair.written.name,
        });
        notes.retain_mut(|(source, note)| keeps(source, note));
        problems.extend(
            repair.mistakes.iter().map(|mistake| Problem::At(repair.written.clone(), mistake.clone())),
        );
    }
    problems.sort_by_cached_key(|problem| match problem {
        Problem::File { name, .. } => (name.clone(), None),
        Problem::At(source, mistake) => (source.name.clone(), Some(mistake.span)),
    });
    problems.truncate(MAX_MISTAKES * 5);
    Findings { problems, notes }
}
