//! Making a message's text fit to show.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a terminal may act on the character, or would hide it or reorder the text around it.
fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{061C}'
                | '\u{200B}'
                | '\u{200E}'..='\u{200F}'
                | '\u{2028}'..='\u{202E}'
                | '\u{2060}'..='\u{206F}'
                | '\u{FEFF}'
                | '\u{FFF9}'..='\u{FFFB}'
                | '\u{E0000}'..='\u{E007F}'
        )
}

fn escaping(text: &str, escape: impl Fn(&mut String, char)) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            escape(&mut out, character);
        } else {
            out.push(character);
        }
    }
    out.into()
}

/// The text on one line, with control characters and direction marks spelt out as in Rust: `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    escaping(text, |out, character| {
        out.extend(character.escape_default());
    })
}

/// The same value as the compact JSON text given, with whatever [`printable`] spells out as an escape.
pub fn printable_json(compact: &str) -> Cow<'_, str> {
    escaping(compact, |out, character| {
        for unit in character.encode_utf16(&mut [0; 2]) {
            _ = write!(out, "\\u{unit:04x}");
        }
    })
}

/// At most `max` characters of the text. The middle goes, since a traceback's cause is at its end.
pub fn abridged(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max || text.chars().nth(max).is_none() {
        return text.into();
    }
    let kept = max.saturating_sub(1);
    let head: usize = text.chars().take(kept - kept / 2).map(char::len_utf8).sum();
    let tail: usize = text.chars().rev().take(kept / 2).map(char::len_utf8).sum();
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}

/// Valid JSON without the white space between its tokens. Numbers and escapes keep their spelling.
pub(crate) fn compact(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    let (mut in_string, mut escaped, mut kept_from) = (false, false, 0);
    for (at, byte) in json.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b' ' | b'\t' | b'\r' | b'\n' if !in_string => {
                out.push_str(&json[kept_from..at]);
                kept_from = at + 1;
            }
            _ => {}
        }
    }
    out + &json[kept_from..]
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\u{1b}[2J\u{9b}1m\u{7f}\r\n\u{202e}\u{2066}\u{e0041}日本";

    #[test]
    fn controls_and_direction_marks_are_spelt_out_and_letters_are_not() {
        assert_eq!(
            printable(HOSTILE),
            r"é\u{1b}[2J\u{9b}1m\u{7f}\r\n\u{202e}\u{2066}\u{e0041}日本"
        );
    }

    #[test]
    fn printable_json_keeps_its_value() {
        let json = serde_json::to_string(HOSTILE).unwrap();
        let safe = printable_json(&json);
        assert!(!safe.contains(is_unprintable), "{safe:?}");
        assert_eq!(serde_json::from_str::<String>(&safe).unwrap(), HOSTILE);
    }

    #[test]
    fn abridging_keeps_both_ends_and_whole_characters() {
        assert_eq!(abridged("ééééé", 5), "ééééé");
        assert_eq!(abridged("àbcdeé", 5), "àb…eé");
    }

    #[test]
    fn compacting_leaves_strings_and_numbers_alone() {
        let json = "{ \"a b\\\\\" : [ 1.50 ,\r\n\t1E2 ], \"\\\" \" : 0 }";
        assert_eq!(compact(json), r#"{"a b\\":[1.50,1E2],"\" ":0}"#);
    }
}
