//! Makes a pass over each parent of a rule, with dry runs in place of writes.

use std::sync::Arc;

use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};

use super::findings::Context;
use super::review::Review;
use crate::cli::live::Session;
use crate::cli::live::verdict::Verdict;
use crate::cli::{Exit, offline};
use crate::driver::Report;
use crate::driver::backend::dry_run::DryRun;
use crate::object::rule_record::RecordedOrder;
use crate::object::{ApiError, ErrorClass, Kind, Name};
use crate::plan::{Peers, Presume};
use crate::rule::Rule;

const CONCURRENCY: usize = 16;
/// Fewer parents than this are done before a bar could be read.
const LARGE_FLEET: usize = 50;

pub struct Trial<'a> {
    pub session: &'a Session,
    pub namespaces: &'a [String],
    pub peers: Peers,
    pub patching: Vec<Arc<Rule>>,
    /// The edit creates or changes the CRDs of these kinds.
    pub pending: Vec<Kind>,
}

impl Trial<'_> {
    async fn dry_run(&self, rule: &Arc<Rule>) -> DryRun {
        let mut dry_run = self.session.dry_run(rule, self.namespaces, &self.peers).await;
        (dry_run.presume, dry_run.pending) = (Presume::Changed, self.pending.clone());
        dry_run
    }

    /// `verdicts` has one for each engine that is to run the rule. Returns the rule's orders that would need approval.
    pub async fn run(
        &self,
        rule: &Arc<Rule>,
        verdicts: &[Verdict],
        review: &mut Review,
    ) -> Result<Vec<RecordedOrder>, Exit> {
        let (dry_run, name) = (self.dry_run(rule).await, &rule.name);
        match dry_run.parents().await {
            Ok(names) => self.examine(&dry_run, names, verdicts, review).await?,
            Err(error) if error.class == ErrorClass::NotServed && rule.parent.definition.is_some() => {}
            Err(error) if error.class == ErrorClass::NotServed => {
                review.notes.push(format!("rule {name} has no parents, since {error}"))
            }
            Err(error) if error.class == ErrorClass::Forbidden && !dry_run.is_guest => {
                review.unchecked.insert(format!(
                    "the parents of rule {name}, which its ServiceAccount may not read: {error}"
                ));
            }
            Err(error) => return Err(Exit::trouble(error)),
        }
        let untried = |denial| format!("the server's defaults, validation and admission, since you {denial}");
        review.unchecked.extend(dry_run.denials().into_iter().map(untried));
        if let Some((namespace, account)) = rule.service_account.as_ref().filter(|_| dry_run.is_guest) {
            review.unchecked.insert(format!(
                "the permissions of the ServiceAccount {namespace}/{account}, since you cannot impersonate it"
            ));
        }
        let books = dry_run.bookkeeper.open(&[]).await;
        if let Some(error) = books
            .record
            .as_ref()
            .err()
            .or(books.key.as_ref().err())
            .filter(|_| rule.orders().next().is_some())
        {
            review.unchecked.insert(format!("which orders of rule {name} are approved: {error}"));
        }
        Ok(books.record.iter().flat_map(|record| record.unapproved()).cloned().collect())
    }

    async fn examine(
        &self,
        dry_run: &DryRun,
        names: Vec<Name>,
        verdicts: &[Verdict],
        review: &mut Review,
    ) -> Result<(), Exit> {
        let predecessor = verdicts.iter().find_map(|verdict| verdict.prediction.predecessor.as_deref());
        let failures = predecessor
            .and_then(|old| self.session.installations.iter().find_map(|each| each.failures_of(&old.name)));
        let mut abandoned = Vec::new();
        for version in verdicts
            .iter()
            .filter_map(|verdict| verdict.prediction.plan.as_ref())
            .flat_map(|plan| &plan.abandoned)
        {
            let dry_run = self.dry_run(version).await;
            abandoned.extend(dry_run.parents().await.is_ok().then_some(dry_run));
        }
        let (bar, seed, abandoned) =
            (progress(&dry_run.rule().name, names.len()), offline::seed()?, &abandoned);
        let passes = |name: Name| async move { passes(dry_run, abandoned, verdicts, &name, seed).await };
        let mut reports = stream::iter(names).map(passes).buffered(CONCURRENCY);
        while let Some(reports) = reports.next().await {
            for (rule, report) in reports.map_err(Exit::trouble)? {
                let context = Context {
                    rule: &rule,
                    predecessor,
                    failures,
                    is_guest: dry_run.is_guest,
                    pending: &self.pending,
                    patching: &self.patching,
                };
                review.findings.add(&context, &report);
            }
            bar.inc(1);
        }
        bar.finish_and_clear();
        Ok(())
    }
}

/// As in the engine, the versions that the edit abandons first take back what they have added. A parent that no engine serves
/// has no pass.
async fn passes(
    dry_run: &DryRun,
    abandoned: &[DryRun],
    verdicts: &[Verdict],
    name: &Name,
    seed: [u8; 32],
) -> Result<Vec<(Arc<Rule>, Report)>, ApiError> {
    let (parent, mut reports) = (dry_run.parent(name).await?, Vec::new());
    let served =
        parent.and_then(|parent| Some((verdicts.iter().find(|verdict| verdict.scope.has(&parent))?, parent)));
    let Some((verdict, parent)) = served else { return Ok(reports) };
    for (version, withdrawal) in
        verdict.prediction.plan.as_ref().map(|plan| plan.final_withdrawals(&parent)).unwrap_or_default()
    {
        if let Some(former) = abandoned.iter().find(|former| former.rule().version == version.version) {
            reports.extend(
                former.pass_as(name, seed, Some(withdrawal)).await?.map(|report| (version.clone(), report)),
            );
        }
    }
    reports.extend(dry_run.pass(name, seed).await?.map(|report| (dry_run.rule().clone(), report)));
    Ok(reports)
}

/// Drawn on stderr, and only if that is a terminal.
fn progress(rule: &str, parents: usize) -> ProgressBar {
    if parents < LARGE_FLEET {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} parents, {eta} left");
    ProgressBar::new(parents as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(rule.to_owned())
}
