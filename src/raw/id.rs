//! A document's `_id`, as a key for sets and maps.

use bson::{Bson, doc};

use super::{Kind, Value};
use crate::error::Result;

/// An owned `_id` that is compared by its BSON type and its bytes, so 1, 1.0 and "1" are three.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id {
    /// The type's tag in BSON, since [`Kind`] has no order.
    tag: u8,
    bytes: Vec<u8>,
}

impl Id {
    pub fn of(value: Value<'_>) -> Self {
        Self {
            tag: value.kind as u8,
            bytes: value.bytes.to_vec(),
        }
    }

    /// The `_id` of `document`, or null if it has none.
    pub fn in_document(document: Value<'_>) -> Self {
        Self::of(document.get("_id").unwrap_or(Value::NULL))
    }

    pub fn from_bson(id: Bson) -> Result<Self> {
        let document = doc! { "_id": id }.to_vec()?;
        Ok(Self::in_document(Value::document(&document)))
    }

    pub fn value(&self) -> Value<'_> {
        Value {
            kind: Kind::from(self.tag).unwrap_or(Kind::Null),
            bytes: &self.bytes,
        }
    }

    pub fn to_bson(&self) -> Result<Bson> {
        self.value().to_bson()
    }
}
