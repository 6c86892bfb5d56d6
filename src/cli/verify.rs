//! `dfmongo verify`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::arguments::Sides;
use super::stop::Stop;
use super::terminal::{escape_controls, say};
use crate::Difference;
use crate::error::refuse;
use crate::statement::count;

/// How many differences are printed for one collection.
const MAX_LISTED: u64 = 1000;

/// Lists the differences on standard output, and fails if there are any.
pub async fn run(sides: Sides) -> Result<(), Stop> {
    let mut differences_by_collection = BTreeMap::<String, u64>::new();
    let list = |difference: Difference| {
        let collection = difference.collection.clone();
        let found = differences_by_collection.entry(collection).or_default();
        *found += 1;
        if *found <= MAX_LISTED {
            // If nobody reads on, the comparison still finishes, for the sake of the exit code.
            writeln!(io::stdout(), "{}", escape_controls(&difference.to_string())).ok();
        }
    };
    let replication = sides.into_replication()?;
    let outcome = replication.verify(list).await;
    replication.close().await;
    let total = outcome?;

    for (collection, found) in differences_by_collection {
        if found > MAX_LISTED {
            let all = count(found, "difference");
            say(&format!(
                "{collection}: only the first {MAX_LISTED} of {all} are listed"
            ));
        }
    }
    let documents = count(total.documents, "document");
    let collections = count(total.collections, "collection");
    if total.differences > 0 {
        let differences = count(total.differences, "difference");
        refuse!("{differences} among {documents} in {collections}");
    }
    say(&format!("equal: {documents} in {collections}"));
    Ok(())
}
