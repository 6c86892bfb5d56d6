//! `mongoexport`'s formats: Extended JSON documents, one after another or in an array.

use bytes::Bytes;
use encoding_rs::{Decoder, DecoderResult, UTF_8};

use super::Framer;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Batch, Kind, MAX_DOCUMENT_BYTES};
use crate::syntax::{Fault, Framing, Parser, Position};

/// The text of the largest document, with room for Extended JSON's wrappers and for indentation.
const MAX_TEXT_BYTES: usize = 128 << 20;
/// A fault this near the end of the text so far may only be a word or escape that is cut in two.
const LONGEST_TOKEN: usize = 16;

pub(super) struct JsonFramer {
    /// Follows a byte order mark, which Windows tools add.
    decoder: Decoder,
    text: String,
    framing: Framing,
    position: Position,
    offset: usize,
}

impl Default for JsonFramer {
    fn default() -> Self {
        Self {
            decoder: UTF_8.new_decoder(),
            text: String::new(),
            framing: Framing::default(),
            position: Position::default(),
            offset: 0,
        }
    }
}

impl JsonFramer {
    fn decode(&mut self, bytes: &[u8], last: bool) -> Result<()> {
        self.text.reserve(
            self.decoder
                .max_utf8_buffer_length_without_replacement(bytes.len())
                .unwrap_or(0),
        );
        match self.decoder.decode_to_string_without_replacement(bytes, &mut self.text, last) {
            (DecoderResult::InputEmpty, _) => Ok(()),
            _ => Err(self.error(
                self.text.len(),
                "the file is not UTF-8 text; save it as UTF-8, or add .gz to its name if it is gzipped",
            )),
        }
    }

    fn error(&self, at: usize, message: &str) -> Error {
        Error::new(ErrorKind::Malformed, message).at(format!(
            "{} (offset {})",
            self.position.after(&self.text[..at]),
            self.offset + at
        ))
    }
}

impl Framer for JsonFramer {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.decode(bytes, false)
    }

    fn buffered(&self) -> usize {
        self.text.len()
    }

    fn take(&mut self, end: bool) -> Result<Batch> {
        if end {
            self.decode(&[], true)?;
        }
        let (mut parser, mut documents) = (
            Parser::new(&self.text, self.framing),
            Vec::with_capacity(self.text.len()),
        );
        let (mut read, mut written, mut framing) = (0, 0, self.framing);
        let outcome = loop {
            match next_document(&mut parser, &mut documents) {
                Ok(true) => (read, written, framing) = (parser.at, documents.len(), parser.framing),
                Ok(false) if end => break parser.finish(),
                Ok(false) => break Ok(()),
                Err(_) if !end && parser.at + LONGEST_TOKEN >= self.text.len() => break Ok(()),
                Err(fault) => break Err(fault),
            }
        };
        outcome.map_err(|fault| self.error(fault.at, &fault.message))?;
        if self.text.len() - read > MAX_TEXT_BYTES {
            return Err(self.error(
                read,
                "the document that starts here is not closed within 128 MiB",
            ));
        }
        documents.truncate(written);
        (self.framing, self.position, self.offset) = (
            framing,
            self.position.after(&self.text[..read]),
            self.offset + read,
        );
        self.text.drain(..read);
        Ok(Batch::Sequence(documents.into()))
    }
}

fn next_document(parser: &mut Parser<'_>, out: &mut Vec<u8>) -> Result<bool, Box<Fault>> {
    if !parser.seek_value()? {
        return Ok(false);
    }
    let (at, start) = (parser.at, out.len());
    match parser.value(out, 0)? {
        Kind::EmbeddedDocument if out.len() - start <= MAX_DOCUMENT_BYTES => Ok(true),
        Kind::EmbeddedDocument => Err(Box::new(Fault {
            at,
            message: "this document is larger than MongoDB's limit of 16 MiB".to_owned(),
        })),
        _ => Err(Box::new(Fault {
            at,
            message: "expected a document in { }".to_owned(),
        })),
    }
}

/// The documents that fill whole lines of a window that starts anywhere. Indented ones may be nested, and are passed over.
pub(super) fn documents_within(window: &Bytes) -> Option<Batch> {
    let mut documents = Vec::new();
    for line in window
        .split(|byte| *byte == b'\n')
        .skip(1)
        .filter(|line| line.starts_with(b"{"))
        .filter_map(crate::raw::utf8)
    {
        let start = documents.len();
        if next_document(&mut Parser::new(line, Framing::Sequence), &mut documents).is_err() {
            documents.truncate(start);
        }
    }
    Some(Batch::Sequence(documents.into()))
}
