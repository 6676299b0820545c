//! `krule import`

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::Exit;
use super::flags::SchemaFlags;
use super::terminal::{self, counted, note, print};
use crate::cluster::{Api, Url};
use crate::lifecycle::crd::CRDS;
use crate::object::{ErrorClass, depth, items};
use crate::rule::files::{self, Problem};
use crate::schema::{self, Catalog};
use crate::yaml::{self, Diagnostic, MAX_FILE_BYTES, Source};
use crate::{kro, rule};

/// Translate another tool's definitions into rules
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    tool: Tool,
}

#[derive(clap::Subcommand)]
enum Tool {
    Kro(Kro),
}

/// Print a rule in CEL for each of kro's ResourceGraphDefinitions
///
/// Nothing is printed unless all of them can be translated. No cluster is changed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule import kro webapp.yaml > rules/webapp.yaml
  krule import kro --cluster > rules/from-kro.yaml")]
struct Kro {
    /// A file of definitions, a folder of such files, or `-` for standard input. Default with `--cluster`: the cluster's definitions
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    schemas: SchemaFlags,
}

pub async fn run(Args { tool: Tool::Kro(args) }: Args) -> Result<(), Exit> {
    let api = args.schemas.connect().await?;
    let sources = match &api {
        Some(api) if args.paths.is_empty() => from_cluster(api).await?,
        None if args.paths.is_empty() => {
            return Err(Exit::trouble("name the files of the definitions, or give `--cluster`"));
        }
        _ => from_files(&args.paths)?,
    };
    let crds = match &api {
        Some(api) => list(api, &Url::path(CRDS)).await?,
        None => Vec::new(),
    };
    let (mut all, mut problems) = (Vec::new(), Vec::new());
    for source in &sources {
        match yaml::parse_as_kubectl(source) {
            Ok(documents) => {
                let definitions =
                    documents.iter().flat_map(rule::unlisted).filter(|document| kro::is_definition(document));
                all.extend(definitions.map(|definition| (source, kro::import(source, definition, &crds))));
            }
            Err(mistake) => problems.push(Problem::At(source.clone(), mistake)),
        }
    }
    let mut catalog = Catalog::of_rules(all.iter().filter_map(|(_, imported)| imported.rule.as_deref()));
    let mut taken = HashMap::new();
    for (source, imported) in &mut all {
        if let Some(rule) = imported.rule.clone().filter(|_| imported.errors.is_empty()) {
            if let Some(api) = &api {
                catalog.check_with_cluster(api, &rule).await;
            }
            imported.refuse(schema::check(&rule, &catalog));
            let claims =
                [format!("the rule `{}`", rule.name), format!("the kind {}", rule.parent.kind.with_group())];
            let clashes = claims
                .into_iter()
                .filter_map(|claim| Some((taken.insert(claim.clone(), &source.name)?, claim)));
            let clash = |(first, claim)| {
                Diagnostic::new(rule.document.span, format!("a definition in {first} makes {claim} too"))
                    .help("import only one of them, or rename one")
            };
            imported.refuse(clashes.take(1).map(clash).collect());
        }
        problems.extend(imported.errors.iter().map(|error| Problem::At(Arc::clone(source), error.clone())));
    }
    if !problems.is_empty() {
        terminal::report(&problems);
        return Err(Exit::Finding(format!(
            "{} found, so nothing was imported",
            counted(problems.len(), "mistake")
        )));
    }
    if all.is_empty() {
        return Err(Exit::Finding(format!("found no {}", kro::KIND)));
    }
    for (source, imported) in &all {
        for Diagnostic { span, message, .. } in &imported.notes {
            let (line, column) = source.line_col(span.start);
            note(format_args!("{}:{line}:{column}: {message}", source.name));
        }
    }
    print(&all.iter().map(|(_, imported)| imported.text.as_str()).collect::<Vec<_>>().join("---\n"))
}

fn from_files(paths: &[PathBuf]) -> Result<Vec<Arc<Source>>, Exit> {
    let mut sources = Vec::new();
    for path in paths {
        if path.as_os_str() == "-" {
            let mut bytes = Vec::new();
            std::io::stdin()
                .take(MAX_FILE_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
                .map_err(Exit::trouble)?;
            sources.push(files::decode("standard input", &bytes));
            continue;
        }
        for file in files::manifests_in(path).map_err(|error| Exit::unreadable(path, error))? {
            let bytes = std::fs::read(&file).map_err(|error| Exit::unreadable(&file, error))?;
            sources.push(files::decode(&file.display().to_string(), &bytes));
        }
    }
    sources.into_iter().collect::<Result<_, _>>().map_err(|problem| terminal::report(&[problem]))
}

async fn list(api: &Api, url: &Url) -> Result<Vec<Value>, Exit> {
    let reply = match api.get(url).await {
        Err(error) if matches!(error.class, ErrorClass::NotFound | ErrorClass::NotServed) => {
            return Ok(Vec::new());
        }
        reply => reply.map_err(Exit::trouble)?,
    };
    Ok(items(&depth::parse_bounded(&reply).map_err(Exit::trouble)?["items"]).to_vec())
}

/// Each definition is written out as a file of its own, so that a mistake has a line to be shown on.
async fn from_cluster(api: &Api) -> Result<Vec<Arc<Source>>, Exit> {
    let as_file = |mut definition: Value| {
        definition.as_object_mut().map(|object| object.remove("status"));
        definition
            .get_mut("metadata")
            .and_then(Value::as_object_mut)
            .map(|metadata| metadata.remove("managedFields"));
        let name = format!("{}/{}", kro::KIND, definition["metadata"]["name"].as_str().unwrap_or_default());
        Arc::new(Source { name, text: yaml::to_string(&definition) })
    };
    Ok(list(api, &Url::path("/apis/kro.run/v1alpha1/resourcegraphdefinitions"))
        .await?
        .into_iter()
        .map(as_file)
        .collect())
}
