//! A job's values and names in SQL.

/// A value that was bound once must not be taken for a parameter again.
pub(super) fn unbindable(sql: &str) -> String {
    sql.replace("${", "${$}{")
}

pub(super) fn text(value: &str) -> String {
    unbindable(&format!("'{}'", value.replace('\'', "''")))
}

pub(super) fn name(name: &str) -> String {
    unbindable(&crate::schema::quote_name(name))
}
