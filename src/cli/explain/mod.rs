//! `krule explain`

mod mermaid;
mod steps;

use std::path::PathBuf;
use std::sync::Arc;

use super::flags::{CallFlags, ClusterFlags, RuleFlags, StateFlags};
use super::live::{Inspection, Inspector, Session, Subject};
use super::terminal::{note, print, report};
use super::{Exit, offline};
use crate::object::Query;
use crate::plan::Phase;
use crate::rule::Rule;
use steps::Explanation;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Mermaid,
}

/// Show the state of each step for one parent, and why. Writes nothing
///
/// Without --rules, it uses the version of each rule that the parent runs in the cluster, and makes calls only with --allow-calls.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule explain eventbus/default -n argo-events
  krule explain --rules examples/app app/shop -f examples/app
  krule explain --rules rules/drainer.yaml -o mermaid")]
#[command(mut_arg("rules", |rules| rules.required(false)))]
pub struct Args {
    #[command(flatten)]
    rules: RuleFlags,
    /// The parent. With `-o mermaid` it may be left out
    #[arg(value_name = "KIND/NAME", value_parser = Subject::parent)]
    subject: Option<Subject>,
    /// A tree, the same as JSON, or a flowchart of the rule
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Take the objects from this file or folder, as `render` does, and not from a cluster. Repeatable
    #[arg(short = 'f', long = "filename", value_name = "PATH", requires = "rules")]
    files: Vec<PathBuf>,
    /// With `-f`: what calls return, written as `replies` is in a test
    #[arg(long, value_name = "FILE", requires = "files")]
    replies: Option<PathBuf>,
    #[command(flatten)]
    calls: CallFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    state: StateFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let rules = args.rules.load_if_given()?;
    let output = args.output;
    let Some(subject) = args.subject.clone() else {
        if output != Format::Mermaid || rules.is_empty() {
            return Err(Exit::trouble(
                "name a parent, as in eventbus/default, or draw a rule with `--rules FILE -o mermaid`",
            ));
        }
        return print(&rules.iter().map(|rule| mermaid::draw(rule, &[])).collect::<Vec<_>>().join("\n"));
    };
    let is_live = args.files.is_empty();
    let found = if is_live {
        from_cluster(rules, &subject, args).await?
    } else {
        from_files(&rules, &subject, &args)?
    };
    let explanations = found.iter().map(|inspection| Explanation::of(inspection, is_live));
    print(&match output {
        Format::Text => explanations.map(|explanation| explanation.to_text()).collect::<Vec<_>>().join("\n"),
        Format::Json => format!("{:#}\n", serde_json::json!(explanations.collect::<Vec<_>>())),
        Format::Mermaid => {
            let draw =
                |Inspection { rule, report, .. }: &Inspection| mermaid::draw(rule, &report.verdict.steps);
            found.iter().map(draw).collect::<Vec<_>>().join("\n")
        }
    })
}

async fn from_cluster(rules: Vec<Arc<Rule>>, subject: &Subject, args: Args) -> Result<Vec<Inspection>, Exit> {
    let namespace = args.cluster.namespace()?;
    let (may_call, is_given) = (args.calls.is_given(), !rules.is_empty());
    let mut session =
        Session::open(&args.cluster, &args.state, std::slice::from_ref(&namespace), args.calls).await?;
    session.load(&args.rules.settings, &rules).await?;
    let mistakes = session.mistakes(&rules).await;
    if !mistakes.is_empty() {
        return Err(report(&mistakes));
    }
    let mut inspector = Inspector::new(session, rules);
    inspector.makes_calls |= may_call;
    let (kind, info) = inspector.kind(subject).await?;
    let key = subject.key(&kind, &info, &namespace).ok_or_else(|| Exit::trouble("name a parent"))?;
    let parent = inspector.session.cluster.fetch(&Query::one(&key)).await.map_err(Exit::trouble)?.pop();
    let parent = parent.ok_or_else(|| Subject::missing(&key))?;
    // A cluster may have many rules for a kind such as ConfigMap, which have nothing to do with this one.
    let mut found = if is_given { Vec::new() } else { inspector.inspect(&parent, false).await? };
    found.retain(|inspection| inspection.report.verdict.phase != Phase::Ignored);
    if found.is_empty() {
        found = inspector.inspect(&parent, true).await?;
    }
    inspector.session.unchecked.iter().for_each(|what| note(format_args!("not checked: {what}")));
    match found.is_empty() {
        true => Err(Exit::Finding(format!(
            "no krule looks after {key}: it is in no shard that runs a rule for its kind"
        ))),
        false => Ok(found),
    }
}

/// Explains the state that the rules settle in.
fn from_files(rules: &[Arc<Rule>], subject: &Subject, args: &Args) -> Result<Vec<Inspection>, Exit> {
    let script = offline::script(args.replies.as_deref(), rules)?;
    let namespace = (!args.cluster.namespaces.is_empty()).then(|| args.cluster.namespace()).transpose()?;
    let mut world = offline::world(rules, &args.rules.rules, &args.files, namespace.as_deref())?;
    world.settle(rules, &script).map_err(Exit::Finding)?;
    world.explain = true;
    let mut found = Vec::new();
    for rule in rules {
        let (kind, server) = (&rule.parent.kind, &world.server);
        let info = server.kind(kind);
        let key = subject
            .key(kind, &info, &server.namespace)
            .filter(|_| subject.is_of(kind, std::slice::from_ref(&info.plural)));
        let Some(key) = key else { continue };
        let parent = server.get(&key).cloned().ok_or_else(|| Subject::missing(&key))?;
        found.push(Inspection::of(rule.clone(), world.pass(rule, parent, &script)));
    }
    if found.is_empty() { Err(subject.unknown(rules)) } else { Ok(found) }
}
