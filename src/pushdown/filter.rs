//! Sets of documents, and the queries that spell them.

use bson::{Bson, Document, doc};

use super::all_of;
use crate::schema::Kinds;

/// The most branches that multiplying two unions out may give.
const MAX_PRODUCT: usize = 32;
/// A longer list of values is not repeated in several branches.
const MAX_REPEATED_VALUES: usize = 1000;

pub(super) enum Filter {
    /// Nothing can be said.
    Unknown,
    Select(Selection),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

/// The values at one path that match a branch or are of one of `kinds`.
#[derive(Clone, Default)]
pub(super) struct Selection {
    pub path: String,
    pub branches: Vec<Branch>,
    pub kinds: Kinds,
    /// A query for documents that certainly satisfy the predicate.
    pub sure: Option<Document>,
    /// The selection is of an array's items, so two of them may be met by different items.
    pub of_items: bool,
}

/// Operators that must all hold. They can match only values of `class`.
#[derive(Clone)]
pub(super) struct Branch {
    pub class: Kinds,
    pub operators: Vec<(&'static str, Bson)>,
}

impl Branch {
    pub fn new(class: Kinds, operator: &'static str, operand: impl Into<Bson>) -> Self {
        Self {
            class,
            operators: vec![(operator, operand.into())],
        }
    }

    pub fn between(
        class: Kinds,
        lower: Option<(&'static str, Bson)>,
        upper: Option<(&'static str, Bson)>,
    ) -> Self {
        let operators: Vec<_> = lower.into_iter().chain(upper).collect();
        if operators.is_empty() {
            Self::new(class, "$type", class.names())
        } else {
            Self { class, operators }
        }
    }

    pub fn query(&self, path: &str) -> Document {
        let condition = |operators: &[(&str, Bson)]| {
            let operators = operators.iter().map(|(name, operand)| match operand {
                Bson::Array(values) if *name == "$in" && values.len() == 1 => {
                    ("$eq".to_owned(), values[0].clone())
                }
                _ => ((*name).to_owned(), operand.clone()),
            });
            operators.collect::<Document>()
        };
        match condition(&self.operators) {
            together if together.len() == self.operators.len() => doc! { path: together },
            _ => all_of(
                self.operators
                    .chunks(1)
                    .map(|operator| doc! { path: condition(operator) }),
            ),
        }
    }

    fn values(&self) -> usize {
        self.operators
            .iter()
            .map(|(_, operand)| operand.as_array().map_or(1, Vec::len))
            .sum()
    }
}

impl Selection {
    pub fn new(branches: impl IntoIterator<Item = Branch>, kinds: Kinds) -> Self {
        Self {
            branches: branches.into_iter().collect(),
            kinds,
            ..Self::default()
        }
    }

    fn alternatives(&self) -> Vec<Document> {
        let by_type = (self.kinds != Kinds::NONE)
            .then(|| Branch::new(self.kinds, "$type", self.kinds.names()));
        self.branches
            .iter()
            .chain(&by_type)
            .map(|branch| branch.query(&self.path))
            .collect()
    }

    fn is_small(&self) -> bool {
        self.branches.iter().map(Branch::values).sum::<usize>() <= MAX_REPEATED_VALUES
    }

    /// The server bounds an index scan by both ends of a range only if they stand in one branch.
    fn intersect(&mut self, other: &Self) -> bool {
        if self.of_items
            || other.of_items
            || self.branches.len() * other.branches.len() > MAX_PRODUCT
            || !self.is_small()
            || !other.is_small()
        {
            return false;
        }
        let mut branches = Vec::new();
        for (ours, theirs) in self
            .branches
            .iter()
            .flat_map(|ours| other.branches.iter().map(move |theirs| (ours, theirs)))
        {
            let class = ours.class.intersection(theirs.class);
            if class != Kinds::NONE {
                branches.push(Branch {
                    class,
                    operators: [&ours.operators[..], &theirs.operators].concat(),
                });
            }
        }
        let mut kinds = self.kinds.intersection(other.kinds);
        for (left, right) in [(&*self, other), (other, &*self)] {
            for branch in &left.branches {
                let only_by_type = branch.class.intersection(right.kinds).without(kinds);
                match branch.class {
                    _ if only_by_type == Kinds::NONE => {}
                    // A branch for any type would let through all that the other side rules out.
                    Kinds::ALL if branch.operators.iter().all(|(name, _)| *name != "$in") => {
                        kinds = kinds.union(only_by_type)
                    }
                    _ => branches.push(branch.clone()),
                }
            }
        }
        (self.branches, self.kinds) = (branches, kinds);
        self.sure = self
            .sure
            .take()
            .zip(other.sure.clone())
            .map(|(ours, theirs)| all_of([ours, theirs]));
        true
    }

    fn unite(&mut self, other: &Self) -> bool {
        for branch in &other.branches {
            match (
                self.branches
                    .last_mut()
                    .map(|last| (&mut last.class, &mut last.operators[..])),
                &branch.operators[..],
            ) {
                (Some((class, [("$in", Bson::Array(ours))])), [("$in", Bson::Array(theirs))]) => {
                    *class = class.union(branch.class);
                    ours.extend_from_slice(theirs);
                }
                _ => self.branches.push(branch.clone()),
            }
        }
        self.kinds = self.kinds.union(other.kinds);
        self.of_items |= other.of_items;
        self.sure = Some(
            self.sure
                .take()
                .into_iter()
                .chain(other.sure.clone())
                .collect::<Vec<_>>(),
        )
        .filter(|sure| !sure.is_empty())
        .map(any_of);
        true
    }
}

impl Filter {
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts = parts.into_iter().flat_map(|part| {
            if let Self::All(inner) = part {
                inner
            } else {
                vec![part]
            }
        });
        <[Self; 1]>::try_from(merge_by_path(parts, Selection::intersect))
            .map_or_else(Self::All, |[only]| only)
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts = parts.into_iter().flat_map(|part| {
            if let Self::Any(inner) = part {
                inner
            } else {
                vec![part]
            }
        });
        <[Self; 1]>::try_from(merge_by_path(parts, Selection::unite))
            .map_or_else(Self::Any, |[only]| only)
    }

    pub fn narrows(&self) -> bool {
        match self {
            Self::Unknown => false,
            Self::Select(_) => true,
            Self::All(parts) => parts.iter().any(Self::narrows),
            Self::Any(parts) => parts.iter().all(Self::narrows),
        }
    }

    pub fn superset(&self, indexes: &[Vec<String>]) -> Document {
        match self {
            Self::Unknown => Document::new(),
            Self::Select(selection) => any_of(selection.alternatives()),
            Self::Any(parts) => any_of(parts.iter().map(|part| part.superset(indexes)).collect()),
            Self::All(parts) => {
                // The server uses a compound index for several paths only if their conditions share a branch.
                let in_index = |part: &Self, index: &[String]| matches!(part, Self::Select(selection) if selection.is_small() && index.contains(&selection.path));
                let covered = |index: &&Vec<String>| {
                    parts.iter().filter(|part| in_index(part, index)).count()
                };
                let compound = indexes
                    .iter()
                    .filter(|index| covered(index) > 1)
                    .max_by_key(covered);
                let (mut product, mut others) = (vec![Document::new()], Vec::new());
                for part in parts {
                    match part {
                        Self::Select(selection)
                            if compound.is_some_and(|index| in_index(part, index))
                                && product.len() * (selection.branches.len() + 1)
                                    <= MAX_PRODUCT =>
                        {
                            let alternatives = selection.alternatives();
                            product = product
                                .iter()
                                .flat_map(|left| {
                                    alternatives
                                        .iter()
                                        .map(|right| all_of([left.clone(), right.clone()]))
                                })
                                .collect();
                        }
                        _ => others.push(part.superset(indexes)),
                    }
                }
                all_of([any_of(product)].into_iter().chain(others))
            }
        }
    }

    pub fn usual(&self) -> Document {
        match self {
            Self::Unknown => Document::new(),
            Self::Select(selection) => any_of(
                selection
                    .branches
                    .iter()
                    .map(|branch| branch.query(&selection.path))
                    .collect(),
            ),
            Self::All(parts) => all_of(parts.iter().map(Self::usual)),
            Self::Any(parts) => any_of(parts.iter().map(Self::usual).collect()),
        }
    }

    pub fn sure(&self) -> Option<Document> {
        match self {
            Self::Unknown => None,
            Self::Select(selection) => selection.sure.clone(),
            Self::All(parts) => parts
                .iter()
                .map(Self::sure)
                .collect::<Option<Vec<_>>>()
                .map(all_of),
            Self::Any(parts) => Some(any_of(parts.iter().filter_map(Self::sure).collect())),
        }
    }
}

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

/// A union of unions is flattened, since the server nests queries only so deep.
pub(super) fn any_of(queries: Vec<Document>) -> Document {
    if queries.iter().any(Document::is_empty) {
        return Document::new();
    }
    let mut branches = Vec::new();
    for mut query in queries {
        match query.get_array_mut("$or").ok().map(std::mem::take) {
            Some(inner) => branches.extend(inner),
            None => branches.push(Bson::Document(query)),
        }
    }
    match <[Bson; 1]>::try_from(branches) {
        Ok([Bson::Document(only)]) => only,
        Err(several) if !several.is_empty() => doc! { "$or": several },
        _ => doc! { "_id": { "$in": [] } },
    }
}
