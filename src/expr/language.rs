//! The choice of syntax for a rule's or a library's templates and tests.

use super::compiler::Compiler;
use super::ir::{Expr, Take};
use super::syntax::{cel, handlebars, jsonpath};
use crate::yaml::{Node, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    /// Its tests and queries are JSONPath.
    #[default]
    Handlebars,
    Cel,
}

impl Language {
    pub const NAMES: &[&str] = &["handlebars", "cel"];

    /// Reads the key `language` of a `spec`, or of a template that has been linked into a rule.
    pub fn of(holder: Option<&Node>) -> Self {
        match holder.and_then(|holder| holder.get("language")?.as_str()) {
            Some("cel") => Self::Cel,
            _ => Self::Handlebars,
        }
    }

    /// Writes code as a whole value.
    pub fn embed(self, code: &str) -> String {
        match self {
            Self::Handlebars => format!("{{{{{code}}}}}"),
            Self::Cel => format!("${{{code}}}"),
        }
    }

    pub fn is_template(self, text: &str) -> bool {
        text.contains(if self == Self::Cel { "${" } else { "{{" })
    }

    /// Tells whether a text is a template in either language. A library may have another than its user.
    pub fn may_be_template(text: &str) -> bool {
        Self::Handlebars.is_template(text) || Self::Cel.is_template(text)
    }

    /// Tells whether the key of a map is a directive or a template.
    pub fn is_computed_key(key: &str) -> bool {
        key.starts_with('$') || Self::may_be_template(key)
    }
}

impl Compiler<'_> {
    pub fn template(&mut self, text: &str, span: Span) -> Option<Expr> {
        match self.context.language {
            Language::Handlebars => handlebars::template(self, text, span),
            Language::Cel => cel::template(self, text, span),
        }
    }

    pub fn test(&mut self, node: &Node) -> Option<Expr> {
        match self.context.language {
            Language::Handlebars => jsonpath::test(self, node),
            Language::Cel => cel::test(self, node),
        }
    }

    /// The result gives the list of all that the query finds, or in CEL perhaps the one value.
    pub fn query(&mut self, node: &Node) -> Option<Expr> {
        match self.context.language {
            Language::Handlebars => jsonpath::query(self, node).map(|read| read.taking(Take::All)),
            Language::Cel => cel::query(self, node),
        }
    }

    /// Returns this rule's spelling of a path as a whole value, for a cure.
    pub fn example(&self, path: &str) -> String {
        format!("write a template, such as \"{}\"", self.context.language.embed(path))
    }
}
