//! The driver's errors, sorted by what the user can do about them.

use std::time::Duration;

use mongodb::error::{Error as DriverError, ErrorKind as DriverKind};

use crate::error::{Curable, Error, ErrorKind, Result};

const UNAUTHORIZED: i32 = 13;
const SNAPSHOT_TOO_OLD: i32 = 239;
/// ChangeStreamFatalError and ChangeStreamHistoryLost.
const HISTORY_LOST: [i32; 2] = [280, 286];
/// NamespaceNotFound, CappedPositionLost, QueryPlanKilled, SnapshotUnavailable and CollectionUUIDMismatch.
const COLLECTION_CHANGED: [i32; 5] = [26, 136, 175, 246, 361];
/// Attempts in a row that deliver nothing.
pub(super) const MAX_ATTEMPTS: u32 = 6;

/// The codes after which a read may be tried again. Two are left out on purpose: Interrupted, which is a DBA's
/// `killOp`, and QueryPlanKilled, which means that the collection or index was dropped.
const TRANSIENT: [(i32, &str); 17] = [
    (6, "HostUnreachable"),
    (7, "HostNotFound"),
    (43, "CursorNotFound"),
    (64, "WriteConcernTimeout"),
    (89, "NetworkTimeout"),
    (91, "ShutdownInProgress"),
    (133, "FailedToSatisfyReadPreference"),
    (134, "ReadConcernMajorityNotAvailableYet"),
    (189, "PrimarySteppedDown"),
    (237, "CursorKilled"),
    (262, "ExceededTimeLimit"),
    (9001, "SocketException"),
    (10107, "NotWritablePrimary"),
    (11600, "InterruptedAtShutdown"),
    (11602, "InterruptedDueToReplStateChange"),
    (13435, "NotPrimaryNoSecondaryOk"),
    (13436, "NotPrimaryOrSecondary"),
];

pub(super) fn is_unauthorized(error: &DriverError) -> bool {
    matches!(&*error.kind, DriverKind::Command(command) if command.code == UNAUTHORIZED)
}

pub(super) fn command_failure(code: i32, name: &str, message: &str) -> Error {
    let transient = TRANSIENT.iter().any(|(transient, _)| *transient == code);
    let kind = if transient {
        ErrorKind::Interrupted
    } else {
        ErrorKind::Server
    };
    let error = Error::new(kind, format!("the server says {name}: {message}"));
    match code {
        UNAUTHORIZED if ["insert:", "update:", "delete:", "create:"].iter().any(|verb| message.contains(verb)) => {
            error.advise("Log in as a user with the readWrite role on the database")
        }
        UNAUTHORIZED => error.advise("Log in as a user with the read role on the database"),
        SNAPSHOT_TOO_OLD => error.advise(
            "Raise the server's minSnapshotHistoryWindowInSeconds above the scan's duration, or read without snapshot",
        ),
        _ if HISTORY_LOST.contains(&code) => error.curable(Curable::HistoryLost),
        _ if COLLECTION_CHANGED.contains(&code) => error.curable(Curable::CollectionChanged),
        _ => error,
    }
}

pub(super) fn pause_after(failures: u32) -> tokio::time::Sleep {
    tokio::time::sleep(Duration::from_millis(25 << failures))
}

/// For a request that can be repeated without harm.
pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(
    request: impl Fn() -> F,
) -> Result<T> {
    for failures in 1..MAX_ATTEMPTS {
        match request().await {
            Err(error) if error.is_transient() => pause_after(failures).await,
            outcome => return outcome,
        }
    }
    request().await
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        let connection = |message: String| Self::new(ErrorKind::Connection, message);
        match &*error.kind {
            DriverKind::Command(command) => {
                command_failure(command.code, &command.code_name, &command.message)
            }
            DriverKind::Authentication { message, .. } => {
                connection(format!("the login was refused: {message}"))
                    .advise("Check the user, the password and authSource")
            }
            DriverKind::DnsResolve { message, .. } => {
                connection(format!("the DNS lookup failed: {message}"))
            }
            DriverKind::InvalidTlsConfig { message, .. } => {
                connection(format!("the TLS settings cannot be used: {message}"))
            }
            DriverKind::ServerSelection { message, .. } => connection(unreachable(message)),
            lost @ (DriverKind::Io(_) | DriverKind::ConnectionPoolCleared { .. }) => Self::new(
                ErrorKind::Interrupted,
                format!("the connection was lost: {lost}"),
            ),
            other => Self::new(ErrorKind::Server, other),
        }
    }
}

/// The driver gives the cause only as text, inside its description of the topology.
fn unreachable(topology: &str) -> String {
    let cause = topology
        .split("Error: Kind: ")
        .nth(1)
        .and_then(|rest| rest.split(", labels:").next());
    let Some(cause) = cause else {
        return match topology.contains("Type: Unknown") {
            true => {
                "no server answered in time. A firewall or an IP access list may be blocking this address".to_owned()
            }
            false => format!("no server suits the read preference or replica set name. {topology}"),
        };
    };
    let says = |words: &[&str]| words.iter().any(|word| cause.to_lowercase().contains(word));
    let advice = if says(&["lookup", "resolve", "name or service"]) {
        "The DNS lookup failed; check the host name"
    } else if says(&["certificate", "tls", "handshake", "alert"]) {
        "The TLS handshake failed; check tls, tlsCAFile and tlsCertificateKeyFile, and on Atlas the IP access list"
    } else if says(&["refused"]) {
        "Nothing listens there; check the host and port"
    } else if says(&["timed out", "unreachable"]) {
        "A firewall or an IP access list may be blocking this address"
    } else {
        "The server closed the connection; it may require TLS (tls=true) or a client certificate"
    };
    format!("cannot reach the server ({cause}). {advice}")
}
