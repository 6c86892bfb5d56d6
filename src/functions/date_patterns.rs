//! The date patterns of other engines, as those of `strftime`.
//!
//! A letter that is no known field is refused, and never printed as it stands.

use chrono::format::{Item, StrftimeItems};

use crate::error::{Error, Result, refuse};

/// Stands for `HH` of `to_char` and `hh` of Spark, whose clock only AM or PM beside it can tell.
const DOUBTFUL_HOUR: &str = "%l";

/// The fields of `to_char` whose letter case decides that of their text.
const CASED_FIELDS: [(&str, &str); 8] = [
    ("FMMonth", "%B"),
    ("FMDay", "%A"),
    ("Mon", "%b"),
    ("Dy", "%a"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("am", "%P"),
    ("pm", "%P"),
];

/// The other fields of `to_char`, in any letter case. Each comes before those that it starts with.
const FIELDS: [(&str, &str); 25] = [
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("IYYY", "%G"),
    ("IW", "%V"),
    ("ID", "%u"),
    ("Q", "%q"),
    ("MM", "%m"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", DOUBTFUL_HOUR),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("FF3", "%3f"),
    ("FF6", "%6f"),
    ("FF9", "%9f"),
    ("FMMM", "%-m"),
    ("FMDDD", "%-j"),
    ("FMDD", "%-d"),
    ("FMHH24", "%-H"),
    ("FMHH12", "%-I"),
    ("TZH:TZM", "%:z"),
];

/// Whose patterns a function takes, beside those of `strftime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Dialect {
    /// PostgreSQL's and MaxCompute's, which differ only in `HH`.
    Postgres,
    Spark,
}

/// One piece of a pattern.
enum Piece {
    /// A field, as `strftime` spells it.
    Field(&'static str),
    Text(char),
}

impl Dialect {
    /// The pattern of `strftime` that means the same. One with a `%` is such a pattern already.
    pub fn to_strftime(self, pattern: &str) -> Result<String> {
        let translated = if pattern.contains('%') {
            check_strftime(pattern).map(|()| pattern.to_owned())
        } else {
            self.translate(pattern)
        };
        translated.map_err(|error| {
            error
                .at(format!("the date pattern '{pattern}'"))
                .advise(format!(
                    "A full pattern is '{}' or '%Y-%m-%d %H:%M:%S'",
                    self.example()
                ))
        })
    }

    fn example(self) -> &'static str {
        match self {
            Self::Postgres => "YYYY-MM-DD HH24:MI:SS",
            Self::Spark => "yyyy-MM-dd HH:mm:ss",
        }
    }

    fn translate(self, pattern: &str) -> Result<String> {
        let pieces = match self {
            Self::Postgres => postgres_pieces(pattern)?,
            Self::Spark => spark_pieces(pattern)?,
        };
        let mut fields = Vec::new();
        let mut format = String::new();
        for piece in pieces {
            match piece {
                Piece::Field(field) => {
                    fields.push(field);
                    format.push_str(if field == DOUBTFUL_HOUR { "%I" } else { field });
                }
                Piece::Text(character) => format.push(character),
            }
        }
        self.check(&fields)?;
        Ok(format)
    }

    /// Refuses fields that another engine would read otherwise, and that were likely meant so.
    fn check(self, fields: &[&str]) -> Result<()> {
        if fields.is_empty() {
            return Err(no_field());
        }
        let has_half_day = fields.iter().any(|field| matches!(*field, "%p" | "%P"));
        if fields.contains(&DOUBTFUL_HOUR) && !has_half_day {
            let advice = match self {
                Self::Postgres => "write HH24 or HH12",
                Self::Spark => "write HH for 24 hours, or add the field a for AM and PM",
            };
            let message = "its hour is of 12 in some engines, and of 24 in MaxCompute";
            return Err(Error::invalid(message).advise(advice));
        }
        for (position, field) in fields.iter().enumerate() {
            let before = fields[..position].last().copied().unwrap_or_default();
            let after = fields.get(position + 1).copied().unwrap_or_default();
            let is_in_time = before.ends_with(['H', 'I', 'l']) || after.ends_with('S');
            if field.ends_with('m') && is_in_time && !after.ends_with('d') {
                refuse!("it has the month where the minutes belong");
            }
            if field.ends_with('M') && !is_in_time && self == Self::Spark {
                refuse!(
                    "mm is the minutes in Spark, and the month in MaxCompute",
                    advice = "write MM for the month, or '%M' for the minutes"
                );
            }
        }
        Ok(())
    }
}

fn no_field() -> Error {
    Error::invalid("it has no field, so every time would give the same text")
}

fn check_strftime(pattern: &str) -> Result<()> {
    let mut has_field = false;
    for item in StrftimeItems::new(pattern) {
        match item {
            Item::Error => refuse!("a % in it starts no field of strftime"),
            Item::Numeric(..) | Item::Fixed(_) => has_field = true,
            Item::Literal(text) if text.split(is_no_letter).any(is_foreign_field) => {
                refuse!("it mixes fields that have a % with fields that have none")
            }
            _ => {}
        }
    }
    if has_field { Ok(()) } else { Err(no_field()) }
}

fn is_no_letter(character: char) -> bool {
    !character.is_ascii_alphabetic()
}

fn is_foreign_field(word: &str) -> bool {
    let word = word.to_ascii_uppercase();
    word.starts_with("YYYY") || matches!(word.as_str(), "MM" | "DD" | "MMDD" | "HH" | "MI" | "SS")
}

/// The error for the letters with which `rest` starts.
fn unknown_field(rest: &str, quotes: &str) -> Error {
    let word = rest
        .split(is_no_letter)
        .next()
        .filter(|word| !word.is_empty());
    Error::invalid(format!("{} is no supported field", word.unwrap_or(rest)))
        .advise(format!("put plain text in {quotes} quotes"))
}

/// Adds the text up to the closing `quote` to `pieces`, and gives what follows it.
fn quoted<'a>(rest: &'a str, quote: char, pieces: &mut Vec<Piece>) -> Result<&'a str> {
    let Some((text, after)) = rest.split_once(quote) else {
        refuse!("a quote is not closed");
    };
    pieces.extend(text.chars().map(Piece::Text));
    Ok(after)
}

fn postgres_pieces(pattern: &str) -> Result<Vec<Piece>> {
    if pattern.contains('\\') {
        refuse!("a backslash is not supported");
    }
    let mut pieces = Vec::new();
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        if first == '"' {
            rest = quoted(&rest[1..], first, &mut pieces)?;
        } else if first.is_ascii_alphabetic() {
            let unknown = || unknown_field(rest, "double");
            let (name, field) = postgres_field(rest).ok_or_else(unknown)?;
            // SSSS is a field of its own, and not the seconds twice.
            if matches!(pieces.last(), Some(Piece::Field(last)) if *last == field) {
                refuse!("{name}{name} is no supported field");
            }
            pieces.push(Piece::Field(field));
            rest = &rest[name.len()..];
        } else {
            pieces.push(Piece::Text(first));
            rest = &rest[first.len_utf8()..];
        }
    }
    Ok(pieces)
}

/// The entry of the field with which `rest` starts.
fn postgres_field(rest: &str) -> Option<(&'static str, &'static str)> {
    let starts_in_any_case = |name: &str| {
        rest.get(..name.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(name))
    };
    let cased = CASED_FIELDS
        .into_iter()
        .find(|(name, _)| rest.starts_with(*name));
    cased.or_else(|| {
        FIELDS
            .into_iter()
            .find(|(name, _)| starts_in_any_case(name))
    })
}

fn spark_pieces(pattern: &str) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix("''") {
            pieces.push(Piece::Text(first));
            rest = after;
        } else if first == '\'' {
            rest = quoted(&rest[1..], first, &mut pieces)?;
            // Two quotes within quoted text stand for one.
            while let Some(more) = rest.strip_prefix(first) {
                pieces.push(Piece::Text(first));
                rest = quoted(more, first, &mut pieces)?;
            }
        } else if first.is_ascii_alphabetic() || "[]{}#".contains(first) {
            let after = rest.trim_start_matches(first);
            let letters = &rest[..rest.len() - after.len()];
            let field = spark_field(letters).ok_or_else(|| unknown_field(letters, "single"))?;
            pieces.push(Piece::Field(field));
            rest = after;
        } else {
            pieces.push(Piece::Text(first));
            rest = &rest[first.len_utf8()..];
        }
    }
    Ok(pieces)
}

/// The field that a run of one letter stands for.
fn spark_field(letters: &str) -> Option<&'static str> {
    Some(match letters {
        "yyyy" => "%Y",
        "yy" => "%y",
        "y" => "%-Y",
        "Q" | "q" => "%q",
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "dd" => "%d",
        "d" => "%-d",
        "DDD" => "%j",
        "D" => "%-j",
        "EEEE" => "%A",
        "E" | "EE" | "EEE" => "%a",
        "HH" => "%H",
        "H" => "%-H",
        "hh" => DOUBTFUL_HOUR,
        "h" => "%-I",
        "a" => "%p",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        "SSS" => "%3f",
        "SSSSSS" => "%6f",
        "SSSSSSSSS" => "%9f",
        "xxx" => "%:z",
        "xx" | "Z" | "ZZ" | "ZZZ" => "%z",
        _ => return None,
    })
}
