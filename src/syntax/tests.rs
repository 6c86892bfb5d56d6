use super::*;
use crate::raw::json::{JsonStyle, write_json};

/// Parses `text` with `${p}` set to `value`, and gives its relaxed Extended JSON or its error.
fn relaxed(text: &str, value: &str, pipeline: bool) -> String {
    let mut params = Params::default();
    params.set("p", value);
    match parse_values(text, Some(&params), pipeline) {
        Ok(values) => {
            let mut json = Vec::new();
            values.iter().for_each(|parsed| {
                write_json(parsed.value(), JsonStyle::Relaxed, 0, &mut json).unwrap()
            });
            String::from_utf8(json).unwrap()
        }
        Err(error) => error.to_string(),
    }
}

#[test]
fn reads_the_shell_syntax() {
    for (text, json) in [
        (
            "\u{feff}{a.b: 'x', /* why */ n: NumberLong('7'), // more\r\n}",
            r#"{"a.b":"x","n":7}"#,
        ),
        (
            "{d: new Date('2023-02-03'), e: ISODate('2023-02-03T08:00:00+08:00')}",
            concat!(
                r#"{"d":{"$date":"2023-02-03T00:00:00.000Z"},"#,
                r#""e":{"$date":"2023-02-03T00:00:00.000Z"}}"#
            ),
        ),
        (
            r"{s: /a[/]\/b/gi}",
            r#"{"s":{"$regularExpression":{"pattern":"a[/]\\/b","options":"i"}}}"#,
        ),
        (
            r"{s: '\ud83d\ude00\u00e9', n: [1, -.5, 1e3,]}",
            r#"{"s":"😀é","n":[1,-0.5,1000.0]}"#,
        ),
        (
            "{n: 123456789012345678901234567890}",
            r#"{"n":{"$numberDecimal":"123456789012345678901234567890"}}"#,
        ),
        (
            "{a: {$type: 'string'}}\n{b: {$gt: MinKey}}",
            r#"{"a":{"$type":"string"}}{"b":{"$gt":{"$minKey":1}}}"#,
        ),
    ] {
        assert_eq!(relaxed(text, "", false), json);
    }
}

#[test]
fn faults_name_their_place() {
    for (text, message) in [
        ("{a: 1,\n b 2}", "line 2, column 4: expected a colon"),
        ("{a: 'x}", "line 1, column 5: this string is never closed"),
        ("{a: 1, a: 2}", "the key a is given twice"),
        ("{a: Foo(1)}", "the valid ones are ISODate"),
        ("{a: NumberLong(1.5)}", "NumberLong cannot take [1.5]"),
        ("{a: {$oid: 'xyz'}}", "not valid Extended JSON"),
        (r"{a: '\d'}", "unknown escape"),
        ("[{a: 1}", "expected a closing ]"),
        ("{a: ${q}}", "${q} has no value"),
        (&"{a:".repeat(100_000), "nested more than 200 levels"),
    ] {
        let found = relaxed(text, "", false);
        assert!(found.contains(message), "{found}");
    }
}

#[test]
fn a_parameter_stays_a_value() {
    assert_eq!(relaxed("{a: ${p}}", "7", false), r#"{"a":7}"#);
    assert_eq!(relaxed("{a: ${p}}", "007", false), r#"{"a":"007"}"#);
    assert_eq!(
        relaxed("{a: ${p}}", "{$ne: 1}", false),
        r#"{"a":"{$ne: 1}"}"#
    );
    assert_eq!(
        relaxed("{a: 'x${p}'}", "', b: '", false),
        r#"{"a":"x', b: '"}"#
    );
    assert_eq!(
        relaxed("{a: {$regex: '^${p}'}}", ".*", false),
        r#"{"a":{"$regex":"^\\.\\*"}}"#
    );
    assert_eq!(
        relaxed("{$match: {a: '${p}'}}", "$b", true),
        r#"{"$match":{"a":"$b"}}"#
    );
    assert_eq!(
        relaxed("{$set: {a: '${p}'}}", "$b", true),
        r#"{"$set":{"a":{"$literal":"$b"}}}"#
    );
    assert!(relaxed("{a: {'${p}': 1}}", "$ne", false).contains("cannot be an operator"));
    assert!(relaxed("{$where: 'this.a == ${p}'}", "1", false).contains("JavaScript"));
}

#[test]
fn canonical_extended_json_comes_back_as_it_was() {
    for json in [
        r#"{"$numberInt":"-7"}"#,
        r#"{"$numberDouble":"-Infinity"}"#,
        r#"{"$numberDecimal":"1.50"}"#,
        r#"{"$numberDecimal":"NaN"}"#,
        r#"{"$date":{"$numberLong":"-1"}}"#,
        r#"{"$binary":{"base64":"AQI=","subType":"02"}}"#,
        r#"{"$timestamp":{"t":4294967295,"i":1}}"#,
        r#"{"$regularExpression":{"pattern":"^a","options":"im"}}"#,
        r#"{"$symbol":"s"}"#,
        r#"{"$code":"f()","$scope":{"x":true}}"#,
        r#"{"$dbPointer":{"$ref":"c","$id":{"$oid":"0123456789abcdef01234567"}}}"#,
        r#"{"$undefined":true}"#,
        r#"{"$regex":"a","$options":"i","$ne":"b"}"#,
    ] {
        let mut bytes = Vec::new();
        let kind = parse_value_into(json, &mut bytes).unwrap();
        let mut written = Vec::new();
        let value = Value::new(kind, &bytes);
        write_json(value, JsonStyle::Canonical, 0, &mut written).unwrap();
        assert_eq!(String::from_utf8_lossy(&written), json);
    }
}

#[test]
fn advice_follows_a_semicolon_whatever_the_message_quotes() {
    for (text, message) in [
        (r"'\d'", r"unknown escape \d; write \\ for a backslash"),
        (r"'\.'", r"unknown escape \.; write \\ for a backslash"),
        (" abc", "expected a value, found abc; text needs quotes"),
        (" etc.", "expected a value, found etc.; text needs quotes"),
    ] {
        let expected = format!("line 1, column 2: {message}");
        assert_eq!(relaxed(text, "", false), expected);
    }
}

#[test]
fn an_error_in_a_template_quotes_nothing_near_a_secret() {
    let withheld = r"this is not valid JSON; check the quotes, and write \\ for a backslash";
    for (text, message) in [
        ("{name: 'a' 'b'}", r"expected a comma or }, found \'b\'}"),
        ("{password: 'a' 'b'}", "expected a comma or }"),
        ("{password:\n hunter2}", "expected a value"),
        ("{token: 'abc}", "this string is never closed"),
        ("{key: 1, key: 2}", "the key key is given twice"),
        (r"{secret: 'a\q'}", withheld),
        ("{secret: 12ab}", withheld),
        ("{secret: UUID('said twice')}", withheld),
    ] {
        let error = parse_template(text).err().unwrap().to_string();
        assert_eq!(error.split_once(": ").unwrap().1, message);
    }
}

#[test]
fn only_the_command_is_told_of_its_flag_for_a_parameter() {
    let mut params = Params::default();
    params.set("day", "1");
    let parsed = parse_values("{a: ${days}}", Some(&params), false);
    let error = parsed.err().unwrap();
    assert_eq!(
        error.to_string(),
        "line 1, column 5: ${days} has no value; set the parameter with `param`. Did you mean day?"
    );
    #[cfg(feature = "cli")]
    assert_eq!(
        error.for_command_line().to_string(),
        "line 1, column 5: ${days} has no value; \
         give one with --param days=VALUE. Did you mean day?"
    );
}

#[test]
fn only_a_well_formed_name_is_a_parameter() {
    assert_eq!(
        pieces("a${b.c}${$}{d} ${} ${e f}").collect::<Vec<_>>(),
        [
            Piece::Text("a"),
            Piece::Param("b.c"),
            Piece::Param("$"),
            Piece::Text("{d} ${} ${e f}"),
        ]
    );
}

#[test]
fn a_position_counts_characters_across_pieces() {
    let position = Position::default().after("a\né").after("ü");
    assert_eq!(position.to_string(), "line 2, column 3");
}
