//! Sets of documents, and the queries that spell them.

use bson::Document;

use super::query::{all_of, any_of};
use super::selection::{MAX_PRODUCT, Selection};

/// A set of documents that holds all those that satisfy some predicate.
pub(super) enum Filter {
    /// Every document, since the server cannot judge the predicate.
    Unknown,
    /// The documents with certain values at one path.
    Select(Selection),
    /// An intersection. With no parts, it is every document.
    All(Vec<Filter>),
    /// A union. With no parts, it is no document.
    Any(Vec<Filter>),
}

impl Filter {
    /// The intersection of `parts`, flattened, with the selections of one path merged.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts = parts.into_iter().flat_map(|part| match part {
            Self::All(inner) => inner,
            other => vec![other],
        });
        match <[Self; 1]>::try_from(merge_by_path(parts, Selection::intersect)) {
            Ok([only]) => only,
            Err(parts) => Self::All(parts),
        }
    }

    /// The union of `parts`, flattened, with the selections of one path merged.
    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts = parts.into_iter().flat_map(|part| match part {
            Self::Any(inner) => inner,
            other => vec![other],
        });
        let merged = merge_by_path(parts, |earlier, later| {
            earlier.unite(later);
            true
        });
        match <[Self; 1]>::try_from(merged) {
            Ok([only]) => only,
            Err(parts) => Self::Any(parts),
        }
    }

    /// Whether the set leaves out any document.
    pub fn narrows(&self) -> bool {
        match self {
            Self::Unknown => false,
            Self::Select(_) => true,
            Self::All(parts) => parts.iter().any(Self::narrows),
            Self::Any(parts) => parts.iter().all(Self::narrows),
        }
    }

    /// The query for the whole set, in a shape that can use one of `indexes`.
    pub fn superset(&self, indexes: &[Vec<String>]) -> Document {
        match self {
            Self::Unknown => Document::new(),
            Self::Select(selection) => any_of(selection.alternatives()),
            Self::All(parts) => superset_of_all(parts, indexes),
            Self::Any(parts) => any_of(parts.iter().map(|part| part.superset(indexes))),
        }
    }

    /// The query for the set without the types that are fetched whatever their value.
    pub fn usual(&self) -> Document {
        match self {
            Self::Unknown => Document::new(),
            Self::Select(selection) => any_of(selection.branch_queries()),
            Self::All(parts) => all_of(parts.iter().map(Self::usual)),
            Self::Any(parts) => any_of(parts.iter().map(Self::usual)),
        }
    }

    /// A query for documents of the set that certainly satisfy the predicate.
    pub fn sure(&self) -> Option<Document> {
        match self {
            Self::Unknown => None,
            Self::Select(selection) => selection.sure.clone(),
            Self::All(parts) => {
                let queries: Option<Vec<_>> = parts.iter().map(Self::sure).collect();
                queries.map(all_of)
            }
            Self::Any(parts) => Some(any_of(parts.iter().filter_map(Self::sure))),
        }
    }

    /// The selection that this is, if it is on a path of `index` and small enough to repeat.
    fn selection_in(&self, index: &[String]) -> Option<&Selection> {
        match self {
            Self::Select(selection) if selection.is_small() && index.contains(&selection.path) => {
                Some(selection)
            }
            _ => None,
        }
    }
}

/// The query for the intersection of `parts`.
///
/// The server uses a compound index for several paths only if their conditions share a branch.
/// So the selections on the best such index are multiplied out into one union.
fn superset_of_all(parts: &[Filter], indexes: &[Vec<String>]) -> Document {
    let compound = best_compound_index(parts, indexes).unwrap_or_default();
    let mut product = vec![Document::new()];
    let mut others = Vec::new();
    for part in parts {
        match part.selection_in(compound) {
            Some(selection) if product.len() * (selection.branches.len() + 1) <= MAX_PRODUCT => {
                product = multiply(&product, &selection.alternatives());
            }
            _ => others.push(part.superset(indexes)),
        }
    }
    others.insert(0, any_of(product));
    all_of(others)
}

/// The index that covers the most of `parts`, if one covers several.
fn best_compound_index<'a>(parts: &[Filter], indexes: &'a [Vec<String>]) -> Option<&'a [String]> {
    let covered = |index: &[String]| {
        let selections = parts.iter().filter_map(|part| part.selection_in(index));
        selections.count()
    };
    indexes
        .iter()
        .map(Vec::as_slice)
        .filter(|index| covered(index) > 1)
        .max_by_key(|index| covered(index))
}

/// The alternatives of the intersection of two unions.
fn multiply(left: &[Document], right: &[Document]) -> Vec<Document> {
    let mut product = Vec::with_capacity(left.len() * right.len());
    for first in left {
        for second in right {
            product.push(all_of([first.clone(), second.clone()]));
        }
    }
    product
}

/// Merges each selection into the first earlier one of its path for which `merge` returns true.
fn merge_by_path(
    parts: impl Iterator<Item = Filter>,
    merge: fn(&mut Selection, &Selection) -> bool,
) -> Vec<Filter> {
    let mut merged: Vec<Filter> = Vec::new();
    for part in parts {
        let absorbed = merged.iter_mut().any(|earlier| match (earlier, &part) {
            (Filter::Select(earlier), Filter::Select(later)) => {
                earlier.path == later.path && merge(earlier, later)
            }
            _ => false,
        });
        if !absorbed {
            merged.push(part);
        }
    }
    merged
}
