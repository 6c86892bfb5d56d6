//! The one error type, and the wording that several modules share.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::secret::redact;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms that a caller would branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option, mapping, query or statement is wrong, or is refused.
    Invalid,
    /// A collection, file or table does not exist.
    NotFound,
    /// A value does not fit its column.
    Misfit,
    /// BSON or JSON data is damaged.
    Malformed,
    /// The server cannot be reached, or refuses the login.
    Connection,
    /// A read was cut short and could not resume. Running it again may succeed.
    Interrupted,
    /// The server refused a command.
    Server,
    /// A disk or an object store failed.
    Storage,
    /// DataFusion could not plan or run the SQL.
    Sql,
}

/// An error whose message names the cause and holds no password.
///
/// It crosses DataFusion as `DataFusionError::External`, and `Error::from` takes it out again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    pub(crate) curable: Option<Curable>,
}

/// A cause that the ready session or a replication may be able to remove before it tries again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Curable {
    /// A value did not fit the inferred type of the table with this id.
    Misfit(u64),
    /// No table has a column, or no struct a member, of this name. Empty if a column may have been seen only as null.
    Missing(String),
    /// A hash join, which cannot spill, ran out of memory.
    JoinMemory,
    /// A collection was dropped, renamed or overrun under a read.
    CollectionChanged,
    /// The oplog no longer reaches back to where a change stream stands.
    HistoryLost,
}

impl Error {
    /// Only the text of a cause is kept, since other crates' errors may carry a URI in their fields.
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: redact(&message.to_string()),
            curable: None,
        }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Puts where it happened in front of the message.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = redact(&format!("{place}: {}", self.message));
        self
    }

    /// Adds a sentence, usually the way out.
    pub(crate) fn advise(mut self, advice: impl fmt::Display) -> Self {
        let stop = if self.message.ends_with(['.', '?']) {
            ""
        } else {
            "."
        };
        self.message = redact(&format!("{}{stop} {advice}", self.message));
        self
    }

    pub(crate) fn curable(self, cause: impl Into<Option<Curable>>) -> Self {
        Self {
            curable: cause.into(),
            ..self
        }
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Interrupted | ErrorKind::Connection)
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

macro_rules! from_cause {
    ($($cause:ty => $kind:ident),*) => {$(
        impl From<$cause> for $crate::error::Error {
            fn from(cause: $cause) -> Self {
                Self::new($crate::error::ErrorKind::$kind, cause)
            }
        }
    )*};
}
pub(crate) use from_cause;

from_cause!(arrow::error::ArrowError => Sql, bson::error::Error => Malformed, std::io::Error => Storage);

/// Returns early with an [`ErrorKind::Invalid`] error.
macro_rules! refuse {
    ($($format:tt)*) => {
        return Err($crate::error::Error::invalid(format!($($format)*)).into())
    };
}
pub(crate) use refuse;

/// ". Did you mean x?" for the name nearest to `wrong`, or nothing if none is near.
pub(crate) fn suggestion<S: AsRef<str>>(wrong: &str, names: impl IntoIterator<Item = S>) -> String {
    let wrong = wrong.to_lowercase();
    names
        .into_iter()
        .map(|name| {
            (
                strsim::normalized_damerau_levenshtein(&wrong, &name.as_ref().to_lowercase()),
                name,
            )
        })
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| format!(". Did you mean {}?", name.as_ref()))
        .unwrap_or_default()
}

/// Looks `word` up in any letter case, or lists the valid words.
pub(crate) fn choose<T: Clone>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    match choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(word.trim()))
    {
        Some((_, choice)) => Ok(choice.clone()),
        None => Err(unknown(
            what,
            word,
            &choices.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
        )),
    }
}

pub(crate) fn unknown(what: &str, word: &str, valid: &[&str]) -> Error {
    Error::invalid(format!(
        "unknown {what} '{word}'; the valid ones are {}{}",
        valid.join(", "),
        suggestion(word, valid)
    ))
}

/// Cuts `text` for quoting in a message.
pub(crate) fn excerpt(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
