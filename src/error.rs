//! The error of the public API and of every command.

use std::fmt::{self, Display};
use std::io;

/// What went wrong, in one line: the cause and, where there is one, the mend.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The sorts of [`Error`] that a caller may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The command or file does not exist in the sandbox.
    NotFound,
    /// The command exists, but cannot be executed.
    NotExecutable,
    /// The sandbox has ended, and takes no more requests.
    Closed,
    /// Anything else, such as a bad policy or a host that lacks something.
    Other,
}

/// A result whose error is fumehood's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(cause: impl Display) -> Self {
        Self { kind: ErrorKind::Other, message: cause.to_string() }
    }

    /// Adds what the user can do about it.
    pub(crate) fn mend(mut self, mend: impl Display) -> Self {
        self.message = format!("{}; {mend}", self.message);
        self
    }

    pub(crate) fn closed() -> Self {
        Self::new("the sandbox has been closed").of_kind(ErrorKind::Closed)
    }

    pub(crate) fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The sort of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The status that the `fumehood` command exits with: 127 and 126 as a shell gives them, else 125.
    pub fn status(&self) -> u8 {
        match self.kind {
            ErrorKind::NotFound => 127,
            ErrorKind::NotExecutable => 126,
            ErrorKind::Closed | ErrorKind::Other => 125,
        }
    }
}

impl Display for Error {
    /// Escapes control characters, since a message may quote the guest.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message
            .chars()
            .try_for_each(|c| if c.is_control() { c.escape_default().fmt(f) } else { c.fmt(f) })
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(reason(&error))
    }
}

/// Turns another error into an [`Error`] that says what was being done.
pub(crate) trait Context<T> {
    /// The message becomes `what: reason`.
    fn context(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Error::new(format_args!("{what}: {}", reason(&error))))
    }
}

/// An error's text without the ` (os error 2)` that `io::Error` appends.
fn reason(error: &dyn Display) -> String {
    let mut text = error.to_string();
    text.truncate(text.rfind(" (os error ").filter(|_| text.ends_with(')')).unwrap_or(text.len()));
    text
}
