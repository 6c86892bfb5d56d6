//! Tab completion, and when a line of input is complete.

use std::collections::BTreeSet;
use std::time::Duration;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::terminal::escape_controls;
use crate::Session;

/// How long a press of Tab waits for a server.
const PATIENCE: Duration = Duration::from_secs(2);

const KEYWORDS: &str = "\
    ALTER ANALYZE AND AS ASC BETWEEN BIGINT BOOLEAN BY CASE CAST COLUMNS COPY CREATE DATE DECIMAL \
    DESC DESCRIBE DISTINCT DOUBLE DROP ELSE END EXCEPT EXISTS EXPLAIN EXTERNAL FROM GROUP HAVING \
    ILIKE IN INNER INSERT INTERVAL INTO IS JOIN LEFT LIKE LIMIT LOCATION MONGODB NOT NULL OFFSET \
    ON OPTIONS OR ORDER OVER OVERWRITE PARQUET PARTITION PARTITIONED SELECT SET SHOW STORED STRING \
    TABLE TABLES THEN TIMESTAMP TO UNION VALUES VIEW WHEN WHERE WITH";

/// The words, in upper case, after which only a table can stand.
const BEFORE_TABLE: [&str; 5] = ["FROM", "JOIN", "INTO", "DESCRIBE", "\\D"];

/// Whether this is a line for the shell itself, which needs no semicolon.
pub fn is_command(input: &str) -> bool {
    input.trim_start().starts_with('\\')
        || ["help", "quit", "exit"].contains(&input.trim().trim_end_matches(';'))
}

/// Whether Enter runs the input. If not, it starts another line of it.
fn is_complete(input: &str) -> bool {
    if is_command(input) {
        return true;
    }
    // A parameter is not SQL until it is bound, so its `$` is hidden from the tokenizer.
    let sql = input.replace("${", "{");
    let Ok(tokens) = Tokenizer::new(&GenericDialect, &sql).tokenize() else {
        // A quote or a comment is still open.
        return false;
    };
    let last = tokens
        .iter()
        .rfind(|token| !matches!(token, Token::Whitespace(_)));
    matches!(last, None | Some(Token::SemiColon))
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// A name as it must be typed: in quotes, unless it is a plain word.
fn quote_if_needed(name: String) -> String {
    if name.chars().all(is_name_character) {
        return name;
    }
    format!("\"{}\"", escape_controls(&name).replace('"', "\"\""))
}

/// Tells the line editor what Tab and Enter do.
pub struct SqlHelper<'a> {
    session: &'a Session,
}

impl<'a> SqlHelper<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session }
    }

    /// The tables and, unless `only_tables`, the columns of the tables that `line` names.
    async fn names(&self, line: &str, only_tables: bool) -> Vec<String> {
        let tables = self.session.table_names().await.unwrap_or_default();
        if only_tables {
            return tables;
        }
        let mut names = tables.clone();
        for word in line.split(|character| !is_name_character(character)) {
            if tables.iter().any(|table| table == word) {
                names.extend(self.column_names(word).await);
            }
        }
        names
    }

    /// The names of a table's columns, and of the fields within them.
    async fn column_names(&self, table: &str) -> Vec<String> {
        let Ok(Some(schema)) = self.session.table_schema(table).await else {
            return Vec::new();
        };
        let fields = schema.flattened_fields().into_iter();
        // Arrow calls the element of every list `item`, and SQL has no use for that name.
        fields
            .map(|field| field.name().clone())
            .filter(|name| name != "item")
            .collect()
    }
}

impl Completer for SqlHelper<'_> {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..cursor].trim_end_matches(is_name_character);
        let typed = line[before.len()..cursor].to_lowercase();
        let previous_word = before.split_whitespace().next_back().unwrap_or_default();
        let only_tables = BEFORE_TABLE.contains(&previous_word.to_uppercase().as_str());

        let mut candidates = Vec::new();
        // No statement starts with a name.
        if !previous_word.is_empty() {
            let names = async { timeout(PATIENCE, self.names(line, only_tables)).await };
            candidates = Handle::current().block_on(names).unwrap_or_default();
        }
        if !only_tables && !typed.is_empty() {
            candidates.extend(KEYWORDS.split_whitespace().map(str::to_owned));
        }
        let matches: BTreeSet<_> = candidates
            .into_iter()
            .filter(|name| name.to_lowercase().starts_with(&typed))
            .map(quote_if_needed)
            .collect();
        Ok((before.len(), matches.into_iter().collect()))
    }
}

impl Validator for SqlHelper<'_> {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        if is_complete(context.input()) {
            Ok(ValidationResult::Valid(None))
        } else {
            Ok(ValidationResult::Incomplete)
        }
    }
}

impl Hinter for SqlHelper<'_> {
    type Hint = String;
}

impl Highlighter for SqlHelper<'_> {}

impl Helper for SqlHelper<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_ends_with_a_semicolon_outside_quotes_and_comments() {
        for (input, expected) in [
            ("", true),
            ("\\d orders", true),
            ("SELECT ${day}; -- done", true),
            ("SELECT 1", false),
            ("SELECT 'a;", false),
            ("SELECT 1 -- ;", false),
            ("SELECT 1; /* ;", false),
        ] {
            assert_eq!(is_complete(input), expected, "{input}");
        }
    }

    #[test]
    fn only_odd_names_are_quoted() {
        for (name, typed) in [
            ("userId", "userId"),
            ("a.b", r#""a.b""#),
            ("a\"b", r#""a""b""#),
        ] {
            assert_eq!(quote_if_needed(name.to_owned()), typed);
        }
    }
}
