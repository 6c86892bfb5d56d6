//! Sends each field of a document to the builders that read it.

use super::builder::Builder;
use super::pass::{Pass, Stop};
use super::rest::is_empty;
use crate::raw::json::describe;
use crate::raw::keys::KeyMap;
use crate::raw::{Key, Kind, Value};
use crate::schema::{Kinds, kind_name};

/// The builders that read one level of a document, by the name of the field that they read.
#[derive(Default)]
pub(super) struct FieldRouter(KeyMap<Readers>);

/// Everything that reads one field.
///
/// Nearly every field has one reader. That one is kept inline, and any others behind a pointer.
#[derive(Default)]
struct Readers {
    first: Option<Builder>,
    others: Option<Box<OtherReaders>>,
}

#[derive(Default)]
struct OtherReaders {
    /// The builders after the first that read the whole field.
    builders: Vec<Builder>,
    paths: Option<DottedPaths>,
}

/// The builders whose dotted paths go through a field, to something inside it.
struct DottedPaths {
    below: FieldRouter,
    /// The first of those paths, for messages.
    label: String,
    /// Whether the field is a struct, of which members are read. It then takes only documents.
    is_struct: bool,
}

impl FieldRouter {
    /// Makes `builder` read the value at `path`, which starts at this level.
    ///
    /// The last `member_depth` names of the path are members of structs.
    pub fn add(&mut self, path: &[String], member_depth: usize, builder: Builder) {
        let Some((name, rest_of_path)) = path.split_first() else {
            return;
        };
        let readers = self.0.entry(Key::new(name.as_bytes()));
        if rest_of_path.is_empty() && readers.first.is_none() {
            readers.first = Some(builder);
            return;
        }
        let others = readers.others.get_or_insert_default();
        if rest_of_path.is_empty() {
            others.builders.push(builder);
            return;
        }
        let paths = others.paths.get_or_insert_with(|| DottedPaths {
            below: Self::default(),
            label: builder.label.clone(),
            is_struct: false,
        });
        paths.is_struct |= rest_of_path.len() <= member_depth;
        paths.below.add(rest_of_path, member_depth, builder);
    }

    /// Walks `document`, and puts each field in `row` of the builders that read it.
    ///
    /// This is the decoder's inner loop.
    pub fn read(&mut self, row: usize, document: &[u8], pass: &mut Pass) -> Result<(), Stop> {
        let mut fields = Value::document(document).elements()?;
        while let Some(field) = fields.next_element()? {
            let Some(readers) = self.0.get_mut(field.key) else {
                pass.saw_unmapped = true;
                continue;
            };
            if let Some(builder) = &mut readers.first {
                builder.append_in_place(row, field.value, field.onwards, pass)?;
            }
            if let Some(others) = &mut readers.others {
                others.read(row, field.value.kind, field.value.bytes, pass)?;
            }
        }
        Ok(())
    }

    /// Every builder that was added, whatever the length of its path.
    pub fn builders(&mut self) -> Vec<&mut Builder> {
        let mut builders = Vec::with_capacity(self.0.len());
        for readers in self.0.values_mut() {
            builders.extend(&mut readers.first);
            let Some(others) = &mut readers.others else {
                continue;
            };
            builders.extend(&mut others.builders);
            if let Some(paths) = &mut others.paths {
                builders.extend(paths.below.builders());
            }
        }
        builders
    }
}

impl OtherReaders {
    /// Gives them a field's value, which comes in two parts so that it travels in registers.
    #[inline(never)]
    fn read(&mut self, row: usize, kind: Kind, bytes: &[u8], pass: &mut Pass) -> Result<(), Stop> {
        for builder in &mut self.builders {
            builder.append(row, Value { kind, bytes }, pass)?;
        }
        let Some(paths) = &mut self.paths else {
            return Ok(());
        };
        if kind == Kind::EmbeddedDocument {
            pass.saw_unmapped |= is_empty(bytes);
            return paths.below.read(row, bytes, pass);
        }
        // The paths cannot go into this value, so they do not read it.
        pass.saw_unmapped = true;
        if kind == Kind::Array {
            return pass.misfit(|| {
                format!(
                    "the path {} goes through an array, \
                     which needs a list or STRING column of its own",
                    paths.label
                )
            });
        }
        if paths.is_struct && !Kinds::NULLS.has(kind) {
            return pass.misfit(|| {
                format!(
                    "the path {} goes through {} ({}), which does not fit a STRUCT",
                    paths.label,
                    describe(Value { kind, bytes }),
                    kind_name(kind)
                )
            });
        }
        Ok(())
    }
}
