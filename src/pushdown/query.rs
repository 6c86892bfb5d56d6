//! Joins queries with `$and` and `$or`. The empty query matches every document.

use bson::{Bson, Document, doc};

/// The query for the documents that match all of `queries`.
pub(crate) fn all_of(queries: impl IntoIterator<Item = Document>) -> Document {
    let mut queries: Vec<_> = queries
        .into_iter()
        .filter(|query| !query.is_empty())
        .collect();
    if queries.len() > 1 {
        return doc! { "$and": queries };
    }
    queries.pop().unwrap_or_default()
}

/// The query for the documents that match any of `queries`. With none, it matches nothing.
///
/// A union of unions is flattened, since the server nests queries only so deep.
pub(super) fn any_of(queries: impl IntoIterator<Item = Document>) -> Document {
    let mut branches = Vec::new();
    for mut query in queries {
        if query.is_empty() {
            return query;
        }
        match query.get_array_mut("$or") {
            Ok(inner) => branches.append(inner),
            Err(_) => branches.push(Bson::Document(query)),
        }
    }
    if branches.len() > 1 {
        return doc! { "$or": branches };
    }
    match branches.pop() {
        Some(Bson::Document(only)) => only,
        _ => doc! { "_id": { "$in": [] } },
    }
}
