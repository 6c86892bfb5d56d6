//! Where a job's rows go.

use super::connection::Connection;
use super::node::{Node, Object};
use super::reader::Entry;
use super::{JobOptions, WriteMode, spellings};
use crate::error::{Error, Result};
use crate::files::write::{Format, WriteOptions};

const ODPS_TUNING: [&str; 17] = [
    "datasource",
    "project",
    "accessId",
    "accessKey",
    "securityToken",
    "accountType",
    "odpsServer",
    "tunnelServer",
    "compress",
    "isCompress",
    "consistencyCommit",
    "envType",
    "tableComment",
    "guid",
    "blockSizeInMB",
    "isSupportThreeModel",
    "tunnelQuota",
];
const HDFS_TUNING: [&str; 6] = [
    "haveKerberos",
    "kerberosKeytabFilePath",
    "kerberosPrincipal",
    "skipTrash",
    "createPath",
    "hdfsUsername",
];

/// A reader or writer, with its settings still to be read.
pub(super) struct Plugin<'a> {
    pub name: String,
    pub place: String,
    pub settings: Object<'a>,
}

pub(super) struct Writer {
    pub target: Target,
    /// The names and SQL types of the columns, where the writer gives them.
    pub names: Option<Vec<String>>,
    pub types: Option<Vec<String>>,
    /// With none, there must be no data yet.
    pub mode: Option<WriteMode>,
}

pub(super) enum Target {
    Print,
    Discard,
    Files {
        location: String,
        format: &'static str,
        options: Vec<(&'static str, String)>,
    },
    Table {
        name: String,
        partition: Vec<(String, String)>,
        empty_as_null: bool,
    },
    Collection {
        connection: Connection,
        entries: Vec<Entry>,
        options: Vec<(&'static str, String)>,
    },
}

impl Plugin<'_> {
    pub fn fault(&self, message: &str) -> Error {
        Error::invalid(format!("{}: {}: {message}", self.place, self.name))
    }
}

impl Writer {
    fn to(target: Target) -> Self {
        Self {
            target,
            names: None,
            types: None,
            mode: None,
        }
    }

    pub fn parquet(location: &str) -> Self {
        let location = if location.ends_with(".parquet") {
            location.to_owned()
        } else {
            folder(location)
        };
        Self::to(Target::Files {
            location,
            format: "PARQUET",
            options: Vec::new(),
        })
    }

    pub fn read(plugin: Plugin<'_>, options: &JobOptions) -> Result<Self> {
        match (plugin.name.trim_end_matches("writer"), &options.to) {
            ("odps", _) => odps(plugin.settings),
            (kind, Some(location)) => redirected(kind == "hdfs", plugin.settings, location),
            ("stream", None) => stream(plugin.settings),
            ("txtfile", None) => text_files(plugin.settings),
            ("hdfs", None) => hdfs(plugin.settings),
            ("mongodb", None) => collection(plugin.settings),
            _ => Err(plugin.fault(
                "this writer is not supported; give --to FOLDER to get its rows as Parquet",
            )),
        }
    }
}

/// Keeps what the writer says of its columns, and of what a second run does to files.
fn redirected(typed: bool, mut settings: Object<'_>, location: &str) -> Result<Writer> {
    let mut writer = Writer::parquet(location);
    if let Some(columns) = settings.take(&["column", "header"]).unwrap_or_default() {
        writer.names = names(&columns)?;
        writer.types = typed.then(|| types(&columns)).transpose()?;
    }
    if let Some(mode) = settings
        .take(&["writeMode"])?
        .filter(|mode| file_mode(mode).is_ok())
    {
        writer.mode = file_mode(&mode)?;
        if let (Target::Files { options, .. }, false) =
            (&mut writer.target, location.ends_with(".parquet"))
        {
            options.extend(file_prefix(&mut settings, &mode)?);
        }
    }
    Ok(writer)
}

fn names(columns: &Node<'_>) -> Result<Option<Vec<String>>> {
    let name = |column: &Node<'_>| {
        let name = if column.is_object() {
            column.object()?.require(&["name"])?.text()?
        } else {
            column.text()?
        };
        Ok(name.trim().trim_matches(['`', '"', '[', ']']).to_owned())
    };
    // Such a list is in an order of its own, and may leave columns out.
    if columns
        .list()?
        .iter()
        .any(|column| column.is_object() && column.object().is_ok_and(|column| column.has("index")))
    {
        return Ok(None);
    }
    Ok(Some(
        columns
            .list()?
            .iter()
            .map(name)
            .collect::<Result<Vec<_>>>()?,
    )
    .filter(|names| names != &["*"]))
}

fn types(columns: &Node<'_>) -> Result<Vec<String>> {
    let sql_type = |column: &Node<'_>| {
        let mut column = column.object()?;
        let hive = column.require(&["type"])?;
        let (precision, scale) = (
            column.read(&["precision"], Node::number::<u8>)?,
            column.read(&["scale"], Node::number::<u8>)?,
        );
        let mut name = hive.text()?;
        if name.trim().eq_ignore_ascii_case("decimal") {
            name = format!(
                "decimal({},{})",
                precision.unwrap_or(38),
                scale.unwrap_or(10)
            );
        }
        spellings::sql_type(&name).map_err(|error| error.at(&hive.place))
    };
    columns.list()?.iter().map(sql_type).collect()
}

fn file_mode(mode: &Node<'_>) -> Result<Option<WriteMode>> {
    let (overwrite, append) = (Some(WriteMode::Overwrite), Some(WriteMode::Append));
    mode.choice(&[
        ("truncate", overwrite),
        ("overwrite", overwrite),
        ("append", append),
        ("nonConflict", None),
    ])
}

fn folder(path: &str) -> String {
    format!("{}/", path.trim_end_matches('/'))
}

/// An option of `COPY`, checked here so that a fault is named by its place in the job.
fn option(
    key: &'static str,
    value: String,
    format: &str,
    node: &Node<'_>,
) -> Result<(&'static str, String)> {
    WriteOptions::new(Format::parse(format)?)
        .set(key, &value)
        .map_err(|error| error.at(&node.place))?;
    Ok((key, value))
}

fn check_encoding(settings: &mut Object<'_>) -> Result<()> {
    settings
        .read(&["encoding"], |name| {
            name.choice(&[("UTF-8", ()), ("UTF8", ())])
        })
        .map(drop)
}

/// Unless `strict`, quotes are used only where a line could not be split without them.
fn text_options(
    settings: &mut Object<'_>,
    delimiter: &str,
    null: &str,
    strict: bool,
) -> Result<Vec<(&'static str, String)>> {
    let given = settings.read(&["fieldDelimiter"], |node| {
        option("delimiter", node.text()?, "csv", node)
    })?;
    let (has_null, null_text) = (
        settings.has("nullFormat"),
        settings.read(&["nullFormat"], Node::text)?,
    );
    let mut options = vec![
        given.unwrap_or(("delimiter", delimiter.to_owned())),
        (
            "null_value",
            null_text.unwrap_or_else(|| if has_null { "" } else { null }.to_owned()),
        ),
        ("quoting", if strict { "csv" } else { "minimal" }.to_owned()),
    ];
    let format = |pattern: &Node<'_>| {
        spellings::strftime(&pattern.text()?).map_err(|error| error.at(&pattern.place))
    };
    options.extend(
        settings
            .read(&["dateFormat", "format"], format)?
            .map(|format| ("timestamp_format", format)),
    );
    settings.read(&["compress"], |codec| codec.choice(&[("none", ())]))?;
    Ok(options)
}

fn stream(mut settings: Object<'_>) -> Result<Writer> {
    let mut writer = Writer::to(if settings.read(&["print"], Node::flag)? == Some(false) {
        Target::Discard
    } else {
        Target::Print
    });
    if let Some(path) = settings.read(&["path"], Node::path)? {
        check_encoding(&mut settings)?;
        let mut options = text_options(&mut settings, "\t", "NULL", false)?;
        options.push(("header", "false".to_owned()));
        let location = folder(&path) + &settings.require(&["fileName"])?.text()?;
        options.push(("single_file", "true".to_owned()));
        (writer.target, writer.mode) = (
            Target::Files {
                location,
                format: "CSV",
                options,
            },
            Some(WriteMode::Overwrite),
        );
    }
    settings
        .finish(&[
            "encoding",
            "fieldDelimiter",
            "nullFormat",
            "recordNumBeforeSleep",
            "sleepTime",
            "column",
        ])
        .map(|()| writer)
}

/// Several jobs may share a folder, each with its own `fileName`. Only `overwrite` is about all of it.
fn file_prefix(
    settings: &mut Object<'_>,
    mode: &Node<'_>,
) -> Result<Option<(&'static str, String)>> {
    let prefix = settings.read(&["fileName"], |node| {
        option("file_prefix", node.path()?, "csv", node)
    })?;
    Ok(if mode.text()?.trim().eq_ignore_ascii_case("overwrite") {
        None
    } else {
        prefix
    })
}

/// Adds the place and the mode.
fn files(
    settings: &mut Object<'_>,
    root: &str,
    format: &'static str,
    mut options: Vec<(&'static str, String)>,
) -> Result<Writer> {
    check_encoding(settings)?;
    let (path, mode) = (
        settings.require(&["path"])?.path()?,
        settings.require(&["writeMode"])?,
    );
    options.extend(file_prefix(settings, &mode)?);
    let path = if root.is_empty() || path.contains("://") {
        path
    } else {
        folder(root) + path.trim_start_matches('/')
    };
    Ok(Writer {
        mode: file_mode(&mode)?,
        ..Writer::to(Target::Files {
            location: folder(&path),
            format,
            options,
        })
    })
}

fn text_files(mut settings: Object<'_>) -> Result<Writer> {
    let strict = settings.read(&["fileFormat"], |format| {
        format.choice(&[("text", false), ("csv", true)])
    })?;
    let mut options = text_options(&mut settings, ",", "\\N", strict.unwrap_or(false))?;
    let names = settings.read(&["header"], names)?.flatten();
    options.push(("header", names.is_some().to_string()));
    let writer = Writer {
        names,
        ..files(&mut settings, "", "CSV", options)?
    };
    settings
        .finish(&["column", "table", "extendedInsert", "batchSize", "suffix"])
        .map(|()| writer)
}

fn hdfs(mut settings: Object<'_>) -> Result<Writer> {
    let redirect = |error: Error| error.advise("Give --to FOLDER to get the rows as Parquet there");
    let root = settings.read(&["defaultFS"], |node| {
        let root = node.text()?;
        match root
            .trim()
            .split_once(':')
            .map_or("file", |(scheme, _)| scheme)
        {
            "file" => Ok(String::new()),
            "s3" | "s3a" | "gs" | "az" | "abfs" | "abfss" => Ok(root.trim().to_owned()),
            other => Err(redirect(node.fault(format!(
                "{other}:// is not supported; file, s3, s3a, gs and abfss are"
            )))),
        }
    })?;
    let endpoint = settings
        .section("hadoopConfig")?
        .take(&["fs.s3a.endpoint"])?;
    if let Some(endpoint) = endpoint
        .filter(|_| ["AWS_ENDPOINT_URL", "AWS_ENDPOINT"].map(std::env::var_os) == [None, None])
    {
        return Err(endpoint.fault(
            "a store is set up in the environment; set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        ));
    }
    let kinds = [
        ("parquet", None),
        ("par", None),
        ("text", Some(false)),
        ("csv", Some(true)),
    ];
    let (format, options) = match settings
        .require(&["fileType"])?
        .choice(&kinds)
        .map_err(redirect)?
    {
        Some(strict) => (
            "CSV",
            [
                text_options(&mut settings, ",", "\\N", strict)?,
                vec![("header", "false".to_owned())],
            ]
            .concat(),
        ),
        None => (
            "PARQUET",
            Vec::from_iter(settings.read(&["compress"], |node| {
                option("compression", node.text()?, "parquet", node)
            })?),
        ),
    };
    let mut writer = files(&mut settings, &root.unwrap_or_default(), format, options)?;
    if let Some(columns) = settings.take(&["column"])? {
        (writer.names, writer.types) = (names(&columns)?, Some(types(&columns)?));
    }
    settings
        .finish(&[&HDFS_TUNING[..], &["fieldDelimiter", "nullFormat"]].concat())
        .map(|()| writer)
}

fn odps(mut settings: Object<'_>) -> Result<Writer> {
    let table = settings.require(&["table"])?.text()?;
    // It is split before it is bound, so that a value stays one value.
    let partition = settings.read(&["partition"], |node| {
        let pair = |text: &str| {
            let (name, value) = text
                .split_once('=')
                .ok_or_else(|| node.fault("expected name=value, such as pt=${bizdate}"))?;
            let value = value.trim().trim_matches(['\'', '"']);
            if value.contains('*') {
                return Err(node.fault(format!(
                    "{value} is not one value; write ${{name}}, and give --param name=VALUE"
                )));
            }
            Ok((node.bind(name.trim())?, node.bind(value)?))
        };
        let parts = node
            .list()?
            .iter()
            .map(|part| part.template(true))
            .collect::<Result<Vec<_>>>()?
            .join(",");
        parts.split([',', '/']).map(pair).collect()
    })?;
    let target = Target::Table {
        name: table
            .trim()
            .rsplit('.')
            .next()
            .unwrap_or_default()
            .to_owned(),
        partition: partition.unwrap_or_default(),
        empty_as_null: settings
            .read(&["emptyAsNull"], Node::flag)?
            .unwrap_or(false),
    };
    let mode = if settings.read(&["truncate"], Node::flag)? == Some(true) {
        WriteMode::Overwrite
    } else {
        WriteMode::Append
    };
    let writer = Writer {
        names: settings.read(&["column"], names)?.flatten(),
        mode: Some(mode),
        ..Writer::to(target)
    };
    settings.finish(&ODPS_TUNING).map(|()| writer)
}

fn collection(mut settings: Object<'_>) -> Result<Writer> {
    let (connection, columns) = (
        Connection::read(&mut settings)?,
        settings.require(&["column"])?,
    );
    let mut entries = Entry::read_all(&columns)?;
    for entry in entries
        .iter_mut()
        .filter(|entry| entry.has_type(&["string"]) && entry.get("name") != Some("_id"))
    {
        entry.set("type", "text");
    }
    let upsert_key = |mode: &Node<'_>| {
        if mode.is_object() {
            let mut mode = mode.object()?;
            let replaces = mode
                .read(&["isReplace", "isUpsert"], Node::flag)?
                .unwrap_or(false);
            let key = replaces
                .then(|| mode.require(&["replaceKey", "upsertKey"])?.text())
                .transpose()?;
            return mode.finish(&["replaceKey", "upsertKey"]).map(|()| key);
        }
        let text = mode.text()?;
        match text
            .trim()
            .strip_suffix(')')
            .and_then(|call| call.split_once('('))
        {
            Some((verb, key)) if verb.trim().eq_ignore_ascii_case("update") => {
                Ok(Some(key.to_owned()))
            }
            _ => mode.choice(&[("insert", None), ("update(<key>)", None)]),
        }
    };
    let mut options = vec![("create", "true".to_owned())];
    options.extend(
        settings
            .read(&["writeMode", "upsertInfo"], upsert_key)?
            .flatten()
            .map(|key| ("upsert_key", key)),
    );
    let batch_size = settings
        .read(&["batchSize"], Node::number::<u32>)?
        .filter(|size| *size > 0);
    options.extend(batch_size.map(|size| ("batch_size", size.to_string())));
    settings.finish(&["envType"]).map(|()| {
        Writer::to(Target::Collection {
            connection,
            entries,
            options,
        })
    })
}
