//! Sends each field of a document to the builders that read it.

use super::builder::Builder;
use super::misfit::{Pass, Stop};
use crate::raw::keys::KeyMap;
use crate::raw::{Key, Kind, Value};

#[derive(Default)]
pub(super) struct Fields(KeyMap<Readers>);

/// Nearly every field has one reader, which is kept inline.
#[derive(Default)]
struct Readers {
    first: Option<Builder>,
    others: Option<Box<OtherReaders>>,
}

#[derive(Default)]
struct OtherReaders {
    builders: Vec<Builder>,
    /// The dotted paths that go through this field, and the first of them as text.
    paths: Option<(Fields, String)>,
}

impl Fields {
    pub fn add(&mut self, path: &[String], builder: Builder) {
        let Some((name, below)) = path.split_first() else {
            return;
        };
        let readers = self.0.entry(Key::new(name.as_bytes()));
        if below.is_empty() && readers.first.is_none() {
            readers.first = Some(builder);
        } else if below.is_empty() {
            readers
                .others
                .get_or_insert_default()
                .builders
                .push(builder);
        } else {
            let (fields, _) = readers
                .others
                .get_or_insert_default()
                .paths
                .get_or_insert_with(|| (Self::default(), builder.label.clone()));
            fields.add(below, builder);
        }
    }

    pub fn read(&mut self, row: usize, document: &[u8], pass: &mut Pass) -> Result<(), Stop> {
        let mut elements = Value::document(document).elements()?;
        while let Some((key, value, onwards)) = elements.next_in_place()? {
            let Some(readers) = self.0.get_mut(key) else {
                pass.unmapped = true;
                continue;
            };
            if let Some(builder) = &mut readers.first {
                builder.append_in_place(row, value, onwards, pass)?;
            }
            if let Some(others) = &mut readers.others {
                others.read(row, value.kind, value.bytes, pass)?;
            }
        }
        Ok(())
    }

    /// The builders at the ends of the paths.
    pub fn leaves(&mut self) -> Vec<&mut Builder> {
        let mut leaves = Vec::with_capacity(self.0.len());
        for readers in self.0.values_mut() {
            leaves.extend(&mut readers.first);
            if let Some(others) = &mut readers.others {
                leaves.extend(&mut others.builders);
                leaves.extend(
                    others
                        .paths
                        .iter_mut()
                        .flat_map(|(fields, _)| fields.leaves()),
                );
            }
        }
        leaves
    }
}

impl OtherReaders {
    #[inline(never)]
    fn read(&mut self, row: usize, kind: Kind, bytes: &[u8], pass: &mut Pass) -> Result<(), Stop> {
        let value = Value { kind, bytes };
        for builder in &mut self.builders {
            builder.append(row, value, pass)?;
        }
        let Some((fields, path)) = &mut self.paths else {
            return Ok(());
        };
        if value.kind == Kind::EmbeddedDocument {
            return fields.read(row, bytes, pass);
        }
        pass.unmapped = true;
        if value.kind == Kind::Array {
            return pass.misfit(|| {
                format!("the path {path} goes through an array, which needs a list or STRING column of its own")
            });
        }
        Ok(())
    }
}
