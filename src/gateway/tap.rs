//! Hands the front a copy of what the guest sends, in pieces of bounded size.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Report;
use super::connection::Shared;
use crate::protocol::{Event, now_ns};

/// What is compressed can be searched only as far as its first piece goes.
const PIECE: usize = 4 << 20;
/// Once all taps together hold this much, pieces are cut at [`SMALL_PIECE`].
const MANY_HELD: usize = 64 << 20;
const SMALL_PIECE: usize = 64 << 10;

/// What is left is handed over when it is dropped.
pub struct Tap<'a> {
    shared: &'a Shared,
    event: Event,
    piece: Vec<u8>,
}

impl<'a> Tap<'a> {
    pub fn new(shared: &'a Shared, event: Event) -> Self {
        Self { shared, event, piece: Vec::new() }
    }

    pub fn note(&mut self, bytes: &[u8]) {
        self.piece.extend(bytes);
        self.shared.tapped.update(|held| held + bytes.len());
        if self.piece.len() >= if self.shared.tapped.get() < MANY_HELD { PIECE } else { SMALL_PIECE } {
            self.hand_over();
        }
    }

    fn hand_over(&mut self) {
        let piece = std::mem::take(&mut self.piece);
        self.shared.tapped.update(|held| held - piece.len());
        if !piece.is_empty() {
            let event = Event { time_ns: now_ns(), ..self.event.clone() };
            (self.shared.report)(Report::Sent(event, BASE64_STANDARD.encode(piece)));
        }
    }
}

impl Drop for Tap<'_> {
    fn drop(&mut self) {
        self.hand_over();
    }
}
