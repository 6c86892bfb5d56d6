//! Finds the required columns that a document has no value for.

use crate::raw::keys::KeyMap;
use crate::raw::{Key, Value};
use crate::schema::{Column, Path};

/// A walk of its own, so that tables with no required column pay nothing.
pub(super) struct Required {
    paths: Vec<Path>,
    /// The required top-level fields, each with the number of the last document that had it.
    top_level: KeyMap<u64>,
    documents: u64,
}

impl Required {
    pub fn of(columns: &[Column]) -> Option<Self> {
        let paths: Vec<_> = columns
            .iter()
            .filter(|column| column.required)
            .filter_map(Column::path)
            .cloned()
            .collect();
        let mut top_level = KeyMap::default();
        for path in paths.iter().filter(|path| path.0.len() == 1) {
            top_level.entry(Key::new(path.0[0].as_bytes()));
        }
        (!paths.is_empty()).then_some(Self {
            paths,
            top_level,
            documents: 0,
        })
    }

    pub fn first_absent(&mut self, document: Value<'_>) -> Option<&Path> {
        let (mut elements, mut found) = (document.elements().ok()?, 0);
        self.documents += 1;
        while let Some((key, value)) = elements.next().ok()? {
            if let Some(last) = self.top_level.get_mut(key) {
                found += usize::from(
                    std::mem::replace(last, self.documents) != self.documents && !value.is_null(),
                );
            }
        }
        let absent = |path: &&Path| path.value_in(document).is_none_or(Value::is_null);
        self.paths
            .iter()
            .filter(|_| found < self.paths.len())
            .find(absent)
    }
}
