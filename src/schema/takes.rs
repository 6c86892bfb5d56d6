//! The one table of which BSON types a column takes. The decoder and the pushdown both read it.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field, Fields};

use super::column::{ANY_TAG, NULL_TAG};
use super::{BSON_TYPE_KEY, Kinds, is_mixed, map_parts};
use crate::error::{Result, refuse};
use crate::raw::Kind;

/// The deepest that a column's type may nest.
const MAX_TYPE_DEPTH: usize = 100;

/// The types that a column can take a value from.
///
/// Whether a given value fits is for the decoder to say. The types of null are never among them.
pub(crate) fn takes(field: &Field, inferred: bool) -> Kinds {
    let kinds = if inferred {
        taken_if_inferred(field)
    } else {
        taken_if_declared(field.data_type())
    };
    kinds.without(Kinds::NULLS)
}

/// The types for which inference would have chosen the same column type, had it seen them.
fn taken_if_inferred(field: &Field) -> Kinds {
    let kinds = match field.data_type() {
        DataType::Utf8 => match field.metadata().get(BSON_TYPE_KEY).map(String::as_str) {
            Some(NULL_TAG) => Kinds::NONE,
            Some(ANY_TAG) => Kinds::ALL,
            _ => Kinds::ALL.without(Kinds::ARRAY),
        },
        DataType::Int64 => Kinds::INTEGERS,
        DataType::Float64 => Kinds::NUMBERS.without(Kinds::of(&[Kind::Decimal128])),
        DataType::Decimal128(..) => Kinds::NUMBERS,
        DataType::Timestamp(..) => Kinds::of(&[Kind::DateTime]),
        DataType::Binary => Kinds::of(&[Kind::Binary]),
        other => taken_if_declared(other),
    };
    if is_mixed(field) {
        kinds.union(Kinds::STRING)
    } else {
        kinds
    }
}

/// The types that the decoder can convert to `data_type`.
fn taken_if_declared(data_type: &DataType) -> Kinds {
    match data_type {
        DataType::List(item) if matches!(item.data_type(), DataType::List(_)) => Kinds::ARRAY,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::List(_) => Kinds::ALL,
        DataType::Float32 | DataType::Float64 | DataType::Decimal128(..) => {
            Kinds::NUMBERS.union(Kinds::TEXT)
        }
        integer if integer.is_integer() => Kinds::NUMBERS.union(Kinds::TEXT),
        DataType::Boolean => Kinds::of(&[Kind::Boolean]),
        DataType::Timestamp(..) | DataType::Date32 => {
            Kinds::of(&[Kind::DateTime, Kind::Timestamp]).union(Kinds::TEXT)
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            Kinds::of(&[Kind::Binary, Kind::ObjectId])
        }
        DataType::Struct(_) | DataType::Map(..) => Kinds::DOCUMENT,
        _ => Kinds::NONE,
    }
}

/// Refuses a type that no BSON value can be read into, and else returns the number of its leaves.
///
/// `depth` is the number of types that `field` lies within, which is 0 for a column.
pub(crate) fn check_supported(field: &Field, depth: usize) -> Result<usize> {
    let name = field.name();
    if depth > MAX_TYPE_DEPTH {
        refuse!("the type of {name} is nested more than {MAX_TYPE_DEPTH} levels deep");
    }
    if !field.is_nullable() {
        refuse!(
            "{name} cannot be NOT NULL, since any document may lack a field",
            advice = "remove the constraint"
        );
    }
    match field.data_type() {
        DataType::List(item) => check_supported(item, depth + 1),
        DataType::Struct(members) if !members.is_empty() => check_members(name, members, depth + 1),
        DataType::Map(entries, _) => match map_parts(entries) {
            Some((key, value)) if key.data_type().is_string() => check_supported(value, depth + 1),
            _ => refuse!("the keys of the map {name} must be STRING"),
        },
        other if other.is_nested() || takes(field, false) == Kinds::NONE => refuse!(
            "{name} has the type {other}, which BSON cannot be read into",
            advice = "the valid ones are STRING, BOOLEAN, integers, FLOAT, DOUBLE, \
                      DECIMAL of up to 38 digits, TIMESTAMP, DATE, BINARY, arrays, STRUCT and MAP"
        ),
        _ => Ok(1),
    }
}

/// Checks the members of the struct `name`, and returns the number of their leaves.
fn check_members(name: &str, members: &Fields, depth: usize) -> Result<usize> {
    let mut seen = HashSet::new();
    for member in members {
        let member = member.name();
        if !seen.insert(member) {
            refuse!("the struct {name} has two members called {member}");
        }
    }
    members
        .iter()
        .map(|member| check_supported(member, depth))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{map_type, tagged};

    fn field(data_type: DataType) -> Field {
        Field::new("a", data_type, true)
    }

    #[test]
    fn an_inferred_column_takes_less_than_a_declared_one() {
        let convertible = "double string symbol int long decimal";
        let cases = [
            (DataType::Int64, "int long", convertible),
            (DataType::Float64, "double int long", convertible),
            (DataType::Binary, "binData", "binData objectId"),
            (DataType::Boolean, "bool", "bool"),
        ];
        for (data_type, inferred, declared) in cases {
            let field = field(data_type);
            assert_eq!(takes(&field, true).names().join(" "), inferred);
            assert_eq!(takes(&field, false).names().join(" "), declared);
        }
    }

    #[test]
    fn inferred_text_takes_what_its_tag_allows() {
        let values = Kinds::ALL.without(Kinds::NULLS);
        let cases = [
            ("null", Kinds::NONE),
            ("any", values),
            ("objectId", values.without(Kinds::ARRAY)),
        ];
        for (tag, expected) in cases {
            let field = tagged(field(DataType::Utf8), tag);
            assert_eq!(takes(&field, true), expected, "{tag}");
            assert_eq!(takes(&field, false), values, "{tag}");
        }
    }

    #[test]
    fn leaves_are_counted_and_unreadable_types_refused() {
        let int = field(DataType::Int32);
        let pair = DataType::Struct(vec![int.clone(), int.clone().with_name("b")].into());
        let list = field(DataType::new_list(pair, true));
        assert_eq!(check_supported(&list, 0).unwrap(), 2);

        let twice = DataType::Struct(vec![int.clone(), int.clone()].into());
        let deep = (0..101).fold(DataType::Int32, |item, _| DataType::new_list(item, true));
        let cases = [
            (int.clone().with_nullable(false), "cannot be NOT NULL"),
            (field(twice), "two members called a"),
            (field(map_type(DataType::Int32, int)), "must be STRING"),
            (field(DataType::Float16), "cannot be read into"),
            (field(deep), "more than 100 levels"),
        ];
        for (field, expected) in cases {
            let error = check_supported(&field, 0).unwrap_err();
            assert!(error.message().contains(expected), "{error}");
        }
    }
}
