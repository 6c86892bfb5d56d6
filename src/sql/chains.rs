//! The limit on how deep a statement's syntax tree may be.
//!
//! DataFusion's planner recurses once for each link of a chain such as `a OR b OR c`, in places
//! without a guard. The depth is judged from the tokens, before anything recurses.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub(super) const MAX_CHAINED_OPERATORS: usize = 2000;

/// An upper bound on how deep the parsed statement is. The items of a list do not add up.
pub(super) fn longest_chain(tokens: &[TokenWithSpan]) -> usize {
    use Keyword::{AND, AT, BETWEEN, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, NOT, OR, UNION};

    // The length of the chain at each bracket that is open, to which a comma goes back.
    let mut open_brackets = Vec::new();
    let mut length = 0;
    let mut longest = 0;
    let mut chained_queries = 0;
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                length += 1;
                open_brackets.push(length);
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                length = open_brackets.pop().unwrap_or(0)
            }
            Token::Comma => length = open_brackets.last().copied().unwrap_or(0),
            Token::Word(word) => match word.keyword {
                UNION | EXCEPT | INTERSECT | JOIN => chained_queries += 1,
                AND | OR | NOT | IS | IN | LIKE | ILIKE | BETWEEN | AT => length += 1,
                _ => {}
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Period => {}
            _ => length += 1,
        }
        longest = longest.max(length);
    }
    longest + chained_queries
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::script::tests::tokens_of;

    #[test]
    fn operators_add_up_and_the_items_of_a_list_do_not() {
        for (sql, length) in [
            ("SELECT a OR b OR c OR d", 3),
            ("SELECT a OR b, c OR d", 1),
            ("SELECT a IN (1, 2, 3, 4, 5, 6)", 2),
            ("SELECT 1 UNION SELECT 2 UNION SELECT 3 + 4", 3),
        ] {
            assert_eq!(longest_chain(&tokens_of(sql)), length, "{sql}");
        }
    }
}
