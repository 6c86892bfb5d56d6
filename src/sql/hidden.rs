//! Keeps what `* EXCEPT` and `* REPLACE` hide from coming out in `_rest`.
//!
//! `_rest` holds the members that a struct column lacks. So `* EXCEPT (card)` would still give
//! `{"card":{"cvv":123}}` if the sample had no `cvv`.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, ScalarUDF, lit};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Ident, Select, SelectItem, Statement as Sql, Visit, Visitor,
    WildcardAdditionalOptions,
};

use crate::error::Result;
use crate::functions::RestWithout;
use crate::schema::REST;

/// The names that the stars of a statement leave out or replace. A plan no longer shows them.
#[derive(Default)]
pub(super) struct HiddenNames(HashSet<String>);

impl HiddenNames {
    pub fn of(sql: &Sql) -> Self {
        let mut found = Self::default();
        let _ = sql.visit(&mut found);
        found
    }

    /// Takes the hidden columns out of each `_rest` that a star passes on.
    pub fn take_out_of_rest(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.0.is_empty() {
            return Ok(plan);
        }
        let mended = plan.transform_up_with_subqueries(|mut node| {
            match &mut node {
                LogicalPlan::Projection(list) => self.mend(&mut list.expr, list.input.schema()),
                LogicalPlan::Distinct(Distinct::On(list)) => {
                    self.mend(&mut list.select_expr, list.input.schema());
                }
                _ => return Ok(Transformed::no(node)),
            }
            Ok(Transformed::yes(node))
        })?;
        Ok(mended.data)
    }

    fn mend(&self, select_list: &mut [Expr], input: &DFSchema) {
        let columns = select_list.iter().filter_map(Expr::try_as_col);
        let passed: HashSet<String> = columns.map(|column| column.name.clone()).collect();
        for item in select_list {
            let Some(rest) = item.try_as_col().filter(|own| own.name == REST).cloned() else {
                continue;
            };
            let of_its_table = input
                .iter()
                .filter(|(table, _)| *table == rest.relation.as_ref());
            let lacking = of_its_table.filter(|(_, field)| !passed.contains(field.name()));
            let lacking: Vec<_> = lacking.map(|(_, field)| field).collect();
            // A list that lacks other columns too is no star, and asks for all of `_rest`.
            if !lacking.iter().all(|field| self.0.contains(field.name())) {
                continue;
            }
            let mut left = item.clone();
            for field in lacking.iter().filter(|field| field.data_type().is_nested()) {
                left = ScalarUDF::from(RestWithout::new()).call(vec![left, lit(field.name())]);
            }
            if left != *item {
                *item = left.alias_qualified(rest.relation, REST);
            }
        }
    }
}

/// The names that the options of a star leave out or replace.
fn hidden_by(options: &WildcardAdditionalOptions) -> Vec<&Ident> {
    let mut names = Vec::new();
    if let Some(except) = &options.opt_except {
        names.push(&except.first_element);
        names.extend(&except.additional_elements);
    }
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(several)) => several,
        None => &[],
    };
    names.extend(excluded.iter().filter_map(|name| name.0.last()?.as_ident()));
    if let Some(replace) = &options.opt_replace {
        names.extend(replace.items.iter().map(|item| &item.column_name));
    }
    names
}

impl Visitor for HiddenNames {
    type Break = ();

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item
            {
                let names = hidden_by(options).into_iter();
                self.0.extend(names.map(|name| name.value.clone()));
            }
        }
        ControlFlow::Continue(())
    }
}
