//! Errors inside text, for engines that pass a task's failure on as a string.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::wire;
use crate::error::Error;

/// The encoded error stands between these.
const OPENING: &str = "[dfmongo-error:";
const CLOSING: char = ']';

/// The error as it prints, followed by all of its parts for [`error_from_text`].
///
/// The parts are written in characters that quoting and escaping leave alone.
pub fn error_to_text(error: &Error) -> String {
    let encoded = BASE64.encode(wire::encode(error).unwrap_or_default());
    format!("{error} {OPENING}{encoded}{CLOSING}")
}

/// The error of [`error_to_text`], if `text` holds one anywhere.
pub fn error_from_text(text: &str) -> Option<Error> {
    let (_, rest) = text.rsplit_once(OPENING)?;
    let (encoded, _) = rest.split_once(CLOSING)?;
    wire::decode(&BASE64.decode(encoded).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Curable, ErrorKind};

    #[test]
    fn an_error_survives_being_quoted_twice() {
        let error = Error::new(ErrorKind::Misfit, "größe holds \"x]\"\n")
            .advise("declare it as STRING")
            .curable(Curable::Misfit(7));
        let quoted = format!("Task({:?})", format!("{:?}", error_to_text(&error)));

        let copy = error_from_text(&quoted).unwrap();
        assert_eq!(copy.kind(), ErrorKind::Misfit);
        assert_eq!(copy.message(), error.message());
        assert_eq!(copy.advice().collect::<Vec<_>>(), ["declare it as STRING"]);
        assert_eq!(copy.curable, Some(Curable::Misfit(7)));
    }

    #[test]
    fn other_text_holds_no_error() {
        for text in ["DivideByZero", "[dfmongo-error:", "[dfmongo-error:e30]"] {
            assert!(error_from_text(text).is_none(), "{text}");
        }
    }
}
