//! The parser's reading of strings, keys, numbers, regular expressions and words.
//!
//! Each method starts at the first byte of its token, and appends what it reads to `out`.

use super::fault::{Found, Problem, Step, SyntaxError};
use super::{Parser, StringRole, extended};
use crate::raw::decimal::{Decimal, POWERS_OF_TEN};
use crate::raw::{Kind, Value, write};

/// No printer of doubles writes more significant digits than this.
const MAX_DOUBLE_DIGITS: usize = 17;

impl<'a> Parser<'a> {
    /// Reads a string in single or double quotes.
    pub(super) fn string(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let at = self.at;
        let start = write::open(out);
        self.quoted(out)?;
        if self.params.is_some() {
            return self.bind_string(at, out, start);
        }
        Ok(write::close_string(out, start))
    }

    /// Reads a key, with or without quotes. It appends no closing zero.
    pub(super) fn key(&mut self, out: &mut Vec<u8>) -> Step<()> {
        let at = self.at;
        let start = out.len();
        if matches!(self.peek()?, Some(b'"' | b'\'')) {
            self.quoted(out)?;
        } else {
            let name = self.take_while(|c| c.is_alphanumeric() || matches!(c, '_' | '$' | '.'));
            if name.is_empty() {
                return Err(self.expected("a key or }"));
            }
            out.extend_from_slice(name.as_bytes());
        }
        if self.params.is_some() && self.bind(at, out, start, StringRole::Data)? {
            return Err(SyntaxError::new(at, Problem::ParamAsOperator));
        }
        if out[start..].contains(&0) {
            return Err(SyntaxError::new(at, Problem::HoldsZero("key")));
        }
        Ok(())
    }

    /// Reads quoted text, and appends its content with the escapes resolved.
    fn quoted(&mut self, out: &mut Vec<u8>) -> Step<()> {
        let bytes = self.text.as_bytes();
        let opened_at = self.at;
        let quote = bytes[opened_at];
        self.at += 1;
        loop {
            let rest = &bytes[self.at..];
            let Some(stop) = memchr::memchr2(quote, b'\\', rest) else {
                return Err(self.unclosed(opened_at, "string"));
            };
            out.extend_from_slice(&rest[..stop]);
            self.at += stop + 1;
            if rest[stop] == quote {
                return Ok(());
            }
            let character = self.escape()?;
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    /// Reads what follows a backslash, and returns the character that it stands for.
    fn escape(&mut self) -> Step<char> {
        let backslash_at = self.at - 1;
        let Some(letter) = self.rest().chars().next() else {
            return Err(self.unclosed(backslash_at, "string"));
        };
        self.at += letter.len_utf8();
        let error = |problem| SyntaxError::new(backslash_at, problem);
        match letter {
            'n' => Ok('\n'),
            'r' => Ok('\r'),
            't' => Ok('\t'),
            'b' => Ok('\u{8}'),
            'f' => Ok('\u{c}'),
            '"' | '\'' | '\\' | '/' => Ok(letter),
            'u' => self
                .code_point()
                .ok_or_else(|| error(Problem::BadCodePoint)),
            // JavaScript would drop the backslash, and so silently change a pattern such as "\d".
            _ => Err(error(Problem::UnknownEscape(letter))),
        }
    }

    /// Reads the four hex digits after `\u`, and a second escape if they start a surrogate pair.
    fn code_point(&mut self) -> Option<char> {
        let first = leading_code_unit(self.rest())?;
        let second = self.rest()[4..]
            .strip_prefix(r"\u")
            .and_then(leading_code_unit);
        let units = [first].into_iter().chain(second);
        let character = char::decode_utf16(units).next()?.ok()?;
        // Each unit takes six bytes, and the first `\u` has been passed.
        self.at += character.len_utf16() * 6 - 2;
        Some(character)
    }

    /// Reads a number. Letters are taken too, for exponents and for `-Infinity`.
    pub(super) fn number(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let at = self.at;
        let rest = self.rest();
        let length = rest
            .bytes()
            .position(|byte| !byte.is_ascii_alphanumeric() && !matches!(byte, b'-' | b'+' | b'.'))
            .unwrap_or(rest.len());
        let text = &rest[..length];
        self.at += length;
        write_number(text, out)
            .ok_or_else(|| SyntaxError::new(at, Problem::BadNumber(text.to_owned())))
    }

    /// Reads `/pattern/flags`.
    pub(super) fn regex(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let at = self.at;
        let after_slash = &self.rest().as_bytes()[1..];
        let Some(length) = pattern_length(after_slash) else {
            return Err(self.unclosed(at, "regular expression"));
        };
        self.at += length + "//".len();
        let flags = self.take_while(|c| c.is_ascii_alphabetic());
        // JavaScript's `g` makes no difference to whether a text matches.
        let flags = flags.replace('g', "");
        let mut pattern = after_slash[..length].to_vec();
        self.bind(at, &mut pattern, 0, StringRole::Regex)?;
        extended::regex(out, &pattern, &flags)
            .ok_or_else(|| SyntaxError::new(at, Problem::HoldsZero("pattern")))
    }

    /// Reads a keyword, or a call such as `ISODate(...)` with or without `new` before it.
    pub(super) fn word(&mut self, out: &mut Vec<u8>, depth: usize) -> Step<Kind> {
        let at = self.at;
        let in_word = |c: char| c.is_alphanumeric() || c == '.';
        let mut word = self.take_while(in_word);
        if word == "new" {
            self.peek()?;
            word = self.take_while(in_word);
        }
        match word {
            "" => Err(self.expected("a value")),
            "true" => Ok(write::fixed(out, Kind::Boolean, [1])),
            "false" => Ok(write::fixed(out, Kind::Boolean, [0])),
            "null" => Ok(Kind::Null),
            "undefined" => Ok(Kind::Undefined),
            "NaN" => Ok(write::fixed(out, Kind::Double, f64::NAN.to_le_bytes())),
            "Infinity" => Ok(write::fixed(out, Kind::Double, f64::INFINITY.to_le_bytes())),
            _ if self.peek()? == Some(b'(') => self.call(word, at, out, depth),
            "MinKey" => Ok(Kind::MinKey),
            "MaxKey" => Ok(Kind::MaxKey),
            _ => {
                let problem = Problem::Expected {
                    what: "a value",
                    found: Found::Word(word.to_owned()),
                };
                Err(SyntaxError::new(at, problem))
            }
        }
    }

    /// Reads the arguments of the function `name`, whose call starts at `at`, and evaluates it.
    fn call(&mut self, name: &str, at: usize, out: &mut Vec<u8>, depth: usize) -> Step<Kind> {
        let outer_role = self.role;
        let mut arguments = Vec::new();
        self.role = outer_role.under(name.as_bytes());
        self.list(&mut arguments, depth, b')')?;
        self.role = outer_role;
        extended::call(name, Value::document(&arguments), out, at)
    }

    /// Passes the characters for which `belongs` is true, and returns them.
    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|c| !belongs(c)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }
}

/// The UTF-16 code unit that the first four bytes of `text` give in hex.
fn leading_code_unit(text: &str) -> Option<u16> {
    let hex = text.get(..4)?;
    // `from_str_radix` would accept a sign.
    if hex.starts_with('+') {
        return None;
    }
    u16::from_str_radix(hex, 16).ok()
}

/// The length of a pattern: the bytes before the first slash that is not escaped or in `[...]`.
fn pattern_length(text: &[u8]) -> Option<usize> {
    let mut escaped = false;
    let mut in_class = false;
    for (at, byte) in text.iter().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'[' => in_class = true,
            b']' => in_class = false,
            b'/' if !in_class => return Some(at),
            _ => {}
        }
    }
    None
}

/// Appends the number that `text` is, in the smallest type that holds all of its digits.
pub(super) fn write_number(text: &str, out: &mut Vec<u8>) -> Option<Kind> {
    if let Ok(integer) = text.parse::<i64>() {
        return Some(write::narrowest_integer(out, integer));
    }
    // A number with more digits than a double prints did not come from one, and would lose some in
    // one. The test of the length spares the usual number a second parse.
    if text.len() > MAX_DOUBLE_DIGITS + 1
        && let Some(decimal) = Decimal::parse(text.as_bytes())
        && decimal.coefficient >= POWERS_OF_TEN[MAX_DOUBLE_DIGITS]
        && let Some(bits) = decimal.to_bits()
    {
        return Some(write::fixed(out, Kind::Decimal128, bits.to_le_bytes()));
    }
    let double = text.parse::<f64>().ok()?;
    // The standard parser gives infinity for a number that is too large, and accepts `inf`.
    if !double.is_finite() && !text.ends_with("Infinity") {
        return None;
    }
    Some(write::fixed(out, Kind::Double, double.to_le_bytes()))
}
