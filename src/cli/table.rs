//! Results as a table. On a terminal it fits the width; anywhere else every value is whole.

use std::io::IsTerminal;

use crate::column_text;
use arrow::array::RecordBatch;
use comfy_table::{CellAlignment, ContentArrangement, Row, Table};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use super::output::write;
use super::runner::Stop;
use super::status::escape_controls;

/// A long result is printed as several tables, so that it need not be held in memory.
const ROWS_PER_TABLE: usize = 1000;
/// With less room than this for each column, the columns of a row are listed one under another.
const NARROWEST_COLUMN: usize = 12;
const MAX_LINES_PER_CELL: usize = 4;
const BORDERS: &str = "||--+-++|    ++++++";

pub async fn print(mut rows: SendableRecordBatchStream) -> Result<(), Stop> {
    let schema = rows.schema();
    let names: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| escape_controls(field.name(), false))
        .collect();
    let numeric: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| field.data_type().is_numeric())
        .collect();
    // These are meant to be read as lines.
    let prose = names
        .last()
        .is_some_and(|name| name == "plan" || name == "definition");
    let (mut waiting, mut printed) = (Vec::new(), 0);
    loop {
        let batch = rows.try_next().await?;
        waiting.extend(
            batch
                .as_ref()
                .map(|batch| cells(batch, prose))
                .transpose()?
                .unwrap_or_default(),
        );
        let ready = if batch.is_none() {
            waiting.len()
        } else {
            waiting.len() - waiting.len() % ROWS_PER_TABLE
        };
        let ready: Vec<_> = waiting.drain(..ready).collect();
        for page in ready
            .chunks(ROWS_PER_TABLE)
            .chain((batch.is_none() && printed + ready.len() == 0).then_some(&[][..]))
        {
            write((render(&names, &numeric, page, printed, prose) + "\n").into_bytes()).await?;
            printed += page.len();
        }
        if batch.is_none() {
            return Ok(());
        }
    }
}

fn cells(batch: &RecordBatch, keep_lines: bool) -> Result<Vec<Vec<String>>, Stop> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        for (row, text) in rows.iter_mut().zip(column_text(field, array)?) {
            row.push(text.map_or_else(
                || "NULL".to_owned(),
                |text| escape_controls(&text, keep_lines),
            ));
        }
    }
    Ok(rows)
}

fn render(
    names: &[String],
    numeric: &[bool],
    rows: &[Vec<String>],
    rows_before: usize,
    prose: bool,
) -> String {
    let width = Table::new()
        .width()
        .filter(|_| std::io::stdout().is_terminal())
        .map(usize::from);
    let grid = |header: &[String], rows: &mut dyn Iterator<Item = Vec<&str>>| {
        let mut table = Table::new();
        table
            .load_preset(BORDERS)
            .set_truncation_indicator("…")
            .set_header(header);
        table.set_content_arrangement(if width.is_some() {
            ContentArrangement::Dynamic
        } else {
            ContentArrangement::Disabled
        });
        for cells in rows {
            let Some(width) = width.filter(|_| !prose) else {
                table.add_row(cells);
                continue;
            };
            let mut row = Row::from(cells.iter().map(|cell| {
                cell.chars()
                    .take(width * MAX_LINES_PER_CELL)
                    .collect::<String>()
            }));
            row.max_height(MAX_LINES_PER_CELL);
            table.add_row(row);
        }
        table
    };
    let mut table = grid(
        names,
        &mut rows
            .iter()
            .map(|row| row.iter().map(String::as_str).collect()),
    );
    let needed = || {
        table
            .column_max_content_widths()
            .iter()
            .map(|content| usize::from(*content).min(NARROWEST_COLUMN) + 3)
            .sum::<usize>()
    };
    if !rows.is_empty() && width.is_some_and(|width| needed() >= width) {
        let records = rows.iter().enumerate().map(|(number, row)| {
            let header = [format!("row {}", rows_before + number + 1), String::new()];
            grid(
                &header,
                &mut names
                    .iter()
                    .zip(row)
                    .map(|(name, cell)| vec![name.as_str(), cell]),
            )
            .to_string()
        });
        return records.collect::<Vec<_>>().join("\n");
    }
    table
        .column_iter_mut()
        .zip(numeric)
        .filter(|(_, numeric)| **numeric)
        .for_each(|(column, _)| column.set_cell_alignment(CellAlignment::Right));
    table.to_string()
}
