use super::*;

/// The columns of a mapping alone, where inference always finds BOOLEAN.
fn columns(text: &str) -> Result<Vec<Column>> {
    let infer = |_: &Path| Field::new("", DataType::Boolean, true);
    Mapping::from_str(text)?.alone(Zone::utc(), infer, |_| None)
}

#[test]
fn each_form_of_entry_gives_its_column() {
    let path = |name| Origin::Path(Path::field(name));
    let nested = Origin::Path(Path::field("a").join("b"));
    let constant = |text: &str| Origin::Constant(text.to_owned());
    let joined = Origin::Joined(Path::field("a"), "|".to_owned());
    let cases = [
        ("'a.b'", "b BOOLEAN", nested.clone()),
        ("{name: 'a.b', type: 'Document.Int'}", "b INT", nested),
        ("{name: ['a.b'], as: 'c'}", "c BOOLEAN", path("a.b")),
        ("{name: '7', type: 'date'}", "7 TIMESTAMP", path("7")),
        ("-7", "constant_1 BIGINT", constant("-7")),
        ("'1.50'", "constant_1 DOUBLE", constant("1.50")),
        (r#""'x'""#, "constant_1 STRING", constant("x")),
        ("{name: 'a', splitter: '|'}", "a STRING", joined),
        ("'COMBINE()'", "combine STRING", Origin::Combine),
        (
            "{name: 'a.b', type: 'combine'}",
            "a.b STRING",
            Origin::Combine,
        ),
    ];
    for (text, declaration, origin) in cases {
        let column = columns(text).unwrap().remove(0);
        let data_type = sql_type(column.field.data_type());
        assert_eq!(format!("{} {data_type}", column.field.name()), declaration);
        assert_eq!(column.origin, origin, "{text}");
        assert_eq!(column.inferred, data_type == "BOOLEAN", "{text}");
    }
}

#[test]
fn an_entry_prints_as_text_that_reads_back_the_same() {
    let texts = [
        r#"{"name":"a.b"}"#,
        r#"{"name":["a.b","c"],"type":"arrays","required":true}"#,
        r#"{"name":"a","type":"array","splitter":"\t","itemtype":"int","as":"b"}"#,
        r#"{"name":"'say \"hi\"'","type":"string"}"#,
    ];
    for text in texts {
        let mapping = Mapping::from_str(text).unwrap();
        assert_eq!(mapping.entries[0].to_string(), text);
    }
}

#[test]
fn columns_that_would_share_a_name_take_their_whole_paths() {
    let mapping = Mapping::from_str("['home.city', 'work.city', 'work.zip']").unwrap();
    let names = column_names(&mapping.entries).unwrap();
    assert_eq!(names, ["home_city", "work_city", "zip"]);
}

#[test]
fn a_column_list_pairs_by_position() {
    let mapping = Mapping::from_str("{name: 'a', splitter: ',', itemtype: 'long'}").unwrap();
    let with = |data_type| mapping.with_list(&vec![Field::new("x", data_type, true)].into());

    let list = with(DataType::new_list(DataType::Utf8, true)).unwrap();
    assert_eq!(list[0].origin, Origin::Path(Path::field("a")));
    let text = with(DataType::Utf8).unwrap();
    assert_eq!(text[0].item_type, Some(DataType::Int64));
    assert_eq!(
        with(DataType::Int32).unwrap_err().message(),
        "x is a joined array, so it must be STRING, not INT"
    );
    assert_eq!(
        mapping.with_list(&Fields::empty()).unwrap_err().to_string(),
        "the mapping has 1 entries and the column list has 0 columns; they pair by position"
    );
}

#[test]
fn a_wrong_entry_is_refused() {
    let cases = [
        ("[]", "there is no entry"),
        ("'a'\n{type: 'int'}", "line 2, column 1: the entry has no"),
        ("{name: 'a', tipe: 'int'}", "Did you mean type?"),
        ("{name: 'a', type: 'lang'}", "Did you mean long?"),
        ("{name: 'a', as: ['b']}", "as takes one string"),
        ("{name: 'a', required: 'maybe'}", "unknown value 'maybe'"),
        ("{name: 'a', type: 'int', splitter: ','}", "has a splitter"),
        ("{name: 'a', type: 'array'}", r#"needs a "splitter""#),
        ("'a..b'", "'a..b' is not a path"),
        (r#""'a""#, "lacks its closing quote"),
        ("['a', 'a']", "give a column called a; rename one"),
        ("true", "an entry is an object or a string"),
    ];
    for (text, expected) in cases {
        let error = columns(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}
