//! `krule check`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Exit;
use super::flags::{ClusterFlags, RuleFlags};
use super::offline::objects_in;
use super::terminal::{self, counted, note, print, say};
use crate::cluster::Api;
use crate::object::Kind;
use crate::rule::files::{self, Loaded, Problem};
use crate::rule::{MAX_MISTAKES, Rule, changed_by_kubectl};
use crate::schema::{self, Catalog};
use crate::yaml::Diagnostic;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Find the mistakes in rules, without a cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule check --rules rules --crds schemas/crds
  krule check --rules app.yaml --cluster
  krule check --rules app.yaml -o json
  helm template krule deploy/chart -f values.yaml | krule check --rules /dev/stdin")]
pub struct Args {
    #[command(flatten)]
    rules: RuleFlags,
    /// A file of CRDs, or a folder of them. Repeatable. CRDs among the rules are read too
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// How to report. JSON goes to stdout
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Take other kinds' schemas from the cluster. --kubeconfig and --context imply this
    #[arg(long = "cluster")]
    asks_cluster: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let Loaded { rules, drafts, mut problems, broken, crds, .. } =
        files::load_with_objects(&args.rules.rules, &args.rules.settings);
    let names: Vec<&String> = rules.iter().map(|rule| &rule.name).chain(&broken).collect();
    if let Some(setting) = args.rules.settings.iter().find(|setting| !names.contains(&&setting.rule))
        && problems.is_empty()
    {
        return Err(Exit::Trouble(format!(
            "`--set` names the rule `{}`, which is not among these",
            setting.rule
        )));
    }
    if rules.is_empty() && problems.is_empty() {
        let name =
            args.rules.rules.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let message = "holds no rule: one starts with `apiVersion: krule.dev/v1` and `kind: Rule`".into();
        problems.push(Problem::File { name, message });
    }

    let all = || rules.iter().chain(&drafts);
    let mut catalog = Catalog::of_rules(all().map(Arc::as_ref));
    add_crds(&mut catalog, &args)?;
    crds.iter().for_each(|crd| catalog.add_crd(crd));
    let api = connect(&args).await?;
    for (at, rule) in all().enumerate() {
        let mut mistakes = match &api {
            Some(api) => catalog.check_with_cluster(api, rule).await,
            None => schema::check(rule, &catalog),
        };
        mistakes.extend(all().take(at).flat_map(|other| schema::clashes(rule, other)));
        problems.extend(mistakes.into_iter().map(|mistake| Problem::in_rule(rule, mistake)));
    }
    problems.sort_by_cached_key(|problem| match problem {
        Problem::File { name, .. } => (name.clone(), None),
        Problem::At(source, mistake) => (source.name.clone(), Some(mistake.span)),
    });
    problems.truncate(MAX_MISTAKES * 5);
    let unchecked: BTreeSet<&Kind> =
        rules.iter().flat_map(|rule| rule.kinds()).filter(|kind| !catalog.knows(kind)).collect();
    let (mut by_file, mut notes): (Vec<&Rule>, Vec<_>) = (all().map(Arc::as_ref).collect(), Vec::new());
    by_file.sort_by_key(|rule| &rule.source.name);
    for rules in by_file.chunk_by(|one, other| Arc::ptr_eq(&one.source, &other.source)) {
        let (source, protections) =
            (&rules[0].source, rules.iter().flat_map(|rule| rule.unchosen_protections()));
        notes.extend(
            changed_by_kubectl(source, rules)
                .into_iter()
                .chain(protections)
                .map(|note| (source.clone(), note)),
        );
    }
    match args.output {
        Format::Text => {
            for (source, Diagnostic { span, message, help }) in &notes {
                let (line, column) = source.line_col(span.start);
                note(format_args!(
                    "{}:{line}:{column}: {message}; {}",
                    source.name,
                    help.as_deref().unwrap_or_default()
                ));
            }
            report(names.len(), &problems, &unchecked)?;
        }
        Format::Json => {
            let kinds =
                unchecked.iter().map(|kind| json!({"apiVersion": kind.api_version(), "kind": kind.name()}));
            let errors: Value = problems.iter().map(to_json).collect();
            let notes: Value =
                notes.into_iter().map(|(source, change)| to_json(&Problem::At(source, change))).collect();
            let report = json!({"rules": names, "errors": errors, "notes": notes, "unchecked": kinds.collect::<Value>()});
            print(&format!("{report:#}\n"))?;
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(Exit::Finding(String::new())) }
}

async fn connect(args: &Args) -> Result<Option<Api>, Exit> {
    if !args.asks_cluster && args.cluster.kubeconfig.is_none() && args.cluster.context.is_none() {
        return Ok(None);
    }
    Ok(Some(args.cluster.connect().await?.1))
}

fn add_crds(catalog: &mut Catalog, args: &Args) -> Result<(), Exit> {
    for path in &args.crds {
        // Only a mistake in a rule is a finding of this command.
        let objects = objects_in(path).map_err(Exit::into_trouble)?;
        if !objects.iter().any(files::is_crd) {
            return Err(Exit::Trouble(format!("{} holds no CustomResourceDefinition", path.display())));
        }
        objects.into_iter().filter(files::is_crd).for_each(|crd| catalog.add_crd(&crd));
    }
    Ok(())
}

fn report(rules: usize, problems: &[Problem], unchecked: &BTreeSet<&Kind>) -> Result<(), Exit> {
    terminal::report(problems);
    if !unchecked.is_empty() {
        let kinds = unchecked.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        note(format_args!("the fields of {kinds} were not checked; give `--crds PATH` or `--cluster`"));
    }
    if problems.is_empty() {
        return print(&format!("{} checked, no mistakes\n", counted(rules, "rule")));
    }
    say(format_args!("{} found", counted(problems.len(), "mistake")));
    Ok(())
}

fn to_json(problem: &Problem) -> Value {
    match problem {
        Problem::File { name, message } => json!({"file": name, "message": message}),
        Problem::At(source, mistake) => {
            let ((line, column), (end_line, end_column)) =
                (source.line_col(mistake.span.start), source.line_col(mistake.span.end));
            json!({
                "file": source.name,
                "line": line,
                "column": column,
                "endLine": end_line,
                "endColumn": end_column,
                "message": mistake.message,
                "help": mistake.help,
            })
        }
    }
}
