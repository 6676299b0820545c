//! Prints a value as YAML that reads back the same, here and in kubectl.

use serde_json::Value;

/// Prints one document, which ends in a line break.
pub fn to_string(value: &Value) -> String {
    // Folded lines would make diffs and searches harder to read.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: 1 << 30 };
    // JSON is YAML too, so a value that the printer refuses is still not lost.
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{value}\n"))
}
