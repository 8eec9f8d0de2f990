//! Turns credentials back into their placeholders, in a stream of bytes.

use memchr::memmem::Finder;

/// Replaces texts with others of the same length, so every length that a message states stays true.
#[derive(Default)]
pub struct Scrubber {
    /// The longest first, since one may hold another.
    replacements: Vec<(Finder<'static>, Vec<u8>)>,
    buffer: Vec<u8>,
    /// How much of the buffer has been handed out.
    released: usize,
}

impl Scrubber {
    /// Precondition: both have the same length, which is not 0, and `text` has no control character.
    pub fn add(&mut self, text: &[u8], replacement: &[u8]) {
        if !self.replacements.iter().any(|(known, _)| known.needle() == text) {
            self.replacements.push((Finder::new(text).into_owned(), replacement.into()));
            self.replacements.sort_by_key(|(_, replacement)| std::cmp::Reverse(replacement.len()));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.replacements.is_empty()
    }

    /// For a text that is whole.
    pub fn scrub(&self, bytes: &mut [u8]) {
        self.replacements.iter().for_each(|(text, replacement)| _ = replace(bytes, text, replacement));
    }

    /// Returns what may be passed on now.
    ///
    /// How much is held back must not depend on the values. Otherwise a guest whose site repeats what it is sent
    /// could watch for a delay, and so guess a value byte by byte. No value spans a line, so lines are not delayed.
    pub fn push<'a>(&'a mut self, bytes: &'a [u8]) -> &'a [u8] {
        let Some(longest) = self.replacements.first().map(|(_, it)| it.len()) else { return bytes };
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.drain(..self.released);
        buffer.extend_from_slice(bytes);
        self.scrub(&mut buffer);
        let held = buffer.iter().rev().take(longest - 1).take_while(|byte| !byte.is_ascii_control()).count();
        (self.released, self.buffer) = (buffer.len() - held, buffer);
        &self.buffer[..self.released]
    }

    /// Returns what has been held back. The scrubber is then ready for another stream.
    pub fn finish(&mut self) -> &[u8] {
        let start = std::mem::replace(&mut self.released, self.buffer.len());
        &self.buffer[start..]
    }
}

/// Returns whether it found `text`. Precondition: the replacement is as long.
pub fn replace(bytes: &mut [u8], text: &Finder, replacement: &[u8]) -> bool {
    let mut end = 0;
    while let Some(offset) = text.find(&bytes[end..]) {
        let start = end + offset;
        end = start + replacement.len();
        bytes[start..end].copy_from_slice(replacement);
    }
    end > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubber() -> Scrubber {
        let mut scrubber = Scrubber::default();
        scrubber.add(b"sesame", b"######");
        scrubber.add(b"open sesame", b"***********");
        scrubber
    }

    #[test]
    fn a_value_is_found_wherever_the_stream_is_cut() {
        let text = b"sesamesesame\nopen sesame, sesam";
        for (first, second) in (0..=text.len()).flat_map(|cut| (0..=cut).map(move |first| (first, cut))) {
            let (mut scrubber, mut out) = (scrubber(), Vec::<u8>::new());
            for piece in [&text[..first], &text[first..second], &text[second..]] {
                out.extend(scrubber.push(piece));
            }
            out.extend(scrubber.finish());
            assert_eq!(out, b"############\n***********, sesam");
            assert_eq!(scrubber.finish(), b"");
        }
    }

    #[test]
    fn a_right_guess_is_held_back_just_as_a_wrong_one_and_a_line_not_at_all() {
        assert_eq!(scrubber().push(b"a guess is: sesa").len(), scrubber().push(b"a guess is: xyzw").len());
        assert_eq!(scrubber().push(b"data: sesa\n\n"), b"data: sesa\n\n");
    }
}
