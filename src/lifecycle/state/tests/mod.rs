mod rollouts;
mod simulation;

use std::time::{Duration, SystemTime};

use super::edits::REMOVAL_GRACE;
use super::*;
use crate::lifecycle::source::Entry;
use crate::object::ApiError;
use crate::rollout::Outlook;
use crate::rule::files;

const SECOND: Duration = Duration::from_secs(1);

/// A file with one rule, which writes this status field.
fn file(name: &str, field: &str, text: &str, more: &str) -> Entry {
    let text = format!(
        "{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: {name}}},
          spec: {{parent: {{apiVersion: a.b/v1, kind: A}}, status: {{fields: {{{field}: {text}}}}}, {more}}}}}"
    );
    let origin = format!("{name}.yaml");
    let loaded = Arc::new(files::load_bytes(&origin, text.as_bytes(), &[]));
    Entry { origin: origin.into(), loaded, ..Entry::default() }
}

fn version(name: &str, text: &str) -> Entry {
    file(name, name, text, "")
}

fn broken(name: &str) -> Entry {
    file(name, name, "x", "unknown: key")
}

/// The text that tells the versions of a rule apart.
fn text(rule: &Rule) -> String {
    let fields = &rule.document.to_value()["spec"]["status"]["fields"];
    fields.as_object().unwrap().values().next().unwrap().as_str().unwrap().into()
}

fn approved() -> Verdict {
    Ok(Outlook::default())
}

fn plans(files: &[Entry]) -> Vec<Plan> {
    Listing(files.into()).rules().cloned().map(Plan::unproven).collect()
}

fn refused() -> Verdict {
    Err(ApiError::unavailable("no").into())
}

struct Script {
    state: State,
    now: Instant,
    attempts: BTreeMap<String, Attempt>,
}

impl Script {
    fn new(saved: &[Entry]) -> Self {
        let now = Instant::now();
        Self { state: State::new(plans(saved), now), now, attempts: BTreeMap::new() }
    }

    /// Gives a script in which these run.
    fn running(files: &[Entry]) -> Self {
        let mut script = Self::new(&[]);
        script.list(files);
        for rule in Listing(files.into()).rules() {
            assert!(script.judge(&rule.name, approved()).starts_with("start"));
        }
        script
    }

    /// Gives the commands in words, without the reports and what merely tidies up.
    fn step(&mut self, event: Event) -> String {
        let describe = |command| match command {
            Command::Judge(case) => {
                self.attempts.insert(case.rule.name.clone(), case.attempt);
                let against =
                    case.predecessor.map(|old| format!(" against {}", text(&old))).unwrap_or_default();
                Some(format!(
                    "judge {}{against}{}",
                    text(&case.rule),
                    if case.is_fresh { "" } else { " again" }
                ))
            }
            Command::Start(plan) => Some(format!("start {}", text(&plan.newest))),
            Command::Pace(plan) => Some(format!(
                "pace {}",
                plan.versions().map(|rule| text(rule)).collect::<Vec<_>>().join(" to ")
            )),
            Command::Stop(name) => Some(format!("stop {name}")),
            Command::Suspend(name) => Some(format!("suspend {name}")),
            Command::List => Some("list".into()),
            Command::Restore(_) => Some("restore".into()),
            Command::Lead(_) => Some("lead".into()),
            Command::GiveUp => Some("give up".into()),
            Command::Withdraw(_) | Command::Save(_) | Command::Report(_) => None,
        };
        self.state.step(event, self.now).into_iter().filter_map(describe).collect::<Vec<_>>().join(", ")
    }

    fn list(&mut self, files: &[Entry]) -> String {
        self.step(Event::Listed { listing: Listing(files.into()), began: self.now })
    }

    fn judge(&mut self, name: &str, verdict: Verdict) -> String {
        self.step(Event::Judged { attempt: self.attempts[name], verdict })
    }

    /// Goes to the next deadline, and says how far that was.
    fn wait(&mut self) -> (Duration, String) {
        let pause = self.state.deadline(self.now).unwrap() - self.now;
        self.now += pause;
        (pause, self.step(Event::Tick))
    }

    fn reason(&self, name: &str) -> Option<&str> {
        self.state.rules[name].refusal().map(|refusal| refusal.reason())
    }
}

#[test]
fn an_edit_starts_once_it_is_approved_and_a_verdict_on_an_earlier_one_is_dropped() {
    let mut script = Script::running(&[version("a", "one")]);
    assert_eq!(script.list(&[version("a", "one")]), "");
    assert_eq!(script.list(&[version("a", "two")]), "judge two against one");
    let attempt = script.attempts["a"];
    assert_eq!(script.list(&[version("a", "three")]), "judge three against one");
    assert_eq!(script.step(Event::Judged { attempt, verdict: approved() }), "");
    assert_eq!(script.judge("a", approved()), "start three");
    assert_eq!(script.state.deadline(script.now), None);
}

#[test]
fn a_refused_edit_is_judged_again_ever_more_slowly_and_afresh_when_it_is_saved_again() {
    let (mut script, mut edit) = (Script::running(&[version("a", "one")]), version("a", "two"));
    script.list(&[edit.clone()]);
    for seconds in [2, 4, 8, 16, 32, 60, 60] {
        assert_eq!(script.judge("a", refused()), "");
        assert_eq!(script.list(&[edit.clone()]), "");
        assert_eq!(script.wait(), (SECOND * seconds, "judge two against one again".into()));
    }
    script.judge("a", refused());
    edit.saved_at = Some(SystemTime::UNIX_EPOCH);
    assert_eq!(script.list(&[edit]), "judge two against one");
    assert_eq!(script.reason("a"), Some("Undecided"));
}

#[test]
fn a_rule_stops_only_if_a_later_listing_lacks_it_too() {
    let files = [version("a", "one")];
    let mut script = Script::running(&files);
    for (later, expected) in [(&files[..], ""), (&[], "stop a")] {
        assert_eq!(script.list(&[]), "");
        assert_eq!(script.wait(), (REMOVAL_GRACE, "list".into()));
        assert_eq!(script.list(later), expected);
    }
}

#[test]
fn a_rule_that_is_put_back_within_a_day_is_an_edit() {
    for (pause, expected) in [(SHELF_LIFE - SECOND, "judge two against one"), (SHELF_LIFE, "judge two")] {
        let mut script = Script::running(&[version("a", "one")]);
        script.list(&[]);
        script.wait();
        assert_eq!((script.list(&[]), script.list(&[broken("a")])), ("stop a".into(), String::new()));
        script.now += pause;
        assert_eq!(script.list(&[version("a", "two")]), expected);
    }
}

#[test]
fn a_rule_whose_file_is_broken_runs_on_and_keeps_what_it_writes() {
    let mut script = Script::running(&[version("a", "one")]);
    assert_eq!(script.list(&[broken("a"), file("b", "a", "rival", "")]), "judge rival");
    assert_eq!(script.judge("b", approved()), "");
    assert_eq!([script.reason("a"), script.reason("b")], [Some("Broken"), Some("Invalid")]);
}

#[test]
fn a_renamed_rule_runs_until_its_successor_does() {
    let mut script = Script::running(&[version("a", "one")]);
    assert_eq!(script.list(&[file("b", "a", "two", "formerNames: [a]")]), "judge two against one");
    assert_eq!(script.judge("b", refused()), "");
    script.wait();
    assert_eq!(script.judge("b", approved()), "stop a, start two");
}

#[test]
fn the_saved_version_of_a_renamed_rule_goes_even_if_a_broken_file_has_its_name() {
    let mut script = Script::running(&[version("a", "one")]);
    script.list(&[broken("a"), broken("c"), file("b", "a", "two", "formerNames: [a]")]);
    assert_eq!(script.judge("b", approved()), "stop a, start two");
    assert_eq!(Vec::from_iter(script.state.archive().spared), ["b", "c"]);
}

#[test]
fn new_rules_take_turns_and_of_two_that_clash_the_first_by_name_wins() {
    let mut script = Script::new(&[]);
    assert_eq!(
        script.list(&[version("a", "slow"), version("b", "other"), file("c", "a", "rival", "")]),
        "judge slow"
    );
    assert_eq!(script.wait(), (SECOND * 2, "judge other".into()));
    assert_eq!(script.judge("b", approved()), "start other");
    assert_eq!(script.state.deadline(script.now), None);
    assert_eq!(script.judge("a", approved()), "start slow, judge rival");
    assert_eq!(script.judge("c", approved()), "");
}

#[test]
fn a_saved_version_runs_only_once_its_file_has_proved_broken_or_been_refused() {
    let saved = [version("a", "saved")];
    assert_eq!(Script::new(&saved).list(&[broken("a")]), "start saved");
    for (verdict, expected) in [(approved(), "start edited"), (refused(), "start saved")] {
        let mut script = Script::new(&saved);
        assert_eq!(script.list(&[version("a", "edited")]), "judge edited against saved");
        assert_eq!(script.judge("a", verdict), expected);
    }
}

#[test]
fn the_process_gives_up_only_if_no_rule_has_ever_run() {
    let mut script = Script::new(&[]);
    assert_eq!(script.list(&[Entry { is_unread: true, loaded: Arc::default(), ..broken("a") }]), "");
    script.list(&[version("a", "one")]);
    assert_eq!(script.judge("a", refused()), "give up");
}

#[test]
fn a_new_leader_reads_the_saved_versions_and_then_its_files_before_it_leads() {
    let (files, term) = ([version("a", "mine")], Term::default().next());
    let mut script = Script::running(&files);
    assert_eq!(script.step(Event::Elected(term)), "restore");
    let began = script.now;
    script.now += SECOND;
    assert_eq!(script.step(Event::Restored(term, plans(&[version("a", "theirs")]))), "list");
    assert_eq!(script.step(Event::Listed { listing: Listing(files.to_vec()), began }), "");
    assert_eq!(script.list(&files), "suspend a, judge mine against theirs, lead");
    assert_eq!(script.judge("a", refused()), "start theirs");
}

#[test]
fn with_nothing_saved_a_new_leader_does_not_take_parents_back_to_begin_a_roll_out() {
    let (mut script, files, term) =
        (Script::running(&[version("a", "one")]), [version("a", "two")], Term::default().next());
    script.list(&files);
    script.judge("a", Ok(Outlook { is_noticeable: true, ..Outlook::default() }));
    assert!(script.state.rules["a"].plan().unwrap().is_staged());
    script.step(Event::Elected(term));
    script.step(Event::Restored(term, Vec::new()));
    assert_eq!(script.list(&files), "pace two, lead");
}

#[test]
fn a_file_wins_over_an_object_even_while_it_is_broken() {
    let origin = "rules.krule.dev/a";
    let loaded =
        files::load_bytes(origin, version("a", "object").loaded.rules[0].source.text.as_bytes(), &[]);
    let object = Entry { origin: origin.into(), loaded: Arc::new(loaded), ..Entry::default() };
    let garbled = Entry { loaded: Arc::new(files::load_bytes("a.yaml", b"spec: [", &[])), ..broken("a") };
    let mut script = Script::running(std::slice::from_ref(&object));
    assert_eq!(script.list(&[object.clone(), version("a", "file")]), "judge file against object");
    assert_eq!(script.judge("a", approved()), "start file");
    assert_eq!(script.list(&[object.clone(), garbled]), "");
    assert_eq!(script.list(&[object]), "judge object against file");
}
