//! Turns row groups into staged files: encodes several at once, writes them in order, and rolls files at their size.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::{JoinSet, SpawnedTask};
use indexmap::IndexMap;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use super::FileWrite;
use super::encoding::{Encoded, Encoder, FileBytes};
use super::split::Splitter;
use super::stage::staged_file;
use crate::compute::compute;
use crate::error::Result;
use crate::files::Location;

/// Each may hold a file descriptor, or a few parts of an upload.
const MAX_OPEN_FILES: usize = 32;
/// Closing a file waits for the disk or the store, so with many partitions several are closed at once.
const MAX_CLOSING_FILES: usize = 16;
const CLOSING_GRACE: Duration = Duration::from_secs(1);

/// What one partition got.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Output {
    pub name: String,
    /// The name as the table already spells it.
    pub folder: String,
    /// The numbers of its staged files.
    pub files: Vec<usize>,
    pub rows: u64,
    pub bytes: u64,
}

struct Encoding {
    partition: usize,
    last: bool,
    rows: u64,
    encoder: Arc<Encoder>,
    task: SpawnedTask<Result<Encoded>>,
}

struct OpenFile {
    content: FileBytes,
    sink: Sink,
    bytes: u64,
}

pub(super) struct Files<'a> {
    export: &'a FileWrite,
    root: &'a Location,
    stage: &'a str,
    encoder: Option<Arc<Encoder>>,
    encoding: VecDeque<Encoding>,
    /// By partition, the least recently used first.
    open: IndexMap<usize, OpenFile>,
    closing: JoinSet<Result<()>>,
    outputs: IndexMap<usize, Output>,
    started: usize,
}

impl<'a> Files<'a> {
    pub fn new(
        export: &'a FileWrite,
        root: &'a Location,
        stage: &'a str,
        first_number: usize,
    ) -> Self {
        Self {
            export,
            root,
            stage,
            encoder: None,
            encoding: VecDeque::new(),
            open: IndexMap::new(),
            closing: JoinSet::new(),
            outputs: IndexMap::new(),
            started: first_number,
        }
    }

    /// Starts on every row group that the splitter has ready.
    pub async fn write_from(&mut self, splitter: &mut Splitter<'_>) -> Result<()> {
        while let Some(group) = splitter.next_row_group()? {
            while self.encoding.len() >= self.export.threads {
                self.write_next().await?;
            }
            self.outputs
                .entry(group.partition)
                .or_insert_with(|| Output {
                    name: splitter.name_of(group.partition).to_owned(),
                    ..Output::default()
                });
            let first_rows = group.batches.iter().max_by_key(|batch| batch.num_rows());
            let encoder = match &self.encoder {
                Some(encoder) => encoder.clone(),
                None => self
                    .encoder
                    .insert(Encoder::new(
                        splitter.schema.clone(),
                        &self.export.options,
                        first_rows,
                    )?)
                    .clone(),
            };
            let (rows, working) = (
                group
                    .batches
                    .iter()
                    .map(|batch| batch.num_rows() as u64)
                    .sum(),
                encoder.clone(),
            );
            let task = compute(move || working.encode(group.batches));
            self.encoding.push_back(Encoding {
                partition: group.partition,
                last: group.last,
                rows,
                encoder,
                task,
            });
        }
        Ok(())
    }

    async fn write_next(&mut self) -> Result<()> {
        let Some(Encoding {
            partition,
            last,
            rows,
            encoder,
            task,
        }) = self.encoding.pop_front()
        else {
            return Ok(());
        };
        let encoded = task.await??;
        // A partition with no rows still gets a file, which carries its schema.
        if !self.open.contains_key(&partition)
            && (rows > 0 || self.outputs[&partition].files.is_empty())
        {
            self.start_file(partition, &encoder).await?;
        }
        let Some(place) = self.open.get_index_of(&partition) else {
            return Ok(());
        };
        self.open.move_index(place, self.open.len() - 1);
        let file = &mut self.open[&partition];
        let bytes = file.content.append(encoded)?;
        file.bytes += bytes.len() as u64;
        file.sink.write(bytes).await?;
        self.outputs[&partition].rows += rows;
        if last || file.bytes >= self.export.options.file_bytes && !self.export.single_file {
            self.close_file(partition).await
        } else {
            Ok(())
        }
    }

    async fn start_file(&mut self, partition: usize, encoder: &Encoder) -> Result<()> {
        if let Some((&idle, _)) = self
            .open
            .first()
            .filter(|_| self.open.len() >= MAX_OPEN_FILES)
        {
            self.close_file(idle).await?;
        }
        // An upload shows nothing until it completes, so one file on an object store needs no other staging.
        let direct = self.export.single_file && self.export.target.local.is_none();
        let location = if direct {
            self.export.target.clone()
        } else {
            staged_file(self.root, self.stage, self.started)?
        };
        let file = OpenFile {
            content: encoder.start_file()?,
            sink: Sink::create(&location).await?,
            bytes: 0,
        };
        self.open.insert(partition, file);
        self.outputs[&partition].files.push(self.started);
        self.started += 1;
        Ok(())
    }

    async fn close_file(&mut self, partition: usize) -> Result<()> {
        let Some(file) = self.open.get_mut(&partition) else {
            return Ok(());
        };
        let footer = std::mem::replace(&mut file.content, FileBytes::Text(Vec::new())).finish()?;
        self.outputs[&partition].bytes += file.bytes + footer.len() as u64;
        file.sink.write(footer).await?;
        self.close_all_but(MAX_CLOSING_FILES - 1).await?;
        if let Some(file) = self.open.shift_remove(&partition) {
            self.closing.spawn(file.sink.finish());
        }
        Ok(())
    }

    async fn close_all_but(&mut self, count: usize) -> Result<()> {
        // Those that have ended go first, so that a failure stops the export early.
        while let Some(closed) = self.closing.try_join_next() {
            closed??;
        }
        while self.closing.len() > count
            && let Some(closed) = self.closing.join_next().await
        {
            closed??;
        }
        Ok(())
    }

    pub async fn finish(&mut self) -> Result<Vec<Output>> {
        while !self.encoding.is_empty() {
            self.write_next().await?;
        }
        self.close_all_but(0).await?;
        Ok(std::mem::take(&mut self.outputs).into_values().collect())
    }

    /// Aborts the uploads that are still open, whose parts the store would otherwise keep and bill.
    pub async fn abandon(mut self) {
        // A file that arrived after the clean-up would lie there until the next write.
        tokio::time::timeout(CLOSING_GRACE, async {
            while self.closing.join_next().await.is_some() {}
        })
        .await
        .ok();
        for file in self.open.into_values() {
            if let Sink::Remote(mut upload) = file.sink {
                upload.abort().await.ok();
            }
        }
    }
}

/// Local files are written directly, since the object store's own writer does not sync them to disk.
enum Sink {
    Local(tokio::fs::File),
    Remote(Box<BufWriter>),
}

impl Sink {
    async fn create(location: &Location) -> Result<Self> {
        Ok(match &location.local {
            // Made at once: a creation still under way on another thread could outlive the clean-up after a cancel.
            Some(path) => Self::Local(std::fs::File::create_new(path)?.into()),
            None => Self::Remote(Box::new(
                BufWriter::new(location.store.clone(), location.path.clone())
                    .with_max_concurrency(4),
            )),
        })
    }

    async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Local(file) => Ok(file.write_all(&bytes).await?),
            Self::Remote(upload) => Ok(upload.put(bytes.into()).await?),
        }
    }

    async fn finish(self) -> Result<()> {
        match self {
            Self::Local(mut file) => {
                // `sync_all` alone would not report a write that failed in the background.
                file.flush().await?;
                Ok(file.sync_all().await?)
            }
            Self::Remote(mut upload) => Ok(upload.shutdown().await?),
        }
    }
}
