//! Placeholders, and how their values get into a request.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStringExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::head::{Fields, is_framing};
use super::scrubber::{Scrubber, replace};
use crate::{Error, Result};

/// A shorter value would turn up in responses by chance, and be replaced there.
const LENGTHS: std::ops::RangeInclusive<usize> = 8..=16 << 10;
const PREFIX: &str = "fumehood";

/// A credential with its value. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub name: String,
    /// As long as the value.
    pub placeholder: String,
    pub value: Vec<u8>,
}

impl Secret {
    /// Reads this process's variable `name`.
    pub fn from_env(name: &str) -> Result<Self> {
        let unset = || Error::new(format_args!("the credential {name} has no value")).mend("export it first");
        Self::new(name, &std::env::var_os(name).filter(|it| !it.is_empty()).ok_or_else(unset)?.into_vec())
    }

    pub fn new(name: &str, value: &[u8]) -> Result<Self> {
        // A token is often saved with a newline.
        let value = value.trim_ascii();
        if !LENGTHS.contains(&value.len()) || value.iter().any(u8::is_ascii_control) {
            let cause = format!("the credential {name} must be one line of 8 bytes to 16 KiB");
            return Err(Error::new(cause).mend("--secret passes on any value"));
        }
        Ok(Self { name: name.into(), placeholder: placeholder(name, value.len()), value: value.into() })
    }
}

/// Replaces the placeholders in the fields. Returns the names of those that were there.
///
/// `scrubber` learns the encoded forms that this makes.
pub fn put_into<'a>(
    fields: &mut Fields,
    secrets: &[&'a Secret],
    scrubber: &mut Scrubber,
) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    let mut replace_all = |text: &mut [u8]| {
        let found = secrets.iter().filter(|it| replace(text, &Finder::new(&it.placeholder), &it.value));
        found.inspect(|secret| _ = names.insert(&*secret.name)).count() > 0
    };
    // These have been judged, and must stay as they are.
    let is_fixed = |name: &str| is_framing(name) || name.eq_ignore_ascii_case("host");
    for (_, text) in fields.0.iter_mut().filter(|(name, _)| !is_fixed(name)) {
        let login =
            basic_login(text).and_then(|encoded| Some((BASE64_STANDARD.decode(&encoded).ok()?, encoded)));
        if let Some((mut login, encoded)) = login
            && replace_all(&mut login)
        {
            // In one step, so that what the guest gets back is what it sent, with no value in it.
            let real = BASE64_STANDARD.encode(login);
            let unpadded = real.trim_end_matches('=').as_bytes();
            scrubber.add(unpadded, &encoded[..unpadded.len()]);
            encoded.copy_from_slice(real.as_bytes());
        } else {
            replace_all(text);
        }
    }
    names
}

/// What follows `Basic `.
fn basic_login(text: &mut [u8]) -> Option<&mut [u8]> {
    let (scheme, rest) = text.split_at_mut_checked("basic ".len())?;
    let spaces = rest.len() - rest.trim_ascii_start().len();
    scheme.eq_ignore_ascii_case(b"basic ").then(|| &mut rest[spaces..])
}

/// It follows from the name, so one that a guest has saved still works in a later run or a fork.
fn placeholder(name: &str, length: usize) -> String {
    let prefix = if length >= 3 * PREFIX.len() { PREFIX } else { "" };
    let letters = Sha256::digest(name).into_iter().map(|byte| char::from(b'a' + byte % 26));
    prefix.chars().chain(letters.cycle()).take(length).collect()
}
