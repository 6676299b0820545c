//! Regular expressions for helpers and tests, charged for what they can cost before they run.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind, Look};
use serde_json::Value;

use super::compiler::Compiler;
use super::eval::run::{Run, Stop};
use crate::yaml::Span;

/// The longest regular expression, in bytes.
const MAX_PATTERN_BYTES: usize = 4096;
/// The most memory that one compiled expression may take.
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// The work of compiling the least of expressions, and that of each byte and each range of characters in one.
const COMPILE_WORK: (usize, usize, usize) = (2000, 50, 20);
/// The same in the units of [a file's budget](super::budget): the least, each class that ignores case, and each range.
const LOAD_UNITS: (usize, usize, usize) = (200, 10_000, 2);
/// To ignore case, the parser goes through every character of a class, which may be all of Unicode.
const FOLDING_WORK: usize = 400_000;
/// At worst, a search tries every position of the pattern on every byte. This many tries are one unit of work.
const TRIES_PER_WORK: usize = 8;
/// Patterns from data are kept until they have this many ranges together, or are this many.
const MAX_KEPT: (usize, usize) = (200_000, 64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Helper,
    /// CEL's functions and a schema's `pattern` have Go's syntax.
    Go,
    /// JSONPath's `search`.
    Search,
    /// JSONPath's `match`, which must cover the whole text.
    Match,
}

#[derive(Debug)]
pub(super) struct Pattern {
    regex: Regex,
    size: Size,
    /// A search reads no further than this.
    reach: usize,
}

/// How large an expression is once its repeats are written out.
#[derive(Clone, Copy, Debug, Default)]
struct Size {
    positions: usize,
    ranges: usize,
    /// It has an optional part with no bound, so a search may read far past the match that it then gives.
    overshoots: bool,
}

impl Pattern {
    /// Pays for one search of this text.
    pub fn for_search(&self, run: &Run, text: &str) -> Result<&Regex, Stop> {
        // Each try copies the places of all groups.
        let tries = self.size.positions.saturating_mul(1 + self.regex.captures_len() / 16);
        run.work(tries.saturating_mul(text.len().min(self.reach)) / TRIES_PER_WORK)?;
        Ok(&self.regex)
    }

    /// Pays for finding every match, which can take a search of all the rest for each.
    pub fn for_all_matches(&self, run: &Run, text: &str) -> Result<&Regex, Stop> {
        let regex = self.for_search(run, text)?;
        if self.size.overshoots {
            regex
                .find_iter(text)
                .try_for_each(|found| self.for_search(run, &text[found.end()..]).map(|_| ()))?;
        }
        Ok(regex)
    }
}

/// Compiles a pattern that is written in the rule.
pub(super) fn literal(
    compiler: &mut Compiler,
    pattern: &Value,
    dialect: Dialect,
    span: Span,
) -> Option<Arc<Pattern>> {
    let parsed = match pattern.as_str() {
        Some(text) => parse_at_load(text, dialect, |units| compiler.spend(units, span))?,
        None => Err("it must be text".to_owned()),
    };
    match parsed.and_then(Parsed::compile) {
        Ok(pattern) => Some(pattern),
        Err(cause) => compiler.refuse(span, "invalid regular expression", cause),
    }
}

/// Charges a file's budget before each of the two costly stages.
fn parse_at_load(
    text: &str,
    dialect: Dialect,
    spend: impl Fn(usize) -> Option<()>,
) -> Option<Result<Parsed, String>> {
    let (least, per_fold, per_range) = LOAD_UNITS;
    spend(least + text.len() + folded_classes(text) * per_fold)?;
    let parsed = parse(text, dialect);
    spend(parsed.as_ref().map_or(0, |parsed| parsed.size.ranges.min(MAX_KEPT.0) * per_range))?;
    Some(parsed)
}

/// Tells whether a schema's `pattern` is valid. One that is too long to compile here is left to the API server.
pub fn is_schema_pattern(text: &str, spend: impl Fn(usize) -> Option<()>) -> Option<bool> {
    Some(text.len() > MAX_PATTERN_BYTES || parse_at_load(text, Dialect::Go, spend)?.is_ok())
}

/// Matches a text against a schema's `pattern`. It returns `None` if the pattern does not compile.
pub fn matches_schema_pattern(pattern: &str, text: &str) -> Option<bool> {
    Some(cached(pattern, Dialect::Go, |_| Ok(())).ok()??.regex.is_match(text))
}

struct Kept {
    text: String,
    dialect: Dialect,
    pattern: Option<Arc<Pattern>>,
}

/// Compiles a pattern that comes from data, unless it is among the latest. The cause of a failure would quote it,
/// so none is given.
pub(super) fn computed(run: &Run, pattern: &Value, dialect: Dialect) -> Result<Option<Arc<Pattern>>, Stop> {
    pattern.as_str().map_or(Ok(None), |text| cached(text, dialect, |units| run.work(units)))
}

fn cached(
    text: &str,
    dialect: Dialect,
    work: impl Fn(usize) -> Result<(), Stop>,
) -> Result<Option<Arc<Pattern>>, Stop> {
    static KEPT: Mutex<VecDeque<Kept>> = Mutex::new(VecDeque::new());
    if text.len() > MAX_PATTERN_BYTES {
        return Ok(None);
    }
    work(MAX_KEPT.1 / 4)?;
    if let Some(kept) = KEPT.lock().iter().find(|kept| kept.dialect == dialect && kept.text == text) {
        return Ok(kept.pattern.clone());
    }
    let (least, per_byte, per_range) = COMPILE_WORK;
    work(least + text.len() * per_byte + folded_classes(text) * FOLDING_WORK)?;
    let parsed = parse(text, dialect).ok();
    // The compiler gives up at its limit of memory.
    work(parsed.as_ref().map_or(0, |parsed| parsed.size.ranges.min(MAX_KEPT.0) * per_range))?;
    let pattern = parsed.and_then(|parsed| parsed.compile().ok());
    let mut kept = KEPT.lock();
    let ranges = |kept: &Kept| kept.pattern.as_ref().map_or(0, |pattern| pattern.size.ranges);
    kept.push_front(Kept { text: text.into(), dialect, pattern: pattern.clone() });
    while kept.len() > MAX_KEPT.1 || kept.iter().skip(1).map(ranges).sum::<usize>() > MAX_KEPT.0 {
        kept.pop_back();
    }
    Ok(pattern)
}

fn folded_classes(text: &str) -> usize {
    static IGNORES_CASE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\(\?[a-zA-Z]*i").ok());
    let classes =
        ["[", "\\p", "\\P", "\\D", "\\S", "\\W"].iter().map(|opening| text.matches(opening).count()).sum();
    if text.contains("(?") && IGNORES_CASE.as_ref().is_none_or(|flag| flag.is_match(text)) {
        classes
    } else {
        0
    }
}

struct Parsed {
    text: String,
    size: Size,
    reach: usize,
}

fn last_line(error: impl ToString) -> String {
    error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

fn parse(pattern: &str, dialect: Dialect) -> Result<Parsed, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let text = match dialect {
        Dialect::Helper => Cow::Borrowed(pattern),
        Dialect::Go => super::go_pattern::respell(pattern).into(),
        Dialect::Search | Dialect::Match => rfc_dots(pattern).into(),
    };
    // It is parsed alone, because the anchoring group would make `a)(b` valid.
    let tree = regex_syntax::parse(&text).map_err(last_line)?;
    let is_anchored = dialect == Dialect::Match || tree.properties().look_set_prefix().contains(Look::Start);
    Ok(Parsed {
        text: if dialect == Dialect::Match { format!("^(?:{text})$") } else { text.into() },
        size: measure(&tree),
        reach: tree.properties().maximum_len().filter(|_| is_anchored).unwrap_or(usize::MAX),
    })
}

impl Parsed {
    fn compile(self) -> Result<Arc<Pattern>, String> {
        let regex =
            RegexBuilder::new(&self.text).size_limit(MAX_COMPILED_BYTES).build().map_err(last_line)?;
        Ok(Arc::new(Pattern { regex, size: self.size, reach: self.reach }))
    }
}

/// The parser bounds the depth of the tree.
fn measure(tree: &Hir) -> Size {
    let leaf = |positions, ranges| Size { positions, ranges, overshoots: false };
    let is_unbounded = |part: &Hir| part.properties().maximum_len().is_none();
    let sum = |parts: &[Hir]| {
        parts.iter().map(measure).fold(Size::default(), |sum, part| Size {
            positions: sum.positions.saturating_add(part.positions),
            ranges: sum.ranges.saturating_add(part.ranges),
            overshoots: sum.overshoots || part.overshoots,
        })
    };
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) => leaf(1, 1),
        HirKind::Literal(bytes) => leaf(bytes.0.len(), bytes.0.len()),
        HirKind::Class(Class::Unicode(class)) => leaf(1, class.ranges().len()),
        HirKind::Class(Class::Bytes(class)) => leaf(1, class.ranges().len()),
        HirKind::Capture(group) => measure(&group.sub),
        HirKind::Concat(parts) => sum(parts),
        HirKind::Alternation(parts) => Size { overshoots: parts.iter().any(is_unbounded), ..sum(parts) },
        HirKind::Repetition(repeat) => {
            let (one, times) = (measure(&repeat.sub), repeat.max.unwrap_or(repeat.min).max(1) as usize);
            let [positions, ranges] = [one.positions, one.ranges].map(|count| count.saturating_mul(times));
            Size { positions, ranges, overshoots: is_unbounded(&repeat.sub) }
        }
    }
}

/// In JSONPath a dot matches neither `\n` nor `\r`.
fn rfc_dots(pattern: &str) -> String {
    let (mut escaped, mut in_class) = (false, false);
    let mut translated = String::new();
    for letter in pattern.chars() {
        match letter {
            '.' if !escaped && !in_class => translated.push_str("[^\\n\\r]"),
            _ => translated.push(letter),
        }
        if !escaped && matches!(letter, '[' | ']') {
            in_class = letter == '[';
        }
        escaped = !escaped && letter == '\\';
    }
    translated
}
