//! What can be wrong with a text, and how that is put into words.

use std::fmt;

use super::Position;
use crate::error::Error;
use crate::raw::MAX_DEPTH;

/// A line that holds one of these, in any letter case, may hold a password.
const SIGNS_OF_A_SECRET: [&str; 5] = ["pass", "key", "secret", "token", "://"];

/// The result of one step of the parser. The error is boxed so that success stays small.
pub(crate) type Step<T> = Result<T, Box<SyntaxError>>;

/// A problem, and the byte of the text at which it lies.
#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub at: usize,
    problem: Problem,
}

/// What is wrong with a text. What a variant quotes of the text is in a field of its own.
#[derive(Debug)]
pub(super) enum Problem {
    /// Something else stands where `what` should.
    Expected {
        what: &'static str,
        found: Found,
    },
    /// A string, comment or regular expression runs to the end of the text.
    Unclosed(&'static str),
    /// A document has a key twice. `in_query` is false in a job file, where `$and` is no help.
    RepeatedKey {
        key: String,
        in_query: bool,
    },
    TooDeep,
    /// A backslash stands before this character.
    UnknownEscape(char),
    BadCodePoint,
    BadNumber(String),
    /// A key or a pattern holds U+0000, at which BSON would end it.
    HoldsZero(&'static str),
    /// This document starts like `{"$oid": ...}`, and its content is wrong.
    BadWrapper(String),
    UnknownFunction(String),
    BadArguments {
        function: String,
        arguments: String,
    },
    /// An error that is already in words, such as that a parameter has no value.
    Other(Error),
    ParamAsOperator,
    ParamInJavaScript,
    /// A problem whose message could have shown a password.
    Withheld,
}

/// What stands in the place of something that was expected.
#[derive(Debug)]
pub(super) enum Found {
    /// The start of the rest of the line.
    Text(String),
    /// A word that is neither a keyword nor a call.
    Word(String),
    /// The end of the text.
    End,
    /// Text that is not shown, since it may be a password.
    Withheld,
}

impl SyntaxError {
    #[cold]
    pub(super) fn new(at: usize, problem: Problem) -> Box<Self> {
        Box::new(Self { at, problem })
    }

    /// Leaves out what the message would quote of `text`, if a password may be near.
    ///
    /// Near is on the same line or the one before, where the name of a setting would be.
    pub fn hiding_secrets_of(self, text: &str) -> Self {
        let (before, after) = text.split_at(self.at);
        let lines_before = before.rsplit('\n').take(2);
        let near: String = lines_before.chain(after.lines().take(1)).collect();
        let near = near.to_lowercase();
        if !SIGNS_OF_A_SECRET.iter().any(|sign| near.contains(sign)) {
            return self;
        }
        Self {
            at: self.at,
            problem: self.problem.without_values(),
        }
    }

    /// The error for the user, which starts with the line and column in `text`.
    pub fn located_in(self, text: &str) -> Error {
        let position = Position::default().after(&text[..self.at]);
        Error::from(self.problem).at(position)
    }
}

impl Problem {
    /// The same problem, in a form that quotes no value from the text.
    fn without_values(self) -> Self {
        match self {
            Self::Expected {
                what,
                found: Found::Text(_) | Found::Word(_),
            } => Self::Expected {
                what,
                found: Found::Withheld,
            },
            Self::Unclosed(_) | Self::RepeatedKey { .. } => self,
            _ => Self::Withheld,
        }
    }

    /// The way out, where there is one to name.
    fn advice(&self) -> Option<&'static str> {
        Some(match self {
            Self::Expected {
                found: Found::Word(_),
                ..
            } => "text needs quotes",
            Self::RepeatedKey { in_query: true, .. } => {
                "put its conditions in one document, or use $and"
            }
            Self::UnknownEscape(_) => r"write \\ for a backslash",
            Self::UnknownFunction(_) => {
                "the valid ones are ISODate, Date, ObjectId, NumberInt, NumberLong, \
                 NumberDecimal, Double, UUID, BinData, Timestamp, RegExp, MinKey and MaxKey"
            }
            Self::ParamInJavaScript => "use query operators",
            Self::Withheld => r"check the quotes, and write \\ for a backslash",
            _ => return None,
        })
    }
}

/// Prints what is wrong, without the advice.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expected { what, found } => match found {
                Found::Text(text) => write!(f, "expected {what}, found {}", text.escape_debug()),
                Found::Word(word) => write!(f, "expected {what}, found {word}"),
                Found::End => write!(f, "expected {what}, but the text ends"),
                Found::Withheld => write!(f, "expected {what}"),
            },
            Self::Unclosed(what) => write!(f, "this {what} is never closed"),
            Self::RepeatedKey { key, .. } => write!(f, "the key {key} is given twice"),
            Self::TooDeep => write!(f, "nested more than {MAX_DEPTH} levels deep"),
            Self::UnknownEscape(letter) => write!(f, r"unknown escape \{letter}"),
            Self::BadCodePoint => {
                f.write_str(r"\u needs four hex digits, and a surrogate needs its pair")
            }
            Self::BadNumber(text) => write!(f, "{text} is not a number that BSON can hold"),
            Self::HoldsZero(what) => write!(f, "a {what} cannot hold the character U+0000"),
            Self::BadWrapper(wrapper) => write!(f, "{wrapper} is not valid Extended JSON"),
            Self::UnknownFunction(name) => write!(f, "unknown function {name}"),
            Self::BadArguments {
                function,
                arguments,
            } => write!(f, "{function} cannot take {arguments}"),
            Self::Other(error) => f.write_str(error.message()),
            Self::ParamAsOperator => {
                f.write_str("a parameter cannot be an operator: its value starts with $")
            }
            Self::ParamInJavaScript => {
                f.write_str("a parameter cannot go into JavaScript, where it could run as code")
            }
            Self::Withheld => f.write_str("this is not valid JSON"),
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        if let Problem::Other(error) = problem {
            return error;
        }
        match problem.advice() {
            Some(advice) => Self::invalid(problem).advise(advice),
            None => Self::invalid(problem),
        }
    }
}

impl SyntaxError {
    /// A fault that the caller of a parser has found in a value which starts at the byte `at`.
    pub(crate) fn in_value(at: usize, error: Error) -> Box<Self> {
        Box::new(Self {
            at,
            problem: Problem::Other(error),
        })
    }

    /// The problem in words, without its place, for a caller that parses one piece of a longer
    /// text. Only that caller knows where the piece lies.
    pub(crate) fn unplaced(self) -> Error {
        self.problem.into()
    }
}
