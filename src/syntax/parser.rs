//! The parser's state, and its reading of documents, arrays and the space between values.

use std::collections::HashSet;

use super::fault::{Found, Problem, Step, SyntaxError};
use super::{Framing, Params, StringRole, extended};
use crate::error::excerpt;
use crate::raw::{Kind, LENGTH_BYTES, MAX_DEPTH, write};

/// How many levels an Extended JSON wrapper can add that its document does not have.
const WRAPPER_DEPTH: usize = 3;

/// How many characters of unexpected text a message quotes.
const QUOTED_CHARACTERS: usize = 20;

/// What a text is, which decides how repeated keys and `${NAME}` are treated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Stored documents. They may repeat a key, as BSON may.
    Data,
    /// A query, pipeline or mapping. A repeated key would silently lose a condition.
    Query,
    /// A job file. It may not repeat a key, and its parameters are left unbound.
    Template,
}

/// A recursive descent parser that appends BSON as it reads, with no tree in between.
pub(crate) struct Parser<'a> {
    pub(super) text: &'a str,
    /// The next byte to read.
    pub at: usize,
    pub framing: Framing,
    pub(super) purpose: Purpose,
    /// The values of `${NAME}`. Without them it is plain text.
    pub(super) params: Option<&'a Params>,
    /// What the server would make of a string at the current place.
    pub(super) role: StringRole,
}

impl<'a> Parser<'a> {
    /// A parser of stored documents, at the start of `text`.
    pub fn new(text: &'a str, framing: Framing) -> Self {
        Self {
            text,
            at: 0,
            framing,
            purpose: Purpose::Data,
            params: None,
            role: StringRole::Data,
        }
    }

    /// Appends the next value and returns its kind. `depth` counts the brackets around it.
    pub fn read_value(&mut self, out: &mut Vec<u8>, depth: usize) -> Step<Kind> {
        let first = self.peek()?;
        if depth > MAX_DEPTH + WRAPPER_DEPTH {
            return Err(SyntaxError::new(self.at, Problem::TooDeep));
        }
        match first {
            Some(b'"' | b'\'') => self.string(out),
            Some(b'{') => self.document(out, depth),
            Some(b'[') => self.list(out, depth, b']'),
            Some(b'0'..=b'9' | b'-' | b'+' | b'.') => self.number(out),
            Some(b'/') => self.regex(out),
            Some(b'$') if self.rest().starts_with("${") => self.bare_param(out),
            _ => self.word(out, depth),
        }
    }

    /// Reads from a `{` to its `}`. An Extended JSON wrapper becomes the value that it stands for.
    fn document(&mut self, out: &mut Vec<u8>, depth: usize) -> Step<Kind> {
        let opened_at = self.at;
        let outer_role = self.role;
        let start = write::open(out);
        let mut seen_keys = (self.purpose != Purpose::Data).then(HashSet::new);
        self.at += 1;
        while !self.eat(b'}')? {
            // The key is unescaped straight into `out`, so `write::key` cannot serve.
            let key_at = self.at;
            let tag = out.len();
            out.push(0);
            self.key(out)?;
            let key = &out[tag + 1..];
            if let Some(seen_keys) = &mut seen_keys
                && !seen_keys.insert(key.to_vec())
            {
                return Err(self.repeated_key(key_at, key));
            }
            if self.params.is_some() {
                self.role = outer_role.under(key);
            }
            out.push(0);

            if !self.eat(b':')? {
                return Err(self.expected("a colon after the key"));
            }
            let kind = self.read_value(out, depth + 1)?;
            write::set_kind(out, tag, kind);
            self.separator(b'}')?;
        }
        self.role = outer_role;
        write::close_document(out, start);

        // The first key comes after the length and its own tag.
        let may_be_wrapper = out.get(start + LENGTH_BYTES + 1) == Some(&b'$');
        if !may_be_wrapper {
            return Ok(Kind::EmbeddedDocument);
        }
        extended::replace_wrapper(out, start, opened_at)
    }

    /// Reads an array, or the arguments of a call, from its opening bracket to `close`.
    pub(super) fn list(&mut self, out: &mut Vec<u8>, depth: usize, close: u8) -> Step<Kind> {
        let start = write::open(out);
        let mut index = 0;
        self.at += 1;
        while !self.eat(close)? {
            let tag = write::index_key(out, index);
            let kind = self.read_value(out, depth + 1)?;
            write::set_kind(out, tag, kind);
            self.separator(close)?;
            index += 1;
        }
        write::close_document(out, start);
        Ok(Kind::Array)
    }

    /// Passes the comma after a member. The last member, before `close`, need not have one.
    fn separator(&mut self, close: u8) -> Step<()> {
        if self.eat(b',')? || self.peek()? == Some(close) {
            return Ok(());
        }
        Err(self.expected(match close {
            b'}' => "a comma or }",
            b']' => "a comma or ]",
            _ => "a comma or )",
        }))
    }

    /// The text that has not been read.
    pub(super) fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// Passes `byte` if it comes next, and returns whether it did.
    #[inline]
    fn eat(&mut self, byte: u8) -> Step<bool> {
        let found = self.peek()? == Some(byte);
        self.at += usize::from(found);
        Ok(found)
    }

    /// Passes space and comments, and returns the byte after them.
    #[inline]
    pub(super) fn peek(&mut self) -> Step<Option<u8>> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                Some(b'/' | 0x80..) if self.skip_unusual_space()? => {}
                byte => return Ok(byte.copied()),
            }
        }
    }

    /// Passes a comment or space that is not ASCII, and returns whether there was any.
    ///
    /// That covers byte order marks, and the no-break spaces in text copied from a web page.
    #[cold]
    fn skip_unusual_space(&mut self) -> Step<bool> {
        let rest = self.rest();
        let after = if rest.starts_with("//") {
            rest.trim_start_matches(|c| c != '\n')
        } else if let Some(comment) = rest.strip_prefix("/*") {
            match comment.split_once("*/") {
                Some((_, after)) => after,
                None => return Err(self.unclosed(self.at, "comment")),
            }
        } else {
            rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
        };
        let length = rest.len() - after.len();
        self.at += length;
        Ok(length > 0)
    }

    /// The error for a `what` that opens at `at` and is never closed.
    ///
    /// It moves to the end of the text. That tells a caller that has only a piece of a file to try
    /// again with more.
    pub(super) fn unclosed(&mut self, at: usize, what: &'static str) -> Box<SyntaxError> {
        self.at = self.text.len();
        SyntaxError::new(at, Problem::Unclosed(what))
    }

    /// The error for text at the current place that is not `what`.
    #[cold]
    pub(super) fn expected(&self, what: &'static str) -> Box<SyntaxError> {
        let found = match self.rest().lines().next() {
            Some(line) => Found::Text(excerpt(line, QUOTED_CHARACTERS)),
            None => Found::End,
        };
        SyntaxError::new(self.at, Problem::Expected { what, found })
    }

    #[cold]
    fn repeated_key(&self, at: usize, key: &[u8]) -> Box<SyntaxError> {
        let problem = Problem::RepeatedKey {
            key: String::from_utf8_lossy(key).into_owned(),
            in_query: self.purpose == Purpose::Query,
        };
        SyntaxError::new(at, problem)
    }
}
