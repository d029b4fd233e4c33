//! Hides what differs from one occurrence of an error to the next.

/// The text with `#` for each number, id and e-mail address.
///
/// One mark serves for all, or an id that happens to have no letter would start a group of its own.
pub(crate) fn mask(text: &str) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "-._+@".contains(c);
    let mut out = String::with_capacity(text.len());
    for (word, gap) in pieces(text, is_word) {
        let bare = word.trim_end_matches('.');
        if is_hex_id(bare) || is_email(bare) {
            push_mark(&mut out);
            out.push_str(&word[bare.len()..]);
        } else {
            for (part, joint) in pieces(word, |c| c.is_ascii_alphanumeric()) {
                if part.bytes().any(|byte| byte.is_ascii_digit()) || is_hex_id(part) {
                    push_mark(&mut out);
                } else {
                    out.push_str(part);
                }
                out.push_str(joint);
            }
        }
        out.push_str(gap);
    }
    out
}

/// Runs of the characters that match, each with the one character that ends it.
fn pieces(text: &str, matches: impl Fn(char) -> bool + Copy) -> impl Iterator<Item = (&str, &str)> {
    text.split_inclusive(move |c| !matches(c))
        .map(move |piece| piece.split_at(piece.trim_end_matches(|c| !matches(c)).len()))
}

/// A UUID or a hash, which may have parts without a digit.
fn is_hex_id(word: &str) -> bool {
    word.len() >= 8
        && word.starts_with(|c: char| c.is_ascii_hexdigit())
        && word.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-')
}

fn is_email(word: &str) -> bool {
    word.split_once('@')
        .is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
}

/// Takes in a minus sign, and joins the parts of a decimal, a time or an address into one mark.
fn push_mark(out: &mut String) {
    match out.as_bytes() {
        [.., b'#', b'.' | b',' | b':' | b'-' | b'+' | b'_'] => _ = out.pop(),
        [b'-'] | [.., b' ' | b'(' | b'=' | b'[', b'-'] => {
            out.pop();
            out.push('#');
        }
        _ => out.push('#'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_ids_are_masked_and_words_are_kept() {
        for (text, masked) in [
            ("order 1042 not found.", "order # not found."),
            ("total -1,234.50 after 30s", "total # after #"),
            ("connect 10.0.3.7:5432: refused", "connect #: refused"),
            ("user abcdefab-face-4b8e-beef-0e9b7f3c2d66.", "user #."),
            (
                "no charge ch_3NkX9a, hash deadbeef",
                "no charge ch_#, hash #",
            ),
            ("at 2026-01-02T03:04:05.678Z", "at #"),
            ("bounce: a.b+c@example.org", "bounce: #"),
            ("注文42が見つかりません", "注文#が見つかりません"),
            ("bad-gateway in App\\Jobs", "bad-gateway in App\\Jobs"),
        ] {
            assert_eq!(mask(text), masked);
        }
    }
}
