//! What fumehood and the guest's interpreter say to each other, on the standard streams.
//!
//! Standard input carries `R`, a length in 16 hex digits and a cell as JSON; or `!`, which confirms a SIGINT.
//! The outputs carry what the cell and its children write, with frames in between: NUL, a marker, a length in 4 hex
//! digits and that many bytes. An empty frame ends a cell on each, and those before it hold the answer as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::json;

use super::Image;
use crate::error::Context;
use crate::{Error, Result};

/// Starts from the modules on standard input. The working directory must not stand in for the standard library.
pub const BOOTSTRAP: &str = "# fumehood's interpreter
import sys
path, sys.path[:] = sys.path[:], filter(None, sys.path)
import json, types
for name, source in json.loads(sys.stdin.buffer.readline()):
    sys.modules[name] = module = types.ModuleType(name)
    exec(compile(source, name, 'exec'), vars(module))
sys.path[:] = path
module.main()";
pub const INTERRUPT: u8 = b'!';

const MODULES: [(&str, &str); 4] = [
    ("fumehood_hooks", include_str!("../../../interpreter/fumehood_hooks.py")),
    ("fumehood_display", include_str!("../../../interpreter/fumehood_display.py")),
    ("fumehood_pools", include_str!("../../../interpreter/fumehood_pools.py")),
    ("fumehood_cells", include_str!("../../../interpreter/fumehood_cells.py")),
];
const LENGTH_DIGITS: usize = 4;
const MAX_ANSWER: usize = 64 << 20;
const MEDIA_TYPES: [&str; 3] = ["image/png", "image/jpeg", "image/svg+xml"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub value: Option<String>,
    pub error: Option<String>,
    images: Vec<EncodedImage>,
}

#[derive(Deserialize)]
struct EncodedImage {
    media_type: String,
    base64: String,
}

/// Parts the frames of one stream from the output around them.
pub struct Decoder {
    marker: Vec<u8>,
    /// The start of a frame, or what follows the end of a cell.
    unparsed: Vec<u8>,
    answer: Vec<u8>,
    pub has_ended: bool,
}

pub fn modules() -> Vec<u8> {
    format!("{}\n", json!(MODULES)).into()
}

pub fn request(code: &str, stdin: &str) -> Vec<u8> {
    let cell = json!({ "code": code, "stdin": stdin }).to_string();
    format!("R{:016x}{cell}", cell.len()).into()
}

impl Answer {
    pub fn images(&self) -> Result<Vec<Image>> {
        let decode = |image: &EncodedImage| {
            let media_type = MEDIA_TYPES.into_iter().find(|known| *known == image.media_type);
            let media_type = media_type.ok_or_else(|| Error::new("sent an unknown kind of image"))?;
            Ok(Image { media_type, data: STANDARD.decode(&image.base64).context("sent a damaged image")? })
        };
        self.images.iter().map(decode).collect()
    }
}

impl Decoder {
    pub fn new(marker: &str) -> Self {
        let marker = [b"\0", marker.as_bytes()].concat();
        Self { marker, unparsed: Vec::new(), answer: Vec::new(), has_ended: false }
    }

    /// Gives `output` all that is no frame, up to the end of the cell.
    pub fn feed(&mut self, bytes: &[u8], mut output: impl FnMut(&[u8])) -> Result<()> {
        self.unparsed.extend_from_slice(bytes);
        let mut rest = &self.unparsed[..];
        while !self.has_ended {
            let (text, frame) = rest.split_at(self.find_frame(rest));
            output(text);
            rest = frame;
            let header = frame.get(self.marker.len()..).and_then(|it| it.split_at_checked(LENGTH_DIGITS));
            let Some((digits, after)) = header else { break };
            let length =
                str::from_utf8(digits).ok().and_then(|digits| usize::from_str_radix(digits, 16).ok());
            let length = length.ok_or_else(|| Error::new("sent a damaged answer"))?;
            let Some((payload, after)) = after.split_at_checked(length) else { break };
            if self.answer.len() + length > MAX_ANSWER {
                return Err(Error::new(format_args!("sent an answer of over {} MiB", MAX_ANSWER >> 20)));
            }
            self.answer.extend_from_slice(payload);
            (rest, self.has_ended) = (after, length == 0);
        }
        self.unparsed.drain(..self.unparsed.len() - rest.len());
        Ok(())
    }

    /// Where a marker starts, or may start once more has been read.
    fn find_frame(&self, bytes: &[u8]) -> usize {
        memchr::memmem::find(bytes, &self.marker).unwrap_or_else(|| {
            let mut near_end = bytes.len().saturating_sub(self.marker.len())..bytes.len();
            near_end.find(|&at| self.marker.starts_with(&bytes[at..])).unwrap_or(bytes.len())
        })
    }

    /// Makes ready for the next cell.
    pub fn take_answer(&mut self) -> Vec<u8> {
        self.has_ended = false;
        std::mem::take(&mut self.answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_found_however_the_stream_is_cut() {
        let stream = b"a\0M\0MM0002{ b\0MM0001}\0\0MM0000late";
        for size in 1..=stream.len() {
            let (mut decoder, mut output) = (Decoder::new("MM"), Vec::new());
            stream.chunks(size).for_each(|chunk| decoder.feed(chunk, |text| output.extend(text)).unwrap());
            assert!(decoder.has_ended);
            assert_eq!((&decoder.take_answer()[..], &output[..]), (&b"{ }"[..], &b"a\0Mb\0"[..]));
            decoder.feed(b"", |text| output.extend(text)).unwrap();
            assert!(output.ends_with(b"late"));
        }
    }

    #[test]
    fn a_forged_or_endless_answer_is_refused() {
        assert!(Decoder::new("M").feed(b"\0Mzzzz", |_| {}).is_err());
        let (mut decoder, frame) = (Decoder::new("M"), [&b"\0Mffff"[..], &[b' '; 0xffff]].concat());
        assert!((0..=MAX_ANSWER / 0xffff).any(|_| decoder.feed(&frame, |_| {}).is_err()));
    }
}
