//! Lowers what the parser gives as a call: operators, macros, functions and helpers.

use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr as Parsed, LiteralValue, operators};

use super::Translator;
use super::names::{identifier, is_chain, is_field};
use crate::expr::analysis::names::{Binding, BindingKind};
use crate::expr::eval::run::Slot;
use crate::expr::functions::{self, Function};
use crate::expr::ir::{Expr, Operator};
use crate::expr::pattern::{self, Dialect};
use crate::expr::term::{Ending, Loop, LoopKind, Term};
use crate::expr::{Depth, Mention, Name, Outline, Path, Returns, Root, helpers};
use crate::yaml::{Span, suggest};

/// These are the methods that do not simply evaluate their arguments, as they are called.
pub const MACROS: [&str; 14] = [
    "all(x, test)",
    "exists(x, test)",
    "exists_one(x, test)",
    "existsOne(key, value, test)",
    "filter(x, test)",
    "map(x, [test], result)",
    "sortBy(x, key)",
    "transformList(key, value, [test], result)",
    "transformMap(key, value, [test], result)",
    "transformMapEntry(key, value, [test], entries)",
    "optMap(x, result)",
    "optFlatMap(x, optional)",
    "or(optional)",
    "orValue(value)",
];

/// Returns a macro's kind, and how many variables it binds.
fn loop_of(name: &str, arguments: usize) -> Option<(LoopKind, usize)> {
    Some(match (name, arguments) {
        ("all", 2 | 3) => (LoopKind::All, arguments - 1),
        ("exists", 2 | 3) => (LoopKind::Exists, arguments - 1),
        ("exists_one" | "existsOne", 2 | 3) => (LoopKind::ExistsOne, arguments - 1),
        ("filter", 2) => (LoopKind::Filter, 1),
        ("map", 2 | 3) => (LoopKind::ToList, 1),
        ("sortBy", 2) => (LoopKind::SortBy, 1),
        ("transformList", 3 | 4) => (LoopKind::ToList, 2),
        ("transformMap", 3 | 4) => (LoopKind::ToMap, 2),
        ("transformMapEntry", 3 | 4) => (LoopKind::ToEntries, 2),
        ("optMap", 2) => (LoopKind::OptionalMap, 1),
        ("optFlatMap", 2) => (LoopKind::OptionalFlatMap, 1),
        _ => return None,
    })
}

/// Tells whether a method that has so many arguments gives names to the last of them.
pub fn binds_variables(method: &str, arguments: usize) -> bool {
    (method, arguments) == ("bind", 3) || loop_of(method, arguments).is_some()
}

/// Returns a comparison, and the one that holds with its sides swapped.
fn comparison(name: &str) -> Option<[Operator; 2]> {
    Some(match name {
        operators::EQUALS => [Operator::Equal; 2],
        operators::NOT_EQUALS => [Operator::Unequal; 2],
        operators::LESS => [Operator::Less, Operator::Greater],
        operators::LESS_EQUALS => [Operator::LessOrEqual, Operator::GreaterOrEqual],
        operators::GREATER => [Operator::Greater, Operator::Less],
        operators::GREATER_EQUALS => [Operator::GreaterOrEqual, Operator::LessOrEqual],
        _ => return None,
    })
}

fn is_optional(term: &Term) -> bool {
    matches!(term, Term::Chain(chain) if chain.ending != Ending::Presence && chain.links.iter().any(|link| link.is_optional))
}

fn is_plain(term: &Term) -> bool {
    match term {
        Term::Literal(value) => !value.is_null(),
        Term::List(items) => items.iter().any(|item| is_plain(&item.value)),
        _ => false,
    }
}

impl Translator<'_, '_> {
    pub(super) fn call(&mut self, parsed: &IdedExpr, call: &CallExpr) -> Term {
        let (name, target, arguments) =
            (call.func_name.as_str(), call.target.as_deref(), call.args.as_slice());
        self.compiler
            .context
            .divides
            .inspect(|divides| divides.update(|was| was || name == operators::DIVIDE));
        match (name, target, arguments) {
            (operators::LOGICAL_AND | operators::LOGICAL_OR, _, [left, right]) => Term::Logic {
                decisive: name == operators::LOGICAL_OR,
                operands: [self.term(left), self.term(right)].into(),
            },
            (operators::CONDITIONAL, _, [test, then, otherwise]) => {
                Term::Conditional([self.term(test), self.term(then), self.term(otherwise)].into())
            }
            (_, _, [left, right]) if let Some(operators) = comparison(name) => {
                self.compare(parsed, operators, left, right)
            }
            ("has", None, [field]) if is_field(field) => self.chain(field, Ending::Presence),
            ("or" | "orValue", Some(target), [other]) => Term::Fallback {
                unwraps: name == "orValue",
                operands: [self.term(target), self.term(other)].into(),
            },
            ("bind", Some(target), [variable, value, body]) if identifier(target) == Some("cel") => {
                self.repeat(LoopKind::Bind, value, std::slice::from_ref(variable), std::slice::from_ref(body))
            }
            (_, Some(target), _) if let Some((kind, count)) = loop_of(name, arguments.len()) => {
                self.repeat(kind, target, &arguments[..count], &arguments[count..])
            }
            _ => self.function(parsed, call),
        }
    }

    fn compare(
        &mut self,
        parsed: &IdedExpr,
        [operator, mirrored]: [Operator; 2],
        left: &IdedExpr,
        right: &IdedExpr,
    ) -> Term {
        for (clock, operator, time) in [(left, operator, right), (right, mirrored, left)] {
            if self.is_test && identifier(clock) == Some("now") && self.compiler.origin("now").is_none() {
                self.compiler.reads.push(Path::new(Root::Now, Vec::new(), self.span(self.offset(clock), 3)));
                return Term::Clock(operator, self.term(time).into());
            }
        }
        let is_null = |side: &IdedExpr| matches!(side.expr, Parsed::Literal(LiteralValue::Null));
        let operands =
            [(left, right), (right, left)].map(|(side, other)| match is_null(other) && is_chain(side) {
                true => self.chain(side, Ending::Nullable),
                false => self.term(side),
            });
        let span = self.span(
            self.offset(parsed),
            if matches!(operator, Operator::Less | Operator::Greater) { 1 } else { 2 },
        );
        if matches!(operator, Operator::Equal | Operator::Unequal)
            && operands.iter().any(is_optional)
            && operands.iter().any(is_plain)
        {
            return self.refuse_optional(span);
        }
        self.compiler.pitfalls.comparisons.push((span, operands.each_ref().map(Term::outline)));
        Term::Compare(operator, operands.into())
    }

    fn refuse_optional(&mut self, span: Span) -> Term {
        self.refuse(span, "an optional never equals a plain value", "add `.orValue(…)` to the optional")
    }

    /// `rest` is the body, perhaps after a filter.
    fn repeat(
        &mut self,
        kind: LoopKind,
        subject: &IdedExpr,
        variables: &[IdedExpr],
        rest: &[IdedExpr],
    ) -> Term {
        let subject = Arc::new(self.term(subject));
        let slots = if variables.len() == 2 { &[Slot::Key, Slot::Value][..] } else { &[Slot::Value] };
        let mut names = Vec::new();
        for (variable, slot) in variables.iter().zip(slots) {
            let span = self.span(self.offset(variable), identifier(variable).map_or(1, str::len));
            let Some(text) = identifier(variable) else {
                return self.refuse(
                    span,
                    "this is not a name",
                    "name the macro's variable, as in `list.map(x, x + 1)`",
                );
            };
            let name = Name::new(text, Some(span));
            self.compiler.mention(|| Mention::Declaration(name.clone()));
            names.push((name, *slot));
        }
        let (binding, returns) = match kind.iterates() {
            true => (Binding::new(BindingKind::Each, names, subject.elements()), Returns::Element),
            false => (Binding::new(BindingKind::With, names, subject.source().cloned()), Returns::Subject),
        };
        let (traced, known) = (subject.clone(), binding.source.clone());
        let outline = || known.map_or_else(|| Outline::Call(returns, vec![subject.outline()]), Outline::Path);
        self.compiler.bind(binding.over(move |tracer| traced.trace(tracer)), outline);
        self.loops += 1;
        let mut rest: Vec<Term> = rest.iter().map(|part| self.term(part)).collect();
        self.loops -= 1;
        self.compiler.bindings.pop();
        // What the body reads of an element has a path of its own. These others keep the elements themselves.
        if kind.iterates() && !matches!(kind, LoopKind::Filter | LoopKind::SortBy) {
            self.compiler.skim(subject.source(), Depth::Length);
        }
        let body = rest.pop().unwrap_or(Term::Broken);
        Term::Loop(Loop { kind, subject, has_pair: variables.len() == 2, filter: rest.pop(), body }.into())
    }

    fn function(&mut self, parsed: &IdedExpr, call: &CallExpr) -> Term {
        let (name, count) = (call.func_name.as_str(), call.args.len());
        let end = self.source.text[..self.offset(parsed)].trim_end().len();
        let span =
            self.span(self.source.text.floor_char_boundary(end.saturating_sub(name.len())), name.len());
        let namespace = call.target.as_deref().and_then(identifier);
        let qualified =
            namespace.and_then(|namespace| functions::find(&format!("{namespace}.{name}"), false));
        let target = call.target.as_deref().filter(|_| qualified.is_none());
        let function = qualified.or_else(|| functions::find(name, target.is_some()));
        // A library's name is not a variable, so a misspelt function of it is one mistake.
        let is_library = |word: &str| {
            functions::all().any(|known| !known.is_method && known.name().starts_with(&format!("{word}.")))
        };
        if let Some(namespace) = namespace
            .filter(|word| qualified.is_none() && self.compiler.origin(word).is_none() && is_library(word))
        {
            return self.unknown_function(&format!("{namespace}.{name}"), false, span);
        }
        let arguments: Vec<Term> = target.into_iter().chain(&call.args).map(|each| self.term(each)).collect();
        match (function, helpers::find(name).filter(|_| target.is_none())) {
            (Some(function), _) if function.takes(count) => self.apply(function, arguments, span),
            (Some(function), _) => {
                let message = format!("`{}` cannot take {count} arguments", function.name());
                self.refuse(span, message, format!("write `{}`", function.usage))
            }
            (None, Some(helper)) => {
                let arguments = arguments.into_iter().map(|term| Some(Expr::typed(term))).collect();
                match Expr::call(self.compiler, helper, arguments, span) {
                    Some(Expr::Call(call)) => Term::Helper(call),
                    _ => Term::Broken,
                }
            }
            (None, None) => self.unknown_function(name, target.is_some(), span),
        }
    }

    fn apply(&mut self, function: &'static Function, arguments: Vec<Term>, span: Span) -> Term {
        if function.usage.ends_with(')') {
            self.compiler.mention(|| Mention::Function(span, function.usage));
        }
        if let ("in", [element, list]) = (function.name(), arguments.as_slice())
            && is_optional(element)
            && is_plain(list)
        {
            return self.refuse_optional(span);
        }
        if let ("size", [subject]) = (function.name(), arguments.as_slice()) {
            self.compiler.skim(subject.source(), Depth::Length);
        }
        let pattern = match arguments.get(1) {
            Some(Term::Literal(text)) if function.has_pattern() => {
                match pattern::literal(self.compiler, text, Dialect::Go, span) {
                    None => return Term::Broken,
                    compiled => compiled,
                }
            }
            _ => None,
        };
        Term::Apply { function, arguments, pattern }
    }

    fn unknown_function(&mut self, name: &str, is_method: bool, span: Span) -> Term {
        let own = functions::all().filter(|known| known.is_method == is_method).map(Function::name);
        let macros = MACROS.iter().filter(|_| is_method).filter_map(|usage| usage.split('(').next());
        let helpers = helpers::all().filter(|_| !is_method).map(|helper| helper.name);
        let usage = MACROS
            .iter()
            .find(|usage| usage.split('(').next() == Some(name))
            .map(|usage| format!("x.{usage}"));
        let help = match (usage, functions::find(name, !is_method)) {
            _ if name == "has" => "write `has(x.field)`".into(),
            (Some(usage), _) => format!("write `{usage}`"),
            (_, Some(other)) => format!("write `{}`", other.usage),
            _ if helpers::find(name).is_some() => {
                format!("a helper takes its subject as its first argument: `{name}(x, …)`")
            }
            _ => suggest(name, own.chain(macros).chain(helpers))
                .unwrap_or("the functions are listed in docs/cel.md".into()),
        };
        self.refuse(span, format!("unknown function `{name}`"), help)
    }
}
