//! Our tables, plan nodes and functions on the wire. All else is left to Ballista's own codecs.

use std::sync::Arc;

use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::execution::{FunctionRegistry, TaskContext};
use datafusion::logical_expr::{Extension, LogicalPlan, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_mongodb::{MongoTable, PartWriter, Session};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::logical_plan::from_proto::parse_exprs;
use datafusion_proto::logical_plan::to_proto::serialize_exprs;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::LogicalExprNode;
use prost::Message;

use crate::failure::marked;
use crate::scan::{RangeScanExec, RangedTable, Read, only};
use crate::write::StageExec;

/// No protobuf message starts with a zero byte, so these cannot be taken for one of Ballista's.
const SCAN: &[u8] = b"\0dfmongo scan";
const STAGE: &[u8] = b"\0dfmongo stage";
const TABLE: &[u8] = b"\0dfmongo table";

#[derive(Message)]
struct ScanNode {
    #[prost(bytes = "vec", tag = "1")]
    table: Vec<u8>,
    #[prost(uint64, repeated, tag = "2")]
    columns: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    filters: Vec<LogicalExprNode>,
    #[prost(uint64, optional, tag = "4")]
    limit: Option<u64>,
    #[prost(string, tag = "5")]
    label: String,
}

/// Both the logical and the physical codec. A plan names its connections, and holds no credential.
#[derive(Debug)]
pub struct Codec {
    pub(crate) session: Arc<Session>,
    logical: BallistaLogicalExtensionCodec,
    physical: BallistaPhysicalExtensionCodec,
}

impl Codec {
    /// Decoded plans get their functions, object stores and connections from `session`. A connection that it lacks is
    /// taken from the environment.
    pub fn new(session: Arc<Session>) -> Self {
        Self {
            session,
            logical: Default::default(),
            physical: Default::default(),
        }
    }

    fn encode_function(function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        out.extend(Session::function_to_bytes(function)?.unwrap_or_default());
        Ok(())
    }

    fn decode_function(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        Session::function_from_bytes(bytes).map_or_else(
            || self.session.context().udf(name),
            |function| Ok(Arc::new(function)),
        )
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(writer) = bytes.strip_prefix(STAGE) {
            return Ok(StageExec::plan(
                PartWriter::from_bytes(writer).map_err(marked)?,
                only(inputs)?,
            ));
        }
        let Some(scan) = bytes.strip_prefix(SCAN) else {
            return self.physical.try_decode(bytes, inputs, context, converter);
        };
        let node = ScanNode::decode(scan)
            .map_err(|cause| datafusion::error::DataFusionError::External(cause.into()))?;
        let read = Read {
            table: self.session.table_from_bytes(&node.table).map_err(marked)?,
            columns: node
                .columns
                .into_iter()
                .map(|column| column as usize)
                .collect(),
            filters: parse_exprs(&node.filters, context, self)?,
            limit: node.limit.map(|limit| limit as usize),
            label: node.label,
        };
        RangeScanExec::plan(Arc::new(read), only(inputs)?)
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(stage) = node.downcast_ref::<StageExec>() {
            out.extend([STAGE, &stage.writer.to_bytes()?].concat());
            return Ok(());
        }
        let Some(RangeScanExec { read, .. }) = node.downcast_ref() else {
            return self.physical.try_encode(node, out, converter);
        };
        let node = ScanNode {
            table: read.table.to_bytes()?,
            columns: read.columns.iter().map(|column| *column as u64).collect(),
            filters: serialize_exprs(&read.filters, self)?,
            limit: read.limit.map(|limit| limit as u64),
            label: read.label.clone(),
        };
        out.extend([SCAN, &node.encode_to_vec()].concat());
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.decode_function(name, bytes)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        Self::encode_function(function, out)
    }
}

impl LogicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[LogicalPlan],
        context: &TaskContext,
    ) -> Result<Extension> {
        self.logical.try_decode(bytes, inputs, context)
    }

    fn try_encode(&self, node: &Extension, out: &mut Vec<u8>) -> Result<()> {
        self.logical.try_encode(node, out)
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        name: &TableReference,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        match bytes.strip_prefix(TABLE) {
            Some(table) => Ok(Arc::new(RangedTable(self.session.table_from_bytes(table)?))),
            None => self
                .logical
                .try_decode_table_provider(bytes, name, schema, context),
        }
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Some(ours) = table
            .downcast_ref::<MongoTable>()
            .or(table.downcast_ref().map(|RangedTable(table)| table))
        else {
            return self.logical.try_encode_table_provider(name, table, out);
        };
        out.extend([TABLE, &ours.to_bytes()?].concat());
        Ok(())
    }

    fn try_decode_file_format(
        &self,
        bytes: &[u8],
        context: &TaskContext,
    ) -> Result<Arc<dyn FileFormatFactory>> {
        self.logical.try_decode_file_format(bytes, context)
    }

    fn try_encode_file_format(
        &self,
        out: &mut Vec<u8>,
        format: Arc<dyn FileFormatFactory>,
    ) -> Result<()> {
        self.logical.try_encode_file_format(out, format)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.decode_function(name, bytes)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        Self::encode_function(function, out)
    }
}
