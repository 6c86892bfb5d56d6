//! Finds the required columns that a document has no value for.

use crate::raw::keys::KeyMap;
use crate::raw::{Key, Value};
use crate::schema::{Column, Path};

/// The check of a table's required columns.
///
/// It walks each document a second time, so that a table with no required column pays nothing.
pub(super) struct Required {
    paths: Vec<Path>,
    /// The required top-level fields, each with the number of the last document that had it. The
    /// number tells a repeated field from the first of its name, with nothing to reset.
    top_level: KeyMap<u64>,
    /// The number of the current document, counted from 1.
    document_number: u64,
}

impl Required {
    /// `None` if none of `columns` is required.
    pub fn of(columns: &[Column]) -> Option<Self> {
        let paths: Vec<_> = columns
            .iter()
            .filter(|column| column.required)
            .filter_map(Column::path)
            .cloned()
            .collect();
        if paths.is_empty() {
            return None;
        }
        let mut top_level = KeyMap::default();
        for path in &paths {
            if let [name] = path.0.as_slice() {
                top_level.entry(Key::new(name.as_bytes()));
            }
        }
        Some(Self {
            paths,
            top_level,
            document_number: 0,
        })
    }

    /// The first required path at which `document` has nothing, or null.
    pub fn first_absent(&mut self, document: Value<'_>) -> Option<&Path> {
        // One walk settles the usual case, where all paths are top-level fields and are there.
        if self.count_top_level(document)? >= self.paths.len() {
            return None;
        }
        self.paths
            .iter()
            .find(|path| path.value_in(document).is_none_or(Value::is_null))
    }

    /// How many of the required top-level fields have a value. `None` if `document` is damaged.
    #[inline]
    fn count_top_level(&mut self, document: Value<'_>) -> Option<usize> {
        let mut fields = document.elements().ok()?;
        let mut found = 0;
        self.document_number += 1;
        while let Some((key, value)) = fields.next().ok()? {
            if let Some(last_seen_in) = self.top_level.get_mut(key) {
                let is_first = *last_seen_in != self.document_number;
                *last_seen_in = self.document_number;
                found += usize::from(is_first && !value.is_null());
            }
        }
        Some(found)
    }
}
