//! Waiting on conditions. The limit is generous, since only a failing test reaches it.

use std::fmt::Debug;
use std::time::{Duration, Instant};

fn timeout() -> Duration {
    Duration::from_secs(std::env::var("KRULE_TEST_TIMEOUT").map_or(60, |seconds| seconds.parse().unwrap()))
}

/// Tries until `attempt` succeeds. Its error says what it saw instead.
#[track_caller]
pub(super) fn poll<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(seen) if started.elapsed() > timeout() => panic!("timed out waiting for {what}\n{seen}"),
            Err(_) => {}
        }
        let pause = (started.elapsed() / 10).clamp(Duration::from_millis(15), Duration::from_millis(200));
        std::thread::sleep(pause);
    }
}

/// Waits until `holds` is true.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_some(what, || holds().then_some(()));
}

/// Waits until `find` finds something, and returns it.
#[track_caller]
pub fn wait_some<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    poll(what, || find().ok_or_else(String::new))
}

/// Reads until `accept` likes the value, and returns it. A failure shows the last one.
#[track_caller]
pub fn wait_until<T: Debug>(what: &str, mut read: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    poll(what, || {
        let value = read();
        if accept(&value) { Ok(value) } else { Err(format!("last seen: {value:#?}")) }
    })
}
