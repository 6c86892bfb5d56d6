//! `mongodump`'s format: one BSON document after another.

use bytes::Bytes;

use super::Framer;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Batch, MAX_DOCUMENT_BYTES, Value, length};

/// The first bytes of what `mongodump --archive` writes.
const ARCHIVE_MAGIC: [u8; 4] = 0x8199_e26d_u32.to_le_bytes();
const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];
/// A document starts with its length, in this many bytes.
const LENGTH_BYTES: usize = 4;

/// Cuts a dump at the lengths that its documents state. It does not look inside them.
#[derive(Default)]
pub(super) struct BsonFramer {
    buffer: Vec<u8>,
    /// Where in the file the buffer starts.
    offset: u64,
}

impl BsonFramer {
    /// The size of the document at this place in the buffer, or `None` if it is not all there yet.
    #[inline]
    fn size_at(&self, at: usize, end: bool) -> Result<Option<usize>> {
        let rest = &self.buffer[at..];
        let offset = self.offset + at as u64;
        let malformed = |message: &str| {
            Error::new(ErrorKind::Malformed, message).at(format!("offset {offset}"))
        };
        if rest.is_empty() || (rest.len() < LENGTH_BYTES && !end) {
            return Ok(None);
        }
        if rest.starts_with(&ARCHIVE_MAGIC) {
            return Err(malformed("this is a mongodump archive")
                .advise("dump to a folder with --out instead"));
        }
        // These bytes can also be the length of a document.
        if offset == 0 && rest.starts_with(&GZIP_MAGIC) && document_size(rest).is_none() {
            return Err(malformed("this is gzip data").advise("add .gz to the file's name"));
        }
        match length(rest) {
            Ok(size @ 5..=MAX_DOCUMENT_BYTES) if size <= rest.len() => Ok(Some(size)),
            Ok(5..=MAX_DOCUMENT_BYTES) if !end => Ok(None),
            Ok(size @ 5..=MAX_DOCUMENT_BYTES) => Err(malformed(&format!(
                "the dump is truncated: a document of {size} bytes has only {}",
                rest.len()
            ))),
            _ if rest.len() < LENGTH_BYTES => Err(malformed(
                "the dump is truncated within the length of a document",
            )),
            _ => Err(malformed(
                "no BSON document starts here: its length would not be between 5 bytes and 16 MiB",
            )),
        }
    }
}

impl Framer for BsonFramer {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    fn buffered(&self) -> usize {
        self.buffer.len()
    }

    fn take(&mut self, end: bool) -> Result<Batch> {
        let mut whole = 0;
        while let Some(size) = self.size_at(whole, end)? {
            whole += size;
        }
        let rest = self.buffer.split_off(whole);
        let documents = std::mem::replace(&mut self.buffer, rest);
        let batch = Batch::Dumped(documents.into(), self.offset);
        self.offset += whole as u64;
        Ok(batch)
    }
}

/// The size of the document that `bytes` start with, if it has an `_id` and its fields end where it
/// does.
fn document_size(bytes: &[u8]) -> Option<usize> {
    let size = length(bytes).ok()?;
    let document = Value::document(bytes.get(..size)?);
    document.get("_id")?;
    let mut elements = document.elements().ok()?;
    while elements.next().ok()?.is_some() {}
    Some(size)
}

/// The whole documents in a window that starts anywhere in a dump.
///
/// They start at the first place that has two documents in a row. That cannot be inside one, since
/// a nested document is never followed directly by another.
pub(super) fn documents_within(window: &Bytes) -> Option<Batch> {
    let end_of_document = |at: usize| Some(at + document_size(&window[at..])?);
    let starts_two = |at: &usize| end_of_document(*at).and_then(end_of_document).is_some();
    let start = (0..window.len()).find(starts_two)?;
    let mut end = start;
    while let Some(next) = end_of_document(end) {
        end = next;
    }
    Some(Batch::Sequence(window.slice(start..end)))
}

#[cfg(test)]
mod tests {
    use bson::{Document, doc};

    use super::super::testing::{documents_of, frame};
    use super::*;

    /// Four documents of 31 bytes, each with another inside it.
    fn documents() -> Vec<Document> {
        (0..4)
            .map(|n| doc! { "_id": n, "a": { "_id": n } })
            .collect()
    }

    fn dump() -> Vec<u8> {
        let bytes = |document: &Document| document.to_vec().unwrap();
        documents().iter().flat_map(bytes).collect()
    }

    #[test]
    fn a_dump_reads_the_same_wherever_it_is_cut() {
        for size in 1..70 {
            assert_eq!(frame::<BsonFramer>(&dump(), size).unwrap(), documents());
        }
    }

    #[test]
    fn damage_is_named_with_its_offset() {
        let dump = dump();
        for (file, expected) in [
            (
                &dump[..40],
                "offset 31: the dump is truncated: a document of 31",
            ),
            (
                &dump[..33],
                "offset 31: the dump is truncated within the length",
            ),
            (
                &ARCHIVE_MAGIC[..],
                "offset 0: this is a mongodump archive; dump to",
            ),
            (
                &[0x1f, 0x8b, 8, 0][..],
                "offset 0: this is gzip data; add .gz",
            ),
            (&[4, 0, 0, 0][..], "offset 0: no BSON document starts here"),
        ] {
            let error = frame::<BsonFramer>(file, 7).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn a_window_gives_whole_documents_and_no_nested_one() {
        let window = Bytes::from(dump()).slice(1..120);
        let batch = documents_within(&window).unwrap();
        assert_eq!(documents_of(&batch), documents()[1..3]);
    }
}
