//! Where a job's collection is.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::node::Node;
use super::object::Object;
use crate::error::Result;
use crate::source::server::Server;

/// The characters that are escaped in the parts of a URI.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// The driver splits an option's list at `:` and `,`, and not at their escapes.
const RESERVED_IN_OPTIONS: &AsciiSet = &RESERVED.remove(b':').remove(b',');

/// A collection that a job reads or writes.
pub(super) struct Connection {
    pub address: Address,
    /// The database, if the job names one beside the address and not in it.
    pub database: Option<String>,
    pub collection: String,
}

/// How a job names its server.
pub(super) enum Address {
    /// A connection string, which may hold a password.
    Uri(String),
    /// A DataWorks connection, and the place in the job that names it.
    Datasource { name: String, place: String },
}

/// An option of a connection string.
pub(super) struct UriOption {
    pub key: String,
    pub value: String,
}

impl Connection {
    /// Takes the keys of Addax, DataX and DataWorks from `settings`.
    pub fn read(settings: &mut Object<'_>) -> Result<Self> {
        settings.flatten("connection")?;
        let collection = settings.require(&["collection", "collectionName"])?;
        let collection = collection.text()?;
        if let Some(name) = settings.take(&["datasource"])? {
            let address = Address::Datasource {
                name: name.text()?,
                place: name.place,
            };
            return Ok(Self {
                address,
                database: settings.read(&["database", "dbName"], Node::text)?,
                collection,
            });
        }
        let address = settings.require(&["address"])?;
        let hosts = address.read_each(Node::text)?.join(",");
        let mut options = Vec::new();
        if let Some(value) = settings.read(&["authDb"], Node::text)? {
            let key = "authSource".to_owned();
            options.push(UriOption { key, value });
        }
        Self::at(&address, &hosts, collection, settings, options)
    }

    /// The collection on `hosts`, with the database and the login that `settings` give.
    ///
    /// `address` is the setting that the hosts came from, which an error names.
    pub fn at(
        address: &Node<'_>,
        hosts: &str,
        collection: String,
        settings: &mut Object<'_>,
        mut options: Vec<UriOption>,
    ) -> Result<Self> {
        let hosts = hosts.replace(char::is_whitespace, "");
        let is_allowed = |c: char| c.is_alphanumeric() || ".-_:,[]".contains(c);
        if !hosts.chars().all(is_allowed) {
            return Err(address.fault("expected host:port, with no scheme, login or options"));
        }
        let database = encoded(&settings.require(&["database", "dbName"])?.text()?);
        let login = read_login(settings)?;
        if login.is_empty() {
            options.retain(|option| option.key != "authSource");
        }
        // This tunes the Java driver, and ours refuses it.
        options.retain(|option| !option.key.eq_ignore_ascii_case("waitQueueMultiple"));
        let query = query_string(&options);
        let uri = format!("mongodb://{login}{hosts}/{database}{query}");

        // Several settings make up the URI, so a fault is put at the object that holds them.
        let (parent, _) = address.place.rsplit_once('.').unwrap_or_default();
        Server::from_uri(&uri).map_err(|error| error.at(parent))?;
        Ok(Self {
            address: Address::Uri(uri),
            database: None,
            collection,
        })
    }
}

/// The part of a URI before the hosts, with its `@`. It is empty if there is no user.
fn read_login(settings: &mut Object<'_>) -> Result<String> {
    let user = settings.read(&["username", "user"], Node::text)?;
    let password = settings.read(&["password", "userPassword"], Node::password)?;
    let user = encoded(&user.unwrap_or_default());
    if user.is_empty() {
        return Ok(String::new());
    }
    Ok(match password {
        Some(password) => format!("{user}:{}@", encoded(&password)),
        None => format!("{user}@"),
    })
}

/// The part of a URI from its `?` on. It is empty if there are no options.
fn query_string(options: &[UriOption]) -> String {
    let mut query = String::new();
    for option in options {
        let separator = if query.is_empty() { '?' } else { '&' };
        let value = utf8_percent_encode(&option.value, RESERVED_IN_OPTIONS);
        query += &format!("{separator}{}={value}", encoded(&option.key));
    }
    query
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
