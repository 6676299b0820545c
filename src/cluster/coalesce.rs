//! Takes the API server's replies in batches while it is the bottleneck.
//!
//! To wake for one reply costs about as much CPU as to handle it. While many requests are under way, the
//! server has work enough, so the engine can sleep through a part of the time that each takes.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// With fewer requests under way, each reply is taken at once.
const CROWD: usize = 12;
const SHARE_OF_LATENCY: u32 = 3;
const LONGEST_NAP: Duration = Duration::from_millis(25);

/// One for the process, like the thread that sleeps.
static TRAFFIC: Mutex<Traffic> = Mutex::new(Traffic { under_way: 0, latency: Duration::ZERO });

struct Traffic {
    under_way: usize,
    /// Of the last request alone, so that a rule with quick requests is not paced by one with slow ones.
    latency: Duration,
}

impl Traffic {
    fn nap(&self) -> Option<Duration> {
        (self.under_way >= CROWD).then(|| LONGEST_NAP.min(self.latency / SHARE_OF_LATENCY))
    }
}

/// Counts one request for as long as it lives.
pub(super) struct UnderWay(Instant);

impl UnderWay {
    pub fn begin() -> Self {
        TRAFFIC.lock().under_way += 1;
        Self(Instant::now())
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        let mut traffic = TRAFFIC.lock();
        *traffic = Traffic { under_way: traffic.under_way - 1, latency: self.0.elapsed() };
    }
}

/// For a runtime's only thread, when it has run out of work.
pub fn let_replies_gather() {
    let nap = TRAFFIC.lock().nap();
    nap.into_iter().for_each(std::thread::sleep);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crowd_causes_a_nap_and_none_is_long() {
        for (under_way, latency, nap) in
            [(1, 30, None), (16, 3, Some(1)), (16, 30, Some(10)), (500, 9000, Some(25))]
        {
            let traffic = Traffic { under_way, latency: Duration::from_millis(latency) };
            assert_eq!(traffic.nap(), nap.map(Duration::from_millis));
        }
    }
}
