//! A sample that is the same on every run: `$sample` is random, so it reads at evenly spaced `_id` values instead.

use std::collections::HashSet;

use bson::oid::ObjectId;
use bson::{Binary, Bson, DateTime, Document, doc};
use futures::TryStreamExt;

use super::{Collection, Find, Reading};
use crate::error::Result;
use crate::raw::Batch;

const SMALL_DOCUMENTS: u64 = 5000;
const SAMPLE_BYTES: u64 = 8 << 20;
const PROBES: u32 = 32;
const DOCUMENTS_PER_PROBE: u64 = 32;
/// A range of `_id` values stays within one of these.
const ID_TYPES: [&str; 5] = ["number", "string", "objectId", "binData", "date"];

impl Collection {
    /// The documents to infer from, and whether they are all that there are.
    pub async fn sample(&self) -> Result<(Vec<Batch>, bool)> {
        let (documents, bytes) = (self.documents.unwrap_or(u64::MAX), self.bytes.unwrap_or(0));
        // A probe under a selective query could walk the whole index.
        if documents <= SMALL_DOCUMENTS && bytes <= SAMPLE_BYTES
            || !self.has_id_index
            || !self.reading.query.is_empty()
            || self.reading.hint.is_some()
        {
            return self.head(SMALL_DOCUMENTS).await;
        }
        let affordable = SAMPLE_BYTES / (bytes / documents.max(1)).max(1);
        let probes = u64::from(PROBES).min(affordable) as u32;
        let per_probe = (affordable / u64::from(PROBES)).clamp(1, DOCUMENTS_PER_PROBE) as usize;
        let probe = |filter: Document, direction: i32, limit: usize| {
            vec![
                doc! { "$match": filter },
                doc! { "$sort": { "_id": direction } },
                doc! { "$limit": limit as i64 },
            ]
        };
        let mut others = vec![probe(doc! {}, -1, 4 * per_probe - 3)];
        for (least, greatest) in self.id_spans().await? {
            let starts = (0..probes)
                .filter_map(|step| between(&least, &greatest, f64::from(step) / f64::from(probes)));
            others
                .extend(starts.map(|start| probe(doc! { "_id": { "$gte": start } }, 1, per_probe)));
        }
        // One command is one round trip. The sort gives the same order of fields on every run.
        let mut pipeline = probe(doc! {}, 1, 4 * per_probe - 3);
        pipeline.extend(
            others
                .into_iter()
                .map(|probe| doc! { "$unionWith": { "coll": &self.name, "pipeline": probe } }),
        );
        pipeline.push(doc! { "$sort": { "_id": 1 } });
        let batches = self
            .through(pipeline)
            .read_all(Find::in_one_reply())
            .await?;
        let mut seen = HashSet::new();
        let distinct = batches.iter().map(|batch| {
            batch.filter(|document| seen.insert(document.get("_id").map(|id| id.bytes.to_vec())))
        });
        Ok((distinct.collect::<Result<_, _>>()?, false))
    }

    /// The output of `pipeline`, whatever the table's own options.
    pub(super) fn through(&self, pipeline: Vec<Document>) -> Self {
        Self {
            reading: Reading {
                pipeline: Some(pipeline),
                ..Reading::default()
            }
            .into(),
            ..self.clone()
        }
    }

    /// For a look at any few documents, which a selective query would make slow.
    pub fn without_query(&self) -> Self {
        Self {
            reading: Reading {
                pipeline: self.reading.pipeline.clone(),
                ..Reading::default()
            }
            .into(),
            ..self.clone()
        }
    }

    /// The first documents, and whether there are no others.
    pub async fn head(&self, most: u64) -> Result<(Vec<Batch>, bool)> {
        // The `_id` index gives one order on every member and through mongos, which storage order does not.
        let sort =
            (self.has_id_index && self.reading.query.is_empty() && self.reading.hint.is_none())
                .then(|| doc! { "_id": 1 });
        let limit = most as usize + 1;
        let mut read = self.read(Find {
            sort,
            limit: Some(limit),
            batch_size: Some(limit as u32),
            ..Find::default()
        });
        let (mut batches, mut documents, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = read.try_next().await? {
            documents += batch.count()?;
            bytes += batch.size() as u64;
            batches.push(batch);
            if bytes > 2 * SAMPLE_BYTES - (1 << 20) {
                return Ok((batches, false));
            }
        }
        Ok((batches, documents <= most))
    }

    /// The least and greatest `_id` of each type.
    async fn id_spans(&self) -> Result<Vec<(Bson, Bson)>> {
        let span = |filter: Document| async move {
            let end = |direction| {
                self.values_of(
                    "_id",
                    Find {
                        projection: Some(doc! { "_id": 1 }),
                        ..by_id(filter.clone(), direction, 1)
                    },
                )
            };
            let (mut least, mut greatest) = tokio::try_join!(end(1), end(-1))?;
            Result::<_>::Ok(least.pop().zip(greatest.pop()))
        };
        match span(doc! {}).await? {
            Some((least, greatest)) if between(&least, &greatest, 0.0).is_some() => {
                Ok(vec![(least, greatest)])
            }
            _ => {
                let mut spans = Vec::new();
                for name in ID_TYPES {
                    spans.extend(span(doc! { "_id": { "$type": name } }).await?);
                }
                Ok(spans)
            }
        }
    }
}

fn by_id(filter: Document, direction: i32, limit: usize) -> Find {
    Find {
        filter,
        sort: Some(doc! { "_id": direction }),
        limit: Some(limit),
        batch_size: Some(limit as u32 + 1),
        ..Find::default()
    }
}

/// The value that lies `share` of the way from `least` to `greatest`, if they are of one type.
fn between(least: &Bson, greatest: &Bson, share: f64) -> Option<Bson> {
    let number = |value: &Bson| {
        value
            .as_f64()
            .or(value.as_i64().map(|long| long as f64))
            .or(value.as_i32().map(f64::from))
    };
    let mix = |least: f64, greatest: f64| least * (1.0 - share) + greatest * share;
    let mix_bytes = |least: &[u8], greatest: &[u8]| {
        let shared = least
            .iter()
            .zip(greatest)
            .take_while(|(a, b)| a == b)
            .count();
        let word = |bytes: &[u8]| {
            u64::from_be_bytes(std::array::from_fn(|at| {
                bytes.get(shared + at).copied().unwrap_or(0)
            })) as f64
        };
        [
            &least[..shared],
            &(mix(word(least), word(greatest)) as u64).to_be_bytes(),
        ]
        .concat()
    };
    let padded = |mut bytes: Vec<u8>, length| {
        bytes.resize(length, 0);
        bytes
    };
    Some(match (least, greatest) {
        (Bson::ObjectId(a), Bson::ObjectId(b)) => ObjectId::from_bytes(
            padded(mix_bytes(&a.bytes(), &b.bytes()), 12)
                .try_into()
                .ok()?,
        )
        .into(),
        (Bson::String(a), Bson::String(b)) => {
            between_strings(a.as_bytes(), b.as_bytes(), share).into()
        }
        (Bson::Binary(a), Bson::Binary(b)) => Binary {
            subtype: a.subtype,
            bytes: padded(mix_bytes(&a.bytes, &b.bytes), a.bytes.len()),
        }
        .into(),
        (Bson::DateTime(a), Bson::DateTime(b)) => DateTime::from_millis(mix(
            a.timestamp_millis() as f64,
            b.timestamp_millis() as f64,
        ) as i64)
        .into(),
        _ => mix(number(least)?, number(greatest)?).into(),
    })
}

/// Counts in the smallest alphabet that the ends are written in, so that keys of digits get no probes among the letters.
fn between_strings(least: &[u8], greatest: &[u8], share: f64) -> String {
    const PLACES: usize = 6;
    let (shared, ascii) = (
        least
            .iter()
            .zip(greatest)
            .take_while(|(a, b)| a == b)
            .count(),
        Vec::from_iter(b' '..=b'~'),
    );
    let covers = |alphabet: &&[u8]| {
        [least, greatest].iter().all(|end| {
            end[shared..]
                .iter()
                .take(PLACES)
                .all(|byte| alphabet.contains(byte))
        })
    };
    let alphabet = [&b"0123456789"[..], b"0123456789abcdef"]
        .into_iter()
        .find(covers)
        .unwrap_or(&ascii);
    let digit = |end: &[u8], place| {
        end.get(shared + place).map_or(0, |byte| {
            alphabet
                .partition_point(|letter| letter < byte)
                .min(alphabet.len() - 1)
        })
    };
    let number = |end: &[u8]| {
        (0..PLACES).fold(0.0, |number, place| {
            number * alphabet.len() as f64 + digit(end, place) as f64
        })
    };
    let (mixed, base) = (
        (number(least) * (1.0 - share) + number(greatest) * share) as u64,
        alphabet.len() as u64,
    );
    let digits = (0..PLACES as u32)
        .rev()
        .map(|place| alphabet[(mixed / base.pow(place) % base) as usize]);
    String::from_utf8_lossy(
        &least[..shared]
            .iter()
            .copied()
            .chain(digits)
            .collect::<Vec<_>>(),
    )
    .into_owned()
}
