//! What can happen in a run.

use proptest::prelude::*;
use proptest::sample::select;

use super::model::{CHILDREN, FLAGS, PARENTS};
use super::targets::Handling;
use super::version::{AMPLE, Edit};

/// The flags that each parent starts with.
pub type Start = Vec<Vec<&'static str>>;

#[derive(Clone, Debug)]
pub enum Move {
    Pass(&'static str, Faults),
    Event(Event),
    /// An event, its delivery, and the pass over the parent `a` that follows.
    React(Event, Faults),
    /// The watch on the parents or children of a kind catches up.
    Deliver(&'static str),
    DeliverLookups,
    /// All watches catch up, and passes run until they write no more.
    Settle,
    /// The edit is made or taken back, and runs with no preflight, as it does after a restart with no saved state.
    Reload(Edit),
    Restart,
    /// All settles, and then something is restored from a backup of that moment.
    Restore(Backup),
    /// The other replica takes over, with what it remembers of its last term. Its caches may be as old as that.
    Failover {
        is_late: bool,
    },
}

/// What a restore brings back.
#[derive(Clone, Copy, Debug)]
pub enum Backup {
    /// The lamp is made anew, and the restorer has all its fields.
    Lamp,
    /// All but the parents' records.
    WithoutRecords,
    LampWithoutRecords,
}

/// Each strikes the request of that sort and number.
pub type Faults = Vec<(Request, usize, Fault)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Read,
    Write,
    Children,
    Call,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Other requests of the pass overtake it.
    Slow,
    Refused,
    /// It takes effect, and is reported as failed.
    Unanswered,
    /// It takes effect, and the process dies.
    Killed,
    /// Somebody else acts just before it.
    Raced(Event),
}

/// What users and other controllers do. A child is named by its parent and the rest of its name.
#[derive(Clone, Debug)]
pub enum Event {
    Toggle(&'static str, &'static str),
    Retext(&'static str),
    /// Changes a field of the claim that cannot be changed in place.
    Reclass(&'static str),
    /// Deletes the parent, or creates it anew.
    DeleteOrCreate(&'static str),
    /// `None` deletes the configuration.
    Configure(Option<bool>),
    /// The disks that every parent's `each` reads. `None` deletes the pool.
    Pool(Option<&'static [&'static str]>),
    ServePools(bool),
    /// Approves all that is held.
    Approve,
    Busy(&'static str, bool),
    Scale(&'static str),
    Drift(&'static str, &'static str, Drift),
    Handle(Handling),
}

#[derive(Clone, Copy, Debug)]
pub enum Drift {
    Edit,
    AddField,
    Delete,
    /// An object of nobody's takes its name.
    Usurp,
    /// The same, with the child's labels and annotations, and another controller.
    Impersonate,
    /// A copy appears in another namespace.
    Mirror,
    /// The same, with its `managedFields` and all that it holds.
    Restore,
    /// It is as format 1 had it.
    Unmark,
    /// A claim grows.
    Resize,
}

const POOLS: &[&[&str]] = &[&[], &["p"], &["p", "q"]];

const EDITS: &[Edit] = {
    use Edit::*;
    &[
        Reword,
        Suffix,
        Suffix,
        RenameClaim,
        Class,
        Orphan,
        NoUpdate,
        Default,
        Truncate,
        TruncatePassword,
        Retire,
        Sweep,
        Book,
        Limit(1),
        Limit(AMPLE),
    ]
};

fn any_event() -> impl Strategy<Value = Event> {
    use Drift::*;
    let parent = || select(PARENTS);
    let drift =
        select(&[Edit, AddField, Delete, Delete, Usurp, Impersonate, Mirror, Restore, Restore, Unmark][..]);
    prop_oneof![
        10 => (parent(), select(FLAGS)).prop_map(|(parent, flag)| Event::Toggle(parent, flag)),
        2 => parent().prop_map(Event::Retext),
        2 => parent().prop_map(Event::DeleteOrCreate),
        3 => any::<Option<bool>>().prop_map(Event::Configure),
        1 => (parent(), any::<bool>()).prop_map(|(parent, busy)| Event::Busy(parent, busy)),
        1 => parent().prop_map(Event::Scale),
        1 => parent().prop_map(Event::Reclass),
        3 => prop::option::of(select(POOLS)).prop_map(Event::Pool),
        1 => any::<bool>().prop_map(Event::ServePools),
        1 => Just(Event::Approve),
        3 => select(&[Handling::SetLevel, Handling::Wipe, Handling::DeleteOrCreateLamp][..]).prop_map(Event::Handle),
        2 => any::<bool>().prop_map(|is_old| Event::Handle(Handling::RollBack { is_old })),
        1 => Just(Event::Handle(Handling::Retag)),
        1 => parent().prop_map(|parent| Event::Handle(Handling::CreateBin(parent))),
        1 => parent().prop_map(|parent| Event::Drift(parent, "claim", Resize)),
        2 => (parent(), select(&["claim", "disk-p", "key", "worker", "mount-p", "x"][..]))
            .prop_map(|(parent, child)| Event::Drift(parent, child, Unmark)),
        1 => parent().prop_map(|parent| Event::Drift(parent, "token", Delete)),
        8 => (parent(), select(CHILDREN), drift).prop_map(|(parent, child, how)| Event::Drift(parent, child, how)),
    ]
}

fn any_step() -> impl Strategy<Value = Move> {
    let fault = prop_oneof![
        1 => Just(Fault::Slow),
        2 => Just(Fault::Refused),
        2 => Just(Fault::Unanswered),
        1 => Just(Fault::Killed),
        3 => any_event().prop_map(Fault::Raced),
    ];
    let request = select(
        &[Request::Read, Request::Read, Request::Write, Request::Write, Request::Children, Request::Call][..],
    );
    let faults = prop::collection::vec((request, select(&[0, 0, 0, 1, 1, 2, 3, 4][..]), fault), 0..3);
    prop_oneof![
        3 => (select(PARENTS), faults.clone()).prop_map(|(parent, faults)| Move::Pass(parent, faults)),
        8 => any_event().prop_map(Move::Event),
        8 => (any_event(), faults).prop_map(|(event, faults)| Move::React(event, faults)),
        2 => select(&["Widget", "ControllerRevision", "ConfigMap", "Secret", "Worker", "PersistentVolumeClaim", "ServiceAccount"][..]).prop_map(Move::Deliver),
        1 => Just(Move::DeliverLookups),
        2 => prop_oneof![Just(Move::Settle), Just(Move::Restart)],
        1 => any::<bool>().prop_map(|is_late| Move::Failover { is_late }),
        1 => select(&[Backup::Lamp, Backup::WithoutRecords, Backup::LampWithoutRecords][..]).prop_map(Move::Restore),
        4 => select(EDITS).prop_map(Move::Reload),
    ]
}

pub fn any_scenario() -> impl Strategy<Value = (Start, Vec<Move>)> {
    // `broken` and `invalid` come last, and only by a later edit.
    let flags = prop::sample::subsequence(&FLAGS[..FLAGS.len() - 2], 0..FLAGS.len() - 1);
    (prop::collection::vec(flags, 2), prop::collection::vec(any_step(), 0..30))
}
