//! Any bytes, as the body of a document, give an error or valid arrays. An inferred schema takes its own document.
#![no_main]
#![allow(dead_code, unused_imports, unused_macros)]

include!("modules.rs");

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, TimeUnit};
use schema::{Column, JsonStyle, Mapping, OnError, Rules};

/// Every column type reads the field `a`, and so do dotted paths and a joined array.
static DECLARED: LazyLock<Vec<Column>> = LazyLock::new(|| {
    let member = DataType::Struct(
        vec![
            Field::new("a", DataType::Int16, true),
            Field::new("b", DataType::Utf8, true),
        ]
        .into(),
    );
    let types = [
        DataType::Int8,
        DataType::UInt64,
        DataType::Float32,
        DataType::Float64,
        DataType::Decimal128(38, 18),
        DataType::Boolean,
        DataType::Date32,
        DataType::Timestamp(TimeUnit::Nanosecond, None),
        DataType::Binary,
        DataType::Utf8,
        DataType::new_list(member.clone(), true),
        schema::map_type(DataType::Utf8, Field::new("", member, true)),
    ];
    let typed = types.into_iter().map(|data_type| {
        Column::named(
            Arc::new(Field::new(
                if data_type.is_nested() { "b" } else { "a" },
                data_type,
                true,
            )),
            false,
        )
    });
    let mapped: Mapping =
        "{name: 'c.a', type: 'date'} {name: 'd', splitter: ','} {name: 'more', type: 'combine'}"
            .parse()
            .unwrap();
    typed
        .chain(
            mapped
                .alone(&Default::default(), |_| unreachable!(), |_| None)
                .unwrap(),
        )
        .collect()
});

fn decode(columns: &[Column], rules: &Rules, document: &[u8]) -> error::Result<()> {
    let mut decoder = decode::Decoder::new(columns, rules, true);
    (0..2).try_for_each(|_| decoder.decode(raw::Value::document(document)))?;
    decoder
        .flush()
        .unwrap()
        .columns()
        .iter()
        .for_each(|array| array.to_data().validate_full().unwrap());
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, body @ ..] = input else { return };
    let document = [&(body.len() as i32 + 5).to_le_bytes(), body, &[0]].concat();
    let rules = Rules {
        on_error: [OnError::Null, OnError::Skip][usize::from(choice & 1)],
        json: [JsonStyle::Plain, JsonStyle::Canonical][usize::from(choice >> 1 & 1)],
        zone: raw::time::Zone::new("America/Sao_Paulo").unwrap(),
    };
    decode(&DECLARED, &rules, &document).ok();

    let mut profile = schema::infer::Profile::default();
    if profile
        .add(&raw::Batch::Sequence(document.clone().into()))
        .is_ok()
    {
        let readable = raw::json::write_json(
            raw::Value::document(&document),
            JsonStyle::Plain,
            0,
            &mut Vec::new(),
        )
        .is_ok();
        let decoded = decode(
            &profile.columns(&rules.zone, &[]),
            &Rules::default(),
            &document,
        );
        assert!(decoded.is_ok() || !readable, "{decoded:?}");
    }
});
