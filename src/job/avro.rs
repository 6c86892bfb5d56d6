//! The Avro schema of a CDAP source, as SQL types.

use std::collections::HashMap;

use super::node::Node;
use super::object::Object;
use crate::error::Result;
use crate::schema::quote_name;
use crate::syntax::parse_template;

/// The longest that a record's type may be as SQL. A named record can be used twice in the next,
/// and so on, so a short schema could double it again and again.
const MAX_TYPE_BYTES: usize = 1 << 20;

const SIMPLE_TYPES: [(&str, &str); 7] = [
    ("boolean", "BOOLEAN"),
    ("int", "INT"),
    ("long", "BIGINT"),
    ("float", "FLOAT"),
    ("double", "DOUBLE"),
    ("bytes", "BINARY"),
    ("string", "STRING"),
];

const LOGICAL_TYPES: [(&str, &str); 4] = [
    ("timestamp-millis", "TIMESTAMP"),
    ("timestamp-micros", "TIMESTAMP(6)"),
    ("date", "DATE"),
    ("decimal", "DECIMAL"),
];

/// A field of a record.
pub(super) struct AvroField {
    pub name: String,
    pub data_type: AvroType,
}

/// An Avro type as a column list spells it.
pub(super) struct AvroType {
    pub sql: String,
    /// Whether it is a union with null.
    pub nullable: bool,
}

/// The fields of the top-level record of `schema`, which is an object or the text of one.
pub(super) fn read_schema(schema: &Node<'_>) -> Result<Vec<AvroField>> {
    let text = schema.bind(&schema.template()?)?;
    let parsed = schema.locate(parse_template(&text))?;
    let record = Node {
        place: schema.place.clone(),
        value: parsed.value(),
        params: schema.params,
    };
    SchemaReader::default().fields(&mut record.object()?)
}

/// Reads the types of one schema, in which a type may refer to an earlier record by its name.
#[derive(Default)]
struct SchemaReader {
    /// The SQL type of each record that has been named so far.
    records: HashMap<String, String>,
}

impl SchemaReader {
    fn fields(&mut self, record: &mut Object<'_>) -> Result<Vec<AvroField>> {
        record.require(&["fields"])?.read_each(|node| {
            let mut field = node.object()?;
            let data_type = self.any_type(&field.require(&["type"])?)?;
            let name = field.require(&["name"])?.text()?;
            Ok(AvroField { name, data_type })
        })
    }

    /// Reads a type, which may be a union of one type and null.
    fn any_type(&mut self, node: &Node<'_>) -> Result<AvroType> {
        let is_null = |member: &Node<'_>| member.text().is_ok_and(|name| name == "null");
        let mut members = node.list()?;
        let nullable = members.iter().any(is_null);
        members.retain(|member| !is_null(member));
        let [only] = &members[..] else {
            return Err(node.fault("a union may only be of one type and null"));
        };
        let sql = if only.is_object() {
            self.described_type(only.object()?)?
        } else {
            self.named_type(only)?
        };
        Ok(AvroType { sql, nullable })
    }

    /// Reads the name of a simple type, or of an earlier record.
    fn named_type(&self, node: &Node<'_>) -> Result<String> {
        match self.records.get(&node.text()?) {
            Some(record) => Ok(record.clone()),
            None => node.choice(&SIMPLE_TYPES).map(str::to_owned),
        }
    }

    /// Reads a type that is given as an object.
    fn described_type(&mut self, mut described: Object<'_>) -> Result<String> {
        if let Some(logical) = described.take(&["logicalType"])? {
            return match logical.choice(&LOGICAL_TYPES)? {
                "DECIMAL" => decimal_type(described),
                time => Ok(time.to_owned()),
            };
        }
        let kind = described.require(&["type"])?;
        match kind.text().unwrap_or_default().as_str() {
            "array" => {
                let item = self.any_type(&described.require(&["items"])?)?;
                Ok(format!("{}[]", item.sql))
            }
            "map" => {
                let value = self.any_type(&described.require(&["values"])?)?;
                Ok(format!("MAP(STRING, {})", value.sql))
            }
            "record" => self.record_type(described, &kind),
            _ => Ok(self.any_type(&kind)?.sql),
        }
    }

    /// Reads a nested record, and remembers it if it has a name. An error names the `kind`.
    fn record_type(&mut self, mut record: Object<'_>, kind: &Node<'_>) -> Result<String> {
        let members: Vec<_> = self
            .fields(&mut record)?
            .iter()
            .map(|field| format!("{} {}", quote_name(&field.name), field.data_type.sql))
            .collect();
        // The space keeps two closing brackets from being read as a shift operator.
        let sql = format!("STRUCT<{} >", members.join(", "));
        if sql.len() > MAX_TYPE_BYTES {
            return Err(kind.fault(format!(
                "a record's type may take up to {MAX_TYPE_BYTES} bytes as SQL"
            )));
        }
        if let Some(name) = record.read(&["name"], Node::text)? {
            self.records.insert(name, sql.clone());
        }
        Ok(sql)
    }
}

fn decimal_type(mut described: Object<'_>) -> Result<String> {
    let scale = described.read(&["scale"], Node::number::<u8>)?.unwrap_or(0);
    let precision = described.require(&["precision"])?.number::<u8>()?;
    Ok(format!("DECIMAL({precision},{scale})"))
}
