//! The place of a value in a document.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::raw::Value;

/// Field names, from the top of a document down.
///
/// They are kept apart, and not as dotted text, because a name may itself hold a dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Path(pub Vec<String>);

impl Path {
    /// The path of one top-level field.
    pub fn field(name: &str) -> Self {
        Self(vec![name.to_owned()])
    }

    /// The path of the field `name` of the document at this path.
    pub fn join(&self, name: &str) -> Self {
        let mut names = self.0.clone();
        names.push(name.to_owned());
        Self(names)
    }

    /// Whether this is the document's `_id`, or a part of it.
    pub fn is_in_id(&self) -> bool {
        self.0.first().is_some_and(|name| name == "_id")
    }

    /// The value at this path, if `document` has one.
    pub fn value_in<'a>(&self, document: Value<'a>) -> Option<Value<'a>> {
        self.0
            .iter()
            .try_fold(document, |value, name| value.get(name))
    }

    /// The leading names that a query can spell.
    ///
    /// The server would misread a name that is empty, starts with `$` or holds a dot.
    pub fn addressable(&self) -> &[String] {
        let count = self.0.iter().take_while(|name| is_plain(name)).count();
        &self.0[..count]
    }

    /// The path in dot notation, if a query can spell all of it.
    pub fn dotted(&self) -> Option<String> {
        (self.addressable().len() == self.0.len()).then(|| self.to_string())
    }
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('$') && !name.contains(['.', '\0'])
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_spells_a_path_up_to_its_first_odd_name() {
        assert_eq!(Path::field("a").join("b").dotted().unwrap(), "a.b");
        for odd in ["", "$ref", "b.c", "b\0"] {
            let path = Path::field("a").join(odd).join("d");
            assert_eq!(path.addressable(), ["a"], "{odd:?}");
            assert_eq!(path.dotted(), None, "{odd:?}");
        }
    }
}
