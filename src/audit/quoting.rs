//! Quotes the guest's text for JSON and for a shell, so that it is safe on a terminal.

use std::fmt::Write;

use crate::protocol::{escape, is_unprintable};

/// The same JSON document, spelt so that it is safe on a terminal. JSON itself escapes only C0 controls.
pub fn printable_json(json: String) -> String {
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character >= '\x7f' && is_unprintable(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(safe, "\\u{unit:04x}");
            }
        } else {
            safe.push(character);
        }
    }
    safe
}

/// A word that a shell reads back as `bytes`, and that is safe on a terminal.
pub fn shell_word(bytes: &[u8]) -> String {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    match str::from_utf8(bytes) {
        Ok(word) if !word.is_empty() && bytes.iter().all(plain) => word.to_owned(),
        Ok(word) if !word.contains(is_unprintable) => format!("'{}'", word.replace('\'', r"'\''")),
        _ => format!("$'{}'", escape(bytes, |c, _| is_unprintable(c) || c == '\'' || c == '\\')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printable_json_means_the_same() {
        let text = "é\u{9b}\u{e0041}\x7f";
        let json = printable_json(serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""é\u009b\udb40\udc41\u007f""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn shell_words_are_quoted_only_as_far_as_needed() {
        let words = [&b"a/b.c"[..], b"", b"it's $HOME", b"'\n\xff"].map(shell_word);
        assert_eq!(words, ["a/b.c", "''", r"'it'\''s $HOME'", r"$'\x27\x0a\xff'"]);
    }
}
