//! The checks of `krule check`, made before a rule starts or replaces its running version.

use std::sync::Arc;

use super::crd::{Definer, Mode};
use super::refusal::Refusal;
use super::state::JudgeRequest;
use crate::object::ApiError;
use crate::rule::Rule;
use crate::schema::Catalog;
use crate::yaml::Diagnostic;

/// Gives the error that has kept it from judging the CRD, if one has.
pub async fn validate(case: &JudgeRequest, definer: Definer<'_>) -> Result<Option<ApiError>, Refusal> {
    let JudgeRequest { rule, listed, clashes, is_running, predecessor, .. } = case;
    let kinds = rule.kinds();
    let is_needed =
        |other: &&Arc<Rule>| kinds.iter().any(|kind| other.parent.kind.is(kind.group(), kind.name()));
    let mut catalog =
        Catalog::of_rules([rule].into_iter().chain(listed.values().filter(is_needed)).map(Arc::as_ref));
    let mut mistakes = catalog.check_with_cluster(definer.cluster.api(), rule).await;
    mistakes.extend(clashes.iter().cloned());
    if !mistakes.is_empty() {
        return Err(Refusal::invalid(rule, mistakes));
    }
    // A reload may still be refused for other reasons, so its CRD is written only once it runs. So may a change of version
    // that is found at the start.
    let is_reload = *is_running
        || predecessor
            .as_ref()
            .is_some_and(|old| old.parent.kind != rule.parent.kind && defines_same_kind(old, rule));
    if let Some(mistake) = strands_a_reader(case) {
        return Err(Refusal::invalid(rule, [mistake]));
    }
    match definer.establish(if is_reload { Mode::DryRun } else { Mode::Write }).await {
        // A rule that runs keeps trying to define its kind.
        Err(Refusal::Undecided(error)) => Ok(Some(error)),
        verdict => verdict.map(|()| None),
    }
}

fn defines_same_kind(old: &Rule, new: &Rule) -> bool {
    old.parent.definition.is_some() && old.parent.kind.is(new.parent.kind.group(), new.parent.kind.name())
}

/// A version must stay served while another rule names it, or some parent still runs an earlier text that does.
fn strands_a_reader(
    JudgeRequest { rule, listed, plan, predecessor, .. }: &JudgeRequest,
) -> Option<Diagnostic> {
    let (define, own) = (rule.parent.definition.as_ref()?, &rule.parent.kind);
    let before =
        predecessor.as_ref().filter(|old| defines_same_kind(old, rule))?.parent.definition.as_ref()?;
    let is_served =
        |name: &str| name == own.version() || define.former.iter().any(|it| it.name == name && it.is_served);
    // To go back to a text that lacks the current version changes nothing in the CRD.
    predecessor.as_ref().filter(|old| is_served(old.parent.kind.version()))?;
    before.former.iter().filter(|it| it.is_served && !is_served(&it.name)).find_map(|version| {
        let kind = own.at(&version.name);
        let others = listed.values().filter(|other| other.name != rule.name);
        let user = plan
            .iter()
            .flat_map(|plan| &plan.older)
            .chain(others)
            .find(|other| other.kinds().contains(&&kind))?;
        let (who, help) = match user.name == rule.name {
            true => (
                "the roll-out has not ended, and some parents still run a text that reads".into(),
                "let the roll-out end first",
            ),
            false => {
                (format!("rule `{}` still uses", user.name), "move that rule to the current version first")
            }
        };
        Some(Diagnostic::new(define.span, format!("{who} {kind}")).help(help))
    })
}
