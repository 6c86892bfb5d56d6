//! Query results, to standard output.

use std::io::Write;

use crate::TextFormat;
use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt};

use super::runner::Stop;
use super::status::Status;
use super::table;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Ndjson,
    Arrow,
}

/// Off the async threads, so that a stalled pipe cannot keep a signal from being heard.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Stop> + Send + 'static,
) -> Result<T, Stop> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|cause| Stop::Failed(cause.to_string()))?
}

pub async fn write(bytes: Vec<u8>) -> Result<(), Stop> {
    blocking(move || {
        Ok(std::io::stdout()
            .write_all(&bytes)
            .and_then(|()| std::io::stdout().flush())?)
    })
    .await
}

pub async fn print(
    rows: SendableRecordBatchStream,
    format: Format,
    status: &Status,
) -> Result<(), Stop> {
    status.rows_begin();
    match format {
        Format::Table => table::print(rows).await,
        Format::Arrow => print_arrow(rows).await,
        Format::Csv => {
            print_text(
                rows,
                TextFormat::Csv {
                    delimiter: b',',
                    header: true,
                },
                false,
            )
            .await
        }
        Format::Json | Format::Ndjson => {
            print_text(rows, TextFormat::JsonLines, format == Format::Json).await
        }
    }
}

async fn print_arrow(mut rows: SendableRecordBatchStream) -> Result<(), Stop> {
    let failed = |cause| Stop::from(DataFusionError::from(cause));
    let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema()).map_err(failed)?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch).map_err(failed)?;
        write(std::mem::take(writer.get_mut())).await?;
    }
    write(writer.into_inner().map_err(failed)?).await
}

async fn print_text(
    rows: SendableRecordBatchStream,
    format: TextFormat,
    as_array: bool,
) -> Result<(), Stop> {
    let mut opening = if as_array { b"[".to_vec() } else { Vec::new() };
    format.write_header(&rows.schema(), &mut opening);
    write(opening).await?;
    let encode = move |batch: RecordBatch| {
        let mut lines = Vec::new();
        format.write_rows(&batch, &mut lines)?;
        // JSON has no bare line breaks, so each line is a row.
        Ok(if as_array {
            lines
                .split_inclusive(|byte| *byte == b'\n')
                .flat_map(|line| [b",\n", &line[..line.len() - 1]])
                .collect::<Vec<_>>()
                .concat()
        } else {
            lines
        })
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let (mut chunks, mut first) = (
        rows.map(|batch| blocking(move || encode(batch?)))
            .buffered(threads),
        as_array,
    );
    while let Some(mut chunk) = chunks.try_next().await? {
        if !chunk.is_empty() && std::mem::take(&mut first) {
            chunk.remove(0);
        }
        write(chunk).await?;
    }
    write(if as_array {
        b"\n]\n".to_vec()
    } else {
        Vec::new()
    })
    .await
}
