//! What a command's standard streams are connected to.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};

use crate::front::console::duplicate;
use crate::front::{Destination, Source};

/// What one of a command's standard streams is connected to.
///
/// The command itself always sees a pipe: fumehood relays, so that no descriptor of yours enters the sandbox.
#[derive(Debug)]
pub struct Stdio(Kind);

#[derive(Debug)]
enum Kind {
    Inherit,
    Null,
    Piped,
    Given(OwnedFd),
}

impl Stdio {
    /// The same stream of this process.
    pub fn inherit() -> Self {
        Self(Kind::Inherit)
    }

    /// No input, or output that is thrown away.
    pub fn null() -> Self {
        Self(Kind::Null)
    }

    /// A pipe, whose other end is in the [`Child`](crate::Child).
    pub fn piped() -> Self {
        Self(Kind::Piped)
    }

    pub(super) fn is_piped(&self) -> bool {
        matches!(self.0, Kind::Piped)
    }

    pub(super) fn source(&self) -> io::Result<(Source, Option<PipeWriter>)> {
        Ok(match &self.0 {
            Kind::Inherit => (Source::Relayed(duplicate(io::stdin())?), None),
            Kind::Null => (Source::Empty, None),
            Kind::Piped => io::pipe().map(|(reader, writer)| (Source::Fresh(reader.into()), Some(writer)))?,
            Kind::Given(fd) => (Source::Relayed(duplicate(fd)?), None),
        })
    }

    pub(super) fn destination(&self, own: impl AsFd) -> io::Result<(Destination, Option<PipeReader>)> {
        Ok(match &self.0 {
            Kind::Inherit => (Destination::Relayed(duplicate(own)?), None),
            Kind::Null => (Destination::Nowhere, None),
            Kind::Piped => {
                let (reader, writer) = io::pipe()?;
                (Destination::Relayed(OwnedFd::from(writer).into()), Some(reader))
            }
            Kind::Given(fd) => (Destination::Relayed(duplicate(fd)?), None),
        })
    }
}

macro_rules! from_descriptor {
    ($($owner:ty),*) => {$(
        impl From<$owner> for Stdio {
            fn from(owner: $owner) -> Self {
                Self(Kind::Given(owner.into()))
            }
        }
    )*};
}

from_descriptor!(OwnedFd, File, PipeReader, PipeWriter);
