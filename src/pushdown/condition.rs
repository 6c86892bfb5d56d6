//! A condition on one value, and the stored values that a column's type says can meet it.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use bson::Bson;

use super::selection::{Branch, Clause, Selection};
use crate::schema::Kinds;

/// What a value that is not NULL must be.
pub(super) enum Condition<T> {
    In(Vec<T>),
    NotIn(Vec<T>),
    /// Between a lower and an upper bound.
    Range(Bound<T>, Bound<T>),
}

impl<T> Condition<T> {
    /// The same condition with each value converted, if all of them can be.
    pub fn try_map<U>(&self, convert: impl Fn(&T) -> Option<U>) -> Option<Condition<U>> {
        let list = |values: &[T]| values.iter().map(&convert).collect::<Option<Vec<_>>>();
        let bound = |bound: &Bound<T>| match bound {
            Included(value) => convert(value).map(Included),
            Excluded(value) => convert(value).map(Excluded),
            Unbounded => Some(Unbounded),
        };
        Some(match self {
            Self::In(values) => Condition::In(list(values)?),
            Self::NotIn(values) => Condition::NotIn(list(values)?),
            Self::Range(lower, upper) => Condition::Range(bound(lower)?, bound(upper)?),
        })
    }
}

impl Condition<Bson> {
    /// The condition in the server's operators, given that its values are of `class`.
    pub fn branch(self, class: Kinds) -> Branch {
        match self {
            Self::In(values) => Branch::new(class, "$in", values),
            // `$nin` matches values of every other type too, and would match null.
            Self::NotIn(mut values) => {
                values.insert(0, Bson::Null);
                Branch::new(Kinds::ALL, "$nin", values)
            }
            Self::Range(lower, upper) => {
                let lower = clause(lower, "$gte", "$gt");
                let upper = clause(upper, "$lte", "$lt");
                Branch::between(class, lower, upper)
            }
        }
    }
}

fn clause(bound: Bound<Bson>, included: &'static str, excluded: &'static str) -> Option<Clause> {
    match bound {
        Included(value) => Some((included, value)),
        Excluded(value) => Some((excluded, value)),
        Unbounded => None,
    }
}

/// The stored values that meet a condition once a column has read them.
pub(super) struct Matches {
    /// All values that may meet it.
    pub selection: Selection,
    /// Some values that certainly do.
    pub sure: Option<SureMatches>,
}

impl Matches {
    /// The values of `selection`, of which none is certain.
    pub fn unsure(selection: Selection) -> Self {
        Self {
            selection,
            sure: None,
        }
    }
}

/// The values that are of one of `kinds` and match one of `branches`.
pub(super) struct SureMatches {
    pub kinds: Kinds,
    pub branches: Vec<Branch>,
}

impl SureMatches {
    pub fn new(kinds: Kinds, branch: Branch) -> Self {
        Self {
            kinds,
            branches: vec![branch],
        }
    }
}

/// The types to fetch whole, given that the server judges the values of the `judged` ones.
///
/// Nulls meet no condition, and each caller decides for itself whether an array could.
pub(super) fn other_than(judged: Kinds) -> Kinds {
    Kinds::ALL
        .without(judged)
        .without(Kinds::NULLS)
        .without(Kinds::ARRAY)
}
