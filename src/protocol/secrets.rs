//! Keeps the values of `--secret` variables out of whatever is recorded.

use std::borrow::Cow;

use super::{Event, Text};

const MASK: &[u8] = b"[secret]";

/// Values to mask. Letter case is ignored, since host names lose theirs.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Vec<u8>>);

impl Secrets {
    pub fn add(&mut self, value: &[u8]) {
        // Shells and programs often strip the newline that a token was saved with.
        let value = value.trim_ascii();
        if !value.is_empty() && !self.0.iter().any(|known| known == value) {
            self.0.push(value.to_vec());
        }
    }

    /// Adds the values that the variables called `names` have in `env`, a list of `NAME=VALUE`.
    pub fn add_from_env(&mut self, names: &[String], env: &[std::ffi::OsString]) {
        for (name, entry) in names.iter().flat_map(|name| env.iter().map(move |entry| (name, entry))) {
            if let Some([b'=', value @ ..]) = entry.as_encoded_bytes().strip_prefix(name.as_bytes()) {
                self.add(value);
            }
        }
    }

    /// How far past a cut one must read to recognise a secret that straddles it.
    pub fn longest(&self) -> usize {
        self.0.iter().map(Vec::len).max().unwrap_or(0)
    }

    pub fn mask<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.mask_prefix(bytes, bytes.len())
    }

    /// The first `keep` bytes, masked. A secret that only begins among them is masked too.
    pub fn mask_prefix<'a>(&self, bytes: &'a [u8], keep: usize) -> Cow<'a, [u8]> {
        let kept = &bytes[..keep.min(bytes.len())];
        if self.0.is_empty() || (0..kept.len()).all(|at| self.leading(&bytes[at..]).is_none()) {
            return Cow::Borrowed(kept);
        }
        let (mut masked, mut hidden_until) = (Vec::with_capacity(kept.len()), 0);
        for (at, &byte) in kept.iter().enumerate() {
            let secret = self.leading(&bytes[at..]);
            if at >= hidden_until {
                masked.extend_from_slice(if secret.is_some() { MASK } else { std::slice::from_ref(&byte) });
            }
            hidden_until = hidden_until.max(at + secret.unwrap_or(0));
        }
        Cow::Owned(masked)
    }

    /// The length of the longest secret with which `bytes` begin.
    fn leading(&self, bytes: &[u8]) -> Option<usize> {
        let begins =
            |secret: &&Vec<u8>| bytes.get(..secret.len()).is_some_and(|b| b.eq_ignore_ascii_case(secret));
        self.0.iter().filter(begins).map(Vec::len).max()
    }

    pub fn mask_text(&self, text: &mut Text) {
        if let Cow::Owned(masked) = self.mask(&text.to_bytes()) {
            *text = Text::from(&masked[..]);
        }
    }

    /// Masks all but `decoded`, which the decoder must mask before it cuts and quotes.
    pub fn mask_event(&self, event: &mut Event) {
        if !self.0.is_empty() {
            event.texts_mut().for_each(|text| self.mask_text(text));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets() -> Secrets {
        let mut secrets = Secrets::default();
        let env = ["A=Hunter2\n", "AB=public", "B=r2d2", "EMPTY="].map(Into::into);
        secrets.add_from_env(&["A", "B", "EMPTY"].map(Into::into), &env);
        secrets
    }

    #[test]
    fn masks_every_occurrence_in_any_case() {
        assert_eq!(&*secrets().mask(b"public hunter2.example/R2D2"), b"public [secret].example/[secret]");
    }

    #[test]
    fn overlapping_secrets_leave_nothing() {
        assert_eq!(&*secrets().mask(b"<Hunter2d2>"), b"<[secret]>");
    }

    #[test]
    fn a_cut_does_not_reveal_the_start_of_a_secret() {
        assert_eq!(&*secrets().mask_prefix(b"key=Hunter2&x", 7), b"key=[secret]");
    }
}
