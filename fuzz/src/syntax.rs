//! Any text gives an error or well-formed BSON.
#![no_main]
#![allow(dead_code, unused_imports, unused_macros)]

include!("modules.rs");

use raw::Malformed;
use raw::json::{JsonStyle, Unwritable, write_json};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut params = syntax::Params::default();
    params.set("a", "$x'\\\0");
    params.set("n", "-1.5");
    syntax::parse_template(text).ok();
    for params in [None, Some(&params)] {
        for parsed in syntax::parse_values(text, params, true).unwrap_or_default() {
            let written = write_json(parsed.value(), JsonStyle::Canonical, 0, &mut Vec::new());
            assert!(
                matches!(
                    written,
                    Ok(()) | Err(Unwritable::Malformed(Malformed::Depth))
                ),
                "{written:?}"
            );
        }
    }
    schema::Mapping::parse(text, None).ok();
    secret::redact(text);
});
