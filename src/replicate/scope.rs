//! Which collections are replicated, and to which database.

use std::collections::BTreeSet;

use crate::error::{Result, refuse};

/// The target's database for checkpoints. It is apart from the data, so that `dbHash` can compare the two sides.
pub(super) const OWN_DATABASE: &str = "_dfmongo";

#[derive(Clone, Debug)]
pub(super) struct Scope {
    /// The source's and the target's. With none, every user database keeps its name.
    pub databases: Option<(String, String)>,
    pub include: BTreeSet<String>,
    pub exclude: BTreeSet<String>,
}

impl Scope {
    /// A URI often names `admin` only to log in there.
    pub fn new(source: Option<String>, target: Option<String>) -> Result<Self> {
        let databases = match (
            source.filter(|name| name != "admin"),
            target.filter(|name| name != "admin"),
        ) {
            (Some(source), Some(target))
                if is_user_database(&source) && is_user_database(&target) =>
            {
                Some((source, target))
            }
            (Some(_), Some(_)) => {
                refuse!("config, local and {OWN_DATABASE} cannot be replicated, or replicated to")
            }
            (None, None) => None,
            _ => refuse!("name a database in both URIs, or in neither for all user databases"),
        };
        Ok(Self {
            databases,
            include: BTreeSet::new(),
            exclude: BTreeSet::new(),
        })
    }

    pub fn source_database(&self) -> Option<&str> {
        self.databases.as_ref().map(|(source, _)| source.as_str())
    }

    pub fn target_database(&self) -> Option<&str> {
        self.databases.as_ref().map(|(_, target)| target.as_str())
    }

    pub fn target_of<'a>(&'a self, database: &'a str) -> &'a str {
        self.target_database().unwrap_or(database)
    }

    /// The name that patterns are matched against, and that is the same on both sides.
    pub fn name_of(&self, database: &str, collection: &str) -> String {
        if self.databases.is_some() {
            collection.to_owned()
        } else {
            format!("{database}.{collection}")
        }
    }

    pub fn selects(&self, database: &str, collection: &str) -> bool {
        let name = self.name_of(database, collection);
        let any_matches =
            |patterns: &BTreeSet<String>| patterns.iter().any(|pattern| matches(pattern, &name));
        is_user_database(database)
            && !collection.starts_with("system.")
            && (self.include.is_empty() || any_matches(&self.include))
            && !any_matches(&self.exclude)
    }
}

pub(super) fn is_user_database(name: &str) -> bool {
    !matches!(name, "admin" | "config" | "local" | OWN_DATABASE)
}

pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let inside = name
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    inside
        .and_then(|inside| {
            middle
                .split('*')
                .try_fold(inside, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, name, expected) in [
            ("a", "a", true),
            ("a", "ab", false),
            ("*", "", true),
            ("a*a", "a", false),
            ("a*b*c", "a.b.c", true),
            ("*b*b*", "abc", false),
        ] {
            assert_eq!(matches(pattern, name), expected, "{pattern} against {name}");
        }
    }
}
