//! The parameters in a job's values.
//!
//! The other tools paste values into the text of the job, where `$name` stands for `${name}` too.
//! Here a value is first made a template, whose parameters are all `${name}`, and is bound only
//! once it has been parsed. So a parameter cannot change its structure.

use super::advice;
use super::node::Node;
use crate::error::Result;
use crate::raw::Value;
use crate::syntax::{Piece, pieces};
use crate::table::one_document;

/// What a `$name` is when no parameter has that name.
#[derive(Clone, Copy, PartialEq)]
enum UnknownName {
    Text,
    /// A parameter all the same, so that binding fails.
    Parameter,
}

impl Node<'_> {
    /// The value's text with each parameter as `${name}`. A `$name` with no value stays text.
    pub fn template(&self) -> Result<String> {
        self.to_template(UnknownName::Text)
    }

    /// The same as [`Self::template`], except that a `$name` with no value fails when it is bound.
    pub fn strict_template(&self) -> Result<String> {
        self.to_template(UnknownName::Parameter)
    }

    fn to_template(&self, unknown: UnknownName) -> Result<String> {
        let text = self.written()?;
        // Under `$expr`, `$name` is the way to name a field.
        let names_fields = text.contains("$expr");
        let mut parts = text.split('$');
        let mut template = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
            let name = &part[..part.len() - rest.len()];
            let is_name =
                name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_key(&template, rest);
            let has_value = is_name && self.params.get(name).is_ok();
            if has_value && names_fields {
                return Err(self
                    .fault(format!("${name} could be a field or the parameter"))
                    .advise("give the parameter another name"));
            }
            if has_value || (is_name && !names_fields && unknown == UnknownName::Parameter) {
                template += &format!("${{{name}}}{rest}");
            } else {
                template += &format!("${part}");
            }
        }
        if pieces(&template).any(|piece| matches!(piece, Piece::Text(text) if has_macro(text))) {
            let error = self.fault("macro functions and date arithmetic are not supported");
            return Err(advice::use_a_parameter(error));
        }
        Ok(template)
    }

    /// `template`, which is all or part of this value's, with its parameters bound as text.
    pub fn bind(&self, template: &str) -> Result<String> {
        self.locate(self.params.substitute(template, str::to_owned))
    }

    /// The value as a query or a hint: one document with its parameters bound, in Extended JSON.
    pub fn document(&self) -> Result<String> {
        let original = self.strict_template()?;
        let mut template = original.clone();
        for piece in pieces(&original) {
            if let Piece::Param(name) = piece {
                template = self.adapt_parameter(&template, name)?;
            }
        }
        let document = self.locate(one_document(&template, Some(self.params)))?;
        let bytes = document.to_vec()?;
        let bound = Node {
            place: self.place.clone(),
            value: Value::document(&bytes),
            params: self.params,
        };
        bound.written()
    }

    /// Rewrites, or refuses, the uses of one parameter that rely on its value being pasted in.
    fn adapt_parameter(&self, template: &str, name: &str) -> Result<String> {
        let written = format!("${{{name}}}");
        let value = self.params.get(name).unwrap_or_default();
        // In an object, a parameter with no quotes around it was parsed as a symbol.
        let template = template.replace(&format!(r#"{{"$symbol":"{written}"}}"#), &written);
        if value.contains(',') {
            let compact = template.replace(char::is_whitespace, "");
            if compact.contains(&format!("[{written}]")) {
                return Err(self
                    .fault(format!("{written} is one value, and cannot be a list"))
                    .advise("give each item a parameter of its own"));
            }
        }
        // Jobs turn seconds into milliseconds as `${seconds}000`. Digits are safe to paste in.
        if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(template.replace(&format!("{written}0"), &format!("{value}0")));
        }
        Ok(template)
    }
}

/// Whether a `$name` between `before` and `after` is a key, as `$date` is in a query.
fn is_key(before: &str, after: &str) -> bool {
    match after.strip_prefix(['"', '\'']) {
        Some(after_quote) => after_quote.trim_start().starts_with(':'),
        None => before.trim_end().ends_with(['{', ',']) && after.trim_start().starts_with(':'),
    }
}

/// Whether text that is no parameter has something for another tool to compute, in `$[]` or `${}`.
fn has_macro(text: &str) -> bool {
    text.contains("$[") || text.split("${").skip(1).any(|rest| rest.contains('}'))
}
