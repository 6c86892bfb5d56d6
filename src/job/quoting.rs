//! A job's values, names and options as SQL.
//!
//! The job's parameters have been bound by now, and the session binds those of the SQL again. So
//! everything here also escapes `${`.

use crate::schema::quote_name;

/// `sql` with nothing left in it that could be taken for a parameter.
pub(super) fn unbindable(sql: &str) -> String {
    sql.replace("${", "${$}{")
}

/// `value` as a string literal.
pub(super) fn literal(value: &str) -> String {
    unbindable(&format!("'{}'", value.replace('\'', "''")))
}

/// `name` as an identifier.
pub(super) fn identifier(name: &str) -> String {
    unbindable(&quote_name(name))
}

/// The options of a table or of a `COPY`, in the order in which they are printed.
#[derive(Clone, Default)]
pub(super) struct SqlOptions(Vec<(&'static str, String)>);

impl SqlOptions {
    pub fn add(&mut self, key: &'static str, value: impl ToString) {
        self.0.push((key, value.to_string()));
    }

    pub fn append(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    /// The `OPTIONS` clause on lines of its own, or nothing if there are no options.
    pub fn clause(&self) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        let lines: Vec<_> = self
            .0
            .iter()
            .map(|(key, value)| format!("  {key} {}", literal(value)))
            .collect();
        format!("\nOPTIONS (\n{}\n)", lines.join(",\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_parameters_are_escaped() {
        assert_eq!(literal("it's ${x}"), "'it''s ${$}{x}'");
        assert_eq!(identifier("${x}"), r#""${$}{x}""#);
    }
}
