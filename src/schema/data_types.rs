//! Building and taking apart the Arrow types that columns have.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};

use crate::raw::time::Zone;

/// The type of a BSON date in `zone`.
///
/// Milliseconds are what BSON stores, and they reach the year 9999, which nanoseconds do not.
pub(crate) fn timestamp(zone: &Zone) -> DataType {
    DataType::Timestamp(TimeUnit::Millisecond, Some(zone.name.clone()))
}

/// A map type with the member names that DataFusion's functions use.
pub(crate) fn map_type(key: DataType, value: Field) -> DataType {
    let pair = vec![Field::new("key", key, false), value.with_name("value")];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

/// The key and value fields of a map's entries.
pub(crate) fn map_parts(entries: &Field) -> Option<(&FieldRef, &FieldRef)> {
    match entries.data_type() {
        DataType::Struct(pair) => Some((pair.first()?, pair.get(1)?)),
        _ => None,
    }
}

/// `data_type` with `change` applied to each type in it that is not nested.
pub(crate) fn map_leaves(
    data_type: &DataType,
    change: &impl Fn(&DataType) -> DataType,
) -> DataType {
    let child = |field: &FieldRef| {
        let changed = map_leaves(field.data_type(), change);
        Arc::new(field.as_ref().clone().with_data_type(changed))
    };
    match data_type {
        DataType::List(item) => DataType::List(child(item)),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(child).collect()),
        leaf => change(leaf),
    }
}
