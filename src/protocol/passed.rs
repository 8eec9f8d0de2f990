//! Descriptors inside messages. The text holds an index, and the descriptor travels beside it.

use std::cell::RefCell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A descriptor that travels inside a message.
#[derive(Debug)]
pub struct Passed(pub OwnedFd);

// Serde gives a value no way to reach its caller's state.
thread_local! {
    static OUTGOING: RefCell<Vec<RawFd>> = const { RefCell::new(Vec::new()) };
    static INCOMING: RefCell<Vec<Option<OwnedFd>>> = const { RefCell::new(Vec::new()) };
}

/// Appends `message` to `frame`. The descriptors returned are borrowed from `message`.
pub(super) fn encode<T: Serialize>(message: &T, frame: &mut Vec<u8>) -> serde_json::Result<Vec<RawFd>> {
    OUTGOING.take();
    serde_json::to_writer(frame, message).map(|()| OUTGOING.take())
}

/// Descriptors that the message does not name are closed.
pub(super) fn decode<T: DeserializeOwned>(text: &[u8], fds: Vec<OwnedFd>) -> serde_json::Result<T> {
    INCOMING.set(fds.into_iter().map(Some).collect());
    let message = serde_json::from_slice(text);
    INCOMING.take();
    message
}

impl AsFd for Passed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Serialize for Passed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let index = OUTGOING.with_borrow_mut(|fds| {
            fds.push(self.0.as_raw_fd());
            fds.len() - 1
        });
        index.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Passed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let index = usize::deserialize(deserializer)?;
        let fd = INCOMING.with_borrow_mut(|fds| fds.get_mut(index)?.take());
        fd.map(Self).ok_or_else(|| D::Error::custom("the message names a descriptor that it did not bring"))
    }
}
