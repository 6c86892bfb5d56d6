//! What a session needs to have its queries run by other processes.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit};
use async_trait::async_trait;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{LogicalPlan, ScalarUDF, ScalarUDFImpl};
use datafusion::physical_plan::EmptyRecordBatchStream;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::cluster::wire;
use crate::compat::to_timestamp::ToTimestamp;
use crate::convert::Convert;
use crate::error::{Error, Result};
use crate::raw::time::Zone;
use crate::session::Session;
use crate::statement::Progress;
use crate::table::{MongoTable, ObjectIdTime};

const ERROR_MARK: &str = "dfmongo-error:";

/// The functions that their name alone does not describe.
#[derive(Serialize, Deserialize)]
enum Function {
    Convert { field: wire::Bytes, zone: String },
    ObjectIdTime { zone: String },
    ToTimestamp { name: String, zone: String },
}

impl Session {
    /// The table of [`MongoTable::to_bytes`], on this session's source of the same name, or else on the URI in this
    /// process's environment. No server is contacted.
    pub fn table_from_bytes(&self, bytes: &[u8]) -> Result<MongoTable> {
        MongoTable::from_bytes(bytes, &self.sources, &self.context.runtime_env())
    }

    /// What another process needs to make `function` again. `None` if any session has it under its name.
    pub fn function_to_bytes(function: &ScalarUDF) -> Result<Option<Vec<u8>>> {
        let described = if let Some(convert) = function.inner().downcast_ref::<Convert>() {
            Function::Convert {
                field: wire::from_value(&convert.field, None)?,
                zone: convert.zone.to_string(),
            }
        } else if function.inner().is::<ObjectIdTime>()
            && let DataType::Timestamp(TimeUnit::Millisecond, Some(zone)) =
                function.return_type(&[DataType::Utf8])?
        {
            Function::ObjectIdTime {
                zone: zone.to_string(),
            }
        } else if let Some(ToTimestamp { zone, .. }) = function.inner().downcast_ref() {
            Function::ToTimestamp {
                name: function.name().to_owned(),
                zone: zone.to_string(),
            }
        } else {
            return Ok(None);
        };
        wire::encode(&described).map(Some)
    }

    /// The reverse of [`function_to_bytes`](Self::function_to_bytes). `None` for bytes that did not come from there.
    pub fn function_from_bytes(bytes: &[u8]) -> Option<ScalarUDF> {
        Some(match wire::decode(bytes).ok()? {
            Function::Convert { field, zone } => {
                Convert::new(&wire::to_value(&field).ok()?.0, &Zone::new(&zone).ok()?).into()
            }
            Function::ObjectIdTime { zone } => ObjectIdTime::new(&Zone::new(&zone).ok()?).into(),
            Function::ToTimestamp { name, zone } => ToTimestamp::family(&Zone::new(&zone).ok()?)
                .into_iter()
                .find(|member| member.name() == name)?
                .into(),
        })
    }
}

impl Error {
    /// Its message, followed by a form of it that survives being quoted and escaped on its way to another process.
    pub fn to_marked_text(&self) -> String {
        let hex: String = wire::encode(self)
            .unwrap_or_default()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        format!("{self} [{ERROR_MARK}{hex}]")
    }

    /// The error of [`to_marked_text`](Self::to_marked_text), if `text` holds one.
    pub fn from_marked_text(text: &str) -> Option<Self> {
        let (hex, _) = text.rsplit_once(ERROR_MARK)?.1.split_once(']')?;
        let bytes = (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
        wire::decode(&bytes.collect::<Option<Vec<_>>>()?).ok()
    }
}
