//! The temporary file for rows that wait for their row group and do not fit in memory.

use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::execution::DiskManager;
use datafusion::execution::spill_file::{SpillFile, SpillWriter};

use crate::error::{Error, Result};

/// Where some batches lie in a [`Spill`].
#[derive(Clone, Copy)]
pub(super) struct Extent {
    offset: u64,
    length: u64,
}

/// One file of the disk manager's, which holds Arrow IPC streams one after another.
pub(super) struct Spill {
    /// Writes count against the disk manager's limit only if they go through its own writer.
    writer: Box<dyn SpillWriter>,
    reader: File,
    length: u64,
    /// The stream that is being written. It is kept for its capacity.
    buffer: Vec<u8>,
    /// Dropping it gives the space back to the disk manager.
    _file: Arc<dyn SpillFile>,
}

impl Spill {
    /// `None` if the disk manager is turned off, or if its files are not on a local disk. The
    /// batches are read back in another order than they were written, which only a path allows.
    pub fn create(disk: &Arc<DiskManager>) -> Result<Option<Self>> {
        if !disk.tmp_files_enabled() {
            return Ok(None);
        }
        let file = disk
            .create_tmp_file("sorting rows into partitions")
            .map_err(in_temporary_folder)?;
        let Some(path) = file.path() else {
            return Ok(None);
        };
        let writer = file.open_writer().map_err(in_temporary_folder)?;
        let reader = File::open(path).map_err(in_temporary_folder)?;
        // A file that has no name goes with the process, even one that is killed.
        if cfg!(unix) {
            fs::remove_file(path).ok();
        }
        Ok(Some(Self {
            writer,
            reader,
            length: 0,
            buffer: Vec::new(),
            _file: file,
        }))
    }

    /// The size of the file.
    pub fn bytes(&self) -> u64 {
        self.length
    }

    pub fn write(&mut self, schema: &Schema, batches: &[RecordBatch]) -> Result<Extent> {
        self.buffer.clear();
        let mut stream = StreamWriter::try_new(&mut self.buffer, schema)?;
        for batch in batches {
            stream.write(batch)?;
        }
        stream.finish()?;
        self.writer
            .write_all(&self.buffer)
            .map_err(in_temporary_folder)?;
        self.writer.flush().map_err(in_temporary_folder)?;
        let extent = Extent {
            offset: self.length,
            length: self.buffer.len() as u64,
        };
        self.length += extent.length;
        Ok(extent)
    }

    /// Adds the batches at `extent` to `batches`.
    pub fn read(&mut self, extent: Extent, batches: &mut Vec<RecordBatch>) -> Result<()> {
        self.reader.seek(SeekFrom::Start(extent.offset))?;
        let bytes = BufReader::new(Read::take(&self.reader, extent.length));
        for batch in StreamReader::try_new(bytes, None)? {
            batches.push(batch?);
        }
        Ok(())
    }
}

fn in_temporary_folder(cause: impl Into<Error>) -> Error {
    cause.into().at("the temporary folder (set TMPDIR)")
}
