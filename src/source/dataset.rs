//! The two sources of raw batches, behind one face.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::compute::prefetch;
use crate::error::Result;
use crate::files::Location;
use crate::raw::Batch;
use crate::schema::infer::Profile;
use crate::source::dump::Dump;
use crate::source::server::{Collection, Find, Reading, Server};
use crate::statement::Progress;

/// Enough to weigh the fields and to notice a name in the wrong case.
const GLANCE_DOCUMENTS: u64 = 100;

#[derive(Clone, Debug)]
pub(crate) enum Dataset {
    Server {
        server: Server,
        database: String,
        collection: String,
        reading: Arc<Reading>,
    },
    Dump(Location),
}

/// A source that exists now. Every statement opens its sources again, so that one that has gone is an error.
#[derive(Clone)]
pub(crate) enum OpenDataset {
    Collections(Vec<Collection>),
    Dump(Box<Dump>),
}

impl Dataset {
    pub async fn open(&self) -> Result<OpenDataset> {
        match self {
            Self::Dump(location) => Dump::open(location.clone())
                .await
                .map(|dump| OpenDataset::Dump(dump.into())),
            Self::Server {
                server,
                database,
                collection,
                reading,
            } => server
                .collections(database, collection, reading)
                .await
                .map(OpenDataset::Collections),
        }
    }
}

impl std::fmt::Display for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Server {
                database,
                collection,
                ..
            } => write!(f, "{database}.{collection}"),
            Self::Dump(location) => location.fmt(f),
        }
    }
}

impl OpenDataset {
    /// None for a dump.
    pub fn collections(&self) -> &[Collection] {
        match self {
            Self::Collections(collections) => collections,
            Self::Dump(_) => &[],
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::Collections(collections) => {
                collections.iter().map(|collection| collection.bytes).sum()
            }
            Self::Dump(dump) => Some(dump.bytes()),
        }
    }

    pub fn documents(&self, profile: &Profile) -> Option<u64> {
        match self {
            Self::Collections(collections) => collections
                .iter()
                .map(|collection| collection.documents)
                .sum(),
            Self::Dump(dump) => dump
                .bytes()
                .checked_div(profile.bytes.checked_div(profile.present)?),
        }
    }

    /// The first few documents.
    pub async fn glance(&self) -> Result<Profile> {
        let batches = match self {
            Self::Dump(dump) => dump.head(1).await?.0,
            Self::Collections(collections) => match collections.first() {
                Some(collection) => collection.without_query().head(GLANCE_DOCUMENTS).await?.0,
                None => Vec::new(),
            },
        };
        profile_of(&batches)
    }

    /// A query that matches nothing tonight must not cost the table its columns, so those come from the other documents.
    async fn or_unfiltered(&self, profile: Profile) -> Result<Profile> {
        let filtered = self
            .collections()
            .iter()
            .filter(|collection| !collection.reading.query.is_empty());
        let unfiltered: Vec<_> = filtered.map(Collection::without_query).collect();
        if profile.present > 0 || unfiltered.is_empty() {
            Ok(profile)
        } else {
            Ok(Self::Collections(unfiltered).sample_matches().await?.0)
        }
    }

    /// Documents from all over the source, and whether they are all that it has.
    pub async fn sample(&self) -> Result<(Profile, bool)> {
        let (profile, whole) = self.sample_matches().await?;
        Ok((self.or_unfiltered(profile).await?, whole))
    }

    async fn sample_matches(&self) -> Result<(Profile, bool)> {
        let collections = match self {
            Self::Dump(dump) => {
                return dump
                    .sample()
                    .await
                    .and_then(|(batches, whole)| Ok((profile_of(&batches)?, whole)));
            }
            Self::Collections(collections) => collections,
        };
        let (mut profile, mut all_whole) = (Profile::default(), true);
        for collection in collections {
            let (batches, whole) = collection.sample().await?;
            batches.iter().try_for_each(|batch| profile.add(batch))?;
            all_whole &= whole;
        }
        Ok((profile, all_whole))
    }

    /// Every document, read in one order so that the columns always come in one order. `None` past `most_bytes`.
    pub async fn census(&self, most_bytes: u64, progress: &Progress) -> Result<Option<Profile>> {
        if self.bytes().is_some_and(|bytes| bytes > most_bytes)
            && self
                .collections()
                .iter()
                .all(|collection| collection.reading.query.is_empty())
        {
            return Ok(None);
        }
        let batches: BoxStream<_> = match self {
            Self::Dump(dump) => dump.read()?,
            Self::Collections(collections) => stream::iter(collections.clone())
                .flat_map(|collection| collection.read(Find::default()))
                .boxed(),
        };
        progress.expect_documents(self.documents(&Profile::default()));
        let (mut batches, mut profile) = (prefetch(batches), Profile::default());
        while let Some(batch) = batches.try_next().await? {
            let before = profile.present;
            profile.add(&batch)?;
            progress.update(|report| {
                report.documents_read += profile.present - before;
                report.bytes_read += batch.size() as u64;
            });
            if profile.bytes > most_bytes {
                return Ok(None);
            }
        }
        self.or_unfiltered(profile).await.map(Some)
    }
}

fn profile_of(batches: &[Batch]) -> Result<Profile> {
    let mut profile = Profile::default();
    batches.iter().try_for_each(|batch| profile.add(batch))?;
    Ok(profile)
}
