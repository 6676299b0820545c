//! `krule check`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Exit;
use super::flags::{CallFlags, RuleFlags, SchemaFlags, StateFlags};
use super::live::Session;
use super::offline::objects_in;
use super::terminal::{self, counted, note, print, say};
use crate::check::{self, File, Findings};
use crate::lifecycle::Refusal;
use crate::object::Kind;
use crate::rule::Rule;
use crate::rule::files::{self, Problem};
use crate::schema::{self, Catalog};
use crate::yaml::Diagnostic;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Find the mistakes in rules, without a cluster
///
/// With --cluster, it also reports what the running engine would refuse.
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
    #[command(flatten)]
    schemas: SchemaFlags,
    #[command(flatten)]
    state: StateFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let settings = &args.rules.settings;
    let read = files::read_each(&args.rules.rules, files::FROM_DISK, |name, bytes| {
        files::decode(name, bytes).map(|source| File::read(&source, settings, &[]))
    });
    let mut read: Vec<File> =
        read.into_iter().map(|file| file.flatten().unwrap_or_else(File::from)).collect();
    let loaded = check::link(&mut read, settings);
    let all = || loaded.rules.iter().chain(&loaded.drafts);
    let mut catalog = Catalog::of_rules(all().map(Arc::as_ref));
    add_crds(&mut catalog, &args)?;
    read.iter().flat_map(|file| &file.crds).for_each(|crd| catalog.add_crd(crd));
    if let Some(api) = args.schemas.connect().await? {
        for rule in all() {
            catalog.check_with_cluster(&api, rule).await;
        }
    }
    let Findings { mut problems, notes } =
        check::findings(&Vec::from_iter(&read), &loaded, |rule| Some(schema::check(rule, &catalog)));

    let names: Vec<&String> = loaded.rules.iter().map(|rule| &rule.name).chain(&loaded.broken).collect();
    if let Some(setting) = settings.iter().find(|setting| !names.contains(&&setting.rule))
        && problems.is_empty()
    {
        return Err(Exit::Trouble(format!(
            "`--set` names the rule `{}`, which is not among these",
            setting.rule
        )));
    }
    if loaded.rules.is_empty() && problems.is_empty() {
        let name =
            args.rules.rules.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let message = "holds no rule: one starts with `apiVersion: krule.dev/v1` and `kind: Rule`".into();
        problems.push(Problem::File { name, message });
    }
    if args.schemas.asks_cluster() && problems.is_empty() {
        problems = refusals(&args, &loaded.rules).await?;
    }
    let unchecked: BTreeSet<&Kind> =
        loaded.rules.iter().flat_map(|rule| rule.kinds()).filter(|kind| !catalog.knows(kind)).collect();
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

async fn refusals(args: &Args, rules: &[Arc<Rule>]) -> Result<Vec<Problem>, Exit> {
    let (flags, mut problems) = (&args.schemas.cluster, Vec::new());
    let mut session = Session::open(flags, &args.state, &flags.namespaces, CallFlags::default()).await?;
    let rules = match session.offer(&args.rules, rules.into()).await? {
        Ok(rules) => rules,
        Err(mistakes) => return Ok(mistakes),
    };
    for verdict in session.verdicts(&args.rules, &rules, &flags.namespaces).await? {
        match verdict.prediction.refusal.as_deref() {
            Some(Refusal::Invalid(mistakes)) => problems.extend_from_slice(mistakes),
            Some(refusal) => problems.push(Problem::File {
                name: verdict.rule.source.name.clone(),
                message: format!("the engine would refuse rule {}: {refusal}", verdict.rule.name),
            }),
            None => {}
        }
    }
    session.unchecked.iter().for_each(|what| note(format_args!("not checked: {what}")));
    Ok(problems)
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

pub fn to_json(problem: &Problem) -> Value {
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
