//! `mongoexport`'s formats: Extended JSON documents, one after another or in an array.

use encoding_rs::{Decoder, DecoderResult, UTF_8};

use super::Framer;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Batch, Kind, MAX_DOCUMENT_BYTES, utf8};
use crate::syntax::{Framing, Parser, Position, SyntaxError};

/// The text of the largest document, with room for Extended JSON's wrappers and for indentation.
const MAX_TEXT_BYTES: usize = 128 << 20;
/// A fault this near the end of the text so far may only be a word or escape that is cut in two.
const LONGEST_TOKEN: usize = 16;

/// Parses JSON text into BSON documents as it arrives.
pub(super) struct JsonFramer {
    /// Reads UTF-8, or the encoding that a byte order mark gives. Windows tools add such marks.
    decoder: Decoder,
    /// What has been decoded and not yet taken. The fields below describe its start.
    text: String,
    framing: Framing,
    position: Position,
    offset: usize,
}

/// How far a parse had come at the end of its last whole document.
struct Parsed {
    text_bytes: usize,
    bson_bytes: usize,
    framing: Framing,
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
        let decoder = &mut self.decoder;
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        self.text.reserve(room.unwrap_or(0));
        let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut self.text, last);
        if result == DecoderResult::InputEmpty {
            return Ok(());
        }
        Err(self
            .error(self.text.len(), "the file is not UTF-8 text")
            .advise("save it as UTF-8, or add .gz to its name if it is gzipped"))
    }

    /// Appends the whole documents of the text to `out`. A part of one more may follow them there.
    fn parse(&self, end: bool, out: &mut Vec<u8>) -> Result<Parsed, Box<SyntaxError>> {
        let mut parser = Parser::new(&self.text, self.framing);
        let mut parsed = Parsed {
            text_bytes: 0,
            bson_bytes: 0,
            framing: self.framing,
        };
        loop {
            match next_document(&mut parser, out) {
                Ok(true) => {
                    parsed = Parsed {
                        text_bytes: parser.at,
                        bson_bytes: out.len(),
                        framing: parser.framing,
                    };
                }
                Ok(false) => break,
                Err(_) if !end && parser.at + LONGEST_TOKEN >= self.text.len() => break,
                Err(fault) => return Err(fault),
            }
        }
        if end {
            parser.check_closed()?;
        }
        Ok(parsed)
    }

    fn error(&self, at: usize, message: &str) -> Error {
        self.place(at, Error::invalid(message))
    }

    /// `error` as damage at this place in the text, which it names by its line, column and offset.
    fn place(&self, at: usize, error: Error) -> Error {
        let position = self.position.after(&self.text[..at]);
        let offset = self.offset + at;
        error
            .with_kind(ErrorKind::Malformed)
            .at(format!("{position} (offset {offset})"))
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
        let mut documents = Vec::with_capacity(self.text.len());
        let parsed = self
            .parse(end, &mut documents)
            .map_err(|fault| self.place(fault.at, fault.unplaced()))?;
        if self.text.len() - parsed.text_bytes > MAX_TEXT_BYTES {
            let message = "the document that starts here is not closed within 128 MiB";
            return Err(self.error(parsed.text_bytes, message));
        }
        documents.truncate(parsed.bson_bytes);
        self.framing = parsed.framing;
        self.position = self.position.after(&self.text[..parsed.text_bytes]);
        self.offset += parsed.text_bytes;
        self.text.drain(..parsed.text_bytes);
        Ok(Batch::Sequence(documents.into()))
    }
}

/// Appends the next document to `out` as BSON, and says whether there was one.
fn next_document(parser: &mut Parser<'_>, out: &mut Vec<u8>) -> Result<bool, Box<SyntaxError>> {
    if !parser.skip_to_value()? {
        return Ok(false);
    }
    let at = parser.at;
    let start = out.len();
    let message = match parser.read_value(out, 0)? {
        Kind::EmbeddedDocument if out.len() - start <= MAX_DOCUMENT_BYTES => return Ok(true),
        Kind::EmbeddedDocument => "this document is larger than MongoDB's limit of 16 MiB",
        _ => "expected a document in { }",
    };
    Err(SyntaxError::in_value(at, Error::invalid(message)))
}

/// The documents that fill whole lines of a window that starts anywhere in a dump.
///
/// Indented ones may be nested in others, and are passed over.
pub(super) fn documents_within(window: &[u8]) -> Batch {
    let mut documents = Vec::new();
    let lines = window.split(|byte| *byte == b'\n').skip(1);
    for line in lines.filter(|line| line.starts_with(b"{")).filter_map(utf8) {
        let start = documents.len();
        let mut parser = Parser::new(line, Framing::Sequence);
        if next_document(&mut parser, &mut documents).is_err() {
            documents.truncate(start);
        }
    }
    Batch::Sequence(documents.into())
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::super::testing::{documents_of, frame};
    use super::*;

    #[test]
    fn each_layout_reads_the_same_wherever_it_is_cut() {
        let expected = [doc! { "a": "é", "b": true }, doc! { "a": 5_i64 }];
        let first = r#"{"a": "é", "b": true}"#;
        let second = r#"{"a": {"$numberLong": "5"}}"#;
        for file in [
            format!("{first}\n{second}\n"),
            format!("[{first},\r\n {second}]"),
            format!("\u{feff}{first}{second}"),
        ] {
            for size in 1..file.len() {
                let documents = frame::<JsonFramer>(file.as_bytes(), size).unwrap();
                assert_eq!(documents, expected, "{file} in pieces of {size}");
            }
        }
    }

    #[test]
    fn damage_is_named_with_its_offset() {
        for (file, expected) in [
            (
                &b"{}\n{}\n7\n"[..],
                "(offset 6): expected a document in { }",
            ),
            (
                &b"{}\n\xff"[..],
                "(offset 3): the file is not UTF-8 text; save it",
            ),
        ] {
            let error = frame::<JsonFramer>(file, 2).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_window_gives_only_documents_that_fill_a_line() {
        let window = b"{\"cut\": 1}\n{\"a\": 1}\n  {\"nested\": 1}\n{\"a\": 2}\n{\"a\": ";
        assert_eq!(
            documents_of(&documents_within(window)),
            [doc! { "a": 1 }, doc! { "a": 2 }]
        );
    }
}
