//! A mistake in a file: where it is, what is wrong and how to cure it.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::{Source, Span};

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Diagnostic { span, message: message.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Diagnostic { help: Some(help.into()), ..self }
    }

    /// Draws the mistake under its line, with no final line break.
    pub fn render(&self, source: &Source, colour: bool) -> String {
        let text = &source.text;
        let start = text.floor_char_boundary(self.span.start.min(text.trim_end().len()));
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |at| start + at);
        // A map can span pages, and its first line is enough to find it.
        let end = text.floor_char_boundary(self.span.end.clamp(start, line_end));
        let snippet = Snippet::source(&text[line_start..line_end])
            .line_start(source.line_col(start).0)
            .path(source.name.as_str())
            .annotation(AnnotationKind::Primary.span(start - line_start..end - line_start));
        let mut report = Level::ERROR.primary_title(self.message.as_str()).element(snippet);
        if let Some(help) = &self.help {
            report = report.element(Level::HELP.message(help.as_str()));
        }
        // Text pasted from a web page has these, and a parser often stumbles only on the line after.
        let recent = text[..line_end].rsplit('\n').take(2).position(|line| line.contains('\u{a0}'));
        if let Some(back) = recent {
            let line = source.line_col(start).0.saturating_sub(back);
            let note = format!("line {line} has a no-break space (U+00A0), which does not count as a space");
            report = report.element(Level::NOTE.message(note));
        }
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[report]).to_string()
    }
}

/// Suggests "did you mean `x`?" if a known word is close enough to be what was meant.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // The work grows with the square of the length, and nobody types a longer name.
    const LONGEST: usize = 100;
    if word.len() > LONGEST {
        return None;
    }
    let lower = word.to_lowercase();
    let tolerance = (word.len() / 3).max(1);
    known
        .into_iter()
        .filter(|name| *name != word && name.len().abs_diff(word.len()) <= tolerance)
        .map(|name| (strsim::osa_distance(&lower, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= tolerance && *distance < word.len())
        .min()
        .map(|(_, name)| format!("did you mean `{name}`?"))
}
