//! kro's own functions. Names and passwords in live objects come from them, so each gives the same bytes as in kro.

use md5::{Digest, Md5};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::Body::{Glance, Own};
use super::lists::index;
use super::{Carries, Function, OUT_OF_RANGE, global, method};
use crate::expr::Returns::{Any, Integer, List, Map, Text};
use crate::expr::datum::{Datum, Outcome, Refusal};
use crate::expr::eval::run::Run;
use crate::expr::value::weight;

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    global("random.seededString(length, seed)", Text, Own(seeded_string)),
    global("random.seededInt(least, limit, seed)", Integer, Own(seeded_int)),
    global("hash.sha256(text)", Any, Own(|_, given| Ok(Datum::Bytes(digest(&SHA256, given[0].as_str()?.as_bytes()).as_ref().into())))),
    global("hash.md5(text)", Any, Own(|_, given| Ok(Datum::Bytes(Md5::digest(given[0].as_str()?).as_slice().into())))),
    global("hash.fnv64a(text)", Any, Own(|_, given| Ok(Datum::Bytes(fnv64a(given[0].as_str()?).to_be_bytes().into())))),
    global("json.marshal(value)", Text, Own(marshal)),
    global("json.unmarshal(text)", Any, Own(unmarshal)),
    method("map.merge(other)", Map, Own(merge)).carrying(Carries::Shape),
    global("lists.setAtIndex(list, index, value)", List, Own(|_, given| splice(given, 1))),
    global("lists.insertAtIndex(list, index, value)", List, Own(|_, given| splice(given, 0))),
    global("lists.removeAtIndex(list, index)", List, Own(|_, given| splice(given, 1))),
    global("omit()", Any, Glance(|_, _| Ok(Datum::Omitted))),
    global("runtime.condition(object, type)", Any, Own(condition)).carrying(Carries::Conditions),
];

/// Each four bytes of the seed's hash pick a character, so the text repeats after eight.
fn seeded_string<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let length = usize::try_from(given[0].as_int()?).ok().filter(|length| *length > 0);
    let length = length.ok_or(Refusal::Value("the length must be positive"))?;
    run.afford(length)?;
    let hash = digest(&SHA256, given[1].as_str()?.as_bytes());
    let letters = hash
        .as_ref()
        .as_chunks()
        .0
        .iter()
        .filter_map(|word| char::from_digit(u32::from_be_bytes(*word) % 36, 36));
    Ok(Datum::text(letters.cycle().take(length).collect::<String>()))
}

fn seeded_int<'a>(_: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let (least, limit) = (given[0].as_int()?, given[1].as_int()?);
    if least >= limit {
        return Err(Refusal::Value("the first number must be less than the second"));
    }
    let hash = digest(&SHA256, given[2].as_str()?.as_bytes());
    let drawn = hash.as_ref().first_chunk().map_or(0, |word| u64::from_be_bytes(*word));
    Ok(Datum::Int(least.wrapping_add_unsigned(drawn % limit.abs_diff(least))))
}

fn fnv64a(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Go writes a whole double without its point, and escapes what HTML would read.
fn marshal<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    struct AsInGo;
    impl serde_json::ser::Formatter for AsInGo {
        fn write_f64<W: ?Sized + std::io::Write>(&mut self, out: &mut W, number: f64) -> std::io::Result<()> {
            match number.abs() {
                1e21.. => write!(out, "{}", format!("{number:e}").replace('e', "e+")),
                0.0 | 1e-6.. => write!(out, "{number}"),
                _ => write!(out, "{number:e}"),
            }
        }

        fn write_string_fragment<W: ?Sized + std::io::Write>(
            &mut self,
            out: &mut W,
            text: &str,
        ) -> std::io::Result<()> {
            text.chars().try_for_each(|letter| match letter {
                '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => write!(out, "\\u{:04x}", u32::from(letter)),
                _ => out.write_all(letter.encode_utf8(&mut [0; 4]).as_bytes()),
            })
        }
    }
    let (value, mut json) = (given[0].to_json(run)?, Vec::new());
    run.work(weight(&value) / 4)?;
    serde::Serialize::serialize(&value, &mut serde_json::Serializer::with_formatter(&mut json, AsInGo))
        .map_err(|_| Refusal::Types)?;
    Ok(Datum::text(String::from_utf8_lossy(&json)))
}

/// Every number comes out as a double.
fn unmarshal<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let text = given[0].as_str()?;
    // Two bytes of text can make an element.
    run.afford(text.len().saturating_mul(8))?;
    let value: Value = serde_json::from_str(text).map_err(|_| Refusal::Value("the text is not JSON"))?;
    run.make(weight(&value))?;
    Ok(Datum::copied(&value, |number| Datum::Double(number.as_f64().unwrap_or_default())))
}

/// The second map's values win. Maps inside them are not merged.
fn merge<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let kept = given[0].entries()?.filter(|(key, _)| matches!(given[1].get(key), Ok(None)));
    let entries: Vec<_> = kept.chain(given[1].entries()?).collect();
    run.work(entries.iter().map(|(key, _)| 4 + key.breadth()).sum())?;
    Datum::map(entries)
}

/// Takes so many elements out at an index, and puts in the value, if one is given.
fn splice<'a>(given: &[Datum<'a>], removed: usize) -> Outcome<'a> {
    let mut items = Vec::from_iter(given[0].items()?);
    let at = index(&given[1], items.len().checked_sub(removed).ok_or(OUT_OF_RANGE)?)?;
    items.splice(at..at + removed, given.get(2).cloned());
    Ok(Datum::List(items.into()))
}

/// Gives an object's condition of this type. Each field that it lacks is empty, and so are all if there is none.
fn condition<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let field = |holder: &Datum<'a>, key: &str| holder.get(&Datum::text(key)).ok().flatten();
    let conditions =
        field(&given[0], "status").and_then(|status| field(&status, "conditions")).unwrap_or(Datum::Null);
    run.work(conditions.breadth())?;
    let wanted = given[1].as_str()?;
    let is_wanted = |item: &Datum<'a>| {
        field(item, "type").is_some_and(|name| name.as_str().is_ok_and(|name| name == wanted))
    };
    let found = conditions.items().into_iter().flatten().find(is_wanted).unwrap_or(Datum::Null);
    let entry = |key| (Datum::text(key), field(&found, key).unwrap_or(Datum::text("")));
    Ok(Datum::Map(["message", "reason", "status", "type"].map(entry).into()))
}
