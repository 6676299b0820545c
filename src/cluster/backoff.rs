//! How long to wait before trying again.

use std::time::Duration;

/// The pause after this many failures in a row. It doubles from `first` to `longest`, and up to a quarter of
/// it is left out at random, so that clients which failed together do not come back together.
pub fn back_off(failures: u32, first: Duration, longest: Duration) -> Duration {
    let whole = first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(longest);
    whole - whole / 4000 * fastrand::u32(..=1000)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn it_doubles_up_to_a_limit_and_has_jitter_there_too() {
        fastrand::seed(1);
        for (failures, millis) in [(1, 100), (2, 200), (5, 1600), (7, 4000), (u32::MAX, 4000)] {
            let whole = Duration::from_millis(millis);
            let pause = |_| back_off(failures, Duration::from_millis(100), Duration::from_secs(4));
            let pauses: HashSet<Duration> = (0..20).map(pause).collect();
            assert!(pauses.len() > 10 && pauses.iter().all(|pause| (whole * 3 / 4..=whole).contains(pause)));
        }
    }
}
