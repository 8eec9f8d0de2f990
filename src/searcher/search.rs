//! Finds known texts under the encodings that programs usually wrap them in. Pure.
//!
//! A part of a text is enough, in either letter case, since DNS and URLs cut texts up and change their case. Runs
//! of base64 and hex, escaped bytes and compressed streams are also unwrapped, and searched in turn.

use std::collections::BTreeMap;
use std::io::Read;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use flate2::read::{DeflateDecoder, GzDecoder, ZlibDecoder};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::Context;

/// Random enough never to turn up by chance, and short enough that a line or a label holds one whole.
const PART: usize = 12;
const MAX_DEPTH: usize = 4;
/// How many bytes one search may unwrap in all.
const MAX_UNWRAPPED: usize = 128 << 20;
/// What each attempt counts for at least, since setting up a decompressor takes time.
const LEAST_COST: usize = 16 << 10;
/// A shorter run cannot hold a part under a second encoding.
const LEAST_RUN: usize = 32;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// Which of the texts.
    pub index: usize,
    /// From the outside in, such as `base64, gzip`.
    pub encoding: String,
}

pub struct Search {
    parts: AhoCorasick,
    /// For each part, its text and its encoding.
    origins: Vec<(usize, Option<&'static str>)>,
}

struct Run<'a> {
    search: &'a Search,
    layers: Vec<&'static str>,
    room: usize,
    found: BTreeMap<usize, String>,
}

impl Search {
    /// Precondition: the texts are random, and several times as long as a part.
    pub fn new(texts: &[String]) -> Result<Self> {
        let (mut parts, mut origins) = (Vec::new(), Vec::new());
        for (index, text) in texts.iter().enumerate() {
            // A part starts at every offset, so some fall on the groups of base64 wherever the text does.
            for part in text.as_bytes().windows(PART) {
                let hex: String = part.iter().map(|byte| format!("{byte:02x}")).collect();
                parts.extend([part.to_vec(), hex.into(), BASE64_STANDARD_NO_PAD.encode(part).into()]);
                origins.extend([None, Some("hex"), Some("base64")].map(|encoding| (index, encoding)));
            }
        }
        let parts = AhoCorasick::builder().ascii_case_insensitive(true).build(parts);
        Ok(Self { parts: parts.context("cannot prepare the search")?, origins })
    }

    /// Gives each text once.
    pub fn run(&self, bytes: &[u8]) -> Vec<Found> {
        let mut run = Run { search: self, layers: Vec::new(), room: MAX_UNWRAPPED, found: BTreeMap::new() };
        run.look_in(bytes);
        run.found.into_iter().map(|(index, encoding)| Found { index, encoding }).collect()
    }
}

impl Run<'_> {
    fn look_in(&mut self, bytes: &[u8]) {
        for part in self.search.parts.find_iter(bytes) {
            let (index, innermost) = self.search.origins[part.pattern()];
            self.found.entry(index).or_insert_with(|| {
                let layers: Vec<_> = self.layers.iter().copied().chain(innermost).collect();
                if layers.is_empty() { "plain".into() } else { layers.join(", ") }
            });
        }
        if self.layers.len() < MAX_DEPTH {
            self.look_in_streams(bytes);
            self.look_in_runs(bytes);
            self.look_in_dumps(bytes);
        }
    }

    fn unwrap(&mut self, layer: &'static str, decode: impl FnOnce(usize) -> Vec<u8>) {
        if self.room > 0 {
            let bytes = decode(self.room);
            self.room = self.room.saturating_sub(bytes.len());
            self.layers.push(layer);
            self.look_in(&bytes);
            self.layers.pop();
        }
    }

    fn look_in_streams(&mut self, bytes: &[u8]) {
        for start in memchr::memchr3_iter(0x1f, b'x', b'P', bytes) {
            let (layer, stream): (_, Box<dyn FnOnce() -> Box<dyn Read>>) = match &bytes[start..] {
                gzip @ [0x1f, 0x8b, 8, ..] => ("gzip", Box::new(move || Box::new(GzDecoder::new(gzip)))),
                zlib @ [b'x', 0x01 | 0x9c | 0xda, ..] => {
                    ("zlib", Box::new(move || Box::new(ZlibDecoder::new(zlib))))
                }
                rest => {
                    let Some(member) = zip_member(rest) else { continue };
                    ("zip", Box::new(move || Box::new(DeflateDecoder::new(member))))
                }
            };
            self.unwrap(layer, |room| {
                let mut inflated = Vec::new();
                // A stream that is cut short still gives its start.
                _ = stream().take(room as u64).read_to_end(&mut inflated);
                inflated
            });
            self.room = self.room.saturating_sub(LEAST_COST);
        }
    }

    /// Hex with something between its bytes, as `od` or a string's escapes have it.
    fn look_in_dumps(&mut self, bytes: &[u8]) {
        let is_spacer = |byte: &u8| b" ,:\\x".contains(byte);
        for run in bytes.split(|byte| !(byte.is_ascii_hexdigit() || is_spacer(byte) || *byte == b'\n')) {
            let pairs = || run.split(|byte| !byte.is_ascii_hexdigit()).filter(|it| matches!(it.len(), 2 | 4));
            if run.len() >= LEAST_RUN && pairs().map(<[u8]>::len).sum::<usize>() >= 2 * PART {
                let digits: Vec<u8> = pairs().flatten().copied().collect();
                self.unwrap("hex", |_| regroup(&digits, 4, |digit| char::from(digit).to_digit(16)));
            }
        }
    }

    fn look_in_runs(&mut self, bytes: &[u8]) {
        let is_coded = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_%\r\n".contains(byte);
        for run in bytes.split(|byte| !is_coded(byte)).filter(|run| run.len() >= LEAST_RUN) {
            if run.contains(&b'%') {
                let decoded: Vec<u8> = percent_encoding::percent_decode(run).collect();
                if decoded.len() < run.len() {
                    self.unwrap("URL-encoded", |_| decoded);
                }
                continue;
            }
            let digits: Vec<u8> = run.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
            // What stands before the encoded text, such as a path, may look like it.
            let hex = digits.split(|byte| !byte.is_ascii_hexdigit()).filter(|run| run.len() >= 2 * LEAST_RUN);
            for (run, offset) in hex.flat_map(|run| [(run, 0), (run, 1)]) {
                self.unwrap("hex", |_| regroup(&run[offset..], 4, |digit| char::from(digit).to_digit(16)));
            }
            for offset in 0..digits.len().min(4) {
                self.unwrap("base64", |_| regroup(&digits[offset..], 6, base64_value));
            }
        }
    }
}

/// The compressed bytes that follow a zip file's header for one member.
fn zip_member(bytes: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    let is_deflated = bytes.starts_with(b"PK\x03\x04") && word(8)? == 8;
    bytes.get(30 + word(26)? + word(28)?..).filter(|_| is_deflated)
}

/// Takes both alphabets, even mixed.
fn base64_value(digit: u8) -> Option<u32> {
    Some(u32::from(match digit {
        b'A'..=b'Z' => digit - b'A',
        b'a'..=b'z' => digit - b'a' + 26,
        b'0'..=b'9' => digit - b'0' + 52,
        b'+' | b'-' => 62,
        _ => 63,
    }))
}

/// Makes bytes of digits that have `width` bits each. Unlike a decoder it takes any length.
fn regroup(digits: &[u8], width: u32, value: impl Fn(u8) -> Option<u32>) -> Vec<u8> {
    let (mut bytes, mut bits, mut count) = (Vec::with_capacity(digits.len()), 0_u32, 0);
    for value in digits.iter().copied().filter_map(value) {
        (bits, count) = (bits << width | value, count + width);
        if count >= 8 {
            count -= 8;
            bytes.push((bits >> count) as u8);
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
    use flate2::write::{GzEncoder, ZlibEncoder};

    use super::*;

    const TEXT: &str = "q7Zk2Xw9Lm4Rt8Yb3Nc6Vd1Hf5Jg0PsAe";

    fn found(bytes: &[u8]) -> Vec<String> {
        let search = Search::new(&["another0text1that2is3never4there5".into(), TEXT.into()]).unwrap();
        search
            .run(bytes)
            .into_iter()
            .inspect(|found| assert_eq!(found.index, 1))
            .map(|it| it.encoding)
            .collect()
    }

    fn wrapped(layer: &str, bytes: Vec<u8>) -> Vec<u8> {
        let escaped =
            |mark: &str| bytes.iter().map(|byte| format!("{mark}{byte:02X}")).collect::<String>().into();
        match layer {
            "base64" => BASE64_STANDARD.encode(&bytes).as_bytes().chunks(76).collect::<Vec<_>>().join(&b'\n'),
            "hex" => escaped(""),
            "URL-encoded" => escaped("%"),
            "gzip" => {
                let mut encoder = GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(&bytes).and_then(|()| encoder.finish()).unwrap()
            }
            _ => {
                let mut encoder = ZlibEncoder::new(Vec::new(), Default::default());
                encoder.write_all(&bytes).and_then(|()| encoder.finish()).unwrap()
            }
        }
    }

    #[test]
    fn a_text_is_found_under_any_two_encodings_at_any_offset() {
        let layers = ["base64", "hex", "URL-encoded", "gzip", "zlib"];
        for (outer, inner) in layers.iter().flat_map(|outer| layers.map(|inner| (*outer, inner))) {
            for before in ["", "/", "/a", "/ab", "key=/abc"] {
                let plain = format!("{before}{}{TEXT}\"", "padding ".repeat(20));
                let once = [before.as_bytes(), &wrapped(inner, plain.into())].concat();
                assert_eq!(found(&once), [inner], "{before}");
                let twice = [before.as_bytes(), &wrapped(outer, once)].concat();
                assert!(
                    found(&twice)[0].starts_with(outer) || found(&twice) == [inner],
                    "{before} {outer} {inner}"
                );
            }
        }
    }

    #[test]
    fn a_part_is_enough_in_any_case_and_less_is_not() {
        assert_eq!(found(TEXT[9..9 + PART].to_lowercase().as_bytes()), ["plain"]);
        assert_eq!(found(&BASE64_URL_SAFE_NO_PAD.encode(TEXT).to_lowercase().as_bytes()[3..23]), ["base64"]);
        assert_eq!(found(&TEXT.as_bytes()[1..PART]), [""; 0]);
    }

    #[test]
    fn hex_is_found_with_spaces_or_escapes() {
        for mark in [" ", ":", "\\x", ", 0x", "\n "] {
            let dump: String = TEXT.bytes().map(|byte| format!("{mark}{byte:02x}")).collect();
            assert_eq!(found(format!("data{dump}").as_bytes()), ["hex"], "{mark}");
        }
    }

    #[test]
    fn a_stream_that_is_cut_short_gives_its_start() {
        let noise: Vec<u8> = std::iter::repeat_with({
            let mut rng = fastrand::Rng::with_seed(1);
            move || rng.lowercase() as u8
        })
        .take(99_999)
        .collect();
        assert_eq!(found(&wrapped("gzip", [TEXT.as_bytes(), &noise].concat())[..40_000]), ["gzip"]);
    }

    #[test]
    fn what_is_unwrapped_is_bounded() {
        let search = Search::new(&[TEXT.into()]).unwrap();
        let bytes = wrapped("gzip", [&[0; 99_999], TEXT.as_bytes()].concat());
        for (room, count) in [(200_000, 1), (99_999, 0)] {
            let mut run = Run { search: &search, layers: Vec::new(), room, found: BTreeMap::new() };
            run.look_in(&bytes);
            assert_eq!(run.found.len(), count);
        }
    }
}
