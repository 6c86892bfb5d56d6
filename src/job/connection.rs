//! Where a job's collection is.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::node::{Node, Object};
use crate::error::Result;
use crate::source::server::Server;

pub(super) struct Connection {
    pub address: Address,
    pub database: Option<String>,
    pub collection: String,
}

pub(super) enum Address {
    Uri(String),
    /// A DataWorks connection, and the place in the job that names it.
    Datasource {
        name: String,
        place: String,
    },
}

fn encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Connection {
    /// Takes the keys of Addax, DataX and DataWorks.
    pub fn read(settings: &mut Object<'_>) -> Result<Self> {
        settings.flatten("connection")?;
        let collection = settings
            .require(&["collection", "collectionName"])?
            .text()?;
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
        let hosts = address
            .list()?
            .iter()
            .map(Node::text)
            .collect::<Result<Vec<_>>>()?
            .join(",");
        let options = settings
            .read(&["authDb"], Node::text)?
            .map(|database| ("authSource".to_owned(), database));
        Self::at(
            &address,
            &hosts,
            collection,
            settings,
            options.into_iter().collect(),
        )
    }

    /// Takes the database and the login from `settings`.
    pub fn at(
        address: &Node<'_>,
        hosts: &str,
        collection: String,
        settings: &mut Object<'_>,
        mut options: Vec<(String, String)>,
    ) -> Result<Self> {
        let hosts = hosts.replace(char::is_whitespace, "");
        if !hosts
            .chars()
            .all(|c| c.is_alphanumeric() || ".-_:,[]".contains(c))
        {
            return Err(address.fault("expected host:port, with no scheme, login or options"));
        }
        let database = settings.require(&["database", "dbName"])?.text()?;
        let user = settings
            .read(&["username", "user"], Node::text)?
            .filter(|user| !user.is_empty());
        let password = settings.read(&["password", "userPassword"], Node::password)?;
        let login = match (user, password) {
            (Some(user), Some(password)) => format!("{}:{}@", encoded(&user), encoded(&password)),
            (Some(user), None) => format!("{}@", encoded(&user)),
            (None, _) => {
                options.retain(|(key, _)| key != "authSource");
                String::new()
            }
        };
        // Tuning of the Java driver, which ours refuses.
        options.retain(|(key, _)| !key.eq_ignore_ascii_case("waitQueueMultiple"));
        // The driver splits a list at these, and not at their escapes.
        let option = |(key, value): &(String, String)| {
            format!(
                "{}={}",
                encoded(key),
                encoded(value).replace("%3A", ":").replace("%2C", ",")
            )
        };
        let options = options.iter().map(option).collect::<Vec<_>>().join("&");
        let uri = format!(
            "mongodb://{login}{hosts}/{}{}{options}",
            encoded(&database),
            if options.is_empty() { "" } else { "?" }
        );
        Server::from_uri(&uri).map_err(|error| {
            error.at(address
                .place
                .rsplit_once('.')
                .map_or("", |(parent, _)| parent))
        })?;
        Ok(Self {
            address: Address::Uri(uri),
            database: None,
            collection,
        })
    }
}
