//! Whether a rule can see the cluster. This is worked out from its informers each time that it is asked for, so
//! it cannot be out of date.

use crate::cluster::WatchState;
use crate::driver::backend::live::Binding;
use crate::object::{ApiError, ErrorClass, Kind, KindInfo};
use crate::rule::Rule;
use crate::yaml::{Diagnostic, Span};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// A list of its parents or children is under way, at the start or after an interruption.
    Starting,
    /// It misses nothing that the cluster has. Steps that need one of these kinds fail, since it is not served.
    Running(Vec<Trouble>),
    /// A watch of its children or lookups cannot be kept. Steps that need that kind fail, and the rest run.
    Degraded(Vec<Trouble>),
    /// Its parents cannot be read or written. It goes on by itself once they can.
    Waiting(Trouble),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub kind: Kind,
    pub error: ApiError,
}

/// What only discovery can tell about the kinds of a rule.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Discovered {
    /// The parent's kind lacks something that the rule needs.
    unfit: Option<ApiError>,
    /// The kinds that have no cache and are not served.
    missing: Vec<Trouble>,
    /// Some question got no answer.
    is_partial: bool,
}

/// Why a rule cannot run on its parent kind as the cluster serves it.
pub fn objection(rule: &Rule, info: &KindInfo) -> Option<Diagnostic> {
    let status = rule.document.get("spec").and_then(|spec| spec.get("status"));
    let message =
        format!("{} has no status subresource, so the rule cannot write its status", rule.parent.kind);
    let diagnostic = Diagnostic::new(status.map_or(Span::default(), |status| status.span), message);
    (rule.status.is_some() && !info.has_status)
        .then(|| diagnostic.help("add `subresources: {status: {}}` to its CRD, or remove `status`"))
}

impl Discovered {
    pub async fn ask(Binding { rule, cluster, children, .. }: &Binding) -> Self {
        let mut found = Self::default();
        let objects = |info: Result<KindInfo, ApiError>| objection(rule, &info.ok()?);
        if objects(cluster.kind(&rule.parent.kind).await).is_some() {
            found.unfit = objects(cluster.rediscover(&rule.parent.kind).await).map(|objection| ApiError {
                reason: "NoStatusSubresource".into(),
                ..ApiError::new(ErrorClass::Invalid, objection.render(&rule.source, false))
            });
        }
        for kind in rule.kinds().into_iter().filter(|kind| !children.contains_key(kind)) {
            match cluster.kind(kind).await {
                Err(error) if error.is_not_served() => {
                    found.missing.push(Trouble { kind: kind.clone(), error })
                }
                answer => found.is_partial |= answer.is_err(),
            }
        }
        found
    }

    /// No event tells of a CRD that is installed or mended, so discovery is asked again until all is well.
    pub fn is_final(&self) -> bool {
        *self == Self::default()
    }
}

impl Health {
    /// There is nothing `discovered` until the parents have first been listed.
    pub fn of(binding: &Binding, discovered: Option<&Discovered>) -> Self {
        let rule = &binding.rule;
        let children =
            rule.kinds().into_iter().filter_map(|kind| Some((kind, binding.children.get(kind)?.state())));
        let lookups = binding.lookups.borrow();
        let lookups = lookups.iter().filter_map(|(kind, informer)| Some((kind, informer.upgrade()?.state())));
        // A pass starts a lookup's informer and waits for it, which is no trouble.
        let others = children.chain(lookups.filter(|(_, state)| *state != WatchState::Syncing));
        Self::from_states((&rule.parent.kind, binding.parents.state()), others, discovered)
    }

    fn from_states<'a>(
        (parent, state): (&Kind, WatchState),
        others: impl Iterator<Item = (&'a Kind, WatchState)>,
        discovered: Option<&Discovered>,
    ) -> Self {
        let mut troubles = match (state, discovered) {
            (WatchState::Failed(error), _) => return Self::Waiting(Trouble { kind: parent.clone(), error }),
            (WatchState::Syncing, _) | (_, None) => return Self::Starting,
            (_, Some(Discovered { unfit: Some(error), .. })) => {
                return Self::Waiting(Trouble { kind: parent.clone(), error: error.clone() });
            }
            (_, Some(discovered)) => discovered.missing.clone(),
        };
        for (kind, state) in others {
            match state {
                WatchState::Syncing => return Self::Starting,
                WatchState::Failed(error) if troubles.iter().all(|known| known.kind != *kind) => {
                    troubles.push(Trouble { kind: kind.clone(), error });
                }
                _ => {}
            }
        }
        match troubles.iter().all(|trouble| trouble.error.is_not_served()) {
            true => Self::Running(troubles),
            false => Self::Degraded(troubles),
        }
    }

    pub fn troubles(&self) -> &[Trouble] {
        match self {
            Self::Starting => &[],
            Self::Running(troubles) | Self::Degraded(troubles) => troubles,
            Self::Waiting(trouble) => std::slice::from_ref(trouble),
        }
    }

    pub fn explain(&self) -> Option<String> {
        let explain = |Trouble { kind, error }: &Trouble| match error.class {
            ErrorClass::NotServed | ErrorClass::VersionNotServed | ErrorClass::Invalid => {
                error.message.clone()
            }
            _ => format!("cannot watch {kind}: {error}"),
        };
        self.troubles().iter().map(explain).reduce(|first, second| format!("{first}; {second}"))
    }

    /// A restart gives a pod its credentials anew, and clears a defect. It cures no outage and no lack of rights.
    pub fn needs_restart(&self) -> bool {
        self.troubles()
            .iter()
            .any(|Trouble { error, .. }| error.is_unauthorized() || error.class == ErrorClass::Internal)
    }
}

#[cfg(test)]
mod tests {
    use WatchState::{Synced, Syncing};

    use super::*;

    #[test]
    fn a_rule_runs_only_while_it_misses_nothing() {
        let failed = |class| WatchState::Failed(ApiError::new(class, "no"));
        let (parent, child) = (Kind::new("a.b/v1", "A"), Kind::new("v1", "Pod"));
        for (parents, children, expected, needs_restart) in [
            (Synced, Synced, "Running([])", false),
            (Syncing, Synced, "Starting", false),
            (Synced, Syncing, "Starting", false),
            (Synced, failed(ErrorClass::NotServed), "Running([T", false),
            (Synced, failed(ErrorClass::Forbidden), "Degraded", false),
            (Synced, failed(ErrorClass::Internal), "Degraded", true),
            (failed(ErrorClass::Unavailable), Syncing, "Waiting", false),
            (failed(ErrorClass::NotServed), Synced, "Waiting", false),
            (WatchState::Failed(ApiError::unauthorized("no")), Synced, "Waiting", true),
        ] {
            let others = [(&child, children)].into_iter();
            let health = Health::from_states((&parent, parents), others, Some(&Discovered::default()));
            assert!(format!("{health:?}").starts_with(expected), "{health:?}");
            assert_eq!(health.needs_restart(), needs_restart, "{health:?}");
        }
    }
}
