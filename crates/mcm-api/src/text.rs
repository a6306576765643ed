//! Keeps text from a cluster or a cloud from steering a terminal or forging a line of a log.

use std::borrow::Cow;
use std::fmt::Write;

/// Replaces each character that does not show as itself with an escape such as `\n` or `\u202e`.
///
/// These are control characters, line and paragraph separators, format characters such as the
/// bidirectional controls and those of zero width, unusual spaces, and private or unassigned code
/// points. Backslashes stay, so escaping twice changes nothing. Go and YAML read the escapes.
pub fn escape(text: &str) -> Cow<'_, str> {
    escape_with(text, |escaped, character| {
        let _ = write!(escaped, "\\U{:08x}", u32::from(character));
    })
}

/// Like [`escape`], and cuts the result to `limit` bytes, of which a closing `…` takes three. Doing
/// it twice changes nothing.
pub fn escape_within(text: &str, limit: usize) -> String {
    // No escape is shorter than its character, so the rest of a long text need not be read.
    let start = text.get(..text.ceil_char_boundary(limit.saturating_add(1))).unwrap_or(text);
    let mut line = escape(start).into_owned();
    if line.len() > limit {
        line.truncate(line.floor_char_boundary(limit.saturating_sub('…'.len_utf8())));
        line.push('…');
    }
    line
}

/// Like [`escape`], for one line of serialised JSON, which parses to the same value afterwards.
pub fn escape_json(line: &str) -> Cow<'_, str> {
    escape_with(line, |escaped, character| {
        for surrogate in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(escaped, "\\u{surrogate:04x}");
        }
    })
}

/// `write_wide` escapes a character beyond U+FFFF, on which the notations differ.
fn escape_with(text: &str, write_wide: fn(&mut String, char)) -> Cow<'_, str> {
    if text.chars().all(is_printable) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            _ if is_printable(character) => escaped.push(character),
            '\n' | '\r' | '\t' => escaped.extend(character.escape_default()),
            // Writing to a string cannot fail.
            '\0'..='\u{ffff}' => _ = write!(escaped, "\\u{:04x}", u32::from(character)),
            _ => write_wide(&mut escaped, character),
        }
    }
    Cow::Owned(escaped)
}

fn is_printable(character: char) -> bool {
    if character.is_ascii() {
        return !character.is_ascii_control();
    }
    // The standard library's table of printable characters is reachable only through this. The
    // letter in front keeps a combining accent from being escaped.
    String::from_iter(['a', character]).escape_debug().eq(['a', character])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Written out from Unicode's categories, and not taken from the code under test.
    fn is_dangerous(character: char) -> bool {
        matches!(character, '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{ad}' | '\u{61c}' | '\u{180e}'
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2064}'
            | '\u{2066}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0001}'
            | '\u{e0020}'..='\u{e007f}')
    }

    #[test]
    fn every_dangerous_character_is_escaped_and_ordinary_text_stays() {
        for character in ('\0'..=char::MAX).filter(|it| is_dangerous(*it)) {
            let text = character.to_string();
            assert!(escape(&text).bytes().all(|byte| byte.is_ascii_graphic()), "{character:?}");
        }
        let ordinary = "Größe \"e\u{301}\" C:\\dir 节点 עברית हिन्दी 🙂…";
        assert_eq!(escape(ordinary), ordinary);
        assert_eq!(escape("\0\n\u{202e}\u{e0041}"), r"\u0000\n\u202e\U000e0041");
    }

    proptest! {
        #[test]
        fn a_cut_text_fits_and_is_the_start_of_the_whole(
            text in "[a\n\0é节🙂\u{202e}]{0,12}",
            limit in 3..40_usize,
        ) {
            let (whole, cut) = (escape(&text), escape_within(&text, limit));
            prop_assert!(cut.len() <= limit);
            prop_assert_eq!(cut == whole, whole.len() <= limit);
            prop_assert!(whole.starts_with(cut.trim_end_matches('…')));
            prop_assert_eq!(&escape_within(&cut, limit), &cut);
        }

        #[test]
        fn escaped_text_is_harmless_and_json_keeps_its_value(
            text in "(?s)(.|[\\x00-\\xff]|[\u{2000}-\u{206f}]|[\u{e0000}-\u{e007f}]){0,40}"
        ) {
            let escaped = escape(&text);
            prop_assert!(!escaped.contains(is_dangerous));
            prop_assert_eq!(escape(&escaped), &*escaped);
            let json = serde_json::to_string(&text).unwrap();
            let json = escape_json(&json);
            prop_assert!(!json.contains(is_dangerous));
            prop_assert_eq!(&serde_json::from_str::<String>(&json).unwrap(), &text);
        }
    }
}
