//! The values that are wanted at one path.

use std::mem;

use bson::{Bson, Document, doc};

use super::query::{all_of, any_of};
use crate::schema::Kinds;

/// The most branches that multiplying two unions out may give.
pub(super) const MAX_PRODUCT: usize = 32;
/// A longer list of values than this is not repeated in several branches.
const MAX_REPEATED_VALUES: usize = 1000;

/// A query operator and its operand, such as `$gte` and 5.
pub(super) type Clause = (&'static str, Bson);

/// One alternative of a [`Selection`]: clauses that must all hold.
#[derive(Clone)]
pub(super) struct Branch {
    /// The only types that the clauses can match, since the server compares like with like.
    pub class: Kinds,
    pub clauses: Vec<Clause>,
}

impl Branch {
    pub fn new(class: Kinds, operator: &'static str, operand: impl Into<Bson>) -> Self {
        Self {
            class,
            clauses: vec![(operator, operand.into())],
        }
    }

    /// Every value of these types.
    fn of_type(class: Kinds) -> Self {
        Self::new(class, "$type", class.names())
    }

    /// The values of `class` between two bounds, of which either or both may be absent.
    pub fn between(class: Kinds, lower: Option<Clause>, upper: Option<Clause>) -> Self {
        let clauses: Vec<_> = lower.into_iter().chain(upper).collect();
        if clauses.is_empty() {
            Self::of_type(class)
        } else {
            Self { class, clauses }
        }
    }

    /// The query for the documents whose value at `path` matches this branch.
    pub fn query(&self, path: &str) -> Document {
        let together = operators(&self.clauses);
        if together.len() == self.clauses.len() {
            return doc! { path: together };
        }
        // An operator occurs twice, and a document can hold a key only once.
        let apart = self.clauses.chunks(1);
        all_of(apart.map(|clause| doc! { path: operators(clause) }))
    }

    /// The number of values that the clauses name.
    fn value_count(&self) -> usize {
        self.clauses
            .iter()
            .map(|(_, operand)| operand.as_array().map_or(1, Vec::len))
            .sum()
    }

    /// Whether the branch can match any type, and names no list of values.
    fn is_open_ended(&self) -> bool {
        self.class == Kinds::ALL && self.clauses.iter().all(|(operator, _)| *operator != "$in")
    }

    /// Takes in the values of `other` if both branches are one `$in`, and says whether it did.
    fn extend_list(&mut self, other: &Self) -> bool {
        if let [("$in", Bson::Array(ours))] = &mut self.clauses[..]
            && let [("$in", Bson::Array(theirs))] = &other.clauses[..]
        {
            ours.extend_from_slice(theirs);
            self.class = self.class.union(other.class);
            return true;
        }
        false
    }
}

/// `clauses` as one document. An `$in` of one value is written as `$eq`.
fn operators(clauses: &[Clause]) -> Document {
    let mut document = Document::new();
    for (operator, operand) in clauses {
        match (*operator, operand.as_array().map(Vec::as_slice)) {
            ("$in", Some([only])) => document.insert("$eq", only.clone()),
            _ => document.insert(*operator, operand.clone()),
        };
    }
    document
}

/// The values at one path that match one of `branches`, or are of one of `kinds`.
#[derive(Clone, Default)]
pub(super) struct Selection {
    /// The path in dot notation. It is filled in last, once the values are known.
    pub path: String,
    pub branches: Vec<Branch>,
    /// The types that are fetched whatever their value.
    pub kinds: Kinds,
    /// A query for documents that certainly satisfy the predicate.
    pub sure: Option<Document>,
    /// Whether it selects an array's items. Two such selections may be met by different items,
    /// so they cannot be intersected.
    pub of_items: bool,
}

impl Selection {
    pub fn new(branches: impl IntoIterator<Item = Branch>, kinds: Kinds) -> Self {
        Self {
            branches: branches.into_iter().collect(),
            kinds,
            ..Self::default()
        }
    }

    /// A query for each branch.
    pub fn branch_queries(&self) -> impl Iterator<Item = Document> {
        self.branches.iter().map(|branch| branch.query(&self.path))
    }

    /// The queries whose union is this selection: those of the branches, and one for `kinds`.
    pub fn alternatives(&self) -> Vec<Document> {
        let mut queries: Vec<_> = self.branch_queries().collect();
        if self.kinds != Kinds::NONE {
            queries.push(Branch::of_type(self.kinds).query(&self.path));
        }
        queries
    }

    /// Whether it names few enough values to be repeated in several branches.
    pub fn is_small(&self) -> bool {
        self.branches.iter().map(Branch::value_count).sum::<usize>() <= MAX_REPEATED_VALUES
    }

    /// Narrows this selection to what `other` selects too, and says whether it could.
    ///
    /// The server bounds an index scan by both ends of a range only if they stand in one branch,
    /// so the branches are multiplied out.
    pub fn intersect(&mut self, other: &Self) -> bool {
        if self.of_items
            || other.of_items
            || self.branches.len() * other.branches.len() > MAX_PRODUCT
            || !self.is_small()
            || !other.is_small()
        {
            return false;
        }
        let own_branches = mem::take(&mut self.branches);
        let own_kinds = self.kinds;
        for ours in &own_branches {
            for theirs in &other.branches {
                let class = ours.class.intersection(theirs.class);
                if class != Kinds::NONE {
                    let clauses = [&ours.clauses[..], &theirs.clauses].concat();
                    self.branches.push(Branch { class, clauses });
                }
            }
        }
        self.kinds = own_kinds.intersection(other.kinds);
        self.admit(&own_branches, other.kinds);
        self.admit(&other.branches, own_kinds);
        self.sure = match (self.sure.take(), &other.sure) {
            (Some(ours), Some(theirs)) => Some(all_of([ours, theirs.clone()])),
            _ => None,
        };
        true
    }

    /// Adds the values that one side of an intersection selects by `branches`, and the other by
    /// their being of `kinds`.
    fn admit(&mut self, branches: &[Branch], kinds: Kinds) {
        for branch in branches {
            let missing = branch.class.intersection(kinds).without(self.kinds);
            if missing == Kinds::NONE {
                continue;
            }
            if branch.is_open_ended() {
                // The branch itself would let through all that the other side rules out.
                self.kinds = self.kinds.union(missing);
            } else {
                self.branches.push(branch.clone());
            }
        }
    }

    /// Widens this selection to what `other` selects too.
    pub fn unite(&mut self, other: &Self) {
        for branch in &other.branches {
            let last = self.branches.last_mut();
            if !last.is_some_and(|last| last.extend_list(branch)) {
                self.branches.push(branch.clone());
            }
        }
        self.kinds = self.kinds.union(other.kinds);
        self.of_items |= other.of_items;
        self.sure = match (self.sure.take(), other.sure.clone()) {
            (Some(ours), Some(theirs)) => Some(any_of([ours, theirs])),
            (ours, theirs) => ours.or(theirs),
        };
    }
}
