//! `${NAME}` parameters. A value is put in after its place has been parsed, so it cannot change the structure.

use std::collections::BTreeMap;

use super::scalars::write_number;
use super::{Parser, Step};
use crate::error::{Error, Result, refuse, suggestion};
use crate::raw::json::{JsonStyle, write_text};
use crate::raw::{Kind, Value, write};

#[derive(Clone, Default)]
pub(crate) struct Params(BTreeMap<String, Param>);

#[derive(Clone)]
struct Param {
    text: String,
    /// From a command line there is only text, whose look decides.
    typed: Option<(Kind, Vec<u8>)>,
}

impl Params {
    pub fn set(&mut self, name: &str, text: &str) {
        self.0.insert(
            name.to_owned(),
            Param {
                text: text.to_owned(),
                typed: None,
            },
        );
    }

    pub fn set_typed(&mut self, name: &str, value: Value<'_>) -> Result<()> {
        use Kind::{Binary, Boolean, DateTime, Decimal128, Double, Int32, Int64, Null, ObjectId};
        let mut text = Vec::new();
        let scalar = matches!(
            value.kind,
            Kind::String
                | Int32
                | Int64
                | Double
                | Decimal128
                | Boolean
                | Null
                | DateTime
                | ObjectId
                | Binary
        );
        if !scalar || write_text(value, JsonStyle::Plain, &mut text).is_err() {
            refuse!("the parameter {name} must be one value, such as text, a number or a date");
        }
        let (text, typed) = (
            String::from_utf8_lossy(&text).into_owned(),
            Some((value.kind, value.bytes.to_vec())),
        );
        self.0.insert(name.to_owned(), Param { text, typed });
        Ok(())
    }

    pub fn typed(&self, name: &str) -> Option<Value<'_>> {
        self.0
            .get(name)?
            .typed
            .as_ref()
            .map(|(kind, bytes)| Value { kind: *kind, bytes })
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        let unbound = || {
            Error::invalid(format!(
                "${{{name}}} has no value; give one with --param {name}=VALUE{}",
                suggestion(name, self.0.keys())
            ))
        };
        // `${$}` is the way to write a dollar sign before a brace.
        self.0
            .get(name)
            .map(|param| param.text.as_str())
            .or((name == "$").then_some("$"))
            .ok_or_else(unbound)
    }

    /// `text` with each parameter replaced by what `show` makes of its value.
    pub fn substitute(&self, text: &str, show: impl Fn(&str) -> String) -> Result<String> {
        let bound = pieces(text).map(|piece| match piece {
            Piece::Text(text) => Ok(text.to_owned()),
            Piece::Param(name) => self.get(name).map(&show),
        });
        bound.collect()
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Piece<'a> {
    Text(&'a str),
    Param(&'a str),
}

/// Splits `text` into parameters and what lies between them.
pub(crate) fn pieces(mut text: &str) -> impl Iterator<Item = Piece<'_>> {
    fn leading_name(text: &str) -> Option<&str> {
        let rest = text.strip_prefix("${")?;
        let end = if rest.starts_with("$}") {
            1
        } else {
            rest.find(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | '.' | '-'))?
        };
        (end > 0 && rest[end..].starts_with('}')).then(|| &rest[..end])
    }
    std::iter::from_fn(move || {
        if let Some(name) = leading_name(text) {
            text = &text[name.len() + 3..];
            return Some(Piece::Param(name));
        }
        let next = text
            .match_indices("${")
            .map(|(at, _)| at)
            .find(|at| leading_name(&text[*at..]).is_some());
        let (plain, rest) = text.split_at(next.unwrap_or(text.len()));
        text = rest;
        (!plain.is_empty()).then_some(Piece::Text(plain))
    })
}

/// Whether a bare parameter is a number. `007` is not: as one it would lose its zeros.
pub(crate) fn is_number(value: &str) -> bool {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = value.strip_prefix('-').unwrap_or(value);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    digits(whole) && digits(fraction) && (whole == "0" || !whole.starts_with('0'))
}

/// A pattern that matches `text` and nothing else.
pub(crate) fn escape_regex(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0' => pattern.push_str("\\x00"),
            '\\' | '^' | '$' | '.' | '|' | '?' | '*' | '+' | '(' | ')' | '[' | ']' | '{' | '}'
            | '-' | '#' | ' ' => pattern.extend(['\\', character]),
            _ => pattern.push(character),
        }
    }
    pattern
}

/// What the server would make of a string at this place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Context {
    Data,
    /// A leading `$` names a field.
    Expression,
    Regex,
    JavaScript,
}

impl Context {
    pub fn under(self, key: &[u8]) -> Self {
        match (key, self) {
            (b"$where" | b"$function" | b"$accumulator" | b"$code", _) | (_, Self::JavaScript) => {
                Self::JavaScript
            }
            (b"$regex" | b"$regularExpression" | b"RegExp", _) | (b"regex", Self::Expression) => {
                Self::Regex
            }
            (b"$expr" | b"pipeline" | b"$lookup", _) => Self::Expression,
            (b"$match" | b"$literal", _) => Self::Data,
            _ => self,
        }
    }
}

impl Parser<'_> {
    /// Binds the parameters in `out[start..]`. True if one of them gave the text a leading `$`.
    pub(super) fn bind(
        &self,
        at: usize,
        out: &mut Vec<u8>,
        start: usize,
        context: Context,
    ) -> Step<bool> {
        let template = String::from_utf8_lossy(&out[start..]).into_owned();
        let Some(params) = self
            .params
            .filter(|_| pieces(&template).any(|piece| matches!(piece, Piece::Param(_))))
        else {
            return Ok(false);
        };
        if context == Context::JavaScript {
            return self
                .fault(at, "a parameter cannot go into JavaScript, where it could run as code; use query operators");
        }
        let show = if context == Context::Regex {
            escape_regex
        } else {
            str::to_owned
        };
        let bound = params
            .substitute(&template, show)
            .or_else(|unbound| self.fault(at, unbound.to_string()))?;
        out.truncate(start);
        out.extend_from_slice(bound.as_bytes());
        Ok(template.starts_with("${") && bound.starts_with('$'))
    }

    /// Binds and closes the string that was opened at `start`.
    pub(super) fn bind_string(&self, at: usize, out: &mut Vec<u8>, start: usize) -> Step<Kind> {
        if !self.bind(at, out, start + 4, self.context)? || self.context != Context::Expression {
            return Ok(write::close_string(out, start));
        }
        let text = out.split_off(start + 4);
        let tag = write::key(out, b"$literal");
        let kind = write::string(out, &text);
        write::set_kind(out, tag, kind);
        write::close_document(out, start);
        Ok(Kind::EmbeddedDocument)
    }

    pub(super) fn bare_param(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let Some(Piece::Param(name)) = pieces(self.rest())
            .next()
            .filter(|_| self.template || self.params.is_some())
        else {
            return self.expected("a value");
        };
        let (at, template) = (self.at, &self.rest()[..name.len() + 3]);
        self.at += template.len();
        match self
            .params
            .map(|params| (params.typed(name), params.get(name)))
        {
            Some((Some(value), _)) if value.kind != Kind::String => {
                out.extend_from_slice(value.bytes);
                return Ok(value.kind);
            }
            Some((None, Ok(text)))
                if is_number(text)
                    && let Some(kind) = write_number(text, out) =>
            {
                return Ok(kind);
            }
            _ => {}
        }
        if self.template {
            write::string(out, template.as_bytes());
            return Ok(Kind::Symbol);
        }
        let start = write::open(out);
        out.extend_from_slice(template.as_bytes());
        self.bind_string(at, out, start)
    }
}
