//! Turns the parser's tree into one whose names, helpers and patterns are all checked.

use handlebars::template::{self as parsed, BlockParam, HelperTemplate, Parameter, TemplateElement};

use super::{BlockKind, Expr, Piece, Template, reference, syntax};
use crate::expr::Root;
use crate::expr::compiler::{Binding, BindingKind, Compiler, Located, RAW_CURE};
use crate::expr::helpers::{self, Helper};
use crate::expr::run::Slot;
use crate::expr::{Depth, Segment};
use crate::yaml::{Span, suggest};

impl Template {
    /// Returns `None` if the text has mistakes, which the compiler then holds.
    pub fn compile(compiler: &mut Compiler, source: Located) -> Option<Template> {
        if !source.text.contains("{{") {
            return compiler
                .spend(source.text.len() / 64, source.span)
                .map(|()| Template::Fixed(source.text.to_owned()));
        }
        let spelt = syntax::spell_out_dots(source.text);
        let source = Located { text: &spelt, ..source };
        let parsed = syntax::parse(compiler, source)?;
        let mut pieces = Translator { compiler, source, cursor: 0 }.pieces(&parsed)?;
        trim_tail(&mut pieces, source.text);
        Some(match (pieces.pop(), pieces.is_empty()) {
            (None, _) => Template::Fixed(String::new()),
            (Some(Piece::Raw(text)), true) => Template::Fixed(text),
            (Some(Piece::Insert(expr)), true) => Template::Lone(expr),
            (Some(last), _) => Template::Text(pieces.into_iter().chain([last]).collect()),
        })
    }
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
    source: Located<'a>,
    /// The parser gives no positions for names, so each is searched for from here on.
    cursor: usize,
}

/// Collects the results, but goes on after a failure so that every mistake is reported.
fn all<T>(results: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    results.collect::<Vec<_>>().into_iter().collect()
}

impl Translator<'_, '_> {
    fn find(&mut self, word: &str) -> Span {
        let Some(at) = self.source.text[self.cursor..].find(word) else { return self.source.span };
        self.cursor += at + word.len();
        self.source.part(self.cursor - word.len(), word.len())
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
                self.tag(tag, false).map(Piece::Insert)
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
            "if" => BlockKind::If,
            "unless" => BlockKind::Unless,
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
        let names = self.block_names(block, kind, span);
        let source = subject.as_ref().and_then(Expr::source);
        let binding = match kind {
            BlockKind::If | BlockKind::Unless => None,
            BlockKind::Each => Some((BindingKind::Each, source.map(|path| path.join(&[Segment::Any], span)))),
            BlockKind::With => Some((BindingKind::With, source.cloned())),
        };
        let (outer, shadows) = (self.compiler.bindings.len(), self.compiler.shadows);
        self.compiler.bindings.extend(binding.map(|(kind, source)| Binding {
            kind,
            names,
            source,
            flows: None,
            is_read: false,
        }));
        let body = block.template.as_ref().map_or(Some(Vec::new()), |body| self.pieces(body));
        self.compiler.bindings.truncate(outer);
        match kind {
            BlockKind::If | BlockKind::Unless => self.compiler.skim(source, Depth::Presence),
            BlockKind::Each if self.compiler.shadows == shadows => self.compiler.skim(source, Depth::Length),
            BlockKind::Each | BlockKind::With => {}
        }
        let otherwise = match &block.inverse {
            Some(otherwise) => Some(self.pieces(otherwise)?),
            None => None,
        };
        Some(Piece::Block { kind, subject: subject?, body: body?, otherwise })
    }

    fn block_names(&mut self, block: &HelperTemplate, kind: BlockKind, span: Span) -> Vec<(String, Slot)> {
        let names = match &block.block_param {
            Some(BlockParam::Single(value)) => vec![(value, Slot::Value)],
            Some(BlockParam::Pair((value, key))) => vec![(value, Slot::Value), (key, Slot::Key)],
            _ => Vec::new(),
        };
        let names: Vec<_> =
            names.iter().map(|(name, slot)| (name.as_name().unwrap_or_default().to_owned(), *slot)).collect();
        let allowed = match kind {
            BlockKind::Each => 2,
            BlockKind::With => 1,
            BlockKind::If | BlockKind::Unless => 0,
        };
        if names.len() > allowed {
            let help = "write `#each x as |value key|` or `#with x as |value|`";
            self.compiler.refuse::<()>(span, "too many names after `as`", help);
        }
        if let Some((name, _)) = names.iter().find(|(name, _)| Root::of(name).is_global()) {
            self.compiler.refuse::<()>(span, format!("`{name}` is already a name"), "choose another");
        }
        names
    }

    fn parameter(&mut self, parameter: &Parameter, guarded: bool) -> Option<Expr> {
        match parameter {
            Parameter::Literal(value) => Some(Expr::Literal(value.clone())),
            Parameter::Subexpression(inner) => match inner.as_element() {
                TemplateElement::Expression(tag) => {
                    self.find("(");
                    self.tag(tag, guarded)
                }
                _ => syntax::too_deep(self.compiler, self.source),
            },
            _ => {
                let written = parameter.as_name().unwrap_or_default();
                let span = self.find(written);
                reference::compile(self.compiler, written, span, guarded).map(|read| Expr::Read(read.into()))
            }
        }
    }

    fn tag(&mut self, tag: &HelperTemplate, guarded: bool) -> Option<Expr> {
        let name = tag.name.as_name().unwrap_or_default();
        let helper = helpers::find(name);
        if tag.params.is_empty() && tag.hash.is_empty() {
            // `{{first}}` in a block is the subject's field, whatever helpers there are; `(list)` is a call.
            let is_field = !self.source.text[..self.cursor].ends_with('(')
                && self.compiler.bindings.iter().any(|binding| binding.names.is_empty());
            if helper.is_none() || is_field || self.compiler.origin(name).is_some() {
                return self.parameter(&tag.name, guarded);
            }
        }
        let span = self.find(name);
        let Some(helper) = helper else {
            let help = match name {
                "if" | "unless" | "each" | "with" => {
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
