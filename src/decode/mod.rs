//! Raw BSON documents to Arrow, with no I/O.
//!
//! A tree of builders is made once from the columns. Each document is walked once, and each field
//! that some column reads is appended to a plain vector. A field that is absent costs nothing: its
//! builder catches up with NULLs later.
//!
//! A [`Decoder`] gives each document to `fields`, which routes each field to its `builder`. That
//! converts it with `scalars`, or reports it to the `pass` as a *misfit*: a value that does not fit
//! its column. At the end of a batch, `finish` turns the vectors into arrays.

mod builder;
mod fields;
mod finish;
mod misfit;
mod pass;
mod required;
mod rest;
mod scalars;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{FieldRef, SchemaRef};

use self::builder::Builder;
use self::fields::FieldRouter;
use self::finish::finish_in_order;
pub(crate) use self::misfit::Misfits;
use self::misfit::name_document;
use self::pass::{Pass, Stop};
use self::required::Required;
use self::rest::Mask;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::json::describe;
use crate::raw::{Kind, Value, write};
use crate::schema::infer::Profile;
use crate::schema::{Column, OnError, Origin, Rules, schema_of};

/// Turns documents into rows, and hands those over as record batches.
pub(crate) struct Decoder {
    schema: SchemaRef,
    /// The builders of the columns that read a path in the document.
    fields: FieldRouter,
    constants: Vec<Constant>,
    /// The builders of the `combine` columns, which hold what no other column reads.
    combines: Vec<Builder>,
    /// What the other columns read. It is empty if there is no `combine` column.
    mask: Mask,
    required: Option<Required>,
    /// What is left of the current document, kept so that its memory is used again.
    rest: Vec<u8>,
    pass: Pass,
    /// The rows since the last flush.
    rows: usize,
    /// What has been counted since the caller last took it.
    pub misfits: Misfits,
}

/// A column that has the same value in every row.
struct Constant {
    builder: Builder,
    /// The value as a BSON string, which is converted like any string in a document.
    string: Vec<u8>,
}

impl Decoder {
    /// Makes a decoder whose batches have `columns`, in that order.
    ///
    /// A `combine` column holds what the other `columns` leave, so it needs all of its table's
    /// columns beside it. With `keep_rejects`, each document that has a misfit is copied to
    /// [`Misfits::rejects`].
    pub fn new(columns: &[Column], rules: &Rules, keep_rejects: bool) -> Self {
        let mut decoder = Self {
            schema: schema_of(columns),
            fields: FieldRouter::default(),
            constants: Vec::new(),
            combines: Vec::new(),
            mask: Mask::default(),
            required: Required::of(columns),
            rest: Vec::new(),
            pass: Pass::new(rules.clone(), keep_rejects),
            rows: 0,
            misfits: Misfits::default(),
        };
        for (position, column) in columns.iter().enumerate() {
            decoder.add_column(column, position);
        }
        if decoder.combines.is_empty() {
            decoder.pass.structs_must_be_whole = rules.on_error == OnError::Fail;
        } else {
            decoder.mask = Mask::of(columns);
        }
        decoder
    }

    fn add_column(&mut self, column: &Column, position: usize) {
        let label = match column.path() {
            Some(path) => path.to_string(),
            None => column.field.name().clone(),
        };
        let mut builder = Builder::new(&column.field, label, column.inferred, position);
        match &column.origin {
            Origin::Path(path) => self.fields.add(&path.0, column.member_depth, builder),
            Origin::Joined(path, splitter) => {
                builder.join_with(splitter);
                self.fields.add(&path.0, 0, builder);
            }
            Origin::Constant(text) => {
                let mut string = Vec::new();
                write::string(&mut string, text.as_bytes());
                self.constants.push(Constant { builder, string });
            }
            Origin::Combine => self.combines.push(builder),
        }
    }

    /// Makes a number a misfit in each inferred text column that it would have made numeric.
    ///
    /// `columns` are those of [`Self::new`], and `profile` is what they were inferred from. It does
    /// nothing where a misfit is skipped or nulled, since the number is better kept as text.
    pub fn watch_for_numbers(&mut self, columns: &[Column], profile: &Profile) {
        if self.pass.rules.on_error != OnError::Fail {
            return;
        }
        for builder in self.fields.builders() {
            if let Some(column) = columns.get(builder.position)
                && column.inferred
                && let Some(path) = column.path()
                && !path.is_in_id()
                && let Some(seen) = profile.at(&path.0)
            {
                builder.watch_for_numbers(seen);
            }
        }
    }

    /// The number of rows that [`Self::flush`] would give.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Adds a document as a row, unless the rules skip it.
    ///
    /// After an error the decoder holds a part of a row, and must not be used again.
    #[inline]
    pub fn decode(&mut self, document: Value<'_>) -> Result<()> {
        let outcome = self.read(document);
        if outcome.is_ok() && self.pass.misfits == 0 {
            self.rows += 1;
            return Ok(());
        }
        self.apply_on_error(document, outcome)
    }

    /// Appends the values of `document` to the builders.
    #[inline]
    fn read(&mut self, document: Value<'_>) -> Result<(), Stop> {
        let row = self.rows;
        let pass = &mut self.pass;
        pass.saw_unmapped = false;
        self.fields.read(row, document.bytes, pass)?;

        if let Some(required) = &mut self.required
            && let Some(path) = required.first_absent(document)
        {
            pass.misfit(|| format!("{path} is required, and is missing or null"))?;
        }
        for constant in &mut self.constants {
            let value = Value::new(Kind::String, &constant.string);
            constant.builder.append(row, value, pass)?;
        }
        if pass.saw_unmapped && !self.combines.is_empty() {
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

    /// Fails, drops the row or keeps it, for a document that is damaged or has a misfit.
    ///
    /// Damage is an error whatever `on_error` says.
    #[cold]
    fn apply_on_error(&mut self, document: Value<'_>, outcome: Result<(), Stop>) -> Result<()> {
        if let Err(Stop::Malformed(malformed)) = outcome {
            return Err(Error::from(malformed).at(name_document(document)));
        }
        match self.pass.rules.on_error {
            OnError::Fail => return Err(self.pass.error().at(name_document(document))),
            OnError::Skip => {
                let rows = self.rows;
                for builder in self.builders() {
                    builder.truncate(rows);
                }
            }
            OnError::Null => self.rows += 1,
        }
        self.misfits.record(document, &self.pass);
        self.pass.forget_misfits();
        Ok(())
    }

    /// The builders of all columns, in no particular order.
    fn builders(&mut self) -> impl Iterator<Item = &mut Builder> {
        let constants = self.constants.iter_mut();
        self.fields
            .builders()
            .into_iter()
            .chain(constants.map(|constant| &mut constant.builder))
            .chain(&mut self.combines)
    }

    /// Takes the rows so far, and leaves the decoder ready for more.
    pub fn flush(&mut self) -> Result<RecordBatch> {
        let rows = std::mem::take(&mut self.rows);
        let arrays = finish_in_order(self.builders().collect(), rows)?;
        // The count is stated because a batch may have no columns.
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?;
        Ok(batch)
    }
}

/// Makes an array of `field` from `rows` single values, by the rules of a declared column.
///
/// `write_value` appends the value of a row as BSON, and returns its kind. A struct must have a
/// member for every field of its document, since there is no `_rest` to hold the others.
pub(crate) fn decode_values(
    field: &FieldRef,
    rules: &Rules,
    rows: usize,
    write_value: impl Fn(usize, &mut Vec<u8>) -> Result<Kind>,
) -> Result<ArrayRef> {
    let mut builder = Builder::new(field, field.name().clone(), false, 0);
    let mut pass = Pass::new(rules.clone(), false);
    let mut bytes = Vec::new();
    for row in 0..rows {
        bytes.clear();
        let kind = write_value(row, &mut bytes)?;
        let value = Value::new(kind, &bytes);
        match builder.append(row, value, &mut pass) {
            Ok(()) => {}
            Err(Stop::Malformed(malformed)) => return Err(malformed.into()),
            Err(Stop::Misfit) => return Err(pass.error()),
        }
        if pass.saw_unmapped {
            let message = format!(
                "{} holds {}, which has a field that the column's struct lacks",
                field.name(),
                describe(value)
            );
            return Err(Error::new(ErrorKind::Misfit, message));
        }
    }
    builder.finish(rows)
}

#[cfg(test)]
mod tests;
