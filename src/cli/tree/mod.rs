//! `krule tree`

mod build;
mod node;
mod owned;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Exit;
use super::flags::{CallFlags, ClusterFlags, RuleFlags, StateFlags};
use super::live::{Inspector, Session, Subject};
use super::terminal::{BOLD, note, one_line, paint, print};
use crate::object::Query;
use build::Builder;
use node::{Health, Node};

const CONCURRENCY: usize = 16;
/// `--watch` looks this often, but spends no more than a fifth of its time on requests.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[2J\x1b[H";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Show all that is below a parent, down to pods, with the health of each. Writes nothing
///
/// Given only a kind, it lists each parent with the first thing that is wrong. Without --rules, it uses the rules that run in the cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule tree eventbus/default -n argo-events
  krule tree eventbus/default --watch
  krule tree eventbus -A")]
#[command(mut_arg("rules", |rules| rules.required(false)))]
pub struct Args {
    /// A parent, or a kind of parent
    #[arg(value_name = "KIND[/NAME]", value_parser = Subject::parent_or_kind)]
    subject: Subject,
    /// With only a kind: list the parents of every namespace
    #[arg(short = 'A', long, conflicts_with = "namespaces")]
    all_namespaces: bool,
    /// Show it again whenever it changes, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    /// How to report. With --watch, each JSON document is one line
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    state: StateFlags,
}

#[derive(Default, PartialEq)]
struct View {
    text: String,
    json: Value,
    notes: BTreeSet<String>,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    if args.all_namespaces && args.subject.name.is_some() {
        return Err(Exit::trouble(
            "`-A` goes with a kind alone; for one parent, name its namespace with `-n`",
        ));
    }
    let (mut shown, mut started) = (None, Instant::now());
    let mut view = look(&args).await?;
    loop {
        if shown.as_ref() != Some(&view) {
            print(&match (args.output, args.watch) {
                (Format::Json, false) => format!("{:#}\n", view.json),
                (Format::Json, true) if view.json.is_null() => String::new(),
                (Format::Json, true) => format!("{}\n", view.json),
                (Format::Text, true)
                    if std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() =>
                {
                    format!("{CLEAR_SCREEN}{}", view.text)
                }
                (Format::Text, _) => format!("{}{}", if shown.is_some() { "\n" } else { "" }, view.text),
            })?;
            view.notes.iter().for_each(|text| note(one_line(text)));
        }
        if !args.watch {
            return Ok(());
        }
        sleep(LOOK_EVERY.max(started.elapsed() * 4)).await;
        (shown, started) = (Some(view), Instant::now());
        // A watch outlasts an outage, and a parent that is deleted and made again.
        view = look(&args).await.unwrap_or_else(|(Exit::Finding(cause) | Exit::Trouble(cause))| View {
            notes: [cause].into(),
            ..View::default()
        });
    }
}

async fn look(args: &Args) -> Result<View, Exit> {
    let rules = args.rules.load_if_given()?;
    let namespace = if args.all_namespaces { String::new() } else { args.cluster.namespace()? };
    let mut session =
        Session::open(&args.cluster, &args.state, std::slice::from_ref(&namespace), CallFlags::default())
            .await?;
    session.load(&args.rules.settings, &rules).await?;
    let mut inspector = Inspector::new(session, rules);
    (inspector.is_everywhere, inspector.makes_calls, inspector.asks_server) =
        (args.all_namespaces, false, false);
    let (kind, info) = inspector.kind(&args.subject).await?;
    let key = args.subject.key(&kind, &info, &namespace);
    let namespace = if info.namespaced { namespace } else { String::new() };
    let all = || Query::all(kind, &namespace);
    let parents = inspector
        .session
        .cluster
        .fetch(&key.as_ref().map_or_else(all, Query::one))
        .await
        .map_err(Exit::trouble)?;
    let builder = &Builder::new(inspector);
    let trees =
        stream::iter(parents).map(|parent| async move { builder.tree(&parent).await }).buffered(CONCURRENCY);
    let mut trees: Vec<Node> = trees.try_collect().await?;
    let (text, json) = match (key, trees.first()) {
        (Some(key), None) => return Err(Subject::missing(&key)),
        (Some(key), Some(tree)) if tree.rules.is_empty() => {
            return Err(Exit::Finding(format!(
                "no rule takes {key} for its parent; `krule explain` says why"
            )));
        }
        (Some(_), Some(tree)) => (tree.to_text(), json!(tree)),
        (None, _) => {
            trees.retain(|tree| !tree.rules.is_empty());
            // A rule may call its parent ready, whatever lies below. One line must not hide that.
            for tree in
                trees.iter_mut().filter(|tree| tree.health == Health::Ready && tree.first_problem().is_some())
            {
                tree.health = Health::Unready;
            }
            if trees.is_empty() {
                builder.notes.lock().insert(match namespace.as_str() {
                    "" => "there is no such parent".into(),
                    _ => format!("there is no such parent in the namespace {namespace}; `-A` looks in all"),
                });
            }
            (table(&trees, &namespace), trees.iter().map(summary).collect())
        }
    };
    Ok(View { text, json, notes: std::mem::take(&mut builder.notes.lock()) })
}

fn summary(tree: &Node) -> Value {
    let without_children = |node: &Node| {
        let mut value = json!(Node { children: Vec::new(), ..node.clone() });
        value.as_object_mut().map(|fields| fields.remove("children"));
        value
    };
    let mut value = without_children(tree);
    value["problem"] = tree.first_problem().map(without_children).into();
    value
}

fn table(trees: &[Node], namespace: &str) -> String {
    let row = |tree: &'_ Node| {
        let (own, name) = tree.object.as_ref().map_or(("", ""), |object| (&object.namespace, &object.name));
        let problem = tree.first_problem().map(|node| {
            let title =
                if std::ptr::eq(node, tree) { String::new() } else { format!("{}: ", node.title(own)) };
            title + &if node.reason.is_empty() { node.health.word() } else { one_line(&node.reason) }
        });
        (
            one_line(&if own == namespace { name.into() } else { format!("{own}/{name}") }),
            tree.health,
            problem.unwrap_or_default(),
        )
    };
    let rows = Vec::from_iter(trees.iter().map(row));
    let Some(width) = rows.iter().map(|(name, ..)| name.len().max("NAME".len())).max() else {
        return String::new();
    };
    let lines = rows.iter().map(|(name, health, problem)| {
        let word = health.word();
        let gap = if problem.is_empty() { 0 } else { 10 - word.len() };
        format!("{name:width$}  {}{:gap$}{problem}\n", paint(health.style(), word), "")
    });
    format!(
        "{}\n{}",
        paint(BOLD, format_args!("{:width$}  HEALTH    PROBLEM", "NAME")),
        lines.collect::<String>()
    )
}
