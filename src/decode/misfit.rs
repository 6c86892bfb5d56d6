//! Counts the values that do not fit their columns, and says why they do not.

use arrow::datatypes::DataType;

use super::pass::Pass;
use crate::error::excerpt;
use crate::raw::json::{JsonStyle, describe, write_json, write_text};
use crate::raw::time::{NANOS_PER_MILLI, Zone};
use crate::raw::{Kind, Value, subtype, write};
use crate::schema::{OnError, kind_name, sql_type};

/// What a decoder has counted.
#[derive(Debug, Default)]
pub(crate) struct Misfits {
    /// Documents that were left out under [`OnError::Skip`].
    pub skipped_documents: u64,
    /// Values that were read as NULL under [`OnError::Null`].
    pub nulled_values: u64,
    /// Documents with at least one misfit.
    pub documents: u64,
    /// Documents that had something for a `combine` column.
    pub with_rest: u64,
    /// The first misfit in words, with the `_id` of its document.
    pub example: Option<String>,
    /// The documents with misfits and their reasons, as JSON Lines, if they were asked for.
    pub rejects: Vec<u8>,
}

impl Misfits {
    /// Counts the misfits that `pass` found in `document`.
    pub(super) fn record(&mut self, document: Value<'_>, pass: &Pass) {
        self.documents += 1;
        if pass.rules.on_error == OnError::Null {
            self.nulled_values += pass.misfits;
        } else {
            self.skipped_documents += 1;
        }
        if self.example.is_none()
            && let Some(reason) = pass.first_reason()
        {
            self.example = Some(format!("{}: {reason}", name_document(document)));
        }
        if pass.keep_rejects {
            write_reject(document, pass.all_reasons(), &mut self.rejects);
        }
    }
}

/// Appends one line of a rejects file. A document that has no JSON form is kept as its bytes.
fn write_reject(document: Value<'_>, reason: String, out: &mut Vec<u8>) {
    let reason = serde_json::Value::from(reason);
    out.extend_from_slice(format!(r#"{{"version":1,"reason":{reason},"#).as_bytes());
    let after_reason = out.len();
    out.extend_from_slice(br#""document":"#);
    if write_json(document, JsonStyle::Canonical, 0, out).is_err() {
        out.truncate(after_reason);
        out.extend_from_slice(br#""bson":"#);
        let mut binary = Vec::new();
        let kind = write::binary(&mut binary, subtype::GENERIC, document.bytes);
        // Plain bytes are written as base64, which cannot fail.
        write_json(Value::new(kind, &binary), JsonStyle::Plain, 0, out).ok();
    }
    out.extend_from_slice(b"}\n");
}

/// Says which document a message is about.
pub(super) fn name_document(document: Value<'_>) -> String {
    match document.get("_id") {
        Some(id) => format!("_id {}", describe(id)),
        None => "a document with no _id".to_owned(),
    }
}

/// Says why `value`, which was found at `path`, does not fit the type `wanted`.
pub(super) fn does_not_fit(path: &str, value: Value<'_>, wanted: &DataType) -> String {
    let cause = if write_text(value, JsonStyle::Plain, &mut Vec::new()).is_err() {
        "has text that is not valid UTF-8, and so does not fit"
    } else if value.kind == Kind::EmbeddedDocument && matches!(wanted, DataType::Struct(_)) {
        "has a field that is not in"
    } else if wanted.is_temporal() && is_time_in_milliseconds(value) {
        "the time zone's clocks skip or repeat, or which is out of range, so it does not fit"
    } else {
        "does not fit"
    };
    format!(
        "{path} holds {} ({}), which {cause} {}",
        describe(value),
        kind_name(value.kind),
        excerpt(&sql_type(wanted), 80)
    )
}

/// Whether `value` is text that is a valid time in UTC, and no finer than milliseconds.
///
/// If such text is a misfit, neither its form nor its precision is to blame.
fn is_time_in_milliseconds(value: Value<'_>) -> bool {
    let time = value.as_str().and_then(|text| Zone::utc().parse(text));
    time.is_some_and(|nanoseconds| nanoseconds % NANOS_PER_MILLI == 0)
}
