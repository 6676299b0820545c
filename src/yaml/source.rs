//! A file's text, decoded the same way however an editor saved it, and positions in it.

use std::sync::Arc;

/// The largest file that is read.
pub const MAX_FILE_BYTES: usize = 32 << 20;

/// A range of bytes in [`Source::text`], or in one of several [`Files`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Reads UTF-8, or UTF-16 with a byte order mark. Drops the marks and turns every line end into `\n`.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Source, String> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(format!("{name} is larger than {} MiB; split it", MAX_FILE_BYTES >> 20));
        }
        let text = crate::text::decode(bytes).map_err(|cause| format!("{name} {cause}; save it as UTF-8"))?;
        if text.contains('\0') {
            return Err(format!(
                "{name} holds a NUL byte, so it is binary, UTF-32, or UTF-16 with no byte order mark; save it as UTF-8"
            ));
        }
        // Files joined with `cat` keep their marks, each at the start of a line.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Ok(Source { name: name.to_owned(), text: text.replace("\n\u{feff}", "\n") })
    }

    /// The line and the column (in characters) of a byte offset, both counted from 1.
    pub fn line_col(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }
}

/// Files that are laid end to end, so that a span tells which of them it is in. Spans in the first stay as they are.
#[derive(Clone, Default)]
pub struct Files(Vec<(usize, Arc<Source>)>);

impl Files {
    pub fn of(first: &Arc<Source>) -> Self {
        Self(vec![(0, first.clone())])
    }

    /// Returns how far spans in this file are moved. The first file gets a second place, which tells its two uses apart.
    pub fn add(&mut self, source: &Arc<Source>) -> usize {
        if let Some((offset, _)) = self.added().iter().find(|(_, known)| Arc::ptr_eq(known, source)) {
            return *offset;
        }
        let offset = self.0.last().map_or(0, |(offset, last)| offset + last.text.len() + 1);
        self.0.push((offset, source.clone()));
        offset
    }

    pub fn added(&self) -> &[(usize, Arc<Source>)] {
        self.0.get(1..).unwrap_or_default()
    }

    /// Returns the file that a span is in, and the span's place in that file alone.
    pub fn locate(&self, span: Span) -> Option<(&Arc<Source>, Span)> {
        let (offset, source) = self.0.iter().rfind(|(offset, _)| *offset <= span.start)?;
        Some((source, Span { start: span.start - offset, end: span.end.saturating_sub(*offset) }))
    }

    pub fn written(&self, span: Span) -> &str {
        self.locate(span).and_then(|(source, span)| source.text.get(span.start..span.end)).unwrap_or_default()
    }
}
