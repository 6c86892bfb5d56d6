//! The form in which the parts of a plan travel between processes of one release.
//!
//! A message is the JSON that serde derives, with the sender's release beside it. Values that have
//! an exact binary form of their own are embedded in that form: see [`Packed`].

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bson::{Bson, Document, doc};
use datafusion::common::ScalarValue;
use datafusion_proto_common::protobuf_common as protobuf;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::error::{Error, Result, refuse};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A message and the release that sent it.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    release: String,
    content: T,
}

/// The bytes of one message.
pub(crate) fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    let envelope = Envelope {
        release: RELEASE.to_owned(),
        content,
    };
    serde_json::to_vec(&envelope).map_err(invalid)
}

/// The reverse of [`encode`].
///
/// The release is checked before the content is read, since another release may give the content
/// another shape.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let envelope: Envelope<serde_json::Value> = serde_json::from_slice(bytes).map_err(invalid)?;
    let release = envelope.release;
    if release != RELEASE {
        refuse!(
            "a process of release {release} sent this to one of release {RELEASE}",
            advice = "run the same release everywhere"
        );
    }
    T::deserialize(envelope.content).map_err(invalid)
}

fn invalid(cause: impl std::error::Error) -> Error {
    Error::invalid(&cause).with_source(&cause)
}

/// A value that serde writes as the base64 of its [`BinaryForm`].
///
/// Arrow's and DataFusion's types do not implement serde's traits. BSON's do, but not exactly: a
/// small `long` would come back as an `int`, and a document with a key such as `$date` as a date.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Packed<T>(pub T);

/// The exact bytes of a value: DataFusion's protobuf for fields and scalars, and BSON for BSON.
pub(super) trait BinaryForm: Sized {
    fn pack(&self) -> Result<Vec<u8>>;

    fn unpack(bytes: &[u8]) -> Result<Self>;
}

impl<T: BinaryForm> Serialize for Packed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.0.pack().map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64.encode(bytes))
    }
}

impl<'de, T: BinaryForm> Deserialize<'de> for Packed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let bytes = BASE64.decode(text).map_err(de::Error::custom)?;
        T::unpack(&bytes).map(Self).map_err(de::Error::custom)
    }
}

impl BinaryForm for FieldRef {
    fn pack(&self) -> Result<Vec<u8>> {
        let message = protobuf::Field::try_from(self.as_ref()).map_err(invalid)?;
        Ok(message.encode_to_vec())
    }

    fn unpack(bytes: &[u8]) -> Result<Self> {
        let message = protobuf::Field::decode(bytes).map_err(invalid)?;
        Field::try_from(&message).map(Arc::new).map_err(invalid)
    }
}

impl BinaryForm for ScalarValue {
    fn pack(&self) -> Result<Vec<u8>> {
        let message = protobuf::ScalarValue::try_from(self).map_err(invalid)?;
        Ok(message.encode_to_vec())
    }

    fn unpack(bytes: &[u8]) -> Result<Self> {
        let message = protobuf::ScalarValue::decode(bytes).map_err(invalid)?;
        Self::try_from(&message).map_err(invalid)
    }
}

impl BinaryForm for Document {
    fn pack(&self) -> Result<Vec<u8>> {
        Ok(self.to_vec()?)
    }

    fn unpack(bytes: &[u8]) -> Result<Self> {
        Ok(Self::from_reader(bytes)?)
    }
}

/// BSON has bytes only for whole documents, so a lone value travels as the one field of a document.
impl BinaryForm for Bson {
    fn pack(&self) -> Result<Vec<u8>> {
        doc! { "": self }.pack()
    }

    fn unpack(bytes: &[u8]) -> Result<Self> {
        Document::unpack(bytes)?
            .remove("")
            .ok_or_else(|| Error::invalid("the plan is damaged"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use arrow::datatypes::{DataType, TimeUnit};
    use bson::DateTime;
    use bson::oid::ObjectId;

    use super::*;

    fn round_trip<T: BinaryForm + Clone>(value: &T) -> T {
        let bytes = encode(&Packed(value.clone())).unwrap();
        decode::<Packed<T>>(&bytes).unwrap().0
    }

    #[test]
    fn a_field_keeps_its_names_metadata_and_nullability_at_every_level() {
        let metadata = HashMap::from([("bson_type".to_owned(), "objectId".to_owned())]);
        let id = Field::new("id", DataType::Utf8, true).with_metadata(metadata);
        let key = Field::new("k", DataType::Utf8, false);
        let zoned = DataType::Timestamp(TimeUnit::Millisecond, Some("Asia/Tokyo".into()));
        let fields = [
            id.clone(),
            Field::new("nothing", DataType::Null, true),
            Field::new("at", zoned, false),
            Field::new("price", DataType::Decimal128(38, 10), true),
            Field::new_list("ids", id.clone(), false),
            Field::new_list("keys", key.clone(), true),
            Field::new_struct("both", vec![id.clone(), key.clone()], true),
            Field::new_map("sorted", "pairs", key.clone(), id.clone(), true, false),
            Field::new_map("unsorted", "entries", key, id, false, true),
        ];
        for field in fields.map(Arc::new) {
            assert_eq!(round_trip(&field), field);
        }
    }

    /// A protobuf may nest 100 messages. A struct takes three of them, and a map six.
    #[test]
    fn a_deeply_nested_field_survives() {
        let mut structs = Field::new("leaf", DataType::Int32, true);
        for _ in 0..32 {
            structs = Field::new_struct("inner", vec![structs], true);
        }
        let mut maps = Field::new("leaf", DataType::Int32, true);
        for _ in 0..16 {
            let key = Field::new("key", DataType::Utf8, false);
            maps = Field::new_map("inner", "entries", key, maps, false, true);
        }
        for field in [structs, maps].map(Arc::new) {
            assert_eq!(round_trip(&field), field);
        }
    }

    #[test]
    fn a_scalar_keeps_its_value_and_its_type() {
        let values = [
            ScalarValue::from("20230202"),
            ScalarValue::from(""),
            ScalarValue::Utf8(None),
            ScalarValue::Int8(Some(-3)),
            ScalarValue::UInt64(Some(u64::MAX)),
            ScalarValue::Boolean(Some(false)),
            ScalarValue::Date32(Some(19_390)),
            ScalarValue::Decimal128(Some(-150), 9, 2),
            ScalarValue::TimestampMillisecond(Some(1), Some("Asia/Tokyo".into())),
            ScalarValue::TimestampMillisecond(None, Some("Asia/Tokyo".into())),
        ];
        for value in values {
            let copy = round_trip(&value);
            assert_eq!(copy, value);
            assert_eq!(copy.data_type(), value.data_type());
        }
    }

    #[test]
    fn bson_keeps_its_types() {
        let values = [
            Bson::Int32(1),
            Bson::Int64(1),
            Bson::Double(1.0),
            Bson::Null,
            Bson::MinKey,
            Bson::MaxKey,
            Bson::from(ObjectId::from_bytes([7; 12])),
            Bson::from(DateTime::from_millis(-1)),
            Bson::from(doc! { "$numberLong": "1" }),
            Bson::from(doc! { "name": { "$regex": "^a", "$options": "i" } }),
        ];
        for value in values {
            assert_eq!(round_trip(&value), value);
        }
    }

    #[test]
    fn another_release_is_refused_whatever_it_sent() {
        let error = decode::<u8>(br#"{"release": "0.0.1", "content": []}"#).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!(
                "a process of release 0.0.1 sent this to one of release {RELEASE}; \
                 run the same release everywhere"
            )
        );
    }

    #[test]
    fn damaged_bytes_are_an_error() {
        for content in ["not base64", "/w=="] {
            let bytes = encode(&content).unwrap();
            assert!(decode::<Packed<FieldRef>>(&bytes).is_err());
            assert!(decode::<Packed<Bson>>(&bytes).is_err());
        }
    }
}
