//! `krule explain`

mod mermaid;
mod tree;

use std::path::PathBuf;
use std::sync::Arc;

use super::flags::{CallFlags, ClusterFlags, RuleFlags};
use super::terminal::print;
use super::{Exit, offline, preview};
use crate::driver::backend::memory::Passed;
use crate::object::{ErrorClass, Kind, KindInfo, Name, ObjectKey};
use crate::rule::Rule;
use tree::Explanation;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Mermaid,
}

/// Show the state of each step for one parent, and why. Writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule explain --rules rules/nats.yaml eventbus/default -n argo-events
  krule explain --rules examples/app app/shop -f examples/app
  krule explain --rules rules/drainer.yaml -o mermaid")]
pub struct Args {
    #[command(flatten)]
    rules: RuleFlags,
    /// The parent. With `-o mermaid` it may be left out
    #[arg(value_name = "KIND/NAME", value_parser = subject)]
    subject: Option<Subject>,
    /// A tree, the same as JSON, or a flowchart of the rule
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Take the objects from this file or folder, as `render` does, and not from a cluster. Repeatable
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// With `-f`: what calls return, written as `replies` is in a test
    #[arg(long, value_name = "FILE", requires = "files")]
    replies: Option<PathBuf>,
    #[command(flatten)]
    calls: CallFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Clone)]
struct Subject {
    kind: String,
    name: String,
}

fn subject(text: &str) -> Result<Subject, &'static str> {
    let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && Name::is_segment(name));
    let (kind, name) =
        parts.ok_or("write KIND/NAME, as in eventbus/default; the namespace goes after `-n`")?;
    Ok(Subject { kind: kind.to_lowercase(), name: name.into() })
}

impl Subject {
    /// The object that this names, if it is of this kind. As in kubectl, the plural will do, and a group may follow.
    fn key(&self, kind: &Kind, info: &KindInfo, namespace: &str) -> Option<ObjectKey> {
        let (word, group) = self.kind.split_once('.').unwrap_or((&self.kind, kind.group()));
        let is_meant =
            group == kind.group() && (word == info.plural || word.eq_ignore_ascii_case(kind.name()));
        let name = Name::new(if info.namespaced { namespace } else { "" }, &self.name);
        is_meant.then(|| ObjectKey { kind: kind.clone(), name })
    }

    fn unknown(&self, rules: &[Arc<Rule>]) -> Exit {
        let kinds = rules.iter().map(|rule| format!("\n  `{}` is for {}", rule.name, rule.parent.kind));
        Exit::Trouble(format!("no rule has parents of the kind `{}`{}", self.kind, kinds.collect::<String>()))
    }
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let (rules, output) = (args.rules.load()?, args.output);
    let Some(subject) = args.subject.clone() else {
        if output != Format::Mermaid {
            return Err(Exit::trouble(
                "name a parent, as in eventbus/default, or draw the rule with `-o mermaid`",
            ));
        }
        return print(&rules.iter().map(|rule| mermaid::draw(rule, &[])).collect::<Vec<_>>().join("\n"));
    };
    if args.cluster.namespaces.len() > 1 {
        return Err(Exit::trouble("give `-n` once: it is the parent's namespace"));
    }
    let is_live = args.files.is_empty();
    let passes = if is_live {
        from_cluster(&rules, &subject, args).await?
    } else {
        from_files(&rules, &subject, &args)?
    };
    if passes.is_empty() {
        return Err(subject.unknown(&rules));
    }
    let explanations = passes.iter().map(|passed| Explanation::of(passed, is_live));
    print(&match output {
        Format::Text => explanations.map(|explanation| explanation.to_text()).collect::<Vec<_>>().join("\n"),
        Format::Json => format!("{:#}\n", serde_json::json!(explanations.collect::<Vec<_>>())),
        Format::Mermaid => {
            let draw = |Passed { rule, report }: &Passed| mermaid::draw(rule, &report.verdict.steps);
            passes.iter().map(draw).collect::<Vec<_>>().join("\n")
        }
    })
}

fn missing(key: &ObjectKey) -> Exit {
    Exit::Finding(format!("{key} does not exist; `-n` names another namespace"))
}

async fn from_cluster(rules: &[Arc<Rule>], subject: &Subject, args: Args) -> Result<Vec<Passed>, Exit> {
    let namespace = match args.cluster.namespaces.first() {
        Some(namespace) => namespace.clone(),
        None => args.cluster.access()?.namespace().into(),
    };
    let mut passes = Vec::new();
    for mut preview in
        preview::open(rules, &args.cluster, std::slice::from_ref(&namespace), args.calls).await?
    {
        preview.explain = true;
        let rule = preview.rule().clone();
        let info = match preview.kind(&rule.parent.kind).await {
            // Another rule's kind need not be installed.
            Err(error) if error.class == ErrorClass::NotServed && rules.len() > 1 => continue,
            info => info.map_err(Exit::trouble)?,
        };
        let Some(key) = subject.key(&rule.parent.kind, &info, &namespace) else { continue };
        let report = preview.pass(&key.name, offline::seed()?).await.map_err(Exit::trouble)?;
        passes.push(Passed { rule, report: report.ok_or_else(|| missing(&key))? });
    }
    Ok(passes)
}

/// Explains the state that the rules settle in.
fn from_files(rules: &[Arc<Rule>], subject: &Subject, args: &Args) -> Result<Vec<Passed>, Exit> {
    let script = offline::script(args.replies.as_deref(), rules)?;
    let namespace = args.cluster.namespaces.first().map(String::as_str);
    let mut world = offline::world(rules, &args.rules.rules, &args.files, namespace)?;
    world.settle(rules, &script).map_err(Exit::Finding)?;
    world.explain = true;
    let mut passes = Vec::new();
    for rule in rules {
        let (kind, server) = (&rule.parent.kind, &world.server);
        let Some(key) = subject.key(kind, &server.kind(kind), &server.namespace) else { continue };
        let parent = server.get(&key).cloned().ok_or_else(|| missing(&key))?;
        passes.push(Passed { rule: rule.clone(), report: world.pass(rule, parent, &script) });
    }
    Ok(passes)
}
