//! The functions on lists and sets, from CEL's extensions and from Kubernetes.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::Body::{Glance, Own};
use super::library::{self, BAD_INDEX};
use super::{Carries, Function, OUT_OF_RANGE, global, method, standard};
use crate::expr::Returns::{Any, Boolean, Element, Integer, List, Subject};
use crate::expr::datum::{Datum, ELEMENT_BYTES, Outcome, Refusal};
use crate::expr::eval::run::{Run, Stop, check_elements};

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    method("list.first()", Element, Glance(|_, given| at_end(&given[0], 0))).carrying(Carries::Element),
    method("list.last()", Element, Glance(|_, given| at_end(&given[0], given[0].breadth().saturating_sub(1)))).carrying(Carries::Element),
    method("list.slice(start, end)", Subject, Own(slice)).carrying(Carries::Shape),
    method("list.reverse()", Subject, Own(reverse)).carrying(Carries::Shape),
    method("list.distinct()", Subject, Own(distinct)).carrying(Carries::Shape),
    method("list.sort()", Subject, Own(|run, given| sort_by_keys(run, given[0].items()?.map(|item| (item.clone(), item)).collect()))).carrying(Carries::Shape),
    method("list.flatten([depth])", List, Own(flatten)),
    global("lists.range(count)", List, Own(range)),
    method("list.isSorted()", Boolean, Own(is_sorted)),
    method("list.sum()", Any, Own(sum)),
    method("list.min()", Element, Own(|run, given| extreme(run, given, Ordering::Less))),
    method("list.max()", Element, Own(|run, given| extreme(run, given, Ordering::Greater))),
    method("value.indexOf(part, [start])", Integer, Own(|run, given| index_of(run, given, "indexOf"))).carrying(Carries::Nothing),
    method("value.lastIndexOf(part, [start])", Integer, Own(|run, given| index_of(run, given, "lastIndexOf"))).carrying(Carries::Nothing),
    global("sets.contains(list, part)", Boolean, Own(|run, given| Ok(Datum::Bool(covers(run, &given[0], &given[1])?)))),
    global("sets.equivalent(list, other)", Boolean, Own(|run, given| Ok(Datum::Bool(covers(run, &given[0], &given[1])? && covers(run, &given[1], &given[0])?)))),
    global("sets.intersects(list, other)", Boolean, Own(|run, given| Ok(Datum::Bool(memberships(run, &given[0], &given[1])?.contains(&true))))),
];

const NO_ORDER: Refusal = Refusal::Value("the elements have no order");

/// Finds strings and whole numbers at once, and other values by comparing.
#[derive(Default)]
struct Set<'s, 'a> {
    keys: HashSet<(u8, i128, &'s str)>,
    others: Vec<&'s Datum<'a>>,
}

impl<'s, 'a> Set<'s, 'a> {
    fn has(&self, run: &Run, value: &Datum) -> Result<bool, Stop> {
        run.work(1 + value.breadth())?;
        match value.key() {
            Some(key) => Ok(self.keys.contains(&key)),
            None => Ok(position(run, self.others.iter().copied().cloned(), value)?.is_some()),
        }
    }

    fn add(&mut self, run: &Run, value: &'s Datum<'a>) -> Result<(), Stop> {
        match value.key() {
            Some(key) => _ = self.keys.insert(key),
            None => self.others.push(value),
        }
        run.work(1 + value.breadth())
    }
}

pub(super) fn position<'a>(
    run: &Run,
    items: impl Iterator<Item = Datum<'a>>,
    wanted: &Datum,
) -> Result<Option<usize>, Stop> {
    let mut tests = items.map(|item| item.equals(wanted, run)).enumerate();
    tests.find_map(|(at, test)| test.map(|is_equal| is_equal.then_some(at)).transpose()).transpose()
}

/// Tells for each element of `others` whether `list` has it.
fn memberships(run: &Run, list: &Datum, others: &Datum) -> Result<Vec<bool>, Refusal> {
    let (items, mut set) = (Vec::from_iter(list.items()?), Set::default());
    items.iter().try_for_each(|item| set.add(run, item))?;
    Ok(others.items()?.map(|other| set.has(run, &other)).collect::<Result<_, _>>()?)
}

fn covers(run: &Run, list: &Datum, others: &Datum) -> Result<bool, Refusal> {
    Ok(!memberships(run, list, others)?.contains(&false))
}

fn distinct<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let (items, mut kept) = (Vec::from_iter(given[0].items()?), Vec::new());
    let mut set = Set::default();
    for item in &items {
        if !set.has(run, item)? {
            set.add(run, item)?;
            kept.push(item.clone());
        }
    }
    Ok(Datum::List(kept.into()))
}

fn at_end<'a>(list: &Datum<'a>, index: usize) -> Outcome<'a> {
    if list.is_list() { list.get(&Datum::count(index)).map(Datum::optional) } else { Err(Refusal::Types) }
}

/// Returns an index that is at most `last`.
pub(super) fn index(given: &Datum, last: usize) -> Result<usize, Refusal> {
    usize::try_from(given.as_int()?).ok().filter(|index| *index <= last).ok_or(OUT_OF_RANGE)
}

fn slice<'a>(_: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let (items, end) = (given[0].items()?, index(&given[2], given[0].breadth())?);
    Ok(Datum::List(items.take(end).skip(index(&given[1], end)?).collect()))
}

fn reverse<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    match given[0].items() {
        Ok(items) => Ok(Datum::List(Vec::from_iter(items).into_iter().rev().collect())),
        Err(_) => library::call(run, "reverse", true, given, ""),
    }
}

fn order(run: &Run, left: &Datum, right: &Datum) -> Result<Ordering, Refusal> {
    run.work(1 + left.breadth())?;
    left.order(right).ok().flatten().ok_or(NO_ORDER)
}

/// Sorts the second of each pair by the first. Equal ones keep their order.
pub(in crate::expr) fn sort_by_keys<'a>(run: &Run, mut pairs: Vec<(Datum<'a>, Datum<'a>)>) -> Outcome<'a> {
    // The sort needs a total order. Ints beside doubles have one only if all are compared as doubles.
    if pairs.iter().any(|(key, _)| matches!(key, Datum::Double(_))) {
        pairs.iter_mut().for_each(|(key, _)| *key = key.float().map_or(Datum::Null, Datum::Double));
    }
    for (key, _) in &pairs {
        if key.type_name() != pairs[0].0.type_name() {
            return Err(NO_ORDER);
        }
        order(run, key, key)?;
        run.work((1 + key.breadth()) * pairs.len().ilog2() as usize)?;
    }
    pairs.sort_by(|(left, _), (right, _)| left.order(right).ok().flatten().unwrap_or(Ordering::Equal));
    Ok(Datum::List(pairs.into_iter().map(|(_, item)| item).collect()))
}

fn flatten<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    fn add<'a>(run: &Run, list: &Datum<'a>, depth: u64, flat: &mut Vec<Datum<'a>>) -> Result<(), Refusal> {
        run.make((1 + list.breadth()) * ELEMENT_BYTES)?;
        for item in list.items()? {
            if depth > 0 && item.is_list() { add(run, &item, depth - 1, flat)? } else { flat.push(item) }
        }
        Ok(())
    }
    let depth = given.get(1).map_or(Ok(1), Datum::as_int)?;
    let mut flat = Vec::new();
    add(run, &given[0], depth.try_into().map_err(|_| Refusal::Value("the depth is negative"))?, &mut flat)?;
    Ok(Datum::List(flat.into()))
}

fn range<'a>(_: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let count = usize::try_from(given[0].as_int()?).unwrap_or_default();
    check_elements(count, "the result of `lists.range`")?;
    Ok(Datum::List((0..count).map(Datum::count).collect()))
}

fn is_sorted<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let mut pairs = given[0].items()?.zip(given[0].items()?.skip(1));
    pairs
        .try_fold(true, |so_far, (left, right)| Ok(order(run, &left, &right)?.is_le() && so_far))
        .map(Datum::Bool)
}

fn sum<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    if !given[0].items()?.all(|item| item.float().is_some() || matches!(item, Datum::Duration(_))) {
        return Err(Refusal::Value("each element must be a number or a duration"));
    }
    let mut items = given[0].items()?;
    let first = items.next().unwrap_or(Datum::Int(0));
    items.try_fold(first, |sum, item| standard::add(run, &[sum, item]))
}

fn extreme<'a>(run: &Run, given: &[Datum<'a>], wanted: Ordering) -> Outcome<'a> {
    let mut items = given[0].items()?;
    let first = items.next().ok_or(Refusal::Value("the list is empty"))?;
    items.try_fold(first, |best, item| Ok(if order(run, &item, &best)? == wanted { item } else { best }))
}

fn index_of<'a>(run: &Run, given: &[Datum<'a>], name: &str) -> Outcome<'a> {
    let ([list, wanted], true) = (given, given[0].is_list()) else {
        // The crate tries the part at each place.
        run.work(given[0].as_str()?.len().saturating_mul(1 + given[1].breadth()) / 4)?;
        return library::call(run, name, true, given, BAD_INDEX);
    };
    let items = Vec::from_iter(list.items()?).into_iter();
    let found = match name {
        "indexOf" => position(run, items, wanted)?,
        _ => position(run, items.rev(), wanted)?.map(|back| list.breadth() - 1 - back),
    };
    Ok(found.map_or(Datum::Int(-1), Datum::count))
}
