//! Raw BSON documents to Arrow, with no I/O.
//!
//! A tree of builders is made once from the columns. Each document is walked once, and each field that some column
//! reads is appended to a plain vector. A field that is absent costs nothing: its builder catches up with NULLs later.

mod builder;
mod fields;
mod finish;
mod misfit;
mod required;
mod rest;
mod scalars;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{FieldRef, SchemaRef};

use self::builder::Builder;
use self::fields::Fields;
use self::misfit::Stop;
pub(crate) use self::misfit::{Misfits, Pass};
use self::required::Required;
use self::rest::Mask;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::json::describe;
use crate::raw::{Kind, Value, write};
use crate::schema::{Column, OnError, Origin, Rules, schema_of};

pub(crate) struct Decoder {
    schema: SchemaRef,
    fields: Fields,
    constants: Vec<(Builder, Vec<u8>)>,
    combines: Vec<Builder>,
    mask: Mask,
    required: Option<Required>,
    rest: Vec<u8>,
    pass: Pass,
    rows: usize,
    /// What has been counted since the caller last took it.
    pub misfits: Misfits,
}

impl Decoder {
    /// A `combine` column holds what the other `columns` leave, so it needs all of its table's columns beside it.
    pub fn new(columns: &[Column], rules: &Rules, keep_rejects: bool) -> Self {
        let (mut fields, mut constants, mut combines) = (Fields::default(), Vec::new(), Vec::new());
        for (index, column) in columns.iter().enumerate() {
            let label = column
                .path()
                .map_or_else(|| column.field.name().clone(), ToString::to_string);
            let mut builder = Builder::new(&column.field, label, column.inferred, index);
            match &column.origin {
                Origin::Path(path) => fields.add(&path.0, builder),
                Origin::Joined(path, splitter) => {
                    builder.join_with(splitter);
                    fields.add(&path.0, builder);
                }
                Origin::Constant(text) => {
                    let mut bytes = Vec::new();
                    write::string(&mut bytes, text.as_bytes());
                    constants.push((builder, bytes));
                }
                Origin::Combine => combines.push(builder),
            }
        }
        let mut pass = Pass::new(rules.clone(), keep_rejects);
        pass.structs_must_be_whole = combines.is_empty() && rules.on_error == OnError::Fail;
        Self {
            schema: schema_of(columns),
            mask: if combines.is_empty() {
                Mask::default()
            } else {
                Mask::of(columns)
            },
            required: Required::of(columns),
            fields,
            constants,
            combines,
            rest: Vec::new(),
            pass,
            rows: 0,
            misfits: Misfits::default(),
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Adds a document as a row, unless the rules skip it. After an error the decoder must not be used again.
    #[inline]
    pub fn decode(&mut self, document: Value<'_>) -> Result<()> {
        let outcome = self.read(document);
        if outcome.is_ok() && self.pass.misfits == 0 {
            self.rows += 1;
            return Ok(());
        }
        self.settle(document, outcome)
    }

    #[inline]
    fn read(&mut self, document: Value<'_>) -> Result<(), Stop> {
        let (row, pass) = (self.rows, &mut self.pass);
        pass.unmapped = false;
        self.fields.read(row, document.bytes, pass)?;
        if let Some(path) = self
            .required
            .as_mut()
            .and_then(|required| required.first_absent(document))
        {
            pass.misfit(|| format!("{path} is required, and is missing or null"))?;
        }
        for (builder, bytes) in &mut self.constants {
            builder.append(
                row,
                Value {
                    kind: Kind::String,
                    bytes,
                },
                pass,
            )?;
        }
        if pass.unmapped && !self.combines.is_empty() {
            self.rest.clear();
            if self.mask.write_rest(document, &mut self.rest)? {
                for builder in &mut self.combines {
                    builder.append(row, Value::document(&self.rest), pass)?;
                }
                self.misfits.with_rest += 1;
            }
        }
        Ok(())
    }

    #[cold]
    fn settle(&mut self, document: Value<'_>, outcome: Result<(), Stop>) -> Result<()> {
        let place = || {
            document.get("_id").map_or_else(
                || "a document with no _id".to_owned(),
                |id| format!("_id {}", describe(id)),
            )
        };
        match (outcome, self.pass.rules.on_error) {
            (Err(Stop::Malformed(malformed)), _) => return Err(Error::from(malformed).at(place())),
            (_, OnError::Fail) => return Err(self.pass.error().at(place())),
            (_, OnError::Skip) => {
                let rows = self.rows;
                self.builders().for_each(|builder| builder.truncate(rows));
            }
            (_, OnError::Null) => self.rows += 1,
        }
        self.misfits.record(document, &mut self.pass, place);
        Ok(())
    }

    fn builders(&mut self) -> impl Iterator<Item = &mut Builder> {
        self.fields
            .leaves()
            .into_iter()
            .chain(self.constants.iter_mut().map(|(builder, _)| builder))
            .chain(&mut self.combines)
    }

    /// Takes the rows so far.
    pub fn flush(&mut self) -> Result<RecordBatch> {
        let rows = std::mem::take(&mut self.rows);
        let mut builders: Vec<_> = self.builders().collect();
        builders.sort_unstable_by_key(|builder| builder.position);
        let arrays = builders
            .into_iter()
            .map(|builder| builder.finish(rows))
            .collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}

/// Reads `rows` single values as `field` by the rules of a column. `value` writes the one of a row.
///
/// A struct must have a member for every field of its document, since there is no `_rest` to hold the others.
pub(crate) fn decode_values(
    field: &FieldRef,
    rules: &Rules,
    rows: usize,
    value: impl Fn(usize, &mut Vec<u8>) -> Result<Kind>,
) -> Result<ArrayRef> {
    let mut builder = Builder::new(field, field.name().clone(), false, 0);
    let (mut pass, mut bytes) = (Pass::new(rules.clone(), false), Vec::new());
    for row in 0..rows {
        bytes.clear();
        let kind = value(row, &mut bytes)?;
        let value = Value {
            kind,
            bytes: &bytes,
        };
        match builder.append(row, value, &mut pass) {
            Ok(()) if pass.unmapped => {
                let message = format!(
                    "{} holds {}, which has a field that the column's struct lacks",
                    field.name(),
                    describe(value)
                );
                return Err(Error::new(ErrorKind::Misfit, message));
            }
            Ok(()) => {}
            Err(Stop::Malformed(malformed)) => return Err(malformed.into()),
            Err(Stop::Misfit) => return Err(pass.error()),
        }
    }
    builder.finish(rows)
}

#[cfg(test)]
mod tests;
