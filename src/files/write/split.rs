//! Sorts rows into row groups of one partition each, in bounded memory.
//!
//! A partition's rows wait until they fill a row group or the input ends, on disk if need be. So thousands of
//! interleaved partitions still get one file each, and few are open at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, interleave_record_batch};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;

use super::{FileWrite, PartitionColumn, partition_name};
use crate::error::{Result, refuse};

const MAX_PARTITIONS: usize = 100_000;
const ROW_GROUP_BYTES: usize = 24 << 20;
/// Batches with several partitions in them are gathered up to this size, so that each partition's share is not tiny.
const MIXED_BYTES: usize = 64 << 20;
const WAITING_BYTES: usize = 64 << 20;
/// When memory runs short, this much is written as a row group rather than spilled.
const FAIR_ROW_GROUP_BYTES: usize = 4 << 20;
const MAX_RUNS: usize = 2;

pub(super) struct RowGroup {
    pub partition: usize,
    pub batches: Vec<RecordBatch>,
    /// The partition will get no more.
    pub last: bool,
}

enum Piece {
    InMemory(RecordBatch),
    Spilled { offset: u64, length: u64 },
}

#[derive(Default)]
struct Partition {
    name: String,
    /// Places in `Splitter::mixed`.
    unsorted: Vec<(usize, usize)>,
    pieces: Vec<Piece>,
    rows: usize,
    bytes: usize,
}

pub(super) struct Splitter<'a> {
    columns: &'a [PartitionColumn],
    row_group_rows: usize,
    pub schema: SchemaRef,
    keys: RowConverter,
    index: foldhash::HashMap<Box<[u8]>, usize>,
    partitions: Vec<Partition>,
    mixed: Vec<RecordBatch>,
    mixed_bytes: usize,
    waiting_bytes: usize,
    spill: Option<File>,
    full: VecDeque<(usize, Vec<Piece>, bool)>,
}

fn size_of(batch: &RecordBatch) -> usize {
    batch.get_array_memory_size()
}

impl<'a> Splitter<'a> {
    /// The partition `named` gets a row group even if it gets no rows.
    pub fn new(
        export: &'a FileWrite,
        schema: SchemaRef,
        input: &Schema,
        named: Option<String>,
    ) -> Result<Self> {
        let keys = input.fields()[schema.fields().len()..]
            .iter()
            .map(|field| SortField::new(field.data_type().clone()));
        Ok(Self {
            columns: &export.partitioned_by,
            row_group_rows: export.options.row_group_rows,
            keys: RowConverter::new(keys.collect())?,
            index: named.iter().map(|_| (Box::default(), 0)).collect(),
            partitions: named
                .into_iter()
                .map(|name| Partition {
                    name,
                    ..Partition::default()
                })
                .collect(),
            schema,
            mixed: Vec::new(),
            mixed_bytes: 0,
            waiting_bytes: 0,
            spill: None,
            full: VecDeque::new(),
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.partitions
            .iter()
            .map(|partition| partition.name.as_str())
    }

    pub fn name_of(&self, partition: usize) -> &str {
        &self.partitions[partition].name
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let (data, keys) = batch.columns().split_at(self.schema.fields().len());
        let data = data
            .iter()
            .zip(self.schema.fields())
            .map(|(array, field)| cast(array, field.data_type()))
            .collect::<Result<_, _>>()?;
        let data = RecordBatch::try_new_with_options(
            self.schema.clone(),
            data,
            &RecordBatchOptions::new().with_match_field_names(false),
        )?;
        if keys.is_empty() {
            let partition = self.partition_of(&[], keys, 0)?;
            return self.add(partition, data);
        }
        let rows = self.keys.convert_columns(keys)?;
        let partitions = rows
            .iter()
            .enumerate()
            .map(|(row, key)| self.partition_of(key.data(), keys, row))
            .collect::<Result<Vec<_>>>()?;
        // Rows that come in the order of their partitions need no sorting.
        let runs = || partitions.chunk_by(usize::eq);
        if runs().nth(MAX_RUNS).is_none()
            && runs().all(|run| self.partitions[run[0]].unsorted.is_empty())
        {
            return runs()
                .try_fold(0, |start, run| {
                    self.add(run[0], data.slice(start, run.len()))
                        .map(|()| start + run.len())
                })
                .map(drop);
        }
        for (row, partition) in partitions.iter().enumerate() {
            self.partitions[*partition]
                .unsorted
                .push((self.mixed.len(), row));
        }
        self.mixed_bytes += size_of(&data) + 16 * data.num_rows();
        self.mixed.push(data);
        if self.mixed_bytes >= MIXED_BYTES {
            self.sort_mixed()
        } else {
            Ok(())
        }
    }

    fn partition_of(
        &mut self,
        key: &[u8],
        keys: &[arrow::array::ArrayRef],
        row: usize,
    ) -> Result<usize> {
        if let Some(partition) = self.index.get(key) {
            return Ok(*partition);
        }
        if self.partitions.len() >= MAX_PARTITIONS {
            refuse!(
                "the rows fall into more than {MAX_PARTITIONS} partitions; partition by a column with fewer values"
            );
        }
        let mut dynamic = keys
            .iter()
            .map(|array| ScalarValue::try_from_array(array, row));
        let values = self
            .columns
            .iter()
            .filter_map(|column| column.fixed.clone().map(Ok).or_else(|| dynamic.next()))
            .collect::<Result<Vec<_>, _>>()?;
        let name = partition_name(self.columns.iter().map(|column| &column.field).zip(&values))?;
        // Floats have several NaNs, and one name for them all.
        let same_name = name
            .contains("NaN")
            .then(|| {
                self.partitions
                    .iter()
                    .position(|partition| partition.name == name)
            })
            .flatten();
        let partition = same_name.unwrap_or_else(|| {
            self.partitions.push(Partition {
                name,
                ..Partition::default()
            });
            self.partitions.len() - 1
        });
        self.index.insert(key.into(), partition);
        Ok(partition)
    }

    fn sort_mixed(&mut self) -> Result<()> {
        let mixed = std::mem::take(&mut self.mixed);
        let mixed: Vec<_> = mixed.iter().collect();
        self.mixed_bytes = 0;
        for partition in 0..self.partitions.len() {
            for places in std::mem::take(&mut self.partitions[partition].unsorted).chunks(8192) {
                self.add(partition, interleave_record_batch(&mixed, places)?)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, index: usize, batch: RecordBatch) -> Result<()> {
        let (bytes_per_row, mut start) = (size_of(&batch).div_ceil(batch.num_rows()), 0);
        while start < batch.num_rows() {
            let partition = &mut self.partitions[index];
            let rows = (batch.num_rows() - start).min(self.row_group_rows - partition.rows);
            partition
                .pieces
                .push(Piece::InMemory(batch.slice(start, rows)));
            (partition.rows, partition.bytes, start) = (
                partition.rows + rows,
                partition.bytes + rows * bytes_per_row,
                start + rows,
            );
            self.waiting_bytes += size_of(&batch);
            if partition.rows == self.row_group_rows || partition.bytes >= ROW_GROUP_BYTES {
                self.seal(index, false);
            }
        }
        if self.waiting_bytes <= WAITING_BYTES {
            return Ok(());
        }
        match (0..self.partitions.len()).max_by_key(|index| self.partitions[*index].bytes) {
            Some(largest)
                if self.partitions[largest].bytes >= FAIR_ROW_GROUP_BYTES
                    && self.spill.is_none() =>
            {
                self.seal(largest, false)
            }
            _ => self.spill()?,
        }
        Ok(())
    }

    fn seal(&mut self, index: usize, last: bool) {
        let partition = &mut self.partitions[index];
        (partition.rows, partition.bytes) = (0, 0);
        self.waiting_bytes -= partition
            .pieces
            .iter()
            .map(|piece| {
                if let Piece::InMemory(batch) = piece {
                    size_of(batch)
                } else {
                    0
                }
            })
            .sum::<usize>();
        self.full
            .push_back((index, std::mem::take(&mut partition.pieces), last));
    }

    /// Moves all waiting rows to a temporary file that has no name, and so goes with the process.
    fn spill(&mut self) -> Result<()> {
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(|cause| {
                crate::Error::from(cause).at("the temporary folder (set TMPDIR)")
            })?),
        };
        let (mut offset, mut bytes) = (file.seek(SeekFrom::End(0))?, Vec::new());
        for pieces in self
            .partitions
            .iter_mut()
            .map(|partition| &mut partition.pieces)
        {
            let on_disk = pieces
                .iter()
                .take_while(|piece| matches!(piece, Piece::Spilled { .. }))
                .count();
            if on_disk == pieces.len() {
                continue;
            }
            bytes.clear();
            let mut writer = StreamWriter::try_new(&mut bytes, &self.schema)?;
            pieces.drain(on_disk..).try_for_each(|piece| {
                if let Piece::InMemory(batch) = piece {
                    writer.write(&batch)
                } else {
                    Ok(())
                }
            })?;
            writer.finish()?;
            file.write_all(&bytes).map_err(|cause| {
                crate::Error::from(cause).at("the temporary folder (set TMPDIR)")
            })?;
            pieces.push(Piece::Spilled {
                offset,
                length: bytes.len() as u64,
            });
            offset += bytes.len() as u64;
        }
        self.waiting_bytes = 0;
        Ok(())
    }

    /// The input has ended.
    pub fn finish(&mut self) -> Result<()> {
        self.sort_mixed()?;
        (0..self.partitions.len()).for_each(|partition| self.seal(partition, true));
        Ok(())
    }

    pub fn next_row_group(&mut self) -> Result<Option<RowGroup>> {
        let Some((partition, pieces, last)) = self.full.pop_front() else {
            return Ok(None);
        };
        let mut batches = Vec::new();
        for piece in pieces {
            match (piece, &mut self.spill) {
                (Piece::InMemory(batch), _) => batches.push(batch),
                (Piece::Spilled { offset, length }, Some(file)) => {
                    file.seek(SeekFrom::Start(offset))?;
                    StreamReader::try_new(BufReader::new(Read::take(&*file, length)), None)?
                        .try_for_each(|batch| batch.map(|batch| batches.push(batch)))?;
                }
                (Piece::Spilled { .. }, None) => {}
            }
        }
        Ok(Some(RowGroup {
            partition,
            batches,
            last,
        }))
    }
}
