//! Query results, to standard output.

use std::io::{self, Write};
use std::{mem, thread};

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt};

use super::stop::Stop;
use super::table;
use crate::TextFormat;
use crate::error::Error;

/// The values of `--format`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Ndjson,
    Arrow,
}

const CSV: TextFormat = TextFormat::Csv {
    delimiter: b',',
    header: true,
};

/// Runs `work` off the async threads, so that a stalled pipe cannot keep a signal from being heard.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Stop> + Send + 'static,
) -> Result<T, Stop> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::from)?
}

/// Writes to standard output, and flushes it.
pub async fn write(bytes: Vec<u8>) -> Result<(), Stop> {
    blocking(move || {
        let mut stdout = io::stdout();
        stdout.write_all(&bytes)?;
        Ok(stdout.flush()?)
    })
    .await
}

/// Prints rows as they come.
pub async fn print(rows: SendableRecordBatchStream, format: Format) -> Result<(), Stop> {
    match format {
        Format::Table => table::print(rows).await,
        Format::Csv => print_lines(rows, CSV).await,
        Format::Json => print_json_array(rows).await,
        Format::Ndjson => print_lines(rows, TextFormat::JsonLines).await,
        Format::Arrow => print_arrow(rows).await,
    }
}

async fn print_arrow(mut rows: SendableRecordBatchStream) -> Result<(), Stop> {
    let failed = DataFusionError::from;
    let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema()).map_err(failed)?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch).map_err(failed)?;
        write(mem::take(writer.get_mut())).await?;
    }
    write(writer.into_inner().map_err(failed)?).await
}

/// Prints the format's header, if it has one, and then a line for each row.
async fn print_lines(rows: SendableRecordBatchStream, format: TextFormat) -> Result<(), Stop> {
    let mut header = Vec::new();
    format.write_header(&rows.schema(), &mut header);
    write(header).await?;

    let mut chunks = rows
        .map(|batch| blocking(move || encode(&batch?, format)))
        .buffered(encoding_threads());
    while let Some(chunk) = chunks.try_next().await? {
        write(chunk).await?;
    }
    Ok(())
}

/// Prints one JSON array, with each row on a line of its own.
async fn print_json_array(rows: SendableRecordBatchStream) -> Result<(), Stop> {
    write(b"[".to_vec()).await?;

    let mut chunks = rows
        .map(|batch| blocking(move || encode_array_elements(&batch?)))
        .buffered(encoding_threads());
    let mut is_first = true;
    while let Some(mut chunk) = chunks.try_next().await? {
        if is_first && !chunk.is_empty() {
            // No comma stands before the first row.
            chunk.remove(0);
            is_first = false;
        }
        write(chunk).await?;
    }
    write(b"\n]\n".to_vec()).await
}

/// How many batches are turned into text at once.
fn encoding_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

fn encode(batch: &RecordBatch, format: TextFormat) -> Result<Vec<u8>, Stop> {
    let mut lines = Vec::new();
    format.write_rows(batch, &mut lines)?;
    Ok(lines)
}

/// Each row as JSON, with a comma and a line break before it.
fn encode_array_elements(batch: &RecordBatch) -> Result<Vec<u8>, Stop> {
    let lines = encode(batch, TextFormat::JsonLines)?;
    let mut elements = Vec::with_capacity(lines.len() + batch.num_rows());
    // JSON has no bare line breaks, so each line is a row.
    for line in lines.split_inclusive(|byte| *byte == b'\n') {
        elements.extend_from_slice(b",\n");
        elements.extend_from_slice(line.strip_suffix(b"\n").unwrap_or(line));
    }
    Ok(elements)
}
