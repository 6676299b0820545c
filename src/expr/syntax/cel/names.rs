//! Lowers a name with the fields and indexes that follow it, and settles what the name refers to.

use cel::IdedExpr;
use cel::common::ast::{Expr as Parsed, operators};

use super::{LITERAL_CURE, Translator, scan};
use crate::expr::analysis::names::BindingKind;
use crate::expr::eval::run::{Origin, Slot};
use crate::expr::ir::{Read, Take};
use crate::expr::term::{Chain, Ending, Link, Start, Term};
use crate::expr::{Depth, Flow, Path, Root, Segment};
use crate::yaml::Span;

const TYPES: [&str; 15] = [
    "bool",
    "int",
    "uint",
    "double",
    "string",
    "bytes",
    "list",
    "map",
    "null_type",
    "type",
    "optional_type",
    "google.protobuf.Timestamp",
    "google.protobuf.Duration",
    "net.IP",
    "net.CIDR",
];

/// Returns what a field or an index is taken from.
fn holder(parsed: &IdedExpr) -> Option<&IdedExpr> {
    match &parsed.expr {
        Parsed::Select(select) => Some(&select.operand),
        Parsed::Call(call)
            if [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT]
                .contains(&&*call.func_name) =>
        {
            call.args.first()
        }
        _ => None,
    }
}

pub(super) fn is_chain(parsed: &IdedExpr) -> bool {
    identifier(parsed).is_some() || holder(parsed).is_some()
}

pub(super) fn is_field(parsed: &IdedExpr) -> bool {
    holder(parsed).is_some()
}

pub(super) fn identifier(parsed: &IdedExpr) -> Option<&str> {
    if let Parsed::Ident(name) = &parsed.expr { Some(name) } else { None }
}

impl Translator<'_, '_> {
    pub(super) fn chain(&mut self, parsed: &IdedExpr, ending: Ending) -> Term {
        let mut nodes: Vec<&IdedExpr> = std::iter::successors(Some(parsed), |node| holder(node)).collect();
        let Some(first) = nodes.pop() else { return Term::Broken };
        let value = identifier(first).is_none().then(|| self.term(first));
        let links: Vec<Link> = nodes.iter().rev().map(|node| self.link(node)).collect();
        let segments: Vec<Segment> = links.iter().map(Link::segment).collect();
        let from = self.offset(if value.is_some() { nodes.last().unwrap_or(&first) } else { first });
        let span = self.span(from, self.end_of(parsed).saturating_sub(from));
        let start = match (value, identifier(first)) {
            (Some(value), _) => self.after_value(value, &segments, span),
            (_, name) => match self.after_name(Path::new(Root::of(name.unwrap_or_default()), segments, span))
            {
                Ok(start) => start,
                Err(other) => return other,
            },
        };
        let chain = Chain { start, links, ending: Ending::Value };
        if ending != Ending::Value {
            self.compiler.skim(chain.path(), Depth::Presence);
        }
        Term::Chain(Chain { ending, ..chain }.into())
    }

    fn link(&mut self, node: &IdedExpr) -> Link {
        match &node.expr {
            Parsed::Call(call) => Link {
                key: call.args.get(1).map_or(Term::Broken, |key| self.term(key)),
                is_optional: call.func_name != operators::INDEX,
            },
            Parsed::Select(select) => {
                Link { key: Term::Literal(select.field.as_str().into()), is_optional: false }
            }
            _ => Link { key: Term::Broken, is_optional: false },
        }
    }

    /// Returns where the text of a chain ends.
    fn end_of(&self, last: &IdedExpr) -> usize {
        let (code, start) = (self.source.text, self.offset(last));
        let name =
            code[start..].trim_start_matches(|letter: char| ".?".contains(letter) || letter.is_whitespace());
        let rest = match name.strip_prefix('`') {
            _ if name.starts_with('[') => {
                return scan::closing(code, start).map_or(code.len(), |end| end + 1);
            }
            Some(quoted) => quoted.split_once('`').map_or("", |(_, rest)| rest),
            None => name.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_'),
        };
        code.len() - rest.len()
    }

    /// An element that a filter has kept still has its place in a schema, so its fields are checked too.
    fn after_value(&mut self, value: Term, segments: &[Segment], span: Span) -> Start {
        let path = match segments {
            [Segment::Index(_) | Segment::Any, rest @ ..] => {
                value.elements().map(|path| path.join(rest, span))
            }
            _ => None,
        };
        self.compiler.reads.extend(path.clone());
        Start::Value(value, path)
    }

    /// Gives a whole term instead if the name is that of a type, or a mistake.
    fn after_name(&mut self, path: Path) -> Result<Start, Term> {
        let Some(origin) = self.compiler.origin(path.root.name()) else {
            let written = path.to_string();
            return Err(match TYPES.iter().find(|name| **name == written) {
                Some(name) => Term::Type(name),
                None => self.unknown(&path),
            });
        };
        self.compiler.mention_path(Some(origin), &path);
        self.compiler.read(origin, &path, |key| format!("['{key}']")).ok_or(Term::Broken)?;
        let (source, flows) = (self.compiler.source(origin, &path), self.compiler.flows(origin, &path));
        let (text, take) = (path.root.to_string(), Take::Field { guarded: false, shadow: None });
        let read = |start| Read { start, steps: Vec::new(), take, source, flows, text };
        Ok(match origin {
            Origin::Frame { up, slot } if up < self.loops => {
                Start::Variable { up, slot, keys: self.keys(up, slot, &path), read: read(None) }
            }
            Origin::Frame { up, slot } => {
                Start::Name(read(Some((Origin::Frame { up: up - self.loops, slot }, path))))
            }
            Origin::Scope => Start::Name(read(Some((origin, path)))),
        })
    }

    /// Returns the keys of the map that a lone variable may be going through.
    fn keys(&self, up: usize, slot: Slot, path: &Path) -> Option<Flow> {
        let binding = self.compiler.bindings.iter().rev().nth(up)?;
        let may_be_key = binding.kind == BindingKind::Each && binding.names.len() == 1 && slot == Slot::Value;
        let mut keys = binding.source.clone().filter(|_| may_be_key && path.segments.is_empty())?;
        *keys.segments.last_mut()? = Segment::KEYS;
        Some(Flow { path: Path { span: path.span, ..keys }, is_certain: true })
    }

    fn unknown(&mut self, path: &Path) -> Term {
        let help = match path.root.name() {
            "now" => {
                "a test can compare `now` with a time, as in `now > timestamp(x) + duration('1h')`, and inside `$once`, `now()` gives the time"
            }
            "schema" => "did you mean `parent`?",
            name if self.source.text.contains(&format!("-{name}")) => {
                "a hyphen subtracts, so a key that has one needs brackets, as in `data['my-key']`"
            }
            _ => {
                return self
                    .compiler
                    .unknown_root(path, &format!("; {LITERAL_CURE}"))
                    .unwrap_or(Term::Broken);
            }
        };
        self.compiler.mention_path(None, path);
        self.refuse(self.name_of(path), format!("unknown name `{}`", path.root), help)
    }

    fn name_of(&self, path: &Path) -> Span {
        Span { end: path.span.end.min(path.span.start + path.root.name().len()), ..path.span }
    }
}
