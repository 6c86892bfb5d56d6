//! Makes `* REPLACE (... AS name)` fail if there is no column `name`.
//!
//! DataFusion passes over such an item, so a mask on `Email` lets every `email` through, and one on
//! a field that the sample lacks leaves that field in `_rest`. It passes over `* ILIKE` too.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ReplaceSelectElement, Select, SelectItem, SelectItemQualifiedWildcardKind,
    Statement as Sql, VisitMut, VisitorMut,
};

use crate::error::{Result, refuse};

/// A statement that can be planned only if each name that `sql` replaces is a column.
///
/// It has a further item `name AS name` for each. DataFusion plans them all, and uses the first
/// for a column, so nothing else changes. It is `None` if `sql` replaces nothing.
pub(super) fn with_replaced_names_read(sql: &Sql) -> Result<Option<Sql>> {
    let mut probe = sql.clone();
    let mut reader = NameReader { has_added: false };
    if probe.visit(&mut reader).is_break() {
        refuse!(
            "* ILIKE is not supported",
            advice = "list the columns, or leave some out with * EXCEPT (...)"
        );
    }
    Ok(reader.has_added.then_some(probe))
}

/// Adds the further items. It breaks off at a `* ILIKE`.
struct NameReader {
    has_added: bool,
}

impl VisitorMut for NameReader {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            let mut table: Vec<Ident> = Vec::new();
            let options = match item {
                SelectItem::Wildcard(options) => options,
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => {
                    table.extend(name.0.iter().filter_map(|part| part.as_ident().cloned()));
                    options
                }
                _ => continue,
            };
            if options.opt_ilike.is_some() {
                return ControlFlow::Break(());
            }
            let Some(replace) = &mut options.opt_replace else {
                continue;
            };
            for replaced in replace.items.clone() {
                replace.items.push(Box::new(ReplaceSelectElement {
                    expr: column(&table, &replaced.column_name),
                    ..*replaced
                }));
            }
            self.has_added = true;
        }
        ControlFlow::Continue(())
    }
}

/// The column `name` of `table`, or of any table if that is empty.
fn column(table: &[Ident], name: &Ident) -> Expr {
    if table.is_empty() {
        return Expr::Identifier(name.clone());
    }
    Expr::CompoundIdentifier(table.iter().chain([name]).cloned().collect())
}
