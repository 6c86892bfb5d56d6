use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use bson::oid::ObjectId;
use bson::{DateTime, Regex, doc};
use datafusion::common::ScalarValue;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions::datetime::expr_fn::{date_trunc, to_char};
use datafusion::logical_expr::{
    ColumnarValue, Operator, Volatility, cast, col, create_udf, lit, not,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions as physical;

use super::condition::other_than;
use super::*;
use crate::raw::time::{DAY, Zone};
use crate::schema::{Kinds, OnError, Origin, Path, timestamp};

const HOUR: i64 = DAY / 24;
const ID: &str = "63db00000000000000000001";

fn columns() -> Vec<Column> {
    let member = Field::new("n", DataType::Int64, true);
    let fields = [
        ("n", DataType::Int64),
        ("x", DataType::Float64),
        ("s", DataType::Utf8),
        ("b", DataType::Boolean),
        ("t", timestamp(&Zone::new("+08:00").unwrap())),
        ("d", DataType::Struct(vec![member].into())),
    ];
    let column = |(name, own)| Column::named(Arc::new(Field::new(name, own, true)), false);
    fields.map(column).into()
}

/// Translates `predicate` for a plain collection, and asks the translation one question.
fn ask<T>(predicate: &Expr, question: impl Fn(&Translation<'_>) -> T) -> T {
    question(&Translator::new(&columns(), &Rules::default()).translate([predicate]))
}

fn assert_usual<const N: usize>(cases: [(Expr, Document); N]) {
    for (predicate, expected) in cases {
        assert_eq!(ask(&predicate, |own| own.usual()), expected, "{predicate}");
    }
}

fn instant(millis: i64) -> Expr {
    lit(ScalarValue::TimestampMillisecond(Some(millis), None))
}

fn null() -> Expr {
    lit(ScalarValue::Int64(None))
}

#[test]
fn logic_is_moved_down_to_the_comparisons() {
    let n = || col("n");
    assert_usual([
        (n().eq(lit(1)), doc! { "n": { "$eq": 1_i64 } }),
        (lit(1).lt(n()), doc! { "n": { "$gt": 1_i64 } }),
        (not(n().lt(lit(1))), doc! { "n": { "$gte": 1_i64 } }),
        (n().not_eq(lit(1)), doc! { "n": { "$nin": [null, 1_i64] } }),
        (
            n().between(lit(1), lit(2)),
            doc! { "n": { "$gte": 1_i64, "$lte": 2_i64 } },
        ),
        (
            n().not_between(lit(1), lit(2)),
            doc! { "$or": [{ "n": { "$lt": 1_i64 } }, { "n": { "$gt": 2_i64 } }] },
        ),
        (
            n().gt(lit(1)).and(n().gt(lit(2))),
            doc! { "$and": [{ "n": { "$gt": 1_i64 } }, { "n": { "$gt": 2_i64 } }] },
        ),
        (
            n().eq(lit(1)).or(n().in_list(vec![lit(2), null()], false)),
            doc! { "n": { "$in": [1_i64, 2_i64] } },
        ),
        (
            n().in_list(vec![lit(2), null()], true),
            doc! { "_id": { "$in": [] } },
        ),
        (
            col("b").is_not_true(),
            doc! { "$or": [{ "b": { "$eq": false } }, { "b": { "$eq": null } }] },
        ),
        (
            get_field(col("d"), "n").eq(lit(1)),
            doc! { "d.n": { "$eq": 1_i64 } },
        ),
    ]);
}

#[test]
fn a_rounding_column_widens_its_bounds_and_keeps_nan() {
    assert_usual([(
        col("x").eq(lit(1.0)),
        doc! { "x": { "$gt": 1_f64.next_down(), "$lt": 1_f64.next_up() } },
    )]);
    let above = ask(&col("x").gt(lit(1.0)), |own| own.usual());
    let expected = doc! { "$or": [{ "x": { "$gt": 1.0 } }, { "x": { "$eq": f64::NAN } }] };
    assert_eq!(above.to_vec().unwrap(), expected.to_vec().unwrap());
}

#[test]
fn text_is_sought_as_each_value_that_could_give_it() {
    let id = |hex| ObjectId::parse_str(hex).unwrap();
    let regex = |pattern: &str, options: &str| Regex {
        pattern: pattern.to_owned().try_into().unwrap(),
        options: options.to_owned().try_into().unwrap(),
    };
    let least = id("ab0000000000000000000000");
    let greatest = id("abffffffffffffffffffffff");
    assert_usual([
        (col("s").eq(lit("7")), doc! { "s": { "$in": ["7", 7_i64] } }),
        (
            col("s").like(lit("x.%y_zz")),
            doc! { "$and": [
                { "s": { "$regex": regex(r"^x\.", "") } },
                { "s": { "$regex": regex("zz", "") } },
            ] },
        ),
        (
            col("s").ilike(lit("ABé%")),
            doc! { "$or": [
                { "s": { "$regex": regex("^AB", "i") } },
                { "s": { "$gte": least, "$lte": greatest } },
            ] },
        ),
        (col("s").not_like(lit("a%")), doc! { "s": { "$ne": null } }),
    ]);
}

#[test]
fn a_function_of_time_becomes_a_span_in_the_zone_of_the_column() {
    let start = DAY - 8 * HOUR;
    let at = DateTime::from_millis;
    let second_day = || doc! { "t": { "$gte": at(start), "$lt": at(start + DAY) } };
    let day = || date_trunc(lit("day"), col("t"));
    let date = lit(ScalarValue::Date32(Some(1)));
    let text = |format| to_char(col("t"), lit(format));
    assert_usual([
        (col("t").eq(instant(5)), doc! { "t": { "$eq": at(5) } }),
        (col("t").lt_eq(instant(5)), doc! { "t": { "$lt": at(6) } }),
        (cast(col("t"), DataType::Date32).eq(date), second_day()),
        (day().eq(instant(start)), second_day()),
        (
            day().gt_eq(instant(start + 1)),
            doc! { "t": { "$gte": at(start + DAY) } },
        ),
        (text("%d.%m.%Y").eq(lit("02.01.1970")), second_day()),
        (
            text("%d.%m.%Y").gt(lit("02.01.1970")),
            doc! { "t": { "$ne": null } },
        ),
        (text("%m%d").eq(lit("0102")), doc! {}),
    ]);
}

#[test]
fn a_function_that_only_has_the_name_of_ours_is_not_traced() {
    let body = Arc::new(
        |arguments: &[ColumnarValue]| -> datafusion::error::Result<_> { Ok(arguments[1].clone()) },
    );
    let namesake = create_udf(
        "to_char",
        Vec::new(),
        DataType::Utf8,
        Volatility::Immutable,
        body,
    );
    let text = namesake.call(vec![col("t"), lit("%Y")]);
    assert_usual([(text.eq(lit("1970")), doc! {})]);
}

#[test]
fn the_superset_fetches_the_types_that_the_server_cannot_judge() {
    let others = other_than(Kinds::NUMBERS).names();
    assert!(others.contains(&"string") && !others.contains(&"array"));
    assert_eq!(
        ask(&col("n").eq(lit(1)), |own| own.superset()),
        doc! { "$or": [{ "n": { "$eq": 1_i64 } }, { "n": { "$type": others } }] }
    );
    assert_eq!(
        ask(&col("s").eq(lit("[1]")), |own| own.superset()),
        doc! { "$or": [{ "s": { "$eq": "[1]" } }, { "s": { "$type": ["array"] } }] }
    );
}

#[test]
fn what_is_not_understood_only_widens_and_is_never_sure() {
    let known = || col("s").eq(lit("x"));
    let unknown = || col("n").eq(col("x"));
    let both = known().and(unknown());
    let expected = doc! { "s": { "$eq": "x" } };
    assert_eq!(ask(&both, |own| own.superset()), expected);
    assert_eq!(ask(&both, |own| own.sure()), None);

    let deep = (0..30).fold(known(), |inner, _| Expr::Not(Box::new(inner)));
    for predicate in [known().or(unknown()), not(both), deep] {
        assert!(!ask(&predicate, |own| own.narrows()), "{predicate}");
        assert_eq!(ask(&predicate, |own| own.superset()), doc! {});
    }
}

#[test]
fn sure_documents_hold_the_exact_type_under_no_array() {
    let no_array = doc! { "$not": { "$type": "array" } };
    assert_eq!(
        ask(&get_field(col("d"), "n").gt(lit(1)), |own| own.sure()),
        Some(doc! { "$and": [
            { "d.n": { "$gt": 1_i64 } },
            { "d.n": { "$type": ["int", "long"] } },
            { "d": no_array.clone() },
            { "d.n": no_array.clone() },
        ] })
    );
    assert_eq!(
        ask(&col("s").eq(lit(ID)), |own| own.sure()),
        Some(doc! { "$and": [
            { "s": { "$eq": ObjectId::parse_str(ID).unwrap() } },
            { "s": { "$type": ["objectId"] } },
            { "s": no_array },
        ] })
    );
    for predicate in [col("x").eq(lit(0.0)), col("s").like(lit("a%"))] {
        assert_eq!(ask(&predicate, |own| own.sure()), None, "{predicate}");
    }
}

#[test]
fn nulled_misfits_and_collations_are_left_to_the_scan() {
    let columns = columns();
    let mut rules = Rules::default();
    let mut target = Translator::new(&columns, &rules);
    target.collated = true;
    assert_eq!(target.translate([&col("s").eq(lit("x"))]).sure(), None);
    let unequal = target.translate([&col("s").not_eq(lit("x"))]);
    assert_eq!(unequal.usual(), doc! { "s": { "$ne": null } });

    rules.on_error = OnError::Null;
    let target = Translator::new(&columns, &rules);
    assert!(!target.translate([&col("n").is_null()]).narrows());
    assert_eq!(target.translate([&col("n").eq(lit(1))]).sure(), None);
}

#[test]
fn conditions_on_a_compound_index_share_each_branch() {
    let columns = columns();
    let rules = Rules::default();
    let indexes = [vec!["s".to_owned(), "n".to_owned()]];
    let mut target = Translator::new(&columns, &rules);
    target.indexes = &indexes;
    let predicates = [col("s").eq(lit("x")), col("n").eq(lit(1))];
    let others = other_than(Kinds::NUMBERS).names();
    assert_eq!(
        target.translate(&predicates).superset(),
        doc! { "$or": [
            { "$and": [{ "s": { "$eq": "x" } }, { "n": { "$eq": 1_i64 } }] },
            { "$and": [{ "s": { "$eq": "x" } }, { "n": { "$type": others } }] },
        ] }
    );
}

#[test]
fn a_projection_has_the_id_and_no_path_inside_another() {
    let projected = |paths: &[&[&str]]| {
        let column = |names: &&[&str]| {
            let path = Path(names.iter().map(|name| name.to_string()).collect());
            let field = Arc::new(Field::new("c", DataType::Utf8, true));
            Column::new(field, Origin::Path(path), false)
        };
        let paths = projection(&paths.iter().map(column).collect::<Vec<_>>())?;
        Some(paths.iter().map(Path::to_string).collect::<Vec<_>>())
    };
    let paths = projected(&[&["a", "b"], &["a"], &["c", "$d"]]);
    assert_eq!(paths.unwrap(), ["_id", "a", "c"]);
    assert_eq!(projected(&[&["a.b"]]), None);
}

#[test]
fn a_physical_part_that_is_not_understood_counts_as_true() {
    let known: Arc<dyn PhysicalExpr> = Arc::new(physical::Column::new("b", 0));
    let unknown = Arc::new(physical::NotExpr::new(known.clone()));
    let both: Arc<dyn PhysicalExpr> =
        Arc::new(physical::BinaryExpr::new(known, Operator::And, unknown));
    assert_eq!(implied_by(&both), col("b").and(lit(true)));
    assert_eq!(to_logical(&both), None);
}
