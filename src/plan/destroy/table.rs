//! The guard's decision, once the cause of an act and the worth of its object are known.
//!
//! | Cause | It may hold data | It is disposable |
//! |---|---|---|
//! | Somebody asked, and there is proof | goes | goes |
//! | A lookup or a call answered differently, or the parent is missing | held | goes |
//! | Another writer's change | reported | reported |
//! | Anything else | held | counted against the version's limit |
//!
//! A written `maxReloadDeletions` is consent to what an edit of the rule does, so that is counted in both columns.

use crate::object::hold::Cause;

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub cause: Cause,
    pub holds_data: bool,
    /// The rule has a written `maxReloadDeletions`, and it is not the one that the object was held under.
    pub has_consent: bool,
    pub is_held: bool,
    pub is_approved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Go,
    /// It goes while the rule's version is within its limit, and is held after that.
    Count,
    Hold,
    Report,
}

pub fn decide(Situation { cause, holds_data, has_consent, is_held, is_approved }: Situation) -> Outcome {
    match cause {
        Cause::Drift => Outcome::Report,
        Cause::Asked => Outcome::Go,
        _ if is_approved => Outcome::Go,
        Cause::Answer | Cause::Parentless if !holds_data => Outcome::Go,
        Cause::Rule | Cause::Order if has_consent => Outcome::Count,
        // A held object is not counted again, or each later edit, whatever it changed, would let ten more go.
        _ if !holds_data && (has_consent || !is_held) => Outcome::Count,
        Cause::Answer | Cause::Parentless | Cause::Rule | Cause::Order | Cause::Upstream | Cause::Unknown => {
            Outcome::Hold
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    #[test]
    fn the_table_is_as_documented() {
        let plain = Situation {
            cause: Cause::Asked,
            holds_data: true,
            has_consent: false,
            is_held: false,
            is_approved: false,
        };
        let (consented, approved) =
            (Situation { has_consent: true, ..plain }, Situation { is_approved: true, ..plain });
        for (situation, cause, expected) in [
            (plain, Cause::Asked, [Go, Go]),
            (plain, Cause::Answer, [Hold, Go]),
            (plain, Cause::Parentless, [Hold, Go]),
            (plain, Cause::Rule, [Hold, Count]),
            (plain, Cause::Order, [Hold, Count]),
            (plain, Cause::Upstream, [Hold, Count]),
            (plain, Cause::Unknown, [Hold, Count]),
            (plain, Cause::Drift, [Report, Report]),
            (Situation { is_held: true, ..plain }, Cause::Rule, [Hold, Hold]),
            (consented, Cause::Rule, [Count, Count]),
            (consented, Cause::Order, [Count, Count]),
            (consented, Cause::Answer, [Hold, Go]),
            (consented, Cause::Upstream, [Hold, Count]),
            (consented, Cause::Unknown, [Hold, Count]),
            (approved, Cause::Rule, [Go, Go]),
            (approved, Cause::Answer, [Go, Go]),
            (approved, Cause::Drift, [Report, Report]),
        ] {
            let outcomes =
                [true, false].map(|holds_data| decide(Situation { cause, holds_data, ..situation }));
            assert_eq!(outcomes, expected, "{cause:?} {situation:?}");
        }
    }
}
