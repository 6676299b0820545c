//! A file's text, decoded the same way however an editor saved it, and positions in it.

/// The largest file that is read.
pub const MAX_FILE_BYTES: usize = 32 << 20;

/// A range of bytes in [`Source::text`].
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
    /// Reads UTF-8 or UTF-16, drops byte order marks and turns every line end into `\n`.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Source, String> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(format!("{name} is larger than {} MiB; split it", MAX_FILE_BYTES >> 20));
        }
        let text = match bytes {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err("is UTF-32".to_owned()),
            [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
            _ => utf8(bytes),
        };
        let text = text.map_err(|cause| format!("{name} {cause}; save it as UTF-8"))?;
        if text.contains('\0') {
            return Err(format!("{name} holds a NUL byte, so it is not a text file"));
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

fn utf8(bytes: &[u8]) -> Result<String, String> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let line = bytes.iter().take(error.valid_up_to()).filter(|&&byte| byte == b'\n').count() + 1;
        format!("is not valid UTF-8 on line {line}")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok().filter(|_| rest.is_empty()).ok_or_else(|| "is not valid UTF-16".to_owned())
}
