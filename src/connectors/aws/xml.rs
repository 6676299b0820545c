//! AWS's XML replies as JSON. No schema is at hand, so every leaf is text.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// The parser and the conversion both recurse. Real replies stay under 20.
const MAX_DEPTH: usize = 64;

const LIST_ELEMENTS: [&str; 3] = ["item", "member", "entry"];

#[derive(Debug, thiserror::Error)]
pub enum XmlError {
    #[error("nests deeper than {MAX_DEPTH} elements")]
    TooDeep,
    #[error("is not well-formed XML")]
    Malformed,
    #[error(transparent)]
    NotText(#[from] crate::text::Malformed),
}

/// This is not `Debug`, because it may hold a session's keys.
#[derive(Default, PartialEq)]
pub struct Element {
    pub name: String,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub fn parse(bytes: &[u8]) -> Result<Self, XmlError> {
        let text = crate::text::decode(bytes)?;
        let text = text.trim_start();
        check_depth(text)?;
        // The default options refuse a DTD, and with it entity expansion.
        let document = roxmltree::Document::parse(text).map_err(|_| XmlError::Malformed)?;
        Ok(Self::from_node(document.root_element()))
    }

    fn from_node(node: roxmltree::Node<'_, '_>) -> Self {
        let children: Vec<_> =
            node.children().filter(|child| child.is_element()).map(Self::from_node).collect();
        let mut text: String =
            node.children().filter(|child| child.is_text()).filter_map(|child| child.text()).collect();
        // A line break with nothing else is indentation; a lone space can be a tag's value.
        if !children.is_empty() || (text.contains('\n') && text.trim().is_empty()) {
            text = String::new();
        }
        Self { name: node.tag_name().name().to_owned(), text, children }
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    pub fn text_of(&self, name: &str) -> Option<&str> {
        self.child(name).map(|child| child.text.trim()).filter(|text| !text.is_empty())
    }

    pub fn take(&mut self, name: &str) -> Option<Self> {
        let position = self.children.iter().position(|child| child.name == name)?;
        Some(self.children.remove(position))
    }

    /// Returns the children by name. A name that repeats gives a list.
    pub fn fields(self) -> Map<String, Value> {
        let mut groups = BTreeMap::<String, Vec<Value>>::new();
        for mut child in self.children {
            groups.entry(std::mem::take(&mut child.name)).or_default().push(child.into_json());
        }
        let field = |(name, values): (String, Vec<Value>)| match <[Value; 1]>::try_from(values) {
            Ok([value]) if LIST_ELEMENTS.contains(&name.as_str()) => (name, vec![value].into()),
            Ok([value]) => (name, value),
            Err(values) => (name, values.into()),
        };
        groups.into_iter().map(field).collect()
    }

    fn into_json(self) -> Value {
        if self.children.is_empty() {
            if self.text.is_empty() { Value::Null } else { self.text.into() }
        } else if self.children.iter().all(|child| LIST_ELEMENTS.contains(&child.name.as_str())) {
            self.children.into_iter().map(Self::into_json).collect()
        } else {
            self.fields().into()
        }
    }
}

/// Follows the nesting without recursion, before the parser can run out of stack.
fn check_depth(mut text: &str) -> Result<(), XmlError> {
    const OPAQUE: [(&str, &str); 3] = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];
    let mut depth = 0_usize;
    while let Some((_, markup)) = text.split_once('<') {
        if let Some((inside, end)) =
            OPAQUE.iter().find_map(|(start, end)| Some((markup.strip_prefix(start)?, end)))
        {
            text = inside.split_once(end).ok_or(XmlError::Malformed)?.1;
            continue;
        }
        let (tag, rest) = split_tag(markup).ok_or(XmlError::Malformed)?;
        text = rest;
        if tag.starts_with('/') {
            depth = depth.saturating_sub(1);
        } else if !tag.ends_with('/') {
            depth += 1;
        }
        if depth > MAX_DEPTH {
            return Err(XmlError::TooDeep);
        }
    }
    Ok(())
}

/// Splits at the first `>` outside an attribute's quotes.
fn split_tag(markup: &str) -> Option<(&str, &str)> {
    let mut quote = None;
    markup.split_once(|character| {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
        quote.is_none() && character == '>'
    })
}
