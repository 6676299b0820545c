//! The functions that the `cel` crate supplies: conversions, strings, base64 and addresses.
//!
//! Its evaluator cannot be metered, and needs all its values at once. So only these functions are taken from it, with their
//! arguments copied. Its errors quote values, and are dropped.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelType, CelUInt,
};
use cel::common::value::{CowVal, Val};
use cel::{Env, extensions};

use super::Body::{Library, Own};
use super::{Function, Opaque, global, method, time};
use crate::expr::Returns::{Any, Boolean, Integer, Text, TextList};
use crate::expr::datum::{Datum, ELEMENT_BYTES, Outcome, Refusal};
use crate::expr::eval::run::Run;

pub(super) const BAD_INDEX: &str = "the index is out of range";
const BAD_ADDRESS: &str = "the text is not such an address";

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    method("text.charAt(index)", Text, Library(BAD_INDEX)),
    method("text.lowerAscii()", Text, Library("")),
    method("text.upperAscii()", Text, Library("")),
    method("text.trim()", Text, Library("")),
    method("text.substring(start, [end])", Text, Library(BAD_INDEX)),
    method("text.format(list)", Text, Library("the clauses do not fit the values")),
    method("text.replace(old, new, [limit])", Text, Own(|run, given| multiplying(run, "replace", given, given[2].as_str()?.len()))),
    method("text.split(separator, [limit])", TextList, Own(|run, given| multiplying(run, "split", given, ELEMENT_BYTES))),
    method("list.join([separator])", Text, Own(join)),
    global("strings.quote(text)", Text, Library("")),
    global("base64.encode(bytes)", Text, Library("")),
    global("base64.decode(text)", Any, Library("the text is not base64")),
    global("ip(text)", Any, Library(BAD_ADDRESS)),
    global("isIP(text)", Boolean, Library("")),
    global("ip.isCanonical(text)", Boolean, Library(BAD_ADDRESS)),
    method("ip.family()", Integer, Library("")),
    method("ip.isUnspecified()", Boolean, Library("")),
    method("ip.isLoopback()", Boolean, Library("")),
    method("ip.isGlobalUnicast()", Boolean, Library("")),
    method("ip.isLinkLocalMulticast()", Boolean, Library("")),
    method("ip.isLinkLocalUnicast()", Boolean, Library("")),
    global("cidr(text)", Any, Library(BAD_ADDRESS)),
    global("isCIDR(text)", Boolean, Library("")),
    method("cidr.containsIP(ip)", Boolean, Library(BAD_ADDRESS)),
    method("cidr.containsCIDR(cidr)", Boolean, Library(BAD_ADDRESS)),
    method("cidr.ip()", Any, Library("")),
    method("cidr.masked()", Any, Library("")),
    method("cidr.prefixLength()", Integer, Library("")),
];

static LIBRARY: LazyLock<Option<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    extensions::strings(&mut env)
        .and(extensions::encoders(&mut env))
        .and(extensions::network(&mut env))
        .ok()?;
    Some(env)
});

pub(super) fn call<'a>(
    run: &Run,
    name: &str,
    is_method: bool,
    given: &[Datum],
    cause: &'static str,
) -> Outcome<'a> {
    let arguments =
        given.iter().map(|datum| lend(run, datum).map(CowVal::Owned)).collect::<Result<Vec<_>, _>>()?;
    let function = LIBRARY.as_ref().and_then(|env| env.function(name)?.find_overload(is_method, &arguments));
    let result = function.ok_or(Refusal::Types)?(arguments).map_err(|_| Refusal::Value(cause))?;
    take(&*result).ok_or(Refusal::Types)
}

/// Runs a function that makes so many `bytes` for each place where it finds its second argument.
fn multiplying<'a>(run: &Run, name: &str, given: &[Datum], bytes: usize) -> Outcome<'a> {
    let found = given[0].as_str()?.matches(given[1].as_str()?).count();
    run.work(found)?;
    run.afford(found.saturating_mul(bytes))?;
    call(run, name, true, given, "")
}

fn join<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    run.afford(given[0].breadth().saturating_mul(given.get(1).map_or(Ok(""), Datum::as_str)?.len()))?;
    call(run, "join", true, given, "each element must be a string")
}

fn lend<'v>(run: &Run, datum: &Datum) -> Result<Box<dyn Val + 'v>, Refusal> {
    let text = |text: String| run.make(text.len()).map(|()| Box::new(CelString::from(text)));
    run.work(2)?;
    Ok(match datum {
        Datum::Null => Box::new(CelNull),
        Datum::Bool(flag) => Box::new(CelBool::from(*flag)),
        Datum::Int(number) => Box::new(CelInt::from(*number)),
        Datum::Uint(number) => Box::new(CelUInt::from(*number)),
        Datum::Double(number) => Box::new(CelDouble::from(*number)),
        Datum::Text(found) => text(found.to_string())?,
        Datum::Time(moment) => text(time::to_rfc3339(*moment))?,
        Datum::Duration(length) => text(time::to_seconds(*length))?,
        Datum::Bytes(bytes) => run.make(bytes.len()).map(|()| Box::new(CelBytes::from(bytes.to_vec())))?,
        Datum::Type(name) => Box::new(CelType::new_static(name)),
        Datum::Opaque(opaque) if let Opaque::Address(address) = &**opaque => address.clone_as_boxed(),
        Datum::Opaque(_) | Datum::Optional(_) | Datum::Omitted => return Err(Refusal::Types),
        list if list.is_list() => {
            run.make(list.breadth() * ELEMENT_BYTES)?;
            Box::new(CelList::from(
                list.items()?.map(|item| lend(run, &item)).collect::<Result<Vec<_>, _>>()?,
            ))
        }
        map => {
            run.make(map.breadth() * ELEMENT_BYTES * 2)?;
            let entry = |(key, value)| {
                let key = CelMapKey::try_from(lend(run, &key)?).map_err(|_| Refusal::Types)?;
                Ok::<_, Refusal>((key, lend(run, &value)?))
            };
            Box::new(CelMap::from(map.entries()?.map(entry).collect::<Result<HashMap<_, _>, _>>()?))
        }
    })
}

fn take<'a>(value: &(dyn Val + 'static)) -> Option<Datum<'a>> {
    Some(match value.get_type().name() {
        "bool" => Datum::Bool(*value.downcast_ref::<CelBool>()?.inner()),
        "int" => Datum::Int(*value.downcast_ref::<CelInt>()?.inner()),
        "uint" => Datum::Uint(*value.downcast_ref::<CelUInt>()?.inner()),
        "double" => Datum::Double(*value.downcast_ref::<CelDouble>()?.inner()),
        "string" => Datum::text(value.downcast_ref::<CelString>()?.inner()),
        "bytes" => Datum::Bytes(value.downcast_ref::<CelBytes>()?.inner().into()),
        "list" => Datum::List(
            value.downcast_ref::<CelList>()?.iter().map(|item| take(&**item)).collect::<Option<_>>()?,
        ),
        _ => Datum::Opaque(Rc::new(Opaque::Address(value.clone_as_boxed()))),
    })
}
