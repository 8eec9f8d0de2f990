//! Strings and buffers: masked first, then cut, then quoted.

use std::fmt::Write;

use super::Decoder;
use crate::kernel::abi::SMALLEST_PAGE;
use crate::protocol::Secrets;

pub const PATH_SHOWN: usize = 4096;
/// How many bytes of data, or items of an array, are shown.
pub const SHOWN: usize = 32;
/// The environment is only counted, and only this far.
const MAX_VARIABLES: u64 = 1000;

impl Decoder<'_> {
    pub(super) fn c_string(&self, address: u64, shown: usize) -> Option<String> {
        let (mut text, wanted) = (Vec::new(), shown + 1 + self.secrets.longest());
        while text.len() < wanted {
            let (done, at) = (text.len(), address.checked_add(text.len() as u64)?);
            // The next page may be unmapped although the string ends before it.
            text.resize(wanted.min(done + (SMALLEST_PAGE - at % SMALLEST_PAGE) as usize), 0);
            self.memory.read(at, &mut text[done..]).ok()?;
            if let Some(end) = text[done..].iter().position(|&byte| byte == 0) {
                text.truncate(done + end);
                break;
            }
        }
        Some(quoted(&text, shown, self.secrets))
    }

    pub(super) fn buffer(&self, address: u64, length: u64, shown: usize) -> Option<String> {
        let mut bytes = vec![0; (length as usize).min(shown + 1 + self.secrets.longest())];
        if !bytes.is_empty() {
            self.memory.read(address, &mut bytes).ok()?;
        }
        Some(quoted(&bytes, shown, self.secrets))
    }

    pub(super) fn strings(&self, address: u64) -> Option<String> {
        let mut items = Vec::new();
        loop {
            match self.read::<u64>(address.checked_add(8 * items.len() as u64)?)? {
                0 => break,
                _ if items.len() == SHOWN => return Some(format!("[{}, ...]", items.join(", "))),
                string => {
                    items.push(self.c_string(string, self.shown).unwrap_or_else(|| format!("{string:#x}")))
                }
            }
        }
        Some(format!("[{}]", items.join(", ")))
    }

    pub(super) fn environment(&self, address: u64) -> Option<String> {
        let ends_at =
            |index: &u64| self.read::<u64>(address.wrapping_add(8 * index)).is_none_or(|string| string == 0);
        let count = (0..MAX_VARIABLES).find(ends_at)?;
        Some(format!("{address:#x} /* {count} var{} */", if count == 1 { "" } else { "s" }))
    }
}

/// The first `shown` bytes as a C literal, followed by dots if there are more.
pub fn quoted(bytes: &[u8], shown: usize, secrets: &Secrets) -> String {
    let masked = secrets.mask_prefix(bytes, shown);
    let mut text = String::from('"');
    for (index, &byte) in masked.iter().enumerate() {
        let _ = match byte {
            b'"' | b'\\' => write!(text, "\\{}", char::from(byte)),
            b'\t'..=b'\r' => write!(text, "\\{}", char::from(b"tnvfr"[usize::from(byte - b'\t')])),
            b' '..=b'~' => text.write_char(byte.into()),
            _ if matches!(masked.get(index + 1), Some(b'0'..=b'7')) => write!(text, "\\{byte:03o}"),
            _ => write!(text, "\\{byte:o}"),
        };
    }
    text + if bytes.len() > shown { "\"..." } else { "\"" }
}
