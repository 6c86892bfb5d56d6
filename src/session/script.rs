//! Splits a script into statements, and binds `${NAME}` in its tokens, where a value cannot become SQL.

use std::sync::Arc;

use arrow::datatypes::{Decimal128Type, DecimalType};
use datafusion::sql::parser::{DFParserBuilder, Statement as Parsed};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::Statement as Sql;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{
    Location, Token, TokenWithSpan, Tokenizer, Whitespace, Word,
};

use crate::compat::errors::syntax_message;
use crate::error::{Error, ErrorKind, Result, excerpt, refuse};
use crate::error::{redact, redact_location};
use crate::raw::{Kind, Value};
use crate::syntax::{Params, Piece, is_number, pieces};
use crate::table::BINDS_OWN_PARAMS;

/// DataFusion's planner recurses once for each link of a chain such as `a OR b OR c`, in places without a guard.
const MAX_CHAINED_OPERATORS: usize = 2000;

/// One parsed statement of a script.
#[derive(Clone)]
pub struct Statement {
    pub(super) parsed: Parsed,
    pub(super) params: Arc<Params>,
    /// As it was written, without comments and passwords.
    source: String,
    line: u64,
    /// The file that it is from, for messages.
    #[cfg_attr(
        not(feature = "cli"),
        expect(dead_code, reason = "only the command names files")
    )]
    pub(crate) file: Option<String>,
}

impl Statement {
    /// The line of its script on which it starts.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The tables that it names, each without its database.
    pub fn table_names(&self) -> Vec<String> {
        let (tables, _) = resolve_table_references(&self.parsed, false).unwrap_or_default();
        tables.iter().map(|name| name.table().to_owned()).collect()
    }

    /// Whether it gives rows and changes nothing.
    pub fn is_query(&self) -> bool {
        match &self.parsed {
            Parsed::Statement(sql) => {
                matches!(&**sql, Sql::Query(query) if query.body.as_select().is_none_or(|select| select.into.is_none()))
            }
            _ => false,
        }
    }

    pub(crate) fn source(&self) -> &str {
        &self.source
    }
}

/// Its text as it was written, on one line, with no passwords and with its parameters unbound.
impl std::fmt::Display for Statement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&excerpt(
            &self.source.split_whitespace().collect::<Vec<_>>().join(" "),
            1000,
        ))
    }
}

impl std::fmt::Debug for Statement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// The tokenizer does not know `${NAME}`, so each one is replaced by its number between two letters that the script lacks.
struct Masked<'a> {
    text: String,
    mark: char,
    names: Vec<&'a str>,
}

impl<'a> Masked<'a> {
    fn new(script: &'a str) -> Self {
        let mark = ('\u{a500}'..'\u{a600}')
            .find(|letter| !script.contains(*letter))
            .unwrap_or('\u{a66e}');
        let (mut text, mut names) = (String::with_capacity(script.len()), Vec::new());
        for piece in pieces(script) {
            match piece {
                Piece::Text(plain) => text.push_str(plain),
                Piece::Param(name) => {
                    // Padded, so that errors still name the right column.
                    text.push_str(&format!(
                        "{mark}{:01$}{mark}",
                        names.len(),
                        name.chars().count() + 1
                    ));
                    names.push(name);
                }
            }
        }
        Self { text, mark, names }
    }

    /// `text` with each mask replaced by what `show` makes of its name.
    fn unmask(&self, text: &str, show: impl Fn(&str) -> Result<String>) -> Result<String> {
        let name = |number: &str| self.names.get(number.parse::<usize>().ok()?);
        text.split(self.mark)
            .enumerate()
            .map(|(at, part)| {
                name(part)
                    .filter(|_| at % 2 == 1)
                    .map_or_else(|| Ok(part.to_owned()), |name| show(name))
            })
            .collect()
    }

    fn as_written(&self, text: &str) -> String {
        self.unmask(text, |name| Ok(format!("${{{name}}}")))
            .unwrap_or_default()
    }

    /// With `defer`, the text is an option that binds its own parameters.
    fn bind(&self, token: &Token, params: &Params, defer: bool) -> Result<Vec<Token>> {
        let mut token = token.clone();
        let (text, quoted) = match &mut token {
            Token::Word(word) => (&mut word.value, word.quote_style.is_some()),
            Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text)
            | Token::NationalStringLiteral(text)
            | Token::DoubleQuotedString(text) => (text, true),
            Token::DollarQuotedString(string) => (&mut string.value, true),
            other if other.to_string().contains(self.mark) => {
                refuse!(
                    "a parameter cannot stand in {}",
                    self.as_written(&other.to_string())
                )
            }
            other => return Ok(vec![other.clone()]),
        };
        if !text.contains(self.mark) {
            return Ok(vec![token]);
        }
        let alone = !quoted
            && text.starts_with(self.mark)
            && text.ends_with(self.mark)
            && text.matches(self.mark).count() == 2;
        let value = self.unmask(text, |name| {
            params.get(name).map(|value| {
                if defer && quoted {
                    format!("${{{name}}}")
                } else {
                    value.to_owned()
                }
            })
        })?;
        let name = self.as_written(text);
        let typed = params.typed(name.trim_start_matches("${").trim_end_matches('}'));
        if let Some(literal) = typed
            .filter(|_| alone && !defer)
            .and_then(|typed| typed_literal(typed, &value))
        {
            return Ok(literal);
        }
        let kind = typed.map(|value| value.kind);
        let numeric = match kind {
            Some(Kind::Int32 | Kind::Int64 | Kind::Double | Kind::Decimal128) => {
                value.ends_with(|c: char| c.is_ascii_digit())
            }
            Some(_) => false,
            None => is_number(&value),
        };
        Ok(match value.strip_prefix('-') {
            Some(size) if alone && numeric => {
                vec![Token::Minus, Token::Number(size.to_owned(), false)]
            }
            None if alone && numeric => vec![Token::Number(value, false)],
            _ if alone && matches!(kind, Some(Kind::Boolean | Kind::Null)) => {
                vec![Token::make_keyword(&value)]
            }
            _ if alone => vec![Token::SingleQuotedString(value)],
            // Part of a name, as in orders_${year}.
            _ if !quoted => vec![Token::make_word(&value, Some('"'))],
            _ => {
                *text = value;
                vec![token]
            }
        })
    }
}

/// The values that would lose their type as a number or a string.
fn typed_literal(value: Value<'_>, text: &str) -> Option<Vec<Token>> {
    let sql = match value.kind {
        Kind::DateTime => format!("CAST('{text}' AS TIMESTAMP)"),
        Kind::Decimal128 => {
            let decimal = value.decimal().ok()?;
            let scale = i8::try_from(decimal.scale()).ok()?;
            let digits = Some((decimal.whole_digits() + decimal.scale()).max(1))
                .filter(|digits| *digits <= 38)?;
            let plain = Decimal128Type::format_decimal(decimal.exact(scale)?, digits as u8, scale);
            format!("CAST('{plain}' AS DECIMAL({digits}, {scale}))")
        }
        Kind::Binary if let Ok((0, bytes)) = value.binary() => {
            format!(
                "X'{}'",
                bytes
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect::<String>()
            )
        }
        _ => return None,
    };
    Tokenizer::new(&GenericDialect, &sql).tokenize().ok()
}

pub(super) fn parse(script: &str, params: &Arc<Params>) -> Result<Vec<Statement>> {
    // The tokenizer does not end a comment at a lone CR.
    let script = if script.contains('\n') {
        script.to_owned()
    } else {
        script.replace('\r', "\n")
    };
    let masked = Masked::new(script.trim_start_matches('\u{feff}'));
    let tokens = Tokenizer::new(&GenericDialect, &masked.text)
        .tokenize_with_location()
        .map_err(|cause| Error::new(ErrorKind::Sql, cause))?;
    let mut statements = Vec::new();
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        let Some(start) = tokens
            .iter()
            .find(|token| !is_space(token))
            .map(|token| token.span.start)
        else {
            continue;
        };
        let text: String = tokens.iter().map(shown).collect();
        statements.push(Statement {
            parsed: parse_one(&masked, tokens, params, start)?,
            params: params.clone(),
            source: redact(masked.as_written(&text).trim()),
            file: None,
            line: start.line,
        });
    }
    Ok(statements)
}

fn shown(token: &TokenWithSpan) -> String {
    match &token.token {
        Token::Whitespace(Whitespace::SingleLineComment { .. }) => "\n".to_owned(),
        Token::Whitespace(Whitespace::MultiLineComment(_)) => " ".to_owned(),
        Token::Word(Word {
            value,
            quote_style: Some(quote @ ('"' | '`')),
            ..
        }) => {
            format!(
                "{quote}{}{quote}",
                value.replace(*quote, &format!("{quote}{quote}"))
            )
        }
        Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
        other => other.to_string(),
    }
}

/// Hive puts the column list of an INSERT after PARTITION, and the parser wants it before.
fn move_column_list(tokens: &mut [TokenWithSpan]) -> Option<()> {
    let word = |token: &TokenWithSpan, name: &str| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(name));
    let closing = |open: usize| {
        let mut depth = 0;
        (open..tokens.len()).find(|at| {
            depth += i32::from(tokens[*at].token == Token::LParen)
                - i32::from(tokens[*at].token == Token::RParen);
            depth == 0
        })
    };
    let open = tokens
        .iter()
        .position(|token| token.token == Token::LParen)
        .filter(|open| word(&tokens[0], "insert") && word(&tokens[open - 1], "partition"))?;
    let (list, end) = closing(open).and_then(|close| Some((close + 1, closing(close + 1)?)))?;
    let separated = tokens
        .get(list + 1..end)?
        .iter()
        .skip(1)
        .step_by(2)
        .all(|token| token.token == Token::Comma);
    separated.then(|| tokens[open - 1..=end].rotate_right(end + 1 - list))
}

/// An upper bound on how deep the parsed statement is. The items of a list do not add up.
fn longest_chain(tokens: &[TokenWithSpan]) -> usize {
    use Keyword::{AND, AT, BETWEEN, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, NOT, OR, UNION};
    let (mut outer, mut level_start, mut length, mut longest, mut queries) =
        (Vec::new(), 0, 0, 0, 0);
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                length += 1;
                outer.push(std::mem::replace(&mut level_start, length));
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                length = std::mem::replace(&mut level_start, outer.pop().unwrap_or(0))
            }
            Token::Comma => length = level_start,
            Token::Word(Word {
                keyword: UNION | EXCEPT | INTERSECT | JOIN,
                ..
            }) => queries += 1,
            Token::Word(Word {
                keyword: AND | OR | NOT | IS | IN | LIKE | ILIKE | BETWEEN | AT,
                ..
            }) => length += 1,
            Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period => {}
            _ => length += 1,
        }
        longest = longest.max(length);
    }
    longest + queries
}

fn is_space(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

fn parse_one(
    masked: &Masked<'_>,
    tokens: &[TokenWithSpan],
    params: &Params,
    start: Location,
) -> Result<Parsed> {
    let is = |token: &Token, words: &[&str]| match token {
        Token::Word(word) => words
            .iter()
            .any(|known| word.value.eq_ignore_ascii_case(known)),
        Token::SingleQuotedString(text) => words.iter().any(|known| {
            text.trim_start_matches("format.")
                .eq_ignore_ascii_case(known)
        }),
        _ => false,
    };
    let (mut bound, mut in_options, mut defer) = (Vec::<TokenWithSpan>::new(), false, false);
    for token in tokens.iter().filter(|token| !is_space(token)) {
        let parts = masked
            .bind(&token.token, params, defer)
            .map_err(|error| error.at(format!("line {}", token.span.start.line)))?;
        bound.extend(
            parts
                .into_iter()
                .map(|part| TokenWithSpan::new(part, token.span)),
        );
        in_options |= is(&token.token, &["options"]) && is(&bound[0].token, &["create"]);
        defer = in_options && is(&token.token, &BINDS_OWN_PARAMS);
    }
    if longest_chain(&bound) > MAX_CHAINED_OPERATORS {
        refuse!(
            "line {}: an expression or UNION chains more than {MAX_CHAINED_OPERATORS} operators; use IN, or join a file",
            start.line
        );
    }
    move_column_list(&mut bound);
    super::warehouse::drop_storage_clauses(&mut bound);
    let parsed = DFParserBuilder::new(bound.clone())
        .build()?
        .parse_statements()
        .map_err(|cause| {
            // The parser quotes a token without its escapes, which hides where a password ends.
            let hide = |message: String, token: &TokenWithSpan| {
                if let Token::SingleQuotedString(text) = &token.token {
                    message.replace(text, &redact_location(text))
                } else {
                    message
                }
            };
            Error::new(
                ErrorKind::Sql,
                bound
                    .iter()
                    .filter(|token| token.to_string().contains('@'))
                    .fold(syntax_message(&cause), hide),
            )
        });
    let mut parsed = parsed?
        .pop_front()
        .ok_or_else(|| Error::invalid("the statement is empty"))?;
    crate::compat::digits::keep_digits(&mut parsed);
    Ok(parsed)
}
