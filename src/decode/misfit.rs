//! What the decoder does with a value that does not fit.

use arrow::datatypes::DataType;

use crate::error::{Error, ErrorKind};
use crate::raw::json::{JsonStyle, describe, write_json, write_text};
use crate::raw::time::Zone;
use crate::raw::{Kind, Malformed, Value, write};
use crate::schema::{OnError, Rules, kind_name, sql_type};

/// Why the walk of a document ends early.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    Malformed(Malformed),
    Misfit,
}

impl From<Malformed> for Stop {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

/// The state of the walk over one document.
pub(crate) struct Pass {
    pub(super) rules: Rules,
    /// A field was seen that no column reads.
    pub(super) unmapped: bool,
    /// No `_rest` is being read, so a field that an inferred struct lacks would be lost.
    pub(super) structs_must_be_whole: bool,
    pub(super) misfits: u64,
    reasons: Vec<String>,
    keep_rejects: bool,
    /// Wording a reason costs far more than decoding, so only the first and the rejected ones get one.
    wants_reason: bool,
}

impl Pass {
    pub(super) fn new(rules: Rules, keep_rejects: bool) -> Self {
        Self {
            rules,
            unmapped: false,
            structs_must_be_whole: false,
            misfits: 0,
            reasons: Vec::new(),
            keep_rejects,
            wants_reason: true,
        }
    }

    /// Notes a misfit. `Ok` means that the walk goes on and leaves the value NULL.
    #[cold]
    pub(super) fn misfit(&mut self, reason: impl FnOnce() -> String) -> Result<(), Stop> {
        self.misfits += 1;
        if self.wants_reason && self.reasons.len() < 100 {
            self.reasons.push(reason());
        }
        if self.rules.on_error == OnError::Null {
            Ok(())
        } else {
            Err(Stop::Misfit)
        }
    }

    pub(super) fn error(&self) -> Error {
        Error::new(ErrorKind::Misfit, self.reasons.join("; "))
    }
}

pub(super) fn does_not_fit(path: &str, value: Value<'_>, wanted: &DataType) -> String {
    let cause = match write_text(value, JsonStyle::Plain, &mut Vec::new()) {
        Err(_) => "has text that is not valid UTF-8, and so does not fit",
        Ok(()) if value.kind == Kind::EmbeddedDocument && matches!(wanted, DataType::Struct(_)) => {
            "has a field that is not in"
        }
        Ok(())
            if wanted.is_temporal()
                && value
                    .as_str()
                    .and_then(|text| Zone::utc().parse(text))
                    .is_some_and(|time| time % 1_000_000 == 0) =>
        {
            "the time zone's clocks skip or repeat, or which is out of range, so it does not fit"
        }
        Ok(()) => "does not fit",
    };
    format!(
        "{path} holds {} ({}), which {cause} {}",
        describe(value),
        kind_name(value.kind),
        crate::error::excerpt(&sql_type(wanted), 80)
    )
}

/// What a decoder has counted.
#[derive(Debug, Default)]
pub(crate) struct Misfits {
    pub skipped_documents: u64,
    pub nulled_values: u64,
    /// Documents with at least one misfit.
    pub documents: u64,
    /// Documents that had something for a `combine` column.
    pub with_rest: u64,
    pub example: Option<String>,
    /// JSON Lines.
    pub rejects: Vec<u8>,
}

impl Misfits {
    pub(super) fn record(
        &mut self,
        document: Value<'_>,
        pass: &mut Pass,
        place: impl Fn() -> String,
    ) {
        self.documents += 1;
        match pass.rules.on_error {
            OnError::Null => self.nulled_values += pass.misfits,
            _ => self.skipped_documents += 1,
        }
        if let (None, Some(reason)) = (&self.example, pass.reasons.first()) {
            self.example = Some(format!("{}: {reason}", place()));
        }
        if pass.keep_rejects {
            self.write_reject(document, &pass.reasons.join("; "));
        }
        pass.reasons.clear();
        (pass.misfits, pass.wants_reason) = (0, pass.keep_rejects);
    }

    /// A document that has no JSON form is kept as its bytes.
    fn write_reject(&mut self, document: Value<'_>, reason: &str) {
        let out = &mut self.rejects;
        out.extend_from_slice(
            format!(
                r#"{{"version":1,"reason":{},"#,
                serde_json::Value::from(reason)
            )
            .as_bytes(),
        );
        let start = out.len();
        out.extend_from_slice(br#""document":"#);
        if write_json(document, JsonStyle::Canonical, 0, out).is_err() {
            let mut bytes = Vec::new();
            write::binary(&mut bytes, 0, document.bytes);
            out.truncate(start);
            out.extend_from_slice(br#""bson":"#);
            write_json(
                Value {
                    kind: Kind::Binary,
                    bytes: &bytes,
                },
                JsonStyle::Plain,
                0,
                out,
            )
            .ok();
        }
        out.extend_from_slice(b"}\n");
    }
}
