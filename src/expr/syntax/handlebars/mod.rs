//! Lowers one string of Handlebars.

mod parse;
mod reference;

use std::ops::Range;
use std::sync::Arc;

use handlebars::template::{self as parsed, BlockParam, HelperTemplate, Parameter, TemplateElement};

use super::all;
use crate::expr::analysis::names::{Binding, BindingKind};
use crate::expr::compiler::{Compiler, RAW_CURE};
use crate::expr::eval::run::Slot;
use crate::expr::helpers::{self, Helper};
use crate::expr::ir::{BlockKind, Expr, Piece, Truth};
use crate::expr::{Depth, Mention, Name, Outline, Returns, Root, Segment};
use crate::yaml::{Scalar, Span, suggest};

pub use parse::tags;

pub const BLOCKS: [&str; 4] = ["if", "unless", "each", "with"];

/// Exactly one `{{…}}` keeps its value's type, and anything else is text.
pub(in crate::expr) fn template(compiler: &mut Compiler, text: &str, span: Span) -> Option<Expr> {
    if !text.contains("{{") {
        return compiler.spend(text.len() / 64, span).map(|()| Expr::Text(vec![Piece::Raw(text.into())]));
    }
    let source = compiler.scalar(text, span);
    let (parsed, words) = parse::parse(compiler, &source)?;
    let mut pieces = Translator { compiler, source: &source, words: &words }.pieces(&parsed)?;
    trim_tail(&mut pieces, text);
    Some(match <[Piece; 1]>::try_from(pieces) {
        Ok([Piece::Insert(expr)]) => expr,
        Ok(only) => Expr::Text(only.into()),
        Err(pieces) if pieces.is_empty() => Expr::Text(vec![Piece::Raw(String::new())]),
        Err(pieces) => Expr::Text(pieces),
    })
}

/// The parser keeps the white space that ends a string, even after `~}}` or a block's end on a line of its own.
fn trim_tail(pieces: &mut Vec<Piece>, text: &str) {
    let body = text.trim_ascii_end();
    let tail = &text[body.len()..];
    let [.., before, Piece::Raw(last)] = pieces.as_mut_slice() else { return };
    let last_line = body.rsplit('\n').next().unwrap_or(body).trim_start();
    let stands_alone = matches!(before, Piece::Block { .. })
        && last_line.starts_with("{{/")
        && last_line.matches("{{").count() == 1;
    if last != tail {
        return;
    }
    if body.ends_with("~}}") {
        pieces.pop();
    } else if stands_alone {
        *last = tail.split_once('\n').map_or("", |(_, rest)| rest).to_owned();
    }
}

struct Translator<'a, 'c> {
    compiler: &'a mut Compiler<'c>,
    source: &'a Scalar<'a>,
    /// The parser gives no positions for names, so each is looked for among the words still to come.
    words: &'a [Range<usize>],
}

impl Translator<'_, '_> {
    fn find(&mut self, word: &str) -> Span {
        let is_it = |range: &Range<usize>| parse::spelt_out(&self.source.text[range.clone()]) == word;
        let Some(at) = self.words.iter().position(is_it) else { return self.source.span };
        let span = self.source.part(self.words[at].clone());
        self.words = &self.words[at + 1..];
        span
    }

    fn pieces(&mut self, template: &parsed::Template) -> Option<Vec<Piece>> {
        let elements = template.elements.iter().filter(|element| match element {
            TemplateElement::RawString(text) => !text.is_empty(),
            TemplateElement::Comment(_) => false,
            _ => true,
        });
        all(elements.map(|element| self.piece(element)))
    }

    fn piece(&mut self, element: &TemplateElement) -> Option<Piece> {
        if let TemplateElement::RawString(text) = element {
            return Some(Piece::Raw(text.clone()));
        }
        let opening = self.find("{{");
        match element {
            TemplateElement::Expression(tag) | TemplateElement::HtmlExpression(tag) => {
                self.tag(tag, false, false).map(Piece::Insert)
            }
            TemplateElement::HelperBlock(block) => self.block(block),
            _ => self.compiler.refuse(
                opening,
                "partials and decorators are not supported",
                "share text through `vars` or a YAML anchor",
            ),
        }
    }

    fn block(&mut self, block: &HelperTemplate) -> Option<Piece> {
        let name = block.name.as_name().unwrap_or_default();
        let span = self.find(name);
        let kind = match name {
            "if" | "unless" => BlockKind::If,
            "each" => BlockKind::Each,
            "with" => BlockKind::With,
            _ => {
                let help =
                    "the blocks are `#if`, `#unless`, `#each` and `#with`; test a helper with `{{#if (…)}}`";
                return self.compiler.refuse(span, format!("unknown block `#{name}`"), help);
            }
        };
        let ([subject], true) = (block.params.as_slice(), block.hash.is_empty()) else {
            let help = format!("put a helper in parentheses: `{{{{#{name} (helper a b)}}}}`");
            return self.compiler.refuse(span, format!("`#{name}` takes one argument"), help);
        };
        let subject = self.parameter(subject, kind != BlockKind::Each || block.inverse.is_some());
        let (names, source) =
            (self.block_names(block, kind, span), subject.as_ref().and_then(Expr::source).cloned());
        let subject = subject.map(|subject| match name {
            "if" => Expr::Truth(Truth::Template, subject.into()),
            "unless" => Expr::Not(Expr::Truth(Truth::Template, subject.into()).into()),
            _ => subject,
        });
        let (subject, source) = (subject.map(Arc::new), source.as_ref());
        let (outer, shadows, traced) = (self.compiler.bindings.len(), self.compiler.shadows, subject.clone());
        let binding = match kind {
            BlockKind::If => None,
            BlockKind::Each => Some(Binding::new(
                BindingKind::Each,
                names,
                source.map(|path| path.join(&[Segment::Any], span)),
            )),
            BlockKind::With => Some(Binding::new(BindingKind::With, names, source.cloned())),
        };
        if let Some(binding) = binding {
            let returns = if kind == BlockKind::Each { Returns::Element } else { Returns::Subject };
            let outline =
                || Outline::Call(returns, subject.iter().map(|subject| subject.outline()).collect());
            self.compiler.bind(
                binding.over(move |tracer| traced.iter().for_each(|subject| subject.trace(tracer))),
                outline,
            );
        }
        let body = block.template.as_ref().map_or(Some(Vec::new()), |body| self.pieces(body));
        self.compiler.bindings.truncate(outer);
        match kind {
            BlockKind::If => self.compiler.skim(source, Depth::Presence),
            BlockKind::Each if self.compiler.shadows == shadows => self.compiler.skim(source, Depth::Length),
            BlockKind::Each | BlockKind::With => {}
        }
        let otherwise = match &block.inverse {
            Some(otherwise) => Some(self.pieces(otherwise)?),
            None => None,
        };
        Some(Piece::Block { kind, subject: subject?, body: body?, otherwise })
    }

    fn block_names(&mut self, block: &HelperTemplate, kind: BlockKind, span: Span) -> Vec<(Name, Slot)> {
        let names = match &block.block_param {
            Some(BlockParam::Single(value)) => vec![(value, Slot::Value)],
            Some(BlockParam::Pair((value, key))) => vec![(value, Slot::Value), (key, Slot::Key)],
            _ => Vec::new(),
        };
        let declare = |(name, slot): (&Parameter, Slot)| {
            let text = name.as_name().unwrap_or_default();
            let name = Name::new(text, Some(self.find(text)));
            self.compiler.mention(|| Mention::Declaration(name.clone()));
            (name, slot)
        };
        let names: Vec<_> = names.into_iter().map(declare).collect();
        let allowed = match kind {
            BlockKind::Each => 2,
            BlockKind::With => 1,
            BlockKind::If => 0,
        };
        if names.len() > allowed {
            let help = "write `#each x as |value key|` or `#with x as |value|`";
            self.compiler.refuse::<()>(span, "too many names after `as`", help);
        }
        if let Some(name) = names.iter().map(|(name, _)| &name.text).find(|name| Root::of(name).is_global()) {
            self.compiler.refuse::<()>(span, format!("`{name}` is already a name"), "choose another");
        }
        names
    }

    fn parameter(&mut self, parameter: &Parameter, guarded: bool) -> Option<Expr> {
        match parameter {
            Parameter::Literal(value) => Some(Expr::Literal(value.clone())),
            Parameter::Subexpression(inner) => match inner.as_element() {
                TemplateElement::Expression(tag) => self.tag(tag, guarded, true),
                _ => parse::too_deep(self.compiler, self.source.span),
            },
            _ => {
                let written = parameter.as_name().unwrap_or_default();
                let span = self.find(written);
                reference::compile(self.compiler, written, span, guarded)
            }
        }
    }

    fn tag(&mut self, tag: &HelperTemplate, guarded: bool, is_inner: bool) -> Option<Expr> {
        let name = tag.name.as_name().unwrap_or_default();
        let helper = helpers::find(name);
        if tag.params.is_empty() && tag.hash.is_empty() {
            // `{{first}}` in a block is the subject's field, whatever helpers there are; `(list)` is a call.
            let is_field = !is_inner && self.compiler.bindings.iter().any(|binding| binding.names.is_empty());
            if helper.is_none() || is_field || self.compiler.origin(name).is_some() {
                return self.parameter(&tag.name, guarded);
            }
        }
        let span = self.find(name);
        let Some(helper) = helper else {
            let help = match name {
                _ if BLOCKS.contains(&name) => {
                    format!("a block is written `{{{{#{name} x}}}}…{{{{/{name}}}}}`")
                }
                _ => suggest(name, helpers::all().map(|helper| helper.name)).unwrap_or(RAW_CURE.to_owned()),
            };
            return self.compiler.refuse(span, format!("unknown helper `{name}`"), help);
        };
        self.call(helper, tag, span, guarded)
    }

    fn call(
        &mut self,
        helper: &'static Helper,
        tag: &HelperTemplate,
        span: Span,
        guarded: bool,
    ) -> Option<Expr> {
        let count = tag.params.len();
        let parameters = tag.params.iter().enumerate();
        let arguments =
            parameters.map(|(at, each)| self.parameter(each, guarded || helper.guards(at, count))).collect();
        if !tag.hash.is_empty() {
            return self.compiler.refuse(
                span,
                format!("`{}` takes no named arguments", helper.name),
                helper.cure(),
            );
        }
        Expr::call(self.compiler, helper, arguments, span)
    }
}
