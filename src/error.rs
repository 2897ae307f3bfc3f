//! The one error type, sorted by what the caller can do about it.
//!
//! The message is safe to send to a client. Server paths go in the note, which only logs and the CLI show.

use std::fmt::Display;

/// The result of anything that can fail in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of remedy an [`Error`] needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The request or the command line must change.
    Request,
    /// Nothing has that name. Never used for a failed read.
    NotFound,
    /// A pinned state of a dataset has been replaced.
    Gone,
    /// A source, an index or the disk is at fault.
    Data,
    /// The same request may work later.
    Unavailable,
}

/// The faults that some caller handles in a way of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// A file ends before its header says that it does.
    CutShort,
    /// An index names a file that it may not read.
    NotAllowed,
    /// The system failed to read a file, which says nothing of its content.
    Unreadable,
    DamagedIndex,
}

/// What failed, on what, and what to do next.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}{}", note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default())]
pub struct Error {
    kind: Kind,
    cause: Option<Cause>,
    message: String,
    note: Option<String>,
}

/// Messages quote names from files and requests, which must not forge a log line or steer a terminal.
fn one_line(text: &impl Display) -> String {
    text.to_string().replace(char::is_control, "\u{fffd}")
}

impl Error {
    pub(crate) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, cause: None, message: one_line(&message.into()), note: None }
    }

    pub(crate) fn request(message: impl Into<String>) -> Self {
        Self::new(Kind::Request, message)
    }

    pub(crate) fn data(message: impl Into<String>) -> Self {
        Self::new(Kind::Data, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Kind::Unavailable, message)
    }

    /// The cause found first, nearest to the fault, is kept.
    pub(crate) fn because(mut self, cause: Cause) -> Self {
        self.cause.get_or_insert(cause);
        self
    }

    pub(crate) fn is(&self, cause: Cause) -> bool {
        self.cause == Some(cause)
    }

    /// Adds detail for the operator alone, such as a full path.
    pub(crate) fn note(mut self, note: impl Display) -> Self {
        self.note.get_or_insert_with(|| one_line(&note));
        self
    }

    /// Says what was being done, in front of the message.
    pub(crate) fn during(mut self, what: impl Display) -> Self {
        self.message = format!("{}: {}", one_line(&what), self.message);
        self
    }

    /// Says what to do, behind the message.
    pub(crate) fn remedy(mut self, remedy: impl Display) -> Self {
        self.message = format!("{}; {}", self.message, one_line(&remedy));
        self
    }

    /// What kind of remedy is needed.
    #[must_use]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The text that a client may see.
    #[must_use]
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// Turns a library's error into a [`Kind::Data`] one.
pub(crate) trait Context<T> {
    fn context(self, what: impl Display) -> Result<T>;

    /// For file operations: the path is kept from clients.
    fn context_at(self, what: impl Display, path: &std::path::Path) -> Result<T>
    where
        Self: Sized,
    {
        self.context(what).map_err(|error| error.note(path.display()))
    }
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error::data(format!("{what}: {cause}")))
    }
}

/// Runs another crate's parser on untrusted bytes, where a panic can only mean that they are damaged.
pub(crate) fn unpanicked<T>(parse: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse))
        .unwrap_or_else(|_| Err(Error::data("its structure is damaged")))
}

/// Names for a message, cut short when there are many.
pub(crate) fn listed<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 200;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(MOST).map(|name| name.to_string()).collect();
    match (shown.is_empty(), names.count()) {
        (true, _) => "none".into(),
        (false, 0) => shown.join(", "),
        (false, rest) => format!("{} and {rest} more", shown.join(", ")),
    }
}
