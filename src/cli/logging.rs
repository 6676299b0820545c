//! Sets up the log.

use std::fmt;
use std::io::IsTerminal;

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::filter::{FilterExt, Targets, filter_fn};
use tracing_subscriber::fmt::format::{DefaultVisitor, FormatFields, Writer};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LogFlags {
    /// How log lines are written to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "KRULE_LOG")]
    log_level: LevelFilter,
}

impl LogFlags {
    pub fn install(&self) {
        // Libraries are never heard, at any level: they log request bodies, which can hold secrets.
        let ours = Targets::new().with_target("krule", self.log_level);
        let colour = std::io::stderr().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(colour).fmt_fields(TextFields).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        // Each line carries its own fields, so spans would only repeat them.
        _ = tracing_subscriber::registry()
            .with(lines.with_filter(ours.and(filter_fn(|metadata| metadata.is_event()))))
            .try_init();
    }
}

/// Puts a value of several lines, such as a rule's mistake, below its log line, where it can be read.
struct TextFields;

impl<'w> FormatFields<'w> for TextFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'w>, fields: R) -> fmt::Result {
        let mut sorter = Sorter { inline: DefaultVisitor::new(writer.by_ref(), true), below: Vec::new() };
        fields.record(&mut sorter);
        let Sorter { inline, below } = sorter;
        inline.finish()?;
        // Indented and without control characters, so that a parent's text cannot pass for a log line.
        let mut lines = below.iter().flat_map(|value| value.lines());
        lines.try_for_each(|line| write!(writer, "\n    {}", line.replace(char::is_control, " ")))
    }
}

struct Sorter<'w> {
    inline: DefaultVisitor<'w>,
    below: Vec<String>,
}

impl Visit for Sorter<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        if value.contains('\n') {
            self.below.push(value.into())
        } else {
            self.inline.record_str(field, value)
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.inline.record_debug(field, value);
    }
}
