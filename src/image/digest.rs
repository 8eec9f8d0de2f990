//! SHA-256 digests, and reading under one.

use std::fmt::{self, Display};
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::changes::format::hex;
use crate::{Error, Result};

const PREFIX: &str = "sha256:";

/// Its hexadecimal digits are a harmless file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::finish(Sha256::new_with_prefix(bytes))
    }

    pub fn from_hex(digits: &str) -> Option<Self> {
        let is_valid = digits.len() == 64 && digits.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        is_valid.then(|| Self(format!("{PREFIX}{digits}")))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let parsed = text.strip_prefix(PREFIX).and_then(Self::from_hex);
        parsed.ok_or_else(|| Error::new(format_args!("`{text:.80}` is not a SHA-256 digest")))
    }

    pub fn hex(&self) -> &str {
        &self.0[PREFIX.len()..]
    }

    pub fn short(&self) -> &str {
        &self.hex()[..12]
    }

    pub fn check(&self, found: &Self) -> Result<()> {
        if self == found {
            return Ok(());
        }
        Err(Error::new(format_args!("its digest is {found}, and should be {self}")))
    }

    fn finish(hasher: Sha256) -> Self {
        Self(format!("{PREFIX}{}", hex(&hasher.finalize())))
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Hashes what is read through it.
pub struct Hashing<R>(R, Sha256);

impl<R: Read> Hashing<R> {
    pub fn new(reader: R) -> Self {
        Self(reader, Sha256::new())
    }

    /// Reads what is left, which the caller must have bounded.
    pub fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(Digest::finish(self.1))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.update(&buffer[..count]))
    }
}
