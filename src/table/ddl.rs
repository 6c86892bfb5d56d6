//! Tables as `CREATE EXTERNAL TABLE` text, with no secrets in it.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::logical_expr::CreateExternalTable;

use super::MongoTable;
use crate::error::redact_location;
use crate::schema::infer::Profile;
use crate::schema::{Kinds, REST, quote_name, sql_type};
use crate::source::Dataset;

/// The text of `command`, with its normalised `options`, as `SHOW CREATE TABLE` gives it.
pub(super) fn definition(
    command: &CreateExternalTable,
    options: &BTreeMap<String, String>,
) -> String {
    let mut columns = Vec::new();
    for field in command.schema.fields() {
        let name = quote_name(field.name());
        columns.push(format!("{name} {}", sql_type(field.data_type())));
    }
    let mut table = command.name.to_quoted_string();
    if !columns.is_empty() {
        table += &format!(" ({})", columns.join(", "));
    }
    create_statement(&table, &command.locations.concat(), options)
}

impl MongoTable {
    /// An inferred table as a declared one, with what was seen of each field in comments.
    ///
    /// `location` is how the statement names the server. A dump is named by its own path.
    pub(crate) fn to_ddl(&self, name: &str, location: &str) -> String {
        let table = format!("{} (\n{})", quote_name(name), self.commented_columns());
        let location = match self.dataset() {
            Dataset::Dump(file) => file.to_string(),
            Dataset::Server { .. } => location.to_owned(),
        };
        // A `${` in a name must not be taken for a parameter when the statement is run.
        let statement =
            create_statement(&table, &location, &self.ddl_options()).replace("${", "${$}{");

        let basis = if self.is_sampled() {
            "a sample of"
        } else {
            "all"
        };
        let documents = self.spec.profile.present;
        format!("-- Inferred from {basis} {documents} documents.\n{statement};\n")
    }

    /// A line for each column, and under it a comment line for each of its members.
    fn commented_columns(&self) -> String {
        let profile = &self.spec.profile;
        let mut lines = String::new();
        for (position, column) in self.columns().iter().enumerate() {
            let name = column.field.name();
            let data_type = column.field.data_type();
            let seen = profile.member(name);
            let comment = if name == REST {
                "every other field, as JSON".to_owned()
            } else {
                summary(seen, profile.present)
            };
            let is_last = position + 1 == self.columns().len();
            let comma = if is_last { "" } else { "," };
            let declaration = format!("{} {}", quote_name(name), sql_type(data_type));
            lines += &format!("  {declaration}{comma} -- {comment}\n");
            push_member_comments(name, data_type, seen, &mut lines);
        }
        lines
    }

    /// The options of an inferred table, without those that are at their defaults.
    fn ddl_options(&self) -> BTreeMap<String, String> {
        let mut options = BTreeMap::new();
        if let Dataset::Server {
            server,
            database,
            collection,
            ..
        } = self.dataset()
        {
            options.insert("collection".to_owned(), collection.clone());
            if server.default_database().as_ref() != Some(database) {
                options.insert("database".to_owned(), database.clone());
            }
        }
        let zone = &*self.spec.rules.zone.name;
        if zone != "UTC" {
            options.insert("timezone".to_owned(), zone.to_owned());
        }
        options
    }
}

/// The statement for `table`, which is a quoted name and any column list.
fn create_statement(table: &str, location: &str, options: &BTreeMap<String, String>) -> String {
    let location = quote_text(&redact_location(location));
    let mut text = format!("CREATE EXTERNAL TABLE {table}\nSTORED AS MONGODB\nLOCATION {location}");
    if !options.is_empty() {
        let pairs: Vec<_> = options
            .iter()
            .map(|(key, value)| format!("{key} {}", quote_text(value)))
            .collect();
        text += &format!("\nOPTIONS ({})", pairs.join(", "));
    }
    text
}

fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// In how many of its `parents` a field was seen, and with which types: `99.5%: int, null`.
fn summary(seen: Option<&Profile>, parents: u64) -> String {
    let Some(seen) = seen else {
        return "never seen".to_owned();
    };
    let share = percentage(seen.present, parents);
    let mut text = format!("{share}: {}", seen.kinds.names().join(", "));
    if let Some(items) = seen.items()
        && items.kinds != Kinds::NONE
    {
        text += &format!(" (items: {})", items.kinds.names().join(", "));
    }
    text
}

/// It is rounded down to a tenth, so that only a field that is always there shows 100%.
fn percentage(part: u64, whole: u64) -> String {
    let percent = (part as f64 * 1000.0 / whole.max(1) as f64).floor() / 10.0;
    if percent == 0.0 {
        "<0.1%".to_owned()
    } else {
        format!("{percent}%")
    }
}

/// Adds a comment line for each struct member below `path`, at any depth.
fn push_member_comments(
    path: &str,
    data_type: &DataType,
    seen: Option<&Profile>,
    lines: &mut String,
) {
    let Some(seen) = seen else {
        return;
    };
    match data_type {
        DataType::List(item) => {
            push_member_comments(&format!("{path}[]"), item.data_type(), seen.items(), lines);
        }
        DataType::Struct(members) => {
            for member in members {
                let member_path = format!("{path}.{}", member.name());
                let member_seen = seen.member(member.name());
                // A line break in a name would end the comment.
                let shown = member_path.replace(char::is_control, " ");
                *lines += &format!("    -- {shown} {}\n", summary(member_seen, seen.present));
                push_member_comments(&member_path, member.data_type(), member_seen, lines);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_rounded_down_but_never_to_zero() {
        let cases = [
            (3, 3, "100%"),
            (9_999, 10_000, "99.9%"),
            (2, 3, "66.6%"),
            (1, 1_001, "<0.1%"),
        ];
        for (part, whole, expected) in cases {
            assert_eq!(percentage(part, whole), expected);
        }
    }

    #[test]
    fn a_statement_quotes_its_values_and_hides_its_password() {
        let options = BTreeMap::from([("query".to_owned(), "{city: 'Lyon'}".to_owned())]);
        assert_eq!(
            create_statement("t (n INT)", "mongodb://ann:s3cret@db/shop", &options),
            "CREATE EXTERNAL TABLE t (n INT)\n\
             STORED AS MONGODB\n\
             LOCATION 'mongodb://ann:***@db/shop'\n\
             OPTIONS (query '{city: ''Lyon''}')"
        );
    }
}
