//! The one error type, and the wording that several modules share.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;

use crate::secret::redact;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms that a caller would branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
/// It crosses DataFusion as [`DataFusionError::External`], and `Error::from` takes it out again.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    pub(crate) curable: Option<Curable>,
}

/// A cause that the ready session may be able to remove before it runs the statement again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Curable {
    /// A value did not fit the inferred type of the table with this id.
    Misfit(u64),
    /// No table has a column, or no struct a member, of this name. Empty if a column may have been seen only as null.
    Missing(String),
    /// A hash join, which cannot spill, ran out of memory.
    JoinMemory,
}

impl Error {
    /// Only the text of a cause is kept, since other crates' errors may carry a URI in their fields.
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: redact(&message.to_string()), curable: None }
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
        self.message = redact(&format!("{}. {advice}", self.message.trim_end_matches('.')));
        self
    }

    pub(crate) fn curable(self, cause: Curable) -> Self {
        Self { curable: Some(cause), ..self }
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

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Self>()) {
            return ours.clone();
        }
        match error.find_root() {
            root @ (DataFusionError::ObjectStore(_) | DataFusionError::IoError(_)) => {
                Self::new(ErrorKind::Storage, root)
            }
            DataFusionError::ResourcesExhausted(message) => Self {
                curable: message.contains("HashJoin").then_some(Curable::JoinMemory),
                ..Self::new(ErrorKind::Sql, format!("out of memory: {message}")).advise("Raise the memory limit")
            },
            DataFusionError::SchemaError(cause, _)
                if let SchemaError::FieldNotFound { field, valid_fields } = &**cause =>
            {
                let names: Vec<_> = valid_fields.iter().map(|column| column.name.as_str()).collect();
                let advice =
                    Some(suggestion(&field.name, &names)).filter(|advice| !advice.is_empty() || names.is_empty());
                let advice = advice.unwrap_or_else(|| format!(". The columns are {}", excerpt(&names.join(", "), 300)));
                Self::new(ErrorKind::Sql, format!("there is no column {}{advice}", field.flat_name()))
                    .curable(Curable::Missing(field.name.clone()))
            }
            DataFusionError::Plan(message) | DataFusionError::Execution(message)
                if let Some((name, _)) = message.split_once(" not found in struct") =>
            {
                Self::new(ErrorKind::Sql, message)
                    .curable(Curable::Missing(name.trim_start_matches("Field ").to_owned()))
            }
            // DataFusion puts "Internal error ... file a bug report" before this one.
            DataFusionError::Plan(message)
                if let Some((_, call)) =
                    message.split_once("No function matches the given name and argument types ") =>
            {
                let call = call.split_once(". You might").map_or(call, |(call, _)| call);
                let error = Self::new(ErrorKind::Sql, format!("no function takes these types: {call}"));
                let error =
                    error.advise("Convert with CAST or TRY_CAST; a field whose values have mixed types is text");
                Self { curable: call.contains("Utf8").then_some(Curable::Missing(String::new())), ..error }
            }
            DataFusionError::NotImplemented(message) if message.starts_with("Dot access not supported") => {
                Self::new(ErrorKind::Sql, "a dot cannot follow a subscript; write items[1]['sku']")
            }
            DataFusionError::Plan(message) | DataFusionError::Execution(message) => Self::new(ErrorKind::Sql, message),
            root @ DataFusionError::SQL(..) => Self::new(ErrorKind::Sql, syntax_message(root)),
            root => Self::new(ErrorKind::Sql, root.strip_backtrace()),
        }
    }
}

pub(crate) fn syntax_message(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::SQL(cause, _) => cause.to_string(),
        other => other.strip_backtrace(),
    }
}

macro_rules! from_cause {
    ($($cause:ty => $kind:ident),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::new(ErrorKind::$kind, cause)
            }
        }
    )*};
}

from_cause!(
    ArrowError => Sql,
    tokio::task::JoinError => Sql,
    bson::error::Error => Malformed,
    ParquetError => Storage,
    std::io::Error => Storage,
    object_store::Error => Storage,
    object_store::path::Error => Invalid
);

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
        .map(|name| (strsim::normalized_damerau_levenshtein(&wrong, &name.as_ref().to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| format!(". Did you mean {}?", name.as_ref()))
        .unwrap_or_default()
}

/// Looks `word` up in any letter case, or lists the valid words.
pub(crate) fn choose<T: Clone>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim())) {
        Some((_, choice)) => Ok(choice.clone()),
        None => Err(unknown(what, word, &choices.iter().map(|(name, _)| *name).collect::<Vec<_>>())),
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
