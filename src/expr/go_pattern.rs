//! Respells a regular expression from Go's syntax, which CEL and the API server use, in that of the `regex` crate.

/// In Go these classes are ASCII only.
fn ascii_class(letter: char) -> Option<&'static str> {
    Some(match letter {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        _ => return None,
    })
}

/// Tells whether the text after a `{` makes a count of it. Go takes any other brace as it stands.
fn starts_count(rest: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    rest.split_once('}').is_some_and(|(count, _)| {
        let (least, most) = count.split_once(',').unwrap_or((count, ""));
        is_number(least) && (most.is_empty() || is_number(most))
    })
}

/// Where the next character stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Outside,
    ClassStart,
    /// It follows a character that could begin a range.
    AfterCharacter,
    RangeEnd,
    /// It follows a range or an inner class, so a hyphen stands for itself.
    AfterSet,
}

pub(super) fn respell(pattern: &str) -> String {
    let (mut respelt, mut rest, mut place) = (String::new(), pattern, Place::Outside);
    while let Some(letter) = rest.chars().next() {
        let (is_inside, after) = (place != Place::Outside, &rest[letter.len_utf8()..]);
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let after_character = match place {
            Place::Outside => Place::Outside,
            Place::RangeEnd => Place::AfterSet,
            _ => Place::AfterCharacter,
        };
        let after_set = if is_inside { Place::AfterSet } else { Place::Outside };
        let kept = |length: usize, place| (rest[..length].to_owned(), length, place);
        let literal = |text: &str, length| (regex_syntax::escape(text), length, after_character);
        let (text, length, next) = match (letter, after.chars().next()) {
            ('\\', Some(name)) if let Some(class) = ascii_class(name) => (class.into(), 2, after_set),
            ('\\', Some(name @ ('b' | 'B'))) if !is_inside => (format!(r"(?-u:\{name})"), 2, place),
            ('\\', Some('Q')) if !is_inside => {
                let length = through(r"\E");
                literal(rest[2..length].strip_suffix(r"\E").unwrap_or(&rest[2..length]), length)
            }
            ('\\', Some(name @ ('p' | 'P'))) if rest[2..].starts_with("{^") => {
                let (opposite, length) = (if name == 'p' { 'P' } else { 'p' }, through("}"));
                (format!(r"\{opposite}{{{}", &rest[4..length]), length, after_set)
            }
            ('\\', Some(first @ '0'..='7'))
                if first == '0' || rest[2..].starts_with(|next: char| next.is_digit(8)) =>
            {
                let digits = Vec::from_iter(after.chars().take(3).map_while(|digit| digit.to_digit(8)));
                let code = digits.iter().fold(0, |code, digit| code * 8 + digit);
                (format!(r"\x{{{code:x}}}"), 1 + digits.len(), after_character)
            }
            ('\\', Some('p' | 'P')) if rest[2..].starts_with('{') => kept(through("}"), after_set),
            ('\\', Some('p' | 'P')) => kept(rest.ceil_char_boundary(3), after_set),
            ('\\', Some('x')) if rest[2..].starts_with('{') => kept(through("}"), after_character),
            ('\\', Some('x')) => kept(rest.ceil_char_boundary(4), after_character),
            ('\\', Some('<' | '>')) => literal(&rest[1..2], 2),
            ('\\', _) => kept(rest.ceil_char_boundary(2), after_character),
            ('[', Some('^')) if !is_inside => kept(2, Place::ClassStart),
            ('[', _) if !is_inside => kept(1, Place::ClassStart),
            ('[', Some(':')) if rest.contains(":]") => kept(through(":]"), after_set),
            (']', _) if is_inside && place != Place::ClassStart => kept(1, Place::Outside),
            ('-', Some(end)) if place == Place::AfterCharacter && end != ']' => kept(1, Place::RangeEnd),
            ('{', _) if !is_inside && !starts_count(after) => literal("{", 1),
            _ if is_inside => literal(&rest[..letter.len_utf8()], letter.len_utf8()),
            _ => kept(letter.len_utf8(), place),
        };
        respelt.push_str(&text);
        (rest, place) = (&rest[length..], next);
    }
    respelt
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pattern_matches_what_it_does_in_go() {
        for (pattern, matched, unmatched) in [
            (r"^[\w-.]+$", "a-b.c", "é"),
            (r"^{.*}$", "{a}", "a"),
            (r"^a{2,3}b{,1}$", "aab{,1}", "aab"),
            (r"^\Qa.*\E+\Q(", "a.**(", "ab*("),
            (r"^[a[]$", "[", "]"),
            (r"^[]a-c-e]+$", "]b-e", "d"),
            (r"^[^\d\s]$", "٣", "3"),
            (r"^[a&&b~~]+$", "a&b~", "c"),
            (r"^[+--\x41-\x{43}[:digit:]]+$", ",B7", "D"),
            (r"^\101\0\p{^Greek}$", "A\0a", "A\0α"),
            (r"\bé", "aé", " é"),
            (r"^\<\p{Greek}\pL\>$", "<αé>", "αé"),
        ] {
            let regex = regex::Regex::new(&super::respell(pattern)).unwrap();
            assert_eq!((regex.is_match(matched), regex.is_match(unmatched)), (true, false), "{pattern}");
        }
    }
}
