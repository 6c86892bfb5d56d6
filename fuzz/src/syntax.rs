//! Checks that any text gives an error or well-formed BSON, and never a panic.
#![no_main]
#![allow(dead_code, unused_imports, unused_macros)]

include!("modules.rs");

use raw::json::{JsonStyle, Unwritable, write_json};
use raw::{Malformed, Value};
use schema::Mapping;
use syntax::{Params, parse_template, parse_values};

/// Writing a value as JSON walks all of it. Only its depth may be refused, since the parser allows
/// a few more levels for wrappers.
fn assert_well_formed(value: Value<'_>) {
    match write_json(value, JsonStyle::Canonical, 0, &mut Vec::new()) {
        Ok(()) | Err(Unwritable::Malformed(Malformed::Depth)) => {}
        Err(unwritable) => panic!("{unwritable:?}"),
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut params = Params::default();
    params.set("a", "$x'\\\0");
    params.set("n", "-1.5");
    for params in [None, Some(&params)] {
        for parsed in parse_values(text, params, true).unwrap_or_default() {
            assert_well_formed(parsed.value());
        }
    }
    parse_template(text).ok();
    Mapping::parse(text, None).ok();
    error::redact(text);
});
