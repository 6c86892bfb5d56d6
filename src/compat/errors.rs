//! Errors on their way into DataFusion, and out of it and the crates that it brings.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;

use crate::error::{Curable, Error, ErrorKind, excerpt, from_cause, suggestion};

from_cause!(tokio::task::JoinError => Sql, ParquetError => Storage, object_store::Error => Storage, object_store::path::Error => Invalid);

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| {
            cause.source()
        });
        if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Self>()) {
            return ours.clone();
        }
        match error.find_root() {
            root @ (DataFusionError::ObjectStore(_) | DataFusionError::IoError(_)) => {
                Self::new(ErrorKind::Storage, root)
            }
            DataFusionError::ResourcesExhausted(message) => {
                Self::new(ErrorKind::Sql, format!("out of memory: {message}"))
                    .advise("Raise the memory limit")
                    .curable(message.contains("HashJoin").then_some(Curable::JoinMemory))
            }
            DataFusionError::SchemaError(cause, _)
                if let SchemaError::FieldNotFound {
                    field,
                    valid_fields,
                } = &**cause =>
            {
                let names: Vec<_> = valid_fields
                    .iter()
                    .map(|column| column.name.as_str())
                    .collect();
                let advice = Some(suggestion(&field.name, &names))
                    .filter(|advice| !advice.is_empty() || names.is_empty());
                let advice = advice.unwrap_or_else(|| {
                    format!(". The columns are {}", excerpt(&names.join(", "), 300))
                });
                Self::new(
                    ErrorKind::Sql,
                    format!("there is no column {}{advice}", field.flat_name()),
                )
                .curable(Curable::Missing(field.name.clone()))
            }
            DataFusionError::Plan(message) | DataFusionError::Execution(message)
                if let Some((name, _)) = message.split_once(" not found in struct") =>
            {
                Self::new(ErrorKind::Sql, message).curable(Curable::Missing(
                    name.trim_start_matches("Field ").to_owned(),
                ))
            }
            // DataFusion puts "Internal error ... file a bug report" before this one.
            DataFusionError::Plan(message)
                if let Some((_, call)) = message
                    .split_once("No function matches the given name and argument types ") =>
            {
                let call = call
                    .split_once(". You might")
                    .map_or(call, |(call, _)| call);
                let error = Self::new(
                    ErrorKind::Sql,
                    format!("no function takes these types: {call}"),
                );
                let error = error.advise(
                    "Convert with CAST or TRY_CAST; a field whose values have mixed types is text",
                );
                error.curable(call.contains("Utf8").then_some(Curable::UntypedColumn))
            }
            DataFusionError::NotImplemented(message)
                if message.starts_with("Dot access not supported") =>
            {
                Self::new(
                    ErrorKind::Sql,
                    "a dot cannot follow a subscript; write items[1]['sku']",
                )
            }
            DataFusionError::Plan(message) | DataFusionError::Execution(message) => {
                Self::new(ErrorKind::Sql, message)
            }
            root @ DataFusionError::SQL(..) => Self::new(ErrorKind::Sql, syntax_message(root)),
            root => Self::new(ErrorKind::Sql, root.strip_backtrace()),
        }
    }
}

pub(crate) fn syntax_message(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::SQL(cause, _) => cause.to_string(),
        other => other.strip_backtrace(),
    }
}
