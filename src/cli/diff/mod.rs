//! `krule diff`

mod findings;
mod json;
mod markdown;
mod review;
mod text;
mod trial;
mod versions;

use super::Exit;
use super::flags::{CallFlags, ClusterFlags, RuleFlags, StateFlags};
use super::live::Session;
use super::live::verdict::Verdict;
use super::terminal::{counted, note, one_line, print, report};
use crate::lifecycle::{Phase, Refusal};
use crate::rule::Rule;
use findings::Findings;
use review::{Review, RuleReview};
use trial::Trial;

/// How many objects of a group are named.
const EXAMPLES: usize = 3;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum FailOn {
    /// Anything would change, fail or be refused
    Change,
    /// The engine would refuse the edit, or a parent would start to fail
    Error,
}

/// Show what the engine would do with an edit of rules, and whether it would refuse it. Writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule diff --rules rules/nats.yaml
  krule diff --rules rules --set nats.version=0.25.6 -n shop
  krule diff --rules rules -o markdown --fail-on error")]
pub struct Args {
    #[command(flatten)]
    rules: RuleFlags,
    /// How to report. Markdown is for a comment on a pull request
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// When to exit with 1
    #[arg(long, value_name = "WHAT", default_value = "change")]
    fail_on: FailOn,
    /// Name every object of a group of like changes, not only the first few
    #[arg(long)]
    all: bool,
    /// Print secret values as they are
    #[arg(long)]
    show_secrets: bool,
    #[command(flatten)]
    calls: CallFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    state: StateFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let (output, fail_on, shown) = (args.output, args.fail_on, if args.all { usize::MAX } else { EXAMPLES });
    let review = review(args).await?;
    match output {
        Format::Text if !review.mistakes.is_empty() => return Err(report(&review.mistakes)),
        Format::Text => {
            print(&text::render(&review, shown))?;
            review.notes.iter().for_each(|text| note(one_line(text)));
            review.unchecked.iter().for_each(|what| note(format_args!("not checked: {}", one_line(what))));
        }
        Format::Json => print(&json::render(&review))?,
        Format::Markdown => print(&markdown::render(&review, shown))?,
    }
    match review.has_errors() || fail_on == FailOn::Change && review.has_changes() {
        true => Err(Exit::Finding(String::new())),
        false => Ok(()),
    }
}

async fn review(args: Args) -> Result<Review, Exit> {
    let broken = |mistakes| Ok(Review { mistakes, ..Review::default() });
    let rules = match args.rules.try_to_load()? {
        Ok(rules) => rules,
        Err(mistakes) => return broken(mistakes),
    };
    let namespaces = &args.cluster.namespaces;
    let mut session = Session::open(&args.cluster, &args.state, namespaces, args.calls).await?;
    let rules = match session.offer(&args.rules, rules).await? {
        Ok(rules) => rules,
        Err(mistakes) => return broken(mistakes),
    };
    let mistakes = session.mistakes(&rules).await;
    if !mistakes.is_empty() {
        return broken(mistakes);
    }
    let mut verdicts = session.verdicts(&args.rules, &rules, namespaces).await?;
    let mut review = Review { findings: Findings::new(args.show_secrets), ..Review::default() };
    session.rules.clone_from(&rules);
    let defining = verdicts.iter().filter(|verdict| verdict.prediction.definition.is_some());
    let pending = defining.map(|verdict| verdict.rule.parent.kind.clone()).collect();
    let trial = Trial {
        session: &session,
        namespaces,
        peers: session.peers(&rules),
        patching: session.patching_rules(),
        pending,
    };
    for rule in &rules {
        let own = Vec::from_iter(verdicts.extract_if(.., |verdict| verdict.rule.name == rule.name));
        review.notes.extend(own.iter().flat_map(|verdict| notes_on(verdict, &session)));
        // The cluster could not hold what such a rule reads and writes.
        let is_invalid = own
            .iter()
            .any(|verdict| matches!(verdict.prediction.refusal.as_deref(), Some(Refusal::Invalid(_))));
        let mut orders = if is_invalid { Vec::new() } else { trial.run(rule, &own, &mut review).await? };
        review
            .rules
            .extend(own.into_iter().map(|verdict| RuleReview::of(verdict, std::mem::take(&mut orders))));
    }
    if review.rules.iter().any(|rule| !rule.unapproved_orders.is_empty()) {
        review.notes.push(
            "to approve an order, run `krule approve RULE` once it is in service, or list its digest under `approved`. \
             An order that reads a value from `--set` has a digest only once the rule has run with `--set`"
                .into(),
        );
    }
    let is_judged = |rule: &Rule| {
        review.rules.iter().any(|each| each.name == rule.name && each.running_version.is_some())
    };
    let notes = review.findings.notes(rules.iter().map(|rule| (&**rule, is_judged(rule))));
    review.notes.extend(notes);
    let unread = review
        .findings
        .denials
        .iter()
        .map(|[rule, step, denial]| format!("{step} of rule {rule}, since you {denial}"));
    review.unchecked.extend(unread.chain(session.unchecked));
    Ok(review)
}

fn notes_on(Verdict { rule, prediction, .. }: &Verdict, session: &Session) -> Vec<String> {
    let (name, mut notes) = (&rule.name, Vec::new());
    match &prediction.predecessor {
        None => {
            notes.push(format!("no krule has saved a version of rule {name}, so it is judged as a new rule"))
        }
        Some(old) if old.name != *name && prediction.refusal.is_none() => {
            notes.push(format!("rule {name} takes over from rule {}", old.name))
        }
        Some(_) if rule.pacing.is_none() => notes.push(format!(
            "rule {name} has `rollout: false`, so each change reaches all its parents at once"
        )),
        Some(_) => {}
    }
    let mut summaries = session.installations.iter().filter_map(|each| each.summaries.get(name));
    if summaries.any(|summary| {
        summary.state == Phase::Halted && summary.offered_version.as_ref() == Some(&rule.text_version)
    }) {
        notes.push(format!(
            "the roll-out of this version of rule {name} is halted: see `krule status {name}`"
        ));
    }
    let left = prediction.left_behind.iter().map(|(step, children)| {
        format!(
            "rule {name}: {} of the removed step `{step}` would stay; name it under `retired` to delete them",
            counted(children.len(), "object")
        )
    });
    let has_no_leader =
        session.installations.iter().any(|each| each.plan_of(rule).is_some() && each.leader.is_absent());
    notes
        .into_iter()
        .chain(left)
        .chain(has_no_leader.then(|| format!("no leader is running rule {name}")))
        .collect()
}
