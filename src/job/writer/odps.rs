//! The writer for a MaxCompute table, whose place a table of files takes.

use super::{Destination, Writer, read_names};
use crate::error::Result;
use crate::job::node::Node;
use crate::job::object::Object;
use crate::job::{WriteMode, advice};

/// The settings that do not change the data. Most say how to reach MaxCompute.
const TUNING: [&str; 17] = [
    "datasource",
    "project",
    "accessId",
    "accessKey",
    "securityToken",
    "accountType",
    "odpsServer",
    "tunnelServer",
    "compress",
    "isCompress",
    "consistencyCommit",
    "envType",
    "tableComment",
    "guid",
    "blockSizeInMB",
    "isSupportThreeModel",
    "tunnelQuota",
];

/// A table, or one partition of it, that rows are written to.
pub(in crate::job) struct TableDestination {
    /// The table's name, without its project.
    pub name: String,
    pub partition: Vec<PartitionValue>,
    /// Whether empty text is written as NULL.
    pub empty_as_null: bool,
}

/// The value that one partition column has in every row.
pub(in crate::job) struct PartitionValue {
    pub column: String,
    pub value: String,
}

/// Reads an `odpswriter`.
pub(in crate::job) fn read_odps(mut settings: Object<'_>) -> Result<Writer> {
    let table = settings.require(&["table"])?.text()?;
    let name = table.trim().rsplit('.').next().unwrap_or_default();
    let partition = settings.read(&["partition"], read_partition)?;
    let mut writer = Writer::new(Destination::Table(TableDestination {
        name: name.to_owned(),
        partition: partition.unwrap_or_default(),
        empty_as_null: settings.read(&["emptyAsNull"], Node::flag)? == Some(true),
    }));
    writer.mode = match settings.read(&["truncate"], Node::flag)? {
        Some(true) => Some(WriteMode::Overwrite),
        Some(false) | None => Some(WriteMode::Append),
    };
    writer.names = settings.read(&["column"], read_names)?.flatten();
    settings.finish(&TUNING)?;
    Ok(writer)
}

/// Reads `name=value` pairs, in a list or with `,` or `/` between them.
///
/// The text is split before it is bound, so that a value stays one value.
fn read_partition(node: &Node<'_>) -> Result<Vec<PartitionValue>> {
    let template = node.read_each(Node::strict_template)?.join(",");
    let mut partition = Vec::new();
    for pair in template.split([',', '/']) {
        let Some((column, value)) = pair.split_once('=') else {
            return Err(node.fault("expected name=value, such as pt=${bizdate}"));
        };
        let value = value.trim().trim_matches(['\'', '"']);
        if value.contains('*') {
            let error = node.fault(format!("{value} is not one value"));
            return Err(advice::use_a_parameter(error));
        }
        partition.push(PartitionValue {
            column: node.bind(column.trim())?,
            value: node.bind(value)?,
        });
    }
    Ok(partition)
}
