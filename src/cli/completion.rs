//! Tab completion, and when a line of input is complete.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::Session;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::completion::Completer;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};

/// A key press waits this long for a server.
const PATIENCE: Duration = Duration::from_secs(2);

const KEYWORDS: &str = "ALTER ANALYZE AND AS ASC BETWEEN BIGINT BOOLEAN BY CASE CAST COLUMNS COPY CREATE DATE DECIMAL DESC DESCRIBE DISTINCT DOUBLE DROP ELSE END \
    EXCEPT EXISTS EXPLAIN EXTERNAL FROM GROUP HAVING ILIKE IN INNER INSERT INTERVAL INTO IS JOIN LEFT LIKE LIMIT LOCATION MONGODB NOT NULL OFFSET ON OPTIONS OR \
    ORDER OVER OVERWRITE PARQUET PARTITION PARTITIONED SELECT SET SHOW STORED STRING TABLE TABLES THEN TIMESTAMP TO UNION VALUES VIEW WHEN WHERE WITH";

/// A line for the shell itself, which needs no semicolon.
pub fn is_command(input: &str) -> bool {
    input.trim_start().starts_with('\\')
        || ["help", "quit", "exit"].contains(&input.trim().trim_end_matches(';'))
}

pub struct Helper<'a> {
    session: &'a Session,
}

impl<'a> Helper<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session }
    }

    /// The tables and, unless only a table can stand here, the columns of those that `line` names.
    async fn names(&self, line: &str, only_tables: bool) -> Vec<String> {
        let mut names = self.session.table_names().await.unwrap_or_default();
        let named: Vec<_> = line
            .split(|c| !is_name_character(c))
            .filter(|word| !only_tables && names.iter().any(|table| table == word))
            .collect();
        for table in named {
            let schema = self.session.table_schema(table).await.ok().flatten();
            names.extend(
                schema
                    .iter()
                    .flat_map(|schema| schema.flattened_fields())
                    .map(|field| field.name().clone())
                    .filter(|name| name != "item"),
            );
        }
        names
    }
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

impl Completer for Helper<'_> {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..cursor].trim_end_matches(is_name_character);
        let typed = line[before.len()..cursor].to_lowercase();
        let previous = before
            .split_whitespace()
            .next_back()
            .unwrap_or_default()
            .to_uppercase();
        let only_tables = ["FROM", "JOIN", "INTO", "DESCRIBE", "\\D"].contains(&previous.as_str());
        let names = async {
            tokio::time::timeout(PATIENCE, self.names(line, only_tables))
                .await
                .unwrap_or_default()
        };
        let names = if previous.is_empty() {
            Vec::new()
        } else {
            tokio::runtime::Handle::current().block_on(names)
        };
        let quoted = |name: String| {
            if name.chars().all(is_name_character) {
                name
            } else {
                format!(
                    "\"{}\"",
                    super::status::escape_controls(&name, false).replace('"', "\"\"")
                )
            }
        };
        let keywords = KEYWORDS
            .split_whitespace()
            .filter(|_| !only_tables && !typed.is_empty())
            .map(str::to_owned);
        let matches: BTreeSet<_> = names
            .into_iter()
            .chain(keywords)
            .filter(|name| name.to_lowercase().starts_with(&typed))
            .map(quoted)
            .collect();
        Ok((before.len(), matches.into_iter().collect()))
    }
}

impl Validator for Helper<'_> {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let input = context.input();
        // A parameter is not SQL yet, and an open quote or comment does not tokenize.
        let tokens = Tokenizer::new(&GenericDialect, &input.replace("${", "{")).tokenize();
        let ended = tokens.is_ok_and(|tokens| {
            matches!(
                tokens
                    .iter()
                    .rfind(|token| !matches!(token, Token::Whitespace(_))),
                None | Some(Token::SemiColon)
            )
        });
        Ok(if ended || is_command(input) {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl rustyline::hint::Hinter for Helper<'_> {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Helper<'_> {}

impl rustyline::Helper for Helper<'_> {}
