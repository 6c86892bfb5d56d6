//! The settings in one object of a job file.

use super::advice;
use super::node::Node;
use crate::error::{Error, Result, nearest};

/// The keys that are comments in any object.
const REMARKS: [&str; 5] = ["description", "comment", "_comment", "label", "$schema"];

/// An object whose keys match in any letter case.
///
/// Each setting is taken out as it is read, so that [`Self::finish`] can name one that nobody took.
pub(super) struct Object<'a> {
    place: String,
    /// The settings that have not been taken, with their keys.
    settings: Vec<(String, Node<'a>)>,
    /// The names that have been looked for, which are suggested for a misspelt key.
    asked: Vec<&'static str>,
}

fn is_one_of(key: &str, names: &[&str]) -> bool {
    names.iter().any(|name| key.eq_ignore_ascii_case(name))
}

impl<'a> Object<'a> {
    pub fn new(place: String, settings: Vec<(String, Node<'a>)>) -> Self {
        Self {
            place,
            settings,
            asked: Vec::new(),
        }
    }

    /// Whether the key is there and has not been taken, even if its value is empty.
    pub fn has(&self, name: &str) -> bool {
        self.settings.iter().any(|(key, _)| is_one_of(key, &[name]))
    }

    /// Takes the setting that goes by any of `names`. An empty one counts as absent.
    pub fn take(&mut self, names: &[&'static str]) -> Result<Option<Node<'a>>> {
        self.asked.extend(names);
        let mut found: Vec<_> = self
            .settings
            .extract_if(.., |(key, _)| is_one_of(key, names))
            .map(|(_, node)| node)
            .filter(|node| !node.is_empty())
            .collect();
        found.dedup_by_key(|node| node.value);
        if let [first, second, ..] = &found[..] {
            let message = format!("{} and {} are the same setting", first.place, second.place);
            return Err(Error::invalid(message).advise("keep one"));
        }
        Ok(found.pop())
    }

    /// Takes a setting that must be there. The error calls it by the first of `names`.
    pub fn require(&mut self, names: &[&'static str]) -> Result<Node<'a>> {
        if let Some(node) = self.take(names)? {
            return Ok(node);
        }
        let name = names.first().copied().unwrap_or_default();
        let place = match self.place.as_str() {
            "" => "the job",
            place => place,
        };
        let mut error = Error::invalid(format!("{place} needs a value for {name}"));
        if let Some(key) = nearest(name, self.settings.iter().map(|(key, _)| key)) {
            error = error.advise(format!("Is {key} a misspelling?"));
        }
        Err(error)
    }

    /// Takes a setting and reads it, if it is there.
    pub fn read<T>(
        &mut self,
        names: &[&'static str],
        read: impl FnOnce(&Node<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(names)?.as_ref().map(read).transpose()
    }

    /// Takes the object `name`, or gives an empty one if there is none.
    pub fn section(&mut self, name: &'static str) -> Result<Self> {
        match self.take(&[name])? {
            Some(node) => node.object(),
            None => Ok(Self::new(format!("{}.{name}", self.place), Vec::new())),
        }
    }

    /// Takes in the settings of the object `name`, as if they stood here.
    pub fn flatten(&mut self, name: &'static str) -> Result<()> {
        let inner = self.section(name)?;
        self.settings.extend(inner.settings);
        Ok(())
    }

    /// Refuses what is left, except the `harmless` settings, which do not change the data.
    pub fn finish(self, harmless: &[&str]) -> Result<()> {
        for (key, node) in &self.settings {
            if node.is_empty() || is_one_of(key, &REMARKS) {
                continue;
            }
            if is_one_of(key, harmless) {
                tracing::debug!(setting = %node.place, "a job's setting has no effect here");
                continue;
            }
            let error = node.fault("this setting is not supported, and could change the data");
            let known = self.asked.iter().chain(harmless);
            return Err(advice::move_to_sql(error).suggest(key, known));
        }
        Ok(())
    }
}
