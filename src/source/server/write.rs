//! Writes of raw documents, one request at a time.

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use mongodb::Database;
use mongodb::error::ErrorKind as DriverKind;

use super::Server;
use super::collection::whole_number;
use super::failure::command_failure;
use crate::error::{Error, Result, refuse};
use crate::raw::{Kind, Value, write};
use crate::schema::Path;

/// A request holds about this much, or one larger document.
pub(crate) const REQUEST_BYTES: usize = 4 << 20;
/// Few enough that a reply can hold an error for each.
pub(crate) const REQUEST_DOCUMENTS: usize = 20_000;

/// A collection to write to. The server creates it if need be.
#[derive(Clone)]
pub(crate) struct Destination {
    database: Database,
    name: String,
    /// Further fields of every command.
    options: Document,
}

/// What the server did with one request.
#[derive(Default)]
pub(crate) struct Reply {
    pub written: u64,
    /// How many of those took the place of a document.
    pub replaced: u64,
    pub refusals: Vec<Refusal>,
}

pub(crate) struct Refusal {
    /// The document's place in its request.
    pub index: usize,
    code: i32,
    pub message: String,
}

/// Cuts documents into the runs that fit one request.
pub(crate) fn requests<'a, 'd>(
    mut documents: &'a [Value<'d>],
    most: usize,
) -> impl Iterator<Item = &'a [Value<'d>]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |document: &&Value<'_>| {
            bytes += document.bytes.len();
            bytes <= REQUEST_BYTES
        };
        documents.split_off(..documents.iter().take(most).take_while(fits).count().max(1))
    })
}

impl Server {
    pub async fn destination(
        &self,
        database: &str,
        name: &str,
        options: Document,
    ) -> Result<Destination> {
        let (database, mut defaults) = (self.client().await?.database(database), Document::new());
        if let Some(concern) = database.write_concern() {
            defaults.insert("writeConcern", bson::serialize_to_document(concern)?);
        }
        defaults.extend(options);
        Ok(Destination {
            database,
            name: name.to_owned(),
            options: defaults,
        })
    }
}

impl Destination {
    /// Inserts in order, up to the first refusal. The driver sends it again after an election, and it counts once.
    pub async fn insert_once(&self, documents: &[Value<'_>]) -> Result<Reply> {
        let raw = documents
            .iter()
            .map(|document| RawDocument::from_bytes(document.bytes))
            .collect::<Result<Vec<_>, _>>()?;
        let Err(error) = self
            .database
            .collection::<&RawDocument>(&self.name)
            .insert_many(raw)
            .await
        else {
            return Ok(Reply {
                written: documents.len() as u64,
                ..Reply::default()
            });
        };
        match &*error.kind {
            DriverKind::InsertMany(failure)
                if let Some([first, ..]) = failure.write_errors.as_deref() =>
            {
                let refusal = Refusal {
                    index: first.index,
                    code: first.code,
                    message: first.message.clone(),
                };
                Ok(Reply {
                    written: first.index as u64,
                    replaced: 0,
                    refusals: vec![refusal],
                })
            }
            _ => Err(error.into()),
        }
    }

    /// Inserts the very bytes that it is given.
    pub async fn insert(&self, documents: &[Value<'_>]) -> Result<Reply> {
        self.send("insert", "documents", documents, |document, out| {
            out.extend_from_slice(document.bytes);
            Ok(())
        })
        .await
    }

    /// Each document replaces the one that has the same values at `keys`, or else is inserted.
    pub async fn replace(&self, documents: &[Value<'_>], keys: &[Path]) -> Result<Reply> {
        let statement = |document: Value<'_>, out: &mut Vec<u8>| {
            if !can_replace(document) {
                refuse!("a field whose name starts with $ would be taken for an update operator");
            }
            let start = write::open(out);
            let filter = open_member(out, "q");
            for key in keys {
                // Under `$eq` a value that looks like an operator or a pattern stays a value.
                let equals = open_member(out, &key.to_string());
                write::element(out, b"$eq", key.value_in(document).unwrap_or(Value::NULL));
                write::close_document(out, equals);
            }
            write::close_document(out, filter);
            write::element(out, b"u", document);
            write::element(
                out,
                b"upsert",
                Value {
                    kind: Kind::Boolean,
                    bytes: &[1],
                },
            );
            write::close_document(out, start);
            Ok(())
        };
        self.send("update", "updates", documents, statement).await
    }

    pub async fn delete(&self, ids: Vec<Bson>) -> Result<Reply> {
        let statement = doc! { "q": { "_id": { "$in": ids } }, "limit": 0 }.to_vec()?;
        self.send(
            "delete",
            "deletes",
            &[Value::document(&statement)],
            |statement, out| {
                out.extend_from_slice(statement.bytes);
                Ok(())
            },
        )
        .await
    }

    async fn send(
        &self,
        verb: &str,
        list: &str,
        documents: &[Value<'_>],
        statement: impl Fn(Value<'_>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<Reply> {
        let mut command = doc! { verb: &self.name };
        command.extend(self.options.clone());
        let mut out = command.to_vec()?;
        out.pop();
        out.reserve(
            documents
                .iter()
                .map(|document| document.bytes.len() + 8)
                .sum(),
        );
        let tag = write::key(&mut out, list.as_bytes());
        write::set_kind(&mut out, tag, Kind::Array);
        let start = write::open(&mut out);
        for (index, document) in documents.iter().enumerate() {
            let tag = write::index_key(&mut out, index);
            write::set_kind(&mut out, tag, Kind::EmbeddedDocument);
            statement(*document, &mut out)?;
        }
        write::close_document(&mut out, start);
        write::close_document(&mut out, 0);

        let reply = self
            .database
            .run_raw_command(RawDocumentBuf::from_bytes(out)?)
            .await?;
        check_write_concern(&reply)?;
        let (written, inserted) = (
            reply.get("n").and_then(whole_number).unwrap_or(0),
            reply.get_array("upserted").map_or(0, Vec::len),
        );
        let replaced = if verb == "update" {
            written.saturating_sub(inserted as u64)
        } else {
            0
        };
        Ok(Reply {
            written,
            replaced,
            refusals: refusals(&reply),
        })
    }
}

pub(crate) fn refusals(reply: &Document) -> Vec<Refusal> {
    let refusal = |error: &Document| Refusal {
        index: error.get("index").and_then(whole_number).unwrap_or(0) as usize,
        code: error.get_i32("code").unwrap_or(0),
        message: error.get_str("errmsg").unwrap_or_default().to_owned(),
    };
    reply
        .get_array("writeErrors")
        .into_iter()
        .flatten()
        .filter_map(Bson::as_document)
        .map(refusal)
        .collect()
}

impl Refusal {
    /// Another document has a unique value of this one, or an `_id` that is equal and not the same, such as 1.0 for 1.
    pub fn is_duplicate(&self) -> bool {
        const DUPLICATE_KEY: i32 = 11000;
        const IMMUTABLE_FIELD: i32 = 66;
        matches!(self.code, DUPLICATE_KEY | IMMUTABLE_FIELD)
    }

    pub fn error(&self) -> Error {
        command_failure(self.code, &format!("error {}", self.code), &self.message)
    }
}

/// The driver leaves this in the reply of a bare command.
pub(super) fn check_write_concern(reply: &Document) -> Result<()> {
    let Ok(error) = reply.get_document("writeConcernError") else {
        return Ok(());
    };
    let text = |key| error.get_str(key).unwrap_or_default();
    Err(command_failure(
        error.get_i32("code").unwrap_or(0),
        text("codeName"),
        text("errmsg"),
    ))
}

/// A top-level name that starts with `$` can be inserted, but in a replacement it is an operator or an error.
pub(crate) fn can_replace(document: Value<'_>) -> bool {
    let Ok(mut elements) = document.elements() else {
        return true;
    };
    std::iter::from_fn(|| elements.next().ok()?).all(|(key, _)| !key.bytes.starts_with(b"$"))
}

fn open_member(out: &mut Vec<u8>, name: &str) -> usize {
    let tag = write::key(out, name.as_bytes());
    write::set_kind(out, tag, Kind::EmbeddedDocument);
    write::open(out)
}
