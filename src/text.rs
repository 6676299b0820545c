//! Turns the bytes of files and replies into text. Only a byte order mark chooses the encoding.

use std::borrow::Cow;

/// It says where the bytes are bad and never quotes them, since they may be a credential.
#[derive(Debug, thiserror::Error)]
#[error("is not valid {encoding} on line {line}")]
pub struct Malformed {
    encoding: &'static str,
    line: usize,
}

/// Reads UTF-8, or the UTF-16 that a byte order mark announces. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Malformed> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(Malformed { encoding: encoding.name(), line: before.matches('\n').count() + 1 });
    }
    Ok(text)
}

/// Reads as [`decode`] does, but puts U+FFFD in place of bad bytes. A health check must not fail
/// because the page that it fetches is binary.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
