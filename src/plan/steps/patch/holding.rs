//! Tells which of a patch's claims are still in effect on its target.
//!
//! A claim is written down before its field is changed, and may outlive a rollback or come back with one. So none is taken
//! on trust: it counts only while the field has the patch's value, and nobody else has chosen that value too.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::owners::{Owners, Role};
use super::settable::Settable;
use super::{defaults, store, version};
use crate::object::Object;
use crate::object::claim::{self, Claim};
use crate::object::field_path::{self, FieldPath};
use crate::object::field_set::extract;
use crate::object::fields::is_empty;
use crate::object::parent_record::Patched;
use crate::object::patch::{Author, Record, Undo, field_set_of, is_secret_data};
use crate::plan::pass::{Halt, Pass};
use crate::plan::record;
use crate::rule::StepId;

/// What one patch holds of one version of its target.
pub(super) struct Holding {
    pub live: Arc<Object>,
    pub author: Author,
    pub owners: Owners,
    /// This is the target's copy. If that has been lost, it is made up from the parent's record.
    pub copy: Option<Record>,
    pub entry: Option<Patched>,
    pub claims: BTreeMap<FieldPath, Claim>,
    /// These claims are no longer in effect, and the patch's manager may still hold their fields.
    pub lapsed: Vec<Claim>,
    /// These other patches have their copies in another version of the kind, and these claims in the target's.
    restated: Vec<(Author, Vec<Claim>)>,
    others: OnceLock<HashMap<FieldPath, Vec<Other>>>,
}

/// Another patch's claim, whose value the field has.
pub(super) struct Other {
    pub author: Author,
    pub keep: bool,
    pub claim: Claim,
}

impl Holding {
    /// Returns one that knows the target's managers and other patches, but none of its own claims.
    pub fn bare(pass: &Pass, live: &Arc<Object>, author: &Author) -> Self {
        let (copy, entry, claims, lapsed, restated, others) = Default::default();
        let owners = Owners::of(pass, live, author);
        Self {
            live: live.clone(),
            author: author.clone(),
            owners,
            copy,
            entry,
            claims,
            lapsed,
            restated,
            others,
        }
    }

    pub fn of(pass: &Pass, live: &Arc<Object>, author: &Author) -> Result<Self, Halt> {
        version::restate(pass, Self::as_written(pass, live, author)?)
    }

    /// Takes the claims to be in the target's version, whichever they were written in.
    pub fn as_written(pass: &Pass, live: &Arc<Object>, author: &Author) -> Result<Self, Halt> {
        let entry = record::read(pass)?.patches.get(&store::id(author, &live.key())).cloned();
        let mut this = Self { entry, copy: Record::of(live, author), ..Self::bare(pass, live, author) };
        let (recorded, copied) = (this.recorded(pass), this.copied(pass)?);
        // The record is always written first, so a copy can be newer only if the record has been restored.
        let is_copy_newer = this.entry.as_ref().is_none_or(|entry| {
            this.copy.as_ref().is_some_and(|copy| copy.at >= Some(entry.at))
                && (!this.owners.has_restorer() || entry.uid != store::uid(live))
        });
        let lists = if is_copy_newer { [&copied, &recorded] } else { [&recorded, &copied] };
        for by_value in [true, false] {
            for claim in lists.into_iter().flatten() {
                if !this.claims.contains_key(&claim.path) && this.is_in_effect(claim, by_value) {
                    this.claims.insert(claim.path.clone(), claim.clone());
                }
            }
        }
        for claim in lists.into_iter().flatten() {
            match this.claims.get_mut(&claim.path) {
                Some(held) if held.was.is_none() && held.part == claim.part => {
                    held.was.clone_from(&claim.was)
                }
                None if claim.list > 0 => this.lapsed.push(claim.clone()),
                None if [Role::Own, Role::Chooser]
                    .iter()
                    .all(|role| this.owners.has(&[*role], &claim.path)) =>
                {
                    this.lapsed.push(Claim { owners: Vec::new(), ..claim.clone() })
                }
                _ => {}
            }
        }
        let defaults = defaults::unclaimed(&this, this.claims.values());
        this.claims.extend(defaults.into_iter().map(|claim| (claim.path.clone(), claim)));
        if let (None, Some(entry), false) = (&this.copy, &this.entry, recorded.is_empty()) {
            this.copy =
                Some(Record { author: author.clone(), drawn: entry.drawn.clone(), ..Record::default() });
        }
        Ok(this)
    }

    /// A target that has been made anew without the patch's marks is another object, and no restored one.
    fn recorded(&self, pass: &Pass) -> Vec<Claim> {
        let Some(entry) = &self.entry else { return Vec::new() };
        if entry.uid == store::uid(&self.live) || self.copy.is_some() {
            return entry.claims.clone();
        }
        let is_doubtful =
            |claim: &&Claim| claim.added == 0 && !claim.set.is_empty() && claim.matches(self.live.value());
        if let Some(claim) = entry.claims.iter().filter(|claim| !claim.is_eviction()).find(is_doubtful) {
            let (key, field) = (self.live.key(), field_path::describe(&claim.path));
            let message = format!(
                "{key} has been created anew with the patched value of `{field}`, and without krule's marks. That value will stay"
            );
            pass.warn(super::UNKNOWN_FORMER_VALUE, &message);
        }
        Vec::new()
    }

    /// Whoever can write the target can write a copy, so it counts only for what the step could have set.
    fn copied(&self, pass: &Pass) -> Result<Vec<Claim>, Halt> {
        let is_forced =
            || pass.rule.patches().all(|(_, step, patch)| step.name != self.author.step || patch.force);
        let mut claims = match (&self.copy, self.owners.applied()) {
            (Some(copy), _) if copy.at.is_some() => copy.claims.clone(),
            (None, None) => return Ok(Vec::new()),
            (copy, applied) => of_format_2(&self.author, copy.as_ref(), applied, is_forced()),
        };
        let settable = Settable::of(pass, &self.author, &self.live)?;
        // `kubectl rollout undo` brings back an old copy without the values that it speaks of. The manager of a shared
        // list is only its last writer, and tells nothing of one item.
        let came_with_copy = |claim: &Claim| {
            let path = claim.tracked_path();
            !self.owners.has_restorer()
                || claim.list > 0
                || self.owners.has(&[Role::Restorer, Role::Own, Role::Applied], path)
                || field_path::get(self.live.value(), path).is_none()
        };
        claims.retain(|claim| settable.has(claim, self.live.value()) && came_with_copy(claim));
        Ok(claims)
    }

    /// Without `by_value`, the server has changed the value in some way that a crash has kept out of the claim.
    pub fn is_in_effect(&self, claim: &Claim, by_value: bool) -> bool {
        let (live, path) = (self.live.value(), claim.tracked_path());
        if claim.list == 0 && !claim.is_whole && self.owners.has(&[Role::Chooser], path) {
            return false;
        }
        // An apply of `stringData` changes a Secret's data, and takes no field of that.
        if let ([_, key], true) = (path, claim.added > 0 && is_secret_data(live, path))
            && self.owners.has(&[Role::Chooser], &["f:stringData".into(), key.clone()])
        {
            return false;
        }
        if !by_value {
            return self.owners.has(&[Role::Own], path)
                && field_path::get(live, &claim.place(live, true)).is_some()
                && (claim.list == 0 || claim.place(live, true) != claim.path)
                && self.others(&claim.path).is_empty();
        }
        // With no digest, only a manager shows that an added field is the patch's.
        let is_vouched_for = !claim.set.is_empty()
            || claim.added == 0
            || self.owners.is_empty()
            || self
                .owners
                .has(&[Role::Own, Role::Applied, Role::OtherPatch, Role::Restorer, Role::Ancient], path);
        is_vouched_for && claim.matches(live)
    }

    /// Lets this patch take over from one that was written in another version of the kind.
    pub fn succeed(&mut self, other: Self) {
        if version::former_kind(&other).is_some() {
            self.restated.push((other.author, other.claims.into_values().collect()));
            self.others.take();
        }
    }

    pub fn others(&self, path: &[String]) -> &[Other] {
        let gather = || {
            let mut all: HashMap<FieldPath, Vec<Other>> = HashMap::new();
            for record in Record::all(&self.live).into_iter().filter(|record| record.author != self.author) {
                let restated = self.restated.iter().find(|(author, _)| *author == record.author);
                let claims = match (restated, record.at) {
                    (Some((_, claims)), _) => claims.clone(),
                    (None, Some(_)) => record.claims.clone(),
                    (None, None) => {
                        let applied = self.live.applied_fields(&record.author.manager());
                        let applied = applied.and_then(|set| serde_json::from_str(set).ok());
                        of_format_2(&record.author, Some(&record), applied.as_ref(), true)
                    }
                };
                let stands = |claim: &Claim| {
                    claim.matches(self.live.value())
                        && (!claim.set.is_empty() || !self.owners.has(&[Role::Chooser], &claim.path))
                };
                for claim in claims.into_iter().filter(stands) {
                    let other = Other { author: record.author.clone(), keep: record.keep, claim };
                    all.entry(other.claim.path.clone()).or_default().push(other);
                }
            }
            all
        };
        self.others.get_or_init(gather).get(path).map_or(&[], Vec::as_slice)
    }

    pub fn field_set(&self) -> Value {
        field_set_of(self.claims.values())
    }

    /// Returns the value that a claim of this author has displaced, if that can still be found.
    pub fn former(
        &self,
        pass: &Pass,
        at: Option<StepId>,
        author: &Author,
        claim: &Claim,
    ) -> Result<Option<Value>, Halt> {
        match store::part_key(pass, author, &self.live.key(), claim).filter(|_| claim.was.is_none()) {
            Some(key) => record::load_part(pass, at, &key),
            None => Ok(claim.was.clone()),
        }
    }
}

/// Returns the part of a value that a set names.
pub(super) fn part_of(value: &Value, set: &Value) -> Value {
    if is_empty(set) { json!({}) } else { extract(value, set) }
}

/// Format 2 held its fields by an apply, and listed on the target what they had been. Either may have been lost.
fn of_format_2(
    author: &Author,
    copy: Option<&Record>,
    applied: Option<&Value>,
    is_forced: bool,
) -> Vec<Claim> {
    let marks = author.mark_paths();
    let paths = match (applied, copy) {
        (Some(set), _) => field_path::leaves(set),
        (None, copy) => copy.iter().flat_map(|copy| &copy.undo).map(|undo| undo.path.clone()).collect(),
    };
    let claim = |path: FieldPath| match copy.filter(|copy| !copy.keep).map(|copy| copy.undo_of(&path)) {
        Some(Some(Undo { path: outermost, value: None, .. })) => {
            Some(Claim { added: path.len() + 1 - outermost.len(), path, ..Claim::default() })
        }
        Some(Some(Undo { path: saved, value, owners })) if *saved == path => {
            Some(Claim { path, was: value.clone(), owners: owners.clone(), ..Claim::default() })
        }
        Some(_) => None,
        None if field_path::is_item_key(&path) => None,
        // A forced value whose record is lost has displaced something that nobody knows any more.
        None => Some(Claim { added: usize::from(copy.is_some() || !is_forced), path, ..Claim::default() }),
    };
    paths.into_iter().filter(|path| !marks.contains(path)).filter_map(claim).collect()
}

/// Returns the digest for a claim on this value, which a secret does not have.
pub(super) fn digest_unless(is_secret: bool, value: &Value) -> String {
    if is_secret && !value.is_null() { String::new() } else { claim::digest(Some(value)) }
}
