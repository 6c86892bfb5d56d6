//! Remembers which documents a read has delivered.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::error::{Error, Result};
use crate::raw::{Batch, Value};

/// A log that is larger than this goes to a temporary file.
const LOG_BYTES_IN_MEMORY: usize = 4 << 20;

/// The `_id`s that a read has delivered, kept as cheaply as can be since they are seldom needed.
///
/// Each is stored as its length in four bytes, its type's tag, and its bytes.
pub(super) struct IdLog {
    log: SpooledTempFile,
    /// The size of each batch's part of the log.
    lengths: Vec<usize>,
    /// Why the log could not be written. That fails the read only if the log comes to be needed.
    fault: Option<Error>,
}

impl IdLog {
    pub fn new() -> Self {
        Self {
            log: SpooledTempFile::new(LOG_BYTES_IN_MEMORY),
            lengths: Vec::new(),
            fault: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        if self.fault.is_some() {
            return Ok(());
        }
        let mut part = Vec::new();
        let mut documents = batch.documents()?;
        while let Some(document) = documents.next()? {
            let id = id_of(document);
            part.extend_from_slice(&(id.bytes.len() as u32).to_le_bytes());
            part.push(id.kind as u8);
            part.extend_from_slice(id.bytes);
        }
        if !part.is_empty() {
            if let Err(cause) = self.log.write_all(&part) {
                self.fault = Some(Error::from(cause).at("the temporary folder (set TMPDIR)"));
            }
            self.lengths.push(part.len());
        }
        Ok(())
    }

    pub fn into_set(mut self) -> Result<IdSet> {
        if let Some(fault) = self.fault {
            return Err(fault);
        }
        let mut set = IdSet::default();
        self.log.rewind()?;
        for length in self.lengths {
            let mut part = vec![0; length];
            self.log.read_exact(&mut part)?;
            let mut rest = &part[..];
            while let Some((length, [tag, after @ ..])) = rest.split_first_chunk()
                && let Some((bytes, after)) =
                    after.split_at_checked(u32::from_le_bytes(*length) as usize)
            {
                set.hashes.insert(set.hash(*tag, bytes));
                rest = after;
            }
        }
        Ok(set)
    }
}

/// A set of `_id`s, each as a keyed hash of 128 bits.
///
/// That takes 16 bytes however long an `_id` is. The chance that any two of a billion are taken for
/// one is below one in 10^20.
#[derive(Default)]
pub(super) struct IdSet {
    keys: [RandomState; 2],
    hashes: HashSet<u128, foldhash::fast::RandomState>,
}

impl IdSet {
    fn hash(&self, tag: u8, bytes: &[u8]) -> u128 {
        let [high, low] = self.keys.each_ref().map(|key| key.hash_one((tag, bytes)));
        u128::from(high) << 64 | u128::from(low)
    }

    pub fn contains(&self, id: Value<'_>) -> bool {
        self.hashes.contains(&self.hash(id.kind as u8, id.bytes))
    }

    /// The documents of `batch` that are not in the set yet. They are added to it.
    pub fn keep_new(&mut self, batch: &Batch) -> Result<Batch> {
        Ok(batch.filter(|document| {
            let id = id_of(document);
            self.hashes.insert(self.hash(id.kind as u8, id.bytes))
        })?)
    }
}

pub(super) fn id_of(document: Value<'_>) -> Value<'_> {
    document.get("_id").unwrap_or(Value::NULL)
}

#[cfg(test)]
mod tests {
    use bson::{Bson, bson, doc};

    use super::*;

    fn batch(ids: &[Bson]) -> Batch {
        let documents = ids
            .iter()
            .flat_map(|id| doc! { "_id": id }.to_vec().unwrap());
        Batch::Sequence(documents.collect::<Vec<_>>().into())
    }

    #[test]
    fn what_was_logged_or_kept_is_not_kept_again() {
        let mut log = IdLog::new();
        log.add(&batch(&[bson!(1), Bson::Null])).unwrap();
        log.add(&batch(&[bson!({ "a": "b" })])).unwrap();
        let mut set = log.into_set().unwrap();

        let again = [
            bson!({ "a": "b" }),
            bson!("1"),
            Bson::Null,
            bson!(1),
            bson!("1"),
            Bson::MinKey,
        ];
        let kept = set.keep_new(&batch(&again)).unwrap();
        let kept: Vec<_> = kept
            .to_vec()
            .unwrap()
            .into_iter()
            .map(|kept| id_of(kept).to_bson().unwrap())
            .collect();
        assert_eq!(kept, [bson!("1"), Bson::MinKey]);
    }
}
