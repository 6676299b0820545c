//! Why a version of a rule does not run.

use std::collections::BTreeMap;
use std::fmt;

use crate::object::hold::Act;
use crate::object::{ApiError, Kind, Name, ObjectKey};
use crate::plan::Failure;
use crate::rule::Rule;
use crate::rule::files::Problem;
use crate::yaml::Diagnostic;

/// How many examples a message gives.
const EXAMPLES: usize = 3;

pub enum Refusal {
    /// Its file does not load.
    Broken(Vec<Problem>),
    /// It does not fit the cluster's schemas, the stored objects, or another rule.
    Invalid(Vec<Problem>),
    /// The cluster did not answer what a verdict needs.
    Undecided(ApiError),
    /// It could not list its parents, whereas the last good version can.
    LosesParents(ApiError),
    /// It no longer goes by a name that these objects bear. `parents` is the old kind, if it has another.
    StrandsObjects { name: String, parents: Option<Kind>, objects: Vec<ObjectKey> },
    /// It would never remove a finalizer that the rule `name` has put on these parents.
    StrandsFinalizer { name: String, finalizer: String, parents: Vec<ObjectKey> },
    /// It fails for parents that work under the last good version.
    Fails(BTreeMap<Name, Failure>),
    /// It would destroy more children than `limit`, or some that go only with consent.
    Destroys { losses: Vec<(ObjectKey, Act)>, needs_consent: bool, limit: usize },
    /// This parent was in its way, and now fails under either version, which only hides the harm.
    Masked(Name),
}

impl Refusal {
    pub fn invalid(rule: &Rule, mistakes: impl IntoIterator<Item = Diagnostic>) -> Self {
        Self::Invalid(mistakes.into_iter().map(|mistake| Problem::in_rule(rule, mistake)).collect())
    }

    /// This is in CamelCase, for the label of a metric.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Broken(_) => "Broken",
            Self::Invalid(_) => "Invalid",
            Self::Undecided(_) => "Undecided",
            Self::LosesParents(_) => "LosesParents",
            Self::StrandsObjects { .. } | Self::StrandsFinalizer { .. } => "Strands",
            Self::Fails(_) | Self::Masked(_) => "Fails",
            Self::Destroys { .. } => "Destroys",
        }
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self::Undecided(error)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Broken(problems) | Self::Invalid(problems) => to.write_str(
                &problems.iter().map(|problem| problem.render(false)).collect::<Vec<_>>().join("\n"),
            ),
            Self::Undecided(error) => write!(to, "it cannot be judged yet: {error}"),
            Self::LosesParents(error) => write!(to, "it could not follow its parents: {error}"),
            Self::StrandsObjects { name, parents: None, objects } => write!(
                to,
                "it would strand what rule `{name}` made or holds ({}). To take that over, add \
                 `formerNames: [{name}]`. To leave it behind, remove that rule first",
                examples(objects.iter())
            ),
            Self::StrandsObjects { name, parents: Some(kind), objects } => write!(
                to,
                "it would strand what rule `{name}` made or holds for parents of the kind {} ({}), which \
                 not even `formerNames` takes to another kind. Delete those parents first, or add the new kind as a \
                 rule of another name",
                kind.name(),
                examples(objects.iter())
            ),
            Self::StrandsFinalizer { name, finalizer, parents } => write!(
                to,
                "it would strand the finalizer `{finalizer}` ({}). Keep that as `finalizer.name`, or remove the rule and \
                 run `krule release {name} --rules FILE` with its old file first",
                examples(parents.iter())
            ),
            Self::Fails(failures) => {
                let parents = match failures.len() {
                    1 => "1 parent that works now".into(),
                    count => format!("{count} parents that work now"),
                };
                let failures =
                    examples(failures.iter().map(|(parent, failure)| format!("{parent}: {failure}")));
                write!(
                    to,
                    "it would fail for {parents} ({failures}). Mend the rule, or mend or pause those parents"
                )
            }
            Self::Destroys { losses, needs_consent, limit } => {
                let (count, has) = (losses.len(), |wanted| losses.iter().any(|(_, act)| *act == wanted));
                let act = match (has(Act::Delete), has(Act::DropValue)) {
                    (true, true) => "delete, or drop a generated value from,",
                    (false, true) => "drop a generated value from",
                    _ => "delete",
                };
                let children = if count == 1 { "child" } else { "children" };
                write!(
                    to,
                    "it would {act} {count} {children} ({}), ",
                    examples(losses.iter().map(|(key, _)| key))
                )?;
                match needs_consent {
                    true => write!(
                        to,
                        "and a child that may hold data goes only with consent. If you mean that, \
                         write `maxReloadDeletions: {count}`"
                    ),
                    false => {
                        write!(to, "and `maxReloadDeletions` is {limit}. If you mean that, set it to {count}")
                    }
                }
            }
            Self::Masked(parent) => write!(
                to,
                "it was refused over {parent}, which now fails under either version. Mend that, or save the rule again"
            ),
        }
    }
}

/// Gives the first few, and says how many more there are.
pub fn examples(all: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = all.len().saturating_sub(EXAMPLES);
    let shown = all.take(EXAMPLES).map(|each| each.to_string());
    shown.chain((more > 0).then(|| format!("and {more} more"))).collect::<Vec<_>>().join("; ")
}
