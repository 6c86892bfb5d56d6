//! The Hive layout: `name=value` folders, and which files in them are data.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};
use percent_encoding::percent_decode_str;

use crate::error::{Error, Result, excerpt, refuse};
use crate::files::Location;

pub(crate) const PARQUET_MAGIC: [u8; 4] = *b"PAR1";
const NULL_MARKER: &str = "__HIVE_DEFAULT_PARTITION__";
/// The usual limit of a file system.
const MAX_NAME_BYTES: usize = 255;
const MAX_LISTINGS: usize = 20;

/// The folder of a partition within its table, such as `pt=20230202/region=eu`.
pub(crate) fn partition_name<'a>(
    values: impl IntoIterator<Item = (&'a FieldRef, &'a ScalarValue)>,
) -> Result<String> {
    let folders = values.into_iter().map(|(field, value)| {
        let name = field.name();
        if field.data_type().is_nested() || matches!(field.data_type(), DataType::Binary | DataType::LargeBinary | DataType::BinaryView) {
            refuse!("{name} cannot be a partition column, since its values have no text; cast it to STRING");
        }
        if name.is_empty() || is_hidden(name) || escape(name) != *name {
            refuse!("{name} cannot be a partition column: readers pass over a folder that starts with _ or . and misread punctuation; rename it with AS");
        }
        let text = match value.cast_to(&DataType::Utf8)?.try_as_str().flatten() {
            None => NULL_MARKER.to_owned(),
            Some(NULL_MARKER) => refuse!("the partition value {NULL_MARKER} of {name} would be read back as NULL; replace it in the query"),
            // DuckDB takes this word for NULL, unless it is escaped.
            Some(word) if word.eq_ignore_ascii_case("null") => format!("%{:02X}{}", word.as_bytes()[0], &word[1..]),
            Some(text) => escape(text),
        };
        if name.len() + 1 + text.len() > MAX_NAME_BYTES {
            refuse!("the partition value {} of {name} makes a folder name of more than {MAX_NAME_BYTES} bytes; shorten it in the query", excerpt(&text, 40));
        }
        Ok(format!("{name}={text}"))
    });
    Ok(folders.collect::<Result<Vec<_>>>()?.join("/"))
}

/// Escapes what Hive does, and what Windows forbids in a name.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^<>|".contains(character) {
            write!(escaped, "%{:02X}", character as u8).ok();
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// A table's folder.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub root: Location,
    pub extension: &'static str,
    pub prefix: Option<String>,
    pub partitioned_by: Vec<FieldRef>,
}

/// `None` where only the content can tell: Hive writes Parquet with no extension.
pub(crate) fn is_data_name(name: &str, extension: &str) -> Option<bool> {
    match name.rsplit_once('.') {
        _ if is_hidden(name) => Some(false),
        Some((_, own)) => {
            Some(own.eq_ignore_ascii_case(extension) || extension == "parquet" && own == "parq")
        }
        None => (extension != "parquet").then_some(false),
    }
}

/// The data files at any depth below `folder`.
pub(crate) async fn data_files(folder: &Location, extension: &str) -> Result<Vec<ObjectMeta>> {
    let (mut listing, mut files) = (folder.store.list(Some(&folder.path)), Vec::new());
    while let Some(object) = listing.try_next().await? {
        // Spark and Hive do read a partition folder whose column starts with an underscore.
        let hidden = folder
            .relative(&object.location)
            .split('/')
            .any(|name| is_hidden(name) && !name.contains('='));
        let is_data = match is_data_name(object.location.filename().unwrap_or_default(), extension)
        {
            _ if hidden => false,
            Some(is_data) => is_data,
            None => {
                object.size >= 12
                    && folder.store.get_range(&object.location, 0..4).await? == PARQUET_MAGIC[..]
            }
        };
        files.extend(is_data.then_some(object));
    }
    files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
    Ok(files)
}

/// The data files in `folder` itself whose names start with `prefix`. Other tools give theirs no extension, or `.txt`.
pub(crate) async fn prefixed_files(
    folder: &Location,
    prefix: &str,
    extension: &str,
) -> Result<Vec<ObjectMeta>> {
    let mut files = folder
        .store
        .list_with_delimiter(Some(&folder.path))
        .await?
        .objects;
    files.retain(|file| {
        let rest = file
            .location
            .filename()
            .and_then(|name| name.strip_prefix(prefix));
        rest.is_some_and(|rest| {
            rest.rsplit_once('.')
                .is_none_or(|(_, own)| own == extension || own == "txt" && extension == "csv")
        })
    });
    files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
    Ok(files)
}

/// A local folder that is exchanged during a listing may seem empty, so this lists until two listings agree.
pub(crate) async fn steady_data_files(
    folder: &Location,
    extension: &str,
) -> Result<Vec<ObjectMeta>> {
    let mut files = data_files(folder, extension).await;
    for _ in 0..if folder.local.is_some() {
        MAX_LISTINGS
    } else {
        0
    } {
        match (files, data_files(folder, extension).await) {
            (Ok(first), Ok(second)) if first == second => return Ok(second),
            (_, second) => files = second,
        }
    }
    files
}

impl Folder {
    /// The folder of a data file within the table.
    pub fn partition_of<'a>(&self, file: &'a ObjectMeta) -> &'a str {
        self.root
            .relative(&file.location)
            .rsplit_once('/')
            .map_or("", |(folder, _)| folder)
    }

    /// A file in the wrong place is an error: passing over it would lose its rows, or let them outlive an overwrite.
    pub fn values_of(&self, file: &ObjectMeta) -> Result<Vec<ScalarValue>> {
        let folders: Vec<_> = self
            .partition_of(file)
            .split_terminator('/')
            .map(|folder| folder.split_once('=').unwrap_or_default())
            .collect();
        let place = || {
            format!(
                "{}/{}",
                self.root.to_string().trim_end_matches('/'),
                self.root.relative(&file.location)
            )
        };
        if !folders
            .iter()
            .map(|(name, _)| *name)
            .eq(self.partitioned_by.iter().map(|field| field.name()))
        {
            let layout: String = self
                .partitioned_by
                .iter()
                .map(|field| format!("{}=.../", field.name()))
                .collect();
            refuse!(
                "{} does not fit the layout {layout}*.{}; correct PARTITIONED BY, or use another folder",
                place(),
                self.extension
            );
        }
        let values =
            folders
                .iter()
                .zip(&self.partitioned_by)
                .map(|((_, text), field)| match *text {
                    NULL_MARKER => ScalarValue::try_new_null(field.data_type()),
                    _ => ScalarValue::try_from_string(
                        percent_decode_str(text)
                            .decode_utf8()
                            .unwrap_or((*text).into())
                            .into_owned(),
                        field.data_type(),
                    ),
                });
        values
            .collect::<Result<_, _>>()
            .map_err(|cause| Error::from(cause).at(place()))
    }

    pub async fn existing(&self) -> Result<Existing> {
        let mut partitions = BTreeMap::<String, Partition>::new();
        let files = match &self.prefix {
            Some(prefix) => prefixed_files(&self.root, prefix, self.extension).await?,
            None => steady_data_files(&self.root, self.extension).await?,
        };
        for files in files.chunk_by(|a, b| self.partition_of(a) == self.partition_of(b)) {
            let name = partition_name(self.partitioned_by.iter().zip(&self.values_of(&files[0])?))?;
            let partition = partitions.entry(name).or_default();
            partition
                .spellings
                .push(self.partition_of(&files[0]).to_owned());
            partition.files.extend_from_slice(files);
        }
        Ok(Existing(partitions))
    }
}

/// The data files of each partition, by the name that we would give it.
pub(crate) struct Existing(BTreeMap<String, Partition>);

#[derive(Default)]
struct Partition {
    /// Another tool may have written `month=02` for our `month=2`, or escaped more.
    spellings: Vec<String>,
    files: Vec<ObjectMeta>,
}

impl Existing {
    pub async fn of_file(file: &Location) -> Result<Self> {
        match file.store.head(&file.path).await {
            Ok(meta) => Ok(Self(
                [(
                    String::new(),
                    Partition {
                        spellings: vec![String::new()],
                        files: vec![meta],
                    },
                )]
                .into(),
            )),
            Err(object_store::Error::NotFound { .. }) => Ok(Self(BTreeMap::new())),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn files_of(&self, partition: &str) -> &[ObjectMeta] {
        self.0
            .get(partition)
            .map_or(&[], |partition| &partition.files)
    }

    pub fn files_except(&self, partitions: &HashSet<&str>) -> Vec<ObjectMeta> {
        self.0
            .iter()
            .filter(|(name, _)| !partitions.contains(name.as_str()))
            .flat_map(|(_, partition)| partition.files.iter().cloned())
            .collect()
    }

    /// The folder that the partition already has, so that one value never gets two.
    pub fn spelling_of(&self, partition: &str) -> Result<String> {
        match self
            .0
            .get(partition)
            .map_or(&[][..], |existing| &existing.spellings)
        {
            [] => Ok(partition.to_owned()),
            [only] => Ok(only.clone()),
            several => {
                refuse!(
                    "the folders {} stand for the same partition; move their files into one",
                    several.join(" and ")
                )
            }
        }
    }
}
