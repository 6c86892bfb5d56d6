//! Why a run ends early, and how the user is told.

use std::io;

use datafusion::error::DataFusionError;

use super::signals::SIGINT;
use super::terminal::say;
use crate::error::Error;

/// Why a run ends early.
#[derive(Debug)]
pub enum Stop {
    Failed(Error),
    /// The process got the signal with this number.
    Signal(u8),
    /// Whoever read standard output has gone, as `head` does.
    PipeClosed,
}

impl Stop {
    /// Puts where it happened, if that is known, in front of a failure's message.
    pub fn at(self, place: Option<&str>) -> Self {
        match (self, place) {
            (Self::Failed(error), Some(place)) => Self::Failed(error.at(place)),
            (stop, _) => stop,
        }
    }

    /// The text for standard error and the summary file, with the advice that names flags.
    pub fn message(&self) -> String {
        match self {
            Self::Failed(error) => error.clone().for_command_line().to_string(),
            Self::Signal(_) => "cancelled".to_owned(),
            Self::PipeClosed => "standard output was closed".to_owned(),
        }
    }

    /// Tells the user. A closed pipe is the user's own doing, and needs no word.
    pub fn report(&self) {
        match self {
            Self::Failed(_) => say(&format!("error: {}", self.message())),
            Self::Signal(_) => say(&self.message()),
            Self::PipeClosed => {}
        }
    }

    /// The exit code. For a signal or a closed pipe (SIGPIPE) it is the one that a shell reports
    /// for a process which that signal has ended.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            Self::Signal(number) => 128 + number,
            Self::PipeClosed => 141,
        }
    }

    /// Whether the interactive shell exits. A failure or Ctrl-C ends only the statement.
    pub fn ends_the_shell(&self) -> bool {
        !matches!(self, Self::Failed(_) | Self::Signal(SIGINT))
    }
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        if cause.kind() == io::ErrorKind::BrokenPipe {
            Self::PipeClosed
        } else {
            Self::Failed(cause.into())
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<DataFusionError> for Stop {
    fn from(cause: DataFusionError) -> Self {
        Self::Failed(cause.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::signals::SIGTERM;

    #[test]
    fn each_stop_has_its_message_and_exit_code() {
        let unbound = Error::invalid("no value")
            .advise("set it")
            .on_command_line("give --param");
        let closed = io::Error::from(io::ErrorKind::BrokenPipe);
        for (stop, message, code, ends_the_shell) in [
            (unbound.into(), "a.sql: no value; give --param", 1, false),
            (Stop::Signal(SIGINT), "cancelled", 130, false),
            (Stop::Signal(SIGTERM), "cancelled", 143, true),
            (closed.into(), "standard output was closed", 141, true),
        ] {
            let stop = Stop::at(stop, Some("a.sql"));
            assert_eq!(stop.message(), message);
            assert_eq!(stop.exit_code(), code);
            assert_eq!(stop.ends_the_shell(), ends_the_shell);
        }
    }
}
