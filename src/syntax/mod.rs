//! The one parser for JSON, Extended JSON and the MongoDB shell's syntax. It writes raw BSON.

mod extended;
mod params;
mod scalars;

use self::params::Context;
pub(crate) use self::params::escape_regex;
pub(crate) use self::params::{Params, Piece, is_number, pieces};
use crate::error::{Error, Result, excerpt, refuse};
use crate::raw::{Kind, MAX_DEPTH, Value, write};

/// The longest mapping, query or pipeline.
const MAX_TEXT_BYTES: usize = 8 << 20;

/// A parsed value and where its text began.
pub(crate) struct Parsed {
    kind: Kind,
    bytes: Vec<u8>,
    pub offset: usize,
}

impl Parsed {
    pub fn value(&self) -> Value<'_> {
        Value {
            kind: self.kind,
            bytes: &self.bytes,
        }
    }
}

/// Parses an array of values, or values one after another.
pub(crate) fn parse_values(
    text: &str,
    params: Option<&Params>,
    pipeline: bool,
) -> Result<Vec<Parsed>> {
    if text.len() > MAX_TEXT_BYTES {
        refuse!(
            "the text is {} bytes long, and the limit is {MAX_TEXT_BYTES}",
            text.len()
        );
    }
    let mut parser = Parser::new(text, Framing::Start);
    (parser.params, parser.unique_keys) = (params, true);
    parser.context = if pipeline {
        Context::Expression
    } else {
        Context::Data
    };
    let mut values = Vec::new();
    let mut read = || {
        while parser.seek_value()? {
            let (offset, mut bytes) = (parser.at, Vec::new());
            values.push(Parsed {
                kind: parser.value(&mut bytes, 0)?,
                bytes,
                offset,
            });
        }
        parser.finish()
    };
    read().map_err(|fault| fault.located(text))?;
    Ok(values)
}

/// Appends the one value that `text` is, and returns its kind.
pub(crate) fn parse_value_into(text: &str, out: &mut Vec<u8>) -> Result<Kind> {
    Parser::new(text, Framing::Start)
        .only_value(out)
        .map_err(|fault| fault.located(text))
}

/// Parses a file that is one value, and leaves its parameters unbound. One outside quotes becomes a symbol.
pub(crate) fn parse_template(text: &str) -> Result<Parsed> {
    let (mut parser, mut bytes) = (Parser::new(text, Framing::Start), Vec::new());
    (parser.unique_keys, parser.template) = (true, true);
    let kind = parser.only_value(&mut bytes).map_err(|mut fault| {
        let near = text[..fault.at]
            .rsplit('\n')
            .take(2)
            .chain(text[fault.at..].lines().take(1))
            .collect::<String>();
        // The message quotes the text, and these files hold passwords.
        if ["pass", "key", "secret", "token", "://"]
            .iter()
            .any(|word| near.to_lowercase().contains(word))
        {
            fault.message = match fault.message.split_once(", found") {
                Some((expected, _)) => expected.to_owned(),
                None if fault.message.contains("twice")
                    || fault.message.contains("never closed") =>
                {
                    fault.message
                }
                None => "this is not valid JSON; check the quotes, and write \\\\ for a backslash"
                    .to_owned(),
            };
        }
        fault.located(text)
    })?;
    Ok(Parsed {
        kind,
        bytes,
        offset: 0,
    })
}

/// A line and column, counted from 1.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    lines_before: usize,
    columns_before: usize,
}

impl Position {
    pub fn after(self, text: &str) -> Self {
        let lines = memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let last_line =
            memchr::memrchr(b'\n', text.as_bytes()).map_or(text, |end| &text[end + 1..]);
        Self {
            lines_before: self.lines_before + lines,
            columns_before: last_line.chars().count()
                + if lines == 0 { self.columns_before } else { 0 },
        }
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "line {}, column {}",
            self.lines_before + 1,
            self.columns_before + 1
        )
    }
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub at: usize,
    pub message: String,
}

impl Fault {
    fn located(&self, text: &str) -> Error {
        Error::invalid(&self.message).at(Position::default().after(&text[..self.at]))
    }
}

type Step<T> = std::result::Result<T, Box<Fault>>;

/// How far a text of many values has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Framing {
    #[default]
    Start,
    Sequence,
    InArray,
    AfterArray,
}

pub(crate) struct Parser<'a> {
    text: &'a str,
    pub at: usize,
    pub framing: Framing,
    params: Option<&'a Params>,
    context: Context,
    /// A repeated key in a query would silently lose one of its conditions.
    unique_keys: bool,
    template: bool,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, framing: Framing) -> Self {
        Self {
            text,
            at: 0,
            framing,
            params: None,
            context: Context::Data,
            unique_keys: false,
            template: false,
        }
    }

    /// Moves to the next top-level value. False at the end of the text.
    pub fn seek_value(&mut self) -> Step<bool> {
        loop {
            self.framing = match (self.peek()?, self.framing) {
                (None, _) => return Ok(false),
                (Some(b'['), Framing::Start) => Framing::InArray,
                (Some(b']'), Framing::InArray) => Framing::AfterArray,
                (Some(b','), Framing::InArray | Framing::Sequence) => self.framing,
                (Some(_), Framing::AfterArray) => {
                    return self.expected("nothing after the closing ]");
                }
                (Some(_), Framing::InArray) => return Ok(true),
                (Some(_), _) => {
                    self.framing = Framing::Sequence;
                    return Ok(true);
                }
            };
            self.at += 1;
        }
    }

    fn only_value(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let kind = self.value(out, 0)?;
        if self.peek()?.is_some() {
            self.expected("nothing more")
        } else {
            Ok(kind)
        }
    }

    pub fn finish(&mut self) -> Step<()> {
        if self.framing == Framing::InArray {
            self.expected("a closing ]")
        } else {
            Ok(())
        }
    }

    /// Appends the bytes of the next value, and returns its kind.
    pub fn value(&mut self, out: &mut Vec<u8>, depth: usize) -> Step<Kind> {
        match self.peek()? {
            // An Extended JSON wrapper takes up to three levels that the document does not have.
            _ if depth > MAX_DEPTH + 3 => {
                self.fault(self.at, format!("nested more than {MAX_DEPTH} levels deep"))
            }
            Some(b'"' | b'\'') => self.string(out),
            Some(b'{') => self.object(out, depth),
            Some(b'[') => self.list(out, depth, b']'),
            Some(b'0'..=b'9' | b'-' | b'+' | b'.') => self.number(out),
            Some(b'/') => self.regex(out),
            Some(b'$') if self.rest().starts_with("${") => self.bare_param(out),
            _ => self.word(out, depth),
        }
    }

    fn object(&mut self, out: &mut Vec<u8>, depth: usize) -> Step<Kind> {
        let (opened_at, start, outer) = (self.at, write::open(out), self.context);
        let mut keys = self.unique_keys.then(std::collections::HashSet::new);
        self.at += 1;
        while !self.eat(b'}')? {
            let (key_at, tag) = (self.at, out.len());
            out.push(0);
            self.key(out)?;
            let key = &out[tag + 1..];
            if keys.as_mut().is_some_and(|keys| !keys.insert(key.to_vec())) {
                let key = String::from_utf8_lossy(key);
                return self.fault(
                    key_at,
                    format!(
                        "the key {key} is given twice{}",
                        if self.template {
                            ""
                        } else {
                            "; put its conditions in one document, or use $and"
                        }
                    ),
                );
            }
            if self.params.is_some() {
                self.context = outer.under(key);
            }
            out.push(0);
            if !self.eat(b':')? {
                return self.expected("a colon after the key");
            }
            let kind = self.value(out, depth + 1)?;
            write::set_kind(out, tag, kind);
            self.separator(b'}')?;
        }
        self.context = outer;
        write::close_document(out, start);
        if out.get(start + 5) != Some(&b'$') {
            return Ok(Kind::EmbeddedDocument);
        }
        extended::unwrap(out, start).or_else(|message| self.fault(opened_at, message))
    }

    /// An array, or the arguments of a call.
    fn list(&mut self, out: &mut Vec<u8>, depth: usize, close: u8) -> Step<Kind> {
        let (start, mut index) = (write::open(out), 0);
        self.at += 1;
        while !self.eat(close)? {
            let tag = write::index_key(out, index);
            let kind = self.value(out, depth + 1)?;
            write::set_kind(out, tag, kind);
            self.separator(close)?;
            index += 1;
        }
        write::close_document(out, start);
        Ok(Kind::Array)
    }

    fn separator(&mut self, close: u8) -> Step<()> {
        if self.eat(b',')? || self.peek()? == Some(close) {
            Ok(())
        } else {
            self.expected(&format!("a comma or {}", char::from(close)))
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> Step<bool> {
        let found = self.peek()? == Some(byte);
        self.at += usize::from(found);
        Ok(found)
    }

    /// The next byte that is not space or comment.
    #[inline]
    fn peek(&mut self) -> Step<Option<u8>> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                Some(b'/' | 0x80..) if self.skip_unusual_space()? => {}
                byte => return Ok(byte.copied()),
            }
        }
    }

    /// Comments, byte order marks, and the no-break spaces that come with text copied from a web page.
    #[cold]
    fn skip_unusual_space(&mut self) -> Step<bool> {
        let rest = self.rest();
        let length = if rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment
                .find("*/")
                .map(|end| end + 4)
                .ok_or_else(|| self.unclosed(self.at, "comment"))?
        } else {
            rest.len()
                - rest
                    .trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
                    .len()
        };
        self.at += length;
        Ok(length > 0)
    }

    fn unclosed(&mut self, at: usize, what: &str) -> Box<Fault> {
        self.at = self.text.len();
        Box::new(Fault {
            at,
            message: format!("this {what} is never closed"),
        })
    }

    #[cold]
    fn expected<T>(&self, what: &str) -> Step<T> {
        match self.rest().lines().next() {
            Some(found) => self.fault(
                self.at,
                format!(
                    "expected {what}, found {}",
                    excerpt(found, 20).escape_debug()
                ),
            ),
            None => self.fault(self.at, format!("expected {what}, but the text ends")),
        }
    }

    #[cold]
    fn fault<T>(&self, at: usize, message: impl Into<String>) -> Step<T> {
        Err(Box::new(Fault {
            at,
            message: message.into(),
        }))
    }
}

#[cfg(test)]
mod tests;
