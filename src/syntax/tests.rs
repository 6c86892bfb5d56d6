use super::*;
use crate::raw::json::{JsonStyle, write_json};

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
            r#"{"d":{"$date":"2023-02-03T00:00:00.000Z"},"e":{"$date":"2023-02-03T00:00:00.000Z"}}"#,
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
