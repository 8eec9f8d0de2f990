//! The guest's bytes as text: losslessly for logs, harmlessly for terminals.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A path, argument or name that the guest chose, and that need not be UTF-8.
///
/// It is stored as a string in which `\xNN` stands for one byte. Only bytes that are not UTF-8 are written
/// that way, and a backslash that would otherwise read as such an escape. `Display` is safe for a terminal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text(String);

impl Text {
    /// The stored form, which may hold control characters.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The original bytes.
    pub fn to_bytes(&self) -> Cow<'_, [u8]> {
        let mut rest = self.0.as_bytes();
        if !rest.contains(&b'\\') {
            return Cow::Borrowed(rest);
        }
        let mut bytes = Vec::with_capacity(rest.len());
        while let Some(&first) = rest.first() {
            let (byte, width) = leading_escape(rest).map_or((first, 1), |byte| (byte, 4));
            bytes.push(byte);
            rest = &rest[width..];
        }
        Cow::Owned(bytes)
    }

    /// The original bytes, as a path.
    pub fn to_path_buf(&self) -> PathBuf {
        OsString::from_vec(self.to_bytes().into_owned()).into()
    }
}

/// The byte for which a leading `\xNN` stands.
fn leading_escape(bytes: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *bytes else { return None };
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}

fn push_escapes(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

/// Escapes what is not UTF-8, and each character that `escaped` picks from the start of the remaining text.
pub fn escape(bytes: &[u8], escaped: impl Fn(char, &[u8]) -> bool) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            let rest = &chunk.valid().as_bytes()[at..];
            if escaped(character, rest) {
                push_escapes(&mut text, &rest[..character.len_utf8()]);
            } else {
                text.push(character);
            }
        }
        push_escapes(&mut text, chunk.invalid());
    }
    text
}

/// Makes any bytes safe to show on one line of a terminal or page.
///
/// Control characters, invisible ones, those that reorder text, and bytes that are not UTF-8 become `\xNN`.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), |character, _| is_unprintable(character))
}

/// Whether the character could control a terminal, or hide or reorder text.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

impl From<&[u8]> for Text {
    fn from(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(plain) if !plain.contains('\\') => Self(plain.to_owned()),
            _ => Self(escape(bytes, |_, rest| leading_escape(rest).is_some())),
        }
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&OsStr> for Text {
    fn from(text: &OsStr) -> Self {
        text.as_bytes().into()
    }
}

impl From<&Path> for Text {
    fn from(path: &Path) -> Self {
        path.as_os_str().into()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&printable(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_string_of_awkward_bytes_survives() {
        const ALPHABET: &[u8] = b"\\x5c\xff\xc3\xa9";
        for mut number in 0..ALPHABET.len().pow(6) {
            let mut bytes = Vec::new();
            for _ in 0..6 {
                bytes.push(ALPHABET[number % ALPHABET.len()]);
                number /= ALPHABET.len();
            }
            assert_eq!(Text::from(&bytes[..]).to_bytes(), bytes);
        }
    }

    #[test]
    fn ordinary_names_are_stored_as_they_are() {
        assert_eq!(Text::from("C:\\données\\x").as_str(), "C:\\données\\x");
        assert_eq!(Text::from(&b"caf\xe9"[..]).as_str(), "caf\\xe9");
    }

    #[test]
    fn nothing_printable_moves_the_cursor_or_reorders_text() {
        assert_eq!(printable("é\x1b[2J\r\n\u{9b}\u{202e}"), r"é\x1b[2J\x0d\x0a\xc2\x9b\xe2\x80\xae");
    }
}
