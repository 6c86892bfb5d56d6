//! Strings, keys, numbers, regular expressions and words.

use super::params::Context;
use super::{Parser, Step, extended};
use crate::raw::decimal::{Decimal, POWERS_OF_TEN};
use crate::raw::{Kind, Value, write};

impl<'a> Parser<'a> {
    pub(super) fn string(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let (at, start) = (self.at, write::open(out));
        self.quoted(out)?;
        if self.params.is_some() {
            return self.bind_string(at, out, start);
        }
        Ok(write::close_string(out, start))
    }

    pub(super) fn key(&mut self, out: &mut Vec<u8>) -> Step<()> {
        let (at, start) = (self.at, out.len());
        match self.peek()? {
            Some(b'"' | b'\'') => self.quoted(out)?,
            _ => match self.take(|c| c.is_alphanumeric() || matches!(c, '_' | '$' | '.')) {
                "" => return self.expected("a key or }"),
                name => out.extend_from_slice(name.as_bytes()),
            },
        }
        if self.params.is_some() && self.bind(at, out, start, Context::Data)? {
            return self.fault(
                at,
                "a parameter cannot be an operator: its value starts with $",
            );
        }
        if out[start..].contains(&0) {
            self.fault(at, "a key cannot hold the character U+0000")
        } else {
            Ok(())
        }
    }

    /// Appends the content of the quoted text that starts here.
    fn quoted(&mut self, out: &mut Vec<u8>) -> Step<()> {
        let (bytes, opened_at) = (self.text.as_bytes(), self.at);
        let quote = bytes[opened_at];
        self.at += 1;
        loop {
            let rest = &bytes[self.at..];
            let stop = memchr::memchr2(quote, b'\\', rest)
                .ok_or_else(|| self.unclosed(opened_at, "string"))?;
            out.extend_from_slice(&rest[..stop]);
            self.at += stop + 1;
            if rest[stop] == quote {
                return Ok(());
            }
            out.extend_from_slice(self.escape()?.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    fn escape(&mut self) -> Step<char> {
        let at = self.at - 1;
        let letter = self
            .rest()
            .chars()
            .next()
            .ok_or_else(|| self.unclosed(at, "string"))?;
        self.at += letter.len_utf8();
        let escaped = match letter {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'b' => Some('\u{8}'),
            'f' => Some('\u{c}'),
            '"' | '\'' | '\\' | '/' => Some(letter),
            'u' => self.code_point(),
            // JavaScript would drop the backslash, and a pattern such as "\d" would silently change.
            _ => {
                return self.fault(
                    at,
                    format!("unknown escape \\{letter}; write \\\\ for a backslash"),
                );
            }
        };
        escaped.map_or_else(
            || {
                self.fault(
                    at,
                    "\\u needs four hex digits, and a surrogate needs its pair",
                )
            },
            Ok,
        )
    }

    fn code_point(&mut self) -> Option<char> {
        let unit = |text: &str| {
            text.get(..4)
                .filter(|hex| !hex.starts_with('+'))
                .and_then(|hex| u16::from_str_radix(hex, 16).ok())
        };
        let first = unit(self.rest())?;
        let second = self.rest()[4..].strip_prefix("\\u").and_then(unit);
        let character = char::decode_utf16([first].into_iter().chain(second))
            .next()?
            .ok()?;
        self.at += character.len_utf16() * 6 - 2;
        Some(character)
    }

    pub(super) fn number(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let (at, rest) = (self.at, self.rest());
        let length = rest
            .bytes()
            .position(|byte| !byte.is_ascii_alphanumeric() && !matches!(byte, b'-' | b'+' | b'.'));
        let text = &rest[..length.unwrap_or(rest.len())];
        self.at += text.len();
        write_number(text, out).map_or_else(
            || self.fault(at, format!("{text} is not a number that BSON can hold")),
            Ok,
        )
    }

    pub(super) fn regex(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let (at, body) = (self.at, &self.rest()[1..]);
        let (mut escaped, mut in_class) = (false, false);
        let length = body.bytes().position(|byte| {
            let literal = std::mem::take(&mut escaped);
            match byte {
                _ if literal => {}
                b'\\' => escaped = true,
                b'[' | b']' => in_class = byte == b'[',
                _ => {}
            }
            byte == b'/' && !literal && !in_class
        });
        let length = length.ok_or_else(|| self.unclosed(at, "regular expression"))?;
        self.at += length + 2;
        let (mut pattern, flags) = (
            body.as_bytes()[..length].to_vec(),
            self.take(|c| c.is_ascii_alphabetic()),
        );
        self.bind(at, &mut pattern, 0, Context::Regex)?;
        extended::regex(out, &pattern, &flags.replace('g', "")).map_or_else(
            || self.fault(at, "a pattern cannot hold the character U+0000"),
            Ok,
        )
    }

    /// A keyword, or a call such as `ISODate(...)`.
    pub(super) fn word(&mut self, out: &mut Vec<u8>, depth: usize) -> Step<Kind> {
        let at = self.at;
        let mut word = self.take(|c| c.is_alphanumeric() || c == '.');
        if word == "new" {
            self.peek()?;
            word = self.take(|c| c.is_alphanumeric() || c == '.');
        }
        match word {
            "true" | "false" => Ok(write::fixed(out, Kind::Boolean, [u8::from(word == "true")])),
            "null" => Ok(Kind::Null),
            "undefined" => Ok(Kind::Undefined),
            "NaN" | "Infinity" => Ok(write::fixed(
                out,
                Kind::Double,
                word.parse().unwrap_or(f64::NAN).to_le_bytes(),
            )),
            _ if !word.is_empty() && self.peek()? == Some(b'(') => {
                let (outer, mut arguments) = (self.context, Vec::new());
                self.context = outer.under(word.as_bytes());
                self.list(&mut arguments, depth, b')')?;
                self.context = outer;
                extended::call(word, Value::document(&arguments), out)
                    .or_else(|message| self.fault(at, message))
            }
            "MinKey" => Ok(Kind::MinKey),
            "MaxKey" => Ok(Kind::MaxKey),
            "" => self.expected("a value"),
            _ => self.fault(
                at,
                format!("expected a value, found {word}; text needs quotes"),
            ),
        }
    }

    fn take(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !belongs(c)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }
}

/// A number takes the smallest type that holds all its digits.
pub(super) fn write_number(text: &str, out: &mut Vec<u8>) -> Option<Kind> {
    if let Ok(integer) = text.parse::<i64>() {
        return Some(match i32::try_from(integer) {
            Ok(small) => write::fixed(out, Kind::Int32, small.to_le_bytes()),
            Err(_) => write::fixed(out, Kind::Int64, integer.to_le_bytes()),
        });
    }
    // No printer of doubles writes more than 17 digits.
    if text.len() > 18
        && let Some(bits) = Decimal::parse(text.as_bytes())
            .filter(|decimal| decimal.coefficient >= POWERS_OF_TEN[17])
            .and_then(Decimal::to_bits)
    {
        return Some(write::fixed(out, Kind::Decimal128, bits.to_le_bytes()));
    }
    let double = text
        .parse::<f64>()
        .ok()
        .filter(|double| double.is_finite() || text.ends_with("Infinity"))?;
    Some(write::fixed(out, Kind::Double, double.to_le_bytes()))
}
