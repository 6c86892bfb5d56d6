//! The parser's replacing of `${NAME}` by its value.
//!
//! A value is put in after its place has been parsed, so it cannot change the structure. Nor can
//! it act as an operator, a field's name in an expression, a pattern or code: see [`StringRole`].

use super::fault::{Problem, Step, SyntaxError};
use super::params::leading_name;
use super::scalars::write_number;
use super::{Params, Parser, Piece, Purpose, escape_regex, is_number, pieces};
use crate::raw::{Kind, LENGTH_BYTES, write};

/// What the server would make of a string at some place in a query or pipeline.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StringRole {
    /// It is only text.
    Data,
    /// A leading `$` names a field, so a parameter that brings one is wrapped in `$literal`.
    Expression,
    /// It is a pattern, so a parameter is escaped.
    Regex,
    /// It is run as code, so a parameter is refused.
    JavaScript,
}

impl StringRole {
    /// The role of the strings under `key`, or among the arguments of a function of that name.
    pub fn under(self, key: &[u8]) -> Self {
        if self == Self::JavaScript {
            return self;
        }
        match key {
            b"$where" | b"$function" | b"$accumulator" | b"$code" => Self::JavaScript,
            b"$regex" | b"$regularExpression" | b"RegExp" => Self::Regex,
            // The argument of `$regexMatch` and its like.
            b"regex" if self == Self::Expression => Self::Regex,
            b"$expr" | b"pipeline" | b"$lookup" => Self::Expression,
            b"$match" | b"$literal" => Self::Data,
            _ => self,
        }
    }
}

impl Parser<'_> {
    /// Replaces the parameters in `out[start..]`, which was read from the text at `at`.
    ///
    /// Returns whether a parameter gave the result a leading `$`.
    pub(super) fn bind(
        &self,
        at: usize,
        out: &mut Vec<u8>,
        start: usize,
        role: StringRole,
    ) -> Step<bool> {
        let Some(params) = self.params else {
            return Ok(false);
        };
        let unbound = String::from_utf8_lossy(&out[start..]);
        if !pieces(&unbound).any(|piece| matches!(piece, Piece::Param(_))) {
            return Ok(false);
        }
        let show = match role {
            StringRole::JavaScript => {
                return Err(SyntaxError::new(at, Problem::ParamInJavaScript));
            }
            StringRole::Regex => escape_regex,
            StringRole::Data | StringRole::Expression => str::to_owned,
        };
        let bound = params
            .substitute(&unbound, show)
            .map_err(|error| SyntaxError::new(at, Problem::Other(error)))?;
        let gained_dollar = unbound.starts_with("${") && bound.starts_with('$');
        out.truncate(start);
        out.extend_from_slice(bound.as_bytes());
        Ok(gained_dollar)
    }

    /// Replaces the parameters in the string that was opened at `start`, and closes it.
    pub(super) fn bind_string(&self, at: usize, out: &mut Vec<u8>, start: usize) -> Step<Kind> {
        let content = start + LENGTH_BYTES;
        let gained_dollar = self.bind(at, out, content, self.role)?;
        if !gained_dollar || self.role != StringRole::Expression {
            return Ok(write::close_string(out, start));
        }
        // What was opened as a string becomes the document `{$literal: string}`.
        let text = out.split_off(content);
        let tag = write::key(out, b"$literal");
        let kind = write::string(out, &text);
        write::set_kind(out, tag, kind);
        write::close_document(out, start);
        Ok(Kind::EmbeddedDocument)
    }

    /// Reads a `${NAME}` that stands outside quotes, as a whole value.
    pub(super) fn bare_param(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let allows_params = self.purpose == Purpose::Template || self.params.is_some();
        let name = match leading_name(self.rest()) {
            Some(name) if allows_params => name,
            _ => return Err(self.expected("a value")),
        };
        let at = self.at;
        let placeholder = &self.rest()[..name.len() + "${}".len()];
        self.at += placeholder.len();

        let Some(params) = self.params else {
            // A template keeps the placeholder, as a symbol to tell it from one in quotes.
            write::string(out, placeholder.as_bytes());
            return Ok(Kind::Symbol);
        };
        if let Some(kind) = write_unless_text(params, name, out) {
            return Ok(kind);
        }
        // Text takes the same care as it does in quotes.
        let start = write::open(out);
        out.extend_from_slice(placeholder.as_bytes());
        self.bind_string(at, out, start)
    }
}

/// Appends the value of a parameter. `None`, with nothing appended, if it is text or is not set.
fn write_unless_text(params: &Params, name: &str, out: &mut Vec<u8>) -> Option<Kind> {
    if let Some(value) = params.typed(name) {
        if value.kind == Kind::String {
            return None;
        }
        out.extend_from_slice(value.bytes);
        return Some(value.kind);
    }
    let text = params.get(name).ok()?;
    if !is_number(text) {
        return None;
    }
    write_number(text, out)
}
