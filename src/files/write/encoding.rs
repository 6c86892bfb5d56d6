//! Encodes row groups, each by itself and so on any thread, and joins them into files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves,
};
use datafusion::parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use datafusion::parquet::basic::{Encoding, Type};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::writer::SerializedFileWriter;

use super::{Format, WriteOptions};
use crate::error::Result;
use crate::files::text::{CsvStyle, TextFormat};

/// How many values of each column are looked at to choose its encoding.
const SAMPLE_VALUES: usize = 2048;

pub(super) struct Encoder {
    schema: SchemaRef,
    kind: Kind,
}

enum Kind {
    Parquet(Box<WriterProperties>, ArrowRowGroupWriterFactory),
    Text(TextFormat, CsvStyle),
}

pub(super) enum Encoded {
    Parquet(Vec<ArrowColumnChunk>),
    Text(Vec<u8>),
}

/// A file's bytes, which are taken away as they are made.
pub(super) enum FileBytes {
    Parquet(Box<SerializedFileWriter<Vec<u8>>>),
    Text(Vec<u8>),
}

impl Encoder {
    pub fn new(
        schema: SchemaRef,
        options: &WriteOptions,
        first_rows: Option<&RecordBatch>,
    ) -> Result<Arc<Self>> {
        let kind = match options.format {
            Format::Text(format) => Kind::Text(format, options.csv.clone()),
            Format::Parquet => {
                let properties = properties(&schema, options, first_rows)?;
                let (_, factory) =
                    ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.clone()))?
                        .into_serialized_writer()?;
                Kind::Parquet(Box::new(properties), factory)
            }
        };
        Ok(Arc::new(Self { schema, kind }))
    }

    pub fn encode(&self, batches: Vec<RecordBatch>) -> Result<Encoded> {
        match &self.kind {
            Kind::Text(format, style) => {
                let mut text = Vec::new();
                batches
                    .into_iter()
                    .try_for_each(|batch| format.write_styled(&batch, style, &mut text))?;
                Ok(Encoded::Text(text))
            }
            Kind::Parquet(..) if batches.is_empty() => Ok(Encoded::Parquet(Vec::new())),
            Kind::Parquet(_, factory) => {
                let (mut writers, mut chunks) =
                    (factory.create_column_writers(0)?.into_iter(), Vec::new());
                let mut columns = vec![Vec::new(); self.schema.fields().len()];
                batches.into_iter().for_each(|batch| {
                    columns
                        .iter_mut()
                        .zip(batch.columns())
                        .for_each(|(arrays, array)| arrays.push(array.clone()))
                });
                // One column at a time keeps its dictionary in the cache, and frees its arrays early.
                for (field, arrays) in self.schema.fields().iter().zip(columns) {
                    let mut own = Vec::new();
                    for array in arrays {
                        let leaves = compute_leaves(field, &array)?;
                        own.extend(writers.by_ref().take(leaves.len() - own.len()));
                        own.iter_mut()
                            .zip(&leaves)
                            .try_for_each(|(writer, leaf)| writer.write(leaf))?;
                    }
                    own.into_iter()
                        .try_for_each(|writer| writer.close().map(|chunk| chunks.push(chunk)))?;
                }
                Ok(Encoded::Parquet(chunks))
            }
        }
    }

    pub fn start_file(&self) -> Result<FileBytes> {
        Ok(match &self.kind {
            Kind::Parquet(properties, _) => FileBytes::Parquet(Box::new(
                ArrowWriter::try_new(
                    Vec::new(),
                    self.schema.clone(),
                    Some((**properties).clone()),
                )?
                .into_serialized_writer()?
                .0,
            )),
            Kind::Text(format, _) => {
                let mut header = Vec::new();
                format.write_header(&self.schema, &mut header);
                FileBytes::Text(header)
            }
        })
    }
}

impl FileBytes {
    pub fn append(&mut self, encoded: Encoded) -> Result<Vec<u8>> {
        match (self, encoded) {
            (Self::Parquet(writer), Encoded::Parquet(chunks)) if !chunks.is_empty() => {
                let mut row_group = writer.next_row_group()?;
                chunks
                    .into_iter()
                    .try_for_each(|chunk| chunk.append_to_row_group(&mut row_group))?;
                row_group.close()?;
                writer.flush()?;
                Ok(std::mem::take(writer.inner_mut()))
            }
            (Self::Text(header), Encoded::Text(rows)) => Ok(if header.is_empty() {
                rows
            } else {
                [std::mem::take(header), rows].concat()
            }),
            _ => Ok(Vec::new()),
        }
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Parquet(writer) => Ok(writer.into_inner()?),
            Self::Text(rest) => Ok(rest),
        }
    }
}

/// A dictionary of values that seldom repeat costs much time and makes the file larger, so such columns get none.
fn properties(
    schema: &SchemaRef,
    options: &WriteOptions,
    first_rows: Option<&RecordBatch>,
) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_compression(options.compression)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(8192)
        .set_data_page_row_count_limit(1 << 16);
    let mut leaves = Vec::new();
    first_rows
        .into_iter()
        .flat_map(RecordBatch::columns)
        .for_each(|array| collect_leaves(array, &mut leaves));
    let parquet_schema = ArrowSchemaConverter::new().convert(schema)?;
    for (column, values) in parquet_schema
        .columns()
        .iter()
        .zip(&leaves)
        .filter(|_| leaves.len() == parquet_schema.num_columns())
    {
        let values = values.slice(0, values.len().min(SAMPLE_VALUES));
        let rows = RowConverter::new(vec![SortField::new(values.data_type().clone())])?
            .convert_columns(std::slice::from_ref(&values))?;
        let present: Vec<_> = rows
            .iter()
            .enumerate()
            .filter(|(row, _)| values.is_valid(*row))
            .map(|(_, value)| value)
            .collect();
        if present.len() < 100
            || present.iter().collect::<foldhash::HashSet<_>>().len() * 100 < present.len() * 97
        {
            continue;
        }
        let rising =
            present.windows(2).filter(|pair| pair[0] <= pair[1]).count() * 10 >= present.len() * 9;
        let encoding = match column.physical_type() {
            Type::INT32 | Type::INT64 => Encoding::DELTA_BINARY_PACKED,
            Type::BYTE_ARRAY if rising => Encoding::DELTA_BYTE_ARRAY,
            _ => Encoding::PLAIN,
        };
        properties = properties
            .set_column_dictionary_enabled(column.path().clone(), false)
            .set_column_encoding(column.path().clone(), encoding);
    }
    Ok(properties.build())
}

/// In the order of Parquet's columns.
fn collect_leaves(array: &ArrayRef, leaves: &mut Vec<ArrayRef>) {
    match array.data_type() {
        DataType::Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .for_each(|member| collect_leaves(member, leaves)),
        DataType::Map(..) => array
            .as_map()
            .entries()
            .columns()
            .iter()
            .for_each(|part| collect_leaves(part, leaves)),
        DataType::List(_) => collect_leaves(array.as_list::<i32>().values(), leaves),
        _ => leaves.push(array.clone()),
    }
}
