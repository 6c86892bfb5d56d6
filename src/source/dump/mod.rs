//! Raw batches from the files of `mongodump` and `mongoexport`.

mod bson;
mod folder;
mod json;

use bytes::Bytes;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::DataFusionError;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};

pub(crate) use self::folder::DumpFolder;
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::files::Location;
use crate::raw::Batch;

const CHUNK_BYTES: usize = 2 << 20;
/// A dump up to this size is read whole for its schema.
const SAMPLE_BYTES: usize = 8 << 20;
const SAMPLE_WINDOWS: u64 = 32;
const WINDOW_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Bson,
    Json,
}

/// Cuts a stream of bytes into whole documents.
trait Framer: Send {
    fn push(&mut self, bytes: &[u8]) -> Result<()>;
    fn buffered(&self) -> usize;
    /// The whole documents so far. At the `end`, anything else that is left is an error.
    fn take(&mut self, end: bool) -> Result<Batch>;
}

/// The stem, format and compression that a file's name gives.
fn split_name(name: &str) -> Option<(&str, Format, bool)> {
    let (stem, extension) = name.rsplit_once('.')?;
    match extension.to_ascii_lowercase().as_str() {
        "gz" => split_name(stem)
            .filter(|(_, _, gzip)| !gzip)
            .map(|(stem, format, _)| (stem, format, true)),
        "bson" => Some((stem, Format::Bson, false)),
        "json" | "jsonl" | "ndjson" => Some((stem, Format::Json, false)),
        _ => None,
    }
}

pub(crate) fn is_dump_name(name: &str) -> bool {
    split_name(name).is_some()
}

/// One file, as it was when it was opened.
#[derive(Clone, Debug)]
pub(crate) struct Dump {
    pub location: Location,
    meta: ObjectMeta,
    format: Format,
    gzip: bool,
}

impl Dump {
    pub async fn open(location: Location) -> Result<Self> {
        let Some((_, format, gzip)) = split_name(location.name()) else {
            refuse!(
                "{location} is not a MongoDB URI or a dump (.bson or .json, gzipped or not); for a mongodump folder, add the option collection"
            );
        };
        let meta = location
            .store
            .head(&location.path)
            .await
            .map_err(|cause| match cause {
                object_store::Error::NotFound { .. } => {
                    Error::new(ErrorKind::NotFound, format!("there is no file {location}"))
                }
                other => Error::from(other).at(&location),
            })?;
        Ok(Self {
            location,
            meta,
            format,
            gzip,
        })
    }

    /// About how many bytes of BSON it holds.
    pub fn bytes(&self) -> u64 {
        self.meta.size * if self.gzip { 5 } else { 1 }
    }

    /// Fails if the file has been replaced, so that a read never mixes two versions.
    async fn range(&self, start: u64, length: u64) -> Result<Bytes> {
        let if_match = self.meta.e_tag.clone().filter(|tag| !tag.starts_with("W/"));
        let options = GetOptions {
            range: Some((start..self.meta.size.min(start + length)).into()),
            if_match,
            ..GetOptions::default()
        };
        Ok(self
            .location
            .store
            .get_opts(&self.location.path, options)
            .await?
            .bytes()
            .await?)
    }

    fn chunks(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let dump = self.clone();
        let chunks = stream::iter((0..self.meta.size).step_by(CHUNK_BYTES)).map(move |start| {
            let dump = dump.clone();
            async move { dump.range(start, CHUNK_BYTES as u64).await }
        });
        let chunks = chunks.buffered(if self.location.local.is_some() { 2 } else { 8 });
        if !self.gzip {
            return Ok(chunks.boxed());
        }
        let (size, inflated) = (
            self.meta.size,
            FileCompressionType::GZIP
                .convert_stream(chunks.map_err(DataFusionError::from).boxed())?,
        );
        let damaged = move |cause| {
            Error::new(
                ErrorKind::Malformed,
                format!(
                    "the gzip data is damaged, or cut short at offset {size}: {}",
                    Error::from(cause)
                ),
            )
        };
        Ok(inflated.map_err(damaged).boxed())
    }

    pub fn read(&self) -> Result<BoxStream<'static, Result<Batch>>> {
        let framer: Box<dyn Framer> = match self.format {
            Format::Bson => Box::<bson::BsonFramer>::default(),
            Format::Json => Box::<json::JsonFramer>::default(),
        };
        let batches = stream::try_unfold(Some((self.chunks()?, framer)), |state| async move {
            let Some((mut chunks, mut framer)) = state else {
                return Ok(None);
            };
            // What is left over is part of one document. Doubling it keeps the reading of a large one linear.
            let enough = CHUNK_BYTES.max(2 * framer.buffered());
            while framer.buffered() < enough {
                match chunks.try_next().await? {
                    Some(chunk) => framer.push(&chunk)?,
                    None => return Ok(Some((framer.take(true)?, None))),
                }
            }
            Ok(Some((framer.take(false)?, Some((chunks, framer)))))
        });
        Ok(batches.boxed())
    }

    /// The first documents, and whether there are no others.
    pub async fn head(&self, bytes: usize) -> Result<(Vec<Batch>, bool)> {
        let (mut read, mut batches) = (self.read()?, Vec::new());
        while let Some(batch) = read.try_next().await? {
            if batches.iter().map(Batch::size).sum::<usize>() >= bytes {
                return Ok((batches, false));
            }
            batches.push(batch);
        }
        Ok((batches, true))
    }

    /// The documents to infer from, and whether they are all that there are. A gzipped file can only be read from its start.
    pub async fn sample(&self) -> Result<(Vec<Batch>, bool)> {
        if self.gzip || self.meta.size <= SAMPLE_BYTES as u64 {
            return self.head(SAMPLE_BYTES + CHUNK_BYTES).await;
        }
        let (mut batches, _) = self.head(1).await?;
        let starts = (1..=SAMPLE_WINDOWS).map(|window| {
            (self.meta.size - WINDOW_BYTES) / SAMPLE_WINDOWS * window
                + (self.meta.size - WINDOW_BYTES) % SAMPLE_WINDOWS
        });
        let windows: Vec<_> = stream::iter(starts)
            .map(|start| self.range(start, WINDOW_BYTES))
            .buffered(8)
            .try_collect()
            .await?;
        batches.extend(windows.iter().filter_map(if self.format == Format::Bson {
            bson::documents_within
        } else {
            json::documents_within
        }));
        Ok((batches, false))
    }
}
