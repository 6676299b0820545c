use futures::FutureExt;

use super::*;

fn take(queue: &Arc<Queue>) -> Option<Work> {
    queue.next().now_or_never()
}

/// Finishes all the work that is due, and gives its parents in order.
fn drain(queue: &Arc<Queue>) -> Vec<String> {
    let finish = |work: Work| {
        let name = work.parent.to_string();
        work.finish(Some(ParentState::of("uid")), Schedule::default());
        name
    };
    std::iter::from_fn(|| take(queue)).map(finish).collect()
}

fn woken(names: &[&str]) -> Arc<Queue> {
    let queue = Arc::new(Queue::default());
    names.iter().for_each(|name| queue.wake(&(*name).into(), Priority::Backlog, 0));
    queue
}

fn size(queue: &Queue) -> usize {
    let state = queue.state.lock();
    state.slots.len() + state.timers.len() + state.lanes.iter().map(VecDeque::len).sum::<usize>()
}

#[tokio::test]
async fn an_edit_goes_ahead_of_the_backlog_and_is_queued_once() {
    let queue = woken(&["a", "b", "c"]);
    queue.wake(&"c".into(), Priority::Edited, 0);
    assert_eq!(drain(&queue), ["c", "a", "b"]);
}

#[tokio::test]
async fn only_news_during_a_pass_causes_another() {
    for (revision, expected) in [(7, &[][..]), (8, &["a"])] {
        let queue = woken(&["a"]);
        let work = take(&queue).unwrap();
        queue.wake(&"a".into(), Priority::Affected, revision);
        assert!(take(&queue).is_none(), "one pass at a time");
        work.finish(Some(ParentState::default()), Schedule { echoes: vec![7], ..Schedule::default() });
        assert_eq!(drain(&queue), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_delays_a_wake_up_and_keeps_it() {
    let (queue, later) = (woken(&["a"]), Instant::now() + Duration::from_secs(20));
    let schedule = Schedule { not_before: Some(later), ..Schedule::default() };
    take(&queue).unwrap().finish(Some(ParentState::default()), schedule);
    queue.wake(&"a".into(), Priority::Affected, 0);
    assert_eq!(queue.next().await.parent, "a".into());
    assert!(Instant::now() >= later);
}

#[tokio::test]
async fn work_that_is_dropped_comes_back_with_its_state() {
    let queue = woken(&["a"]);
    drain(&queue);
    queue.wake_all();
    drop(take(&queue).unwrap());
    assert_eq!(take(&queue).unwrap().take_state().uid, "uid");
}

#[tokio::test]
async fn a_pass_under_way_holds_its_parent_through_a_clear() {
    let queue = woken(&["a", "b"]);
    let work = take(&queue).unwrap();
    queue.clear();
    queue.wake(&"a".into(), Priority::Edited, 0);
    assert!(take(&queue).is_none());
    work.finish(None, Schedule::default());
    assert_eq!(drain(&queue), ["a"]);
}

#[tokio::test]
async fn short_lived_parents_leave_nothing_behind_though_nobody_takes_work() {
    let queue = woken(&["stays"]);
    for name in (0..1000).map(|count| Name::from(format!("n{count}").as_str())) {
        queue.wake(&name, Priority::Backlog, 0);
        queue.wake(&name, Priority::Edited, 0);
        queue.lose(&name);
        assert!(size(&queue) <= 5);
    }
    assert_eq!(drain(&queue), ["stays"]);
}

/// The children of a parent are deleted after it, and wake it once more.
#[tokio::test]
async fn a_standby_that_skips_its_work_keeps_no_parent() {
    let queue = woken(&["gone"]);
    take(&queue).unwrap().skip();
    assert_eq!(size(&queue), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stall_counts_from_the_last_pass_or_from_when_parents_began_to_wait() {
    let (queue, second) = (woken(&[]), Duration::from_secs(1));
    tokio::time::advance(second * 9).await;
    assert_eq!(queue.stall(), Duration::ZERO);
    ["a", "b"].into_iter().for_each(|name| queue.wake(&name.into(), Priority::Edited, 0));
    let work = take(&queue).unwrap();
    tokio::time::advance(second).await;
    assert_eq!(queue.stall(), second);
    work.skip();
    assert_eq!(queue.stall(), Duration::ZERO);
}
