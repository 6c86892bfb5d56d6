//! Reading a word from a fixed list, and the wording that many messages share.

use super::{Error, Result};

/// How alike two names must be, from 0 to 1, for one to be suggested in place of the other.
const MIN_LIKENESS: f64 = 0.5;

/// The one of `names` that is most like `wrong`, if any is near enough to have been meant.
pub(crate) fn nearest<S: AsRef<str>>(wrong: &str, names: impl IntoIterator<Item = S>) -> Option<S> {
    let wrong = wrong.to_lowercase();
    let likeness =
        |name: &str| strsim::normalized_damerau_levenshtein(&wrong, &name.to_lowercase());
    names
        .into_iter()
        .map(|name| (likeness(name.as_ref()), name))
        .filter(|(likeness, _)| *likeness >= MIN_LIKENESS)
        .max_by(|(a, _), (b, _)| a.total_cmp(b))
        .map(|(_, name)| name)
}

/// Looks `word` up in any letter case. `what` names the kind of word, for the error.
pub(crate) fn choose<T: Clone>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    for (name, choice) in choices {
        if name.eq_ignore_ascii_case(word.trim()) {
            return Ok(choice.clone());
        }
    }
    let valid: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    Err(unknown(what, word, &valid))
}

/// Reads `true` or `false`, in any letter case.
pub(crate) fn parse_bool(word: &str) -> Result<bool> {
    choose("value", word, &[("true", true), ("false", false)])
}

/// The error for a `word` that is not among the `valid` ones.
pub(crate) fn unknown(what: &str, word: &str, valid: &[&str]) -> Error {
    Error::invalid(format!("unknown {what} '{word}'"))
        .advise(format!("the valid ones are {}", valid.join(", ")))
        .suggest(word, valid)
}

/// Cuts `text` to this many characters, for quoting in a message.
pub(crate) fn excerpt(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_in_any_case_or_the_valid_ones_are_listed() {
        assert!(parse_bool(" TRUE ").unwrap());
        assert_eq!(
            parse_bool("flase").unwrap_err().to_string(),
            "unknown value 'flase'; the valid ones are true, false. Did you mean false?"
        );
    }

    #[test]
    fn a_far_name_is_not_suggested() {
        assert_eq!(nearest("Ammount", ["amount", "count"]), Some("amount"));
        assert_eq!(nearest("zip", ["amount", "count"]), None);
    }

    #[test]
    fn an_excerpt_ends_between_characters() {
        assert_eq!(excerpt("größer", 3), "grö…");
        assert_eq!(excerpt("grö", 3), "grö");
    }
}
