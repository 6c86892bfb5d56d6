//! `mongodump`'s format: one BSON document after another.

use bytes::Bytes;

use super::Framer;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Batch, MAX_DOCUMENT_BYTES, Value, length};

const ARCHIVE_MAGIC: [u8; 4] = 0x8199_e26d_u32.to_le_bytes();

#[derive(Default)]
pub(super) struct BsonFramer {
    buffer: Vec<u8>,
    offset: u64,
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
        let problem = loop {
            let rest = &self.buffer[whole..];
            match length(rest) {
                _ if rest.is_empty() || rest.len() < 4 && !end => break None,
                _ if rest.starts_with(&ARCHIVE_MAGIC) => {
                    break Some(
                        "this is a mongodump archive; dump to a folder with --out instead"
                            .to_owned(),
                    );
                }
                _ if rest.starts_with(&[0x1f, 0x8b, 8])
                    && self.offset + whole as u64 == 0
                    && !is_document(rest) =>
                {
                    break Some("this is gzip data; add .gz to the file's name".to_owned());
                }
                Ok(size @ 5..=MAX_DOCUMENT_BYTES) if size <= rest.len() => whole += size,
                Ok(size @ 5..=MAX_DOCUMENT_BYTES) => {
                    break end.then(|| {
                        format!(
                            "the dump is truncated: a document of {size} bytes has only {}",
                            rest.len()
                        )
                    });
                }
                _ if rest.len() < 4 => {
                    break Some("the dump is truncated within the length of a document".to_owned());
                }
                _ => {
                    break Some(
                        "no BSON document starts here: its length would not be between 5 bytes and 16 MiB".to_owned(),
                    );
                }
            }
        };
        if let Some(problem) = problem {
            return Err(Error::new(ErrorKind::Malformed, problem)
                .at(format!("offset {}", self.offset + whole as u64)));
        }
        let rest = self.buffer.split_off(whole);
        let batch = Batch::Dumped(
            std::mem::replace(&mut self.buffer, rest).into(),
            self.offset,
        );
        self.offset += whole as u64;
        Ok(batch)
    }
}

/// Whether `bytes` start with a document that has an `_id` and whose fields end where it does.
fn is_document(bytes: &[u8]) -> bool {
    let document = length(bytes)
        .ok()
        .and_then(|size| bytes.get(..size))
        .map(Value::document);
    let Some(mut elements) = document
        .filter(|document| document.get("_id").is_some())
        .and_then(|document| document.elements().ok())
    else {
        return false;
    };
    std::iter::from_fn(|| elements.next().transpose()).all(|element| element.is_ok())
}

/// The documents in a window that starts anywhere. A nested document is never followed directly by another.
pub(super) fn documents_within(window: &Bytes) -> Option<Batch> {
    let next =
        |at: usize| is_document(&window[at..]).then(|| at + length(&window[at..]).unwrap_or(0));
    let start = (0..window.len()).find(|at| next(*at).and_then(next).is_some())?;
    Some(Batch::Sequence(window.slice(
        start..std::iter::successors(Some(start), |at| next(*at)).last()?,
    )))
}
