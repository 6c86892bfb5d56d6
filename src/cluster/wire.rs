//! The form in which parts of a plan travel between processes of one release. Nothing is stored in it.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_empty_array};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use datafusion::common::ScalarValue;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, refuse};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Bytes as base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bytes(String);

impl Bytes {
    pub fn new(bytes: &[u8]) -> Self {
        Self(BASE64.encode(bytes))
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        BASE64.decode(&self.0).map_err(Error::invalid)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&(RELEASE, value)).map_err(Error::invalid)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (release, value): (String, serde_json::Value) =
        serde_json::from_slice(bytes).map_err(Error::invalid)?;
    if release != RELEASE {
        refuse!(
            "a process of release {release} sent this to one of release {RELEASE}; run the same release everywhere"
        );
    }
    T::deserialize(value).map_err(Error::invalid)
}

fn from_batch(batch: &RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(Bytes::new(&writer.into_inner()?))
}

fn to_batch(bytes: &Bytes) -> Result<RecordBatch> {
    Ok(StreamReader::try_new(&*bytes.to_vec()?, None)?
        .next()
        .ok_or_else(|| Error::invalid("the plan is damaged"))??)
}

pub(crate) fn from_schema(schema: &SchemaRef) -> Result<Bytes> {
    from_batch(&RecordBatch::new_empty(schema.clone()))
}

pub(crate) fn to_schema(bytes: &Bytes) -> Result<SchemaRef> {
    Ok(to_batch(bytes)?.schema())
}

pub(crate) fn from_value(field: &FieldRef, value: Option<&ScalarValue>) -> Result<Bytes> {
    let values = value.map_or_else(
        || Ok(new_empty_array(field.data_type())),
        ScalarValue::to_array,
    )?;
    from_batch(&RecordBatch::try_new(
        Arc::new(Schema::new([field.clone()])),
        vec![values],
    )?)
}

pub(crate) fn to_value(bytes: &Bytes) -> Result<(FieldRef, Option<ScalarValue>)> {
    let batch = to_batch(bytes)?;
    let ([field], [values]) = (&batch.schema_ref().fields()[..], batch.columns()) else {
        refuse!("the plan is damaged")
    };
    Ok((
        field.clone(),
        (batch.num_rows() > 0)
            .then(|| ScalarValue::try_from_array(values, 0))
            .transpose()?,
    ))
}
