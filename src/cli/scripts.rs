//! SQL from arguments, files and standard input.

use std::io::{IsTerminal, Read};
use std::path::Path;
use std::sync::Arc;

use super::arguments::{Script, SqlArguments};
use super::runner::{Runner, Stop};
use super::shell;
use crate::{Cluster, Session, Statement};

const MAX_FILE_BYTES: u64 = 64 << 20;

pub(super) async fn run(
    arguments: SqlArguments,
    cluster: Option<Arc<dyn Cluster>>,
) -> Result<(), Stop> {
    let (builder, mut scripts) = (
        arguments.settings.session(arguments.main_source.as_ref()),
        arguments.scripts.0,
    );
    let mut runner = Runner::new(
        arguments.settings.format,
        arguments.settings.summary.as_deref(),
    )?;
    if scripts.is_empty() && !std::io::stdin().is_terminal() {
        scripts.push(Script::File("-".into()));
    }
    let outcome = async {
        let session = Arc::new(
            cluster
                .into_iter()
                .fold(builder, |builder, cluster| builder.cluster(cluster))
                .build()
                .await?,
        );
        let outcome = match parse(&session, &scripts) {
            _ if scripts.is_empty() => shell::run(&session, &mut runner).await,
            Ok(statements) => runner.run_all(&session, &statements).await,
            Err(stop) => Err(stop),
        };
        session.close().await;
        outcome
    };
    let outcome = outcome.await;
    runner.finish(outcome)
}

/// Every script is parsed before any statement runs, so that a typo at the end does not leave the work half done.
pub(super) fn parse(session: &Session, scripts: &[Script]) -> Result<Vec<Statement>, Stop> {
    let mut statements = Vec::new();
    for script in scripts {
        let (file, text) = match script {
            Script::Text(text) => (None, text.clone()),
            Script::File(path) => (Some(name_of(path)), read(path)?),
        };
        for mut statement in session
            .parse(&text)
            .map_err(|error| Stop::from(error).at(file.as_deref()))?
        {
            statement.file = file.clone();
            statements.push(statement);
        }
    }
    Ok(statements)
}

pub(super) fn name_of(path: &Path) -> String {
    if path.as_os_str() == "-" {
        "standard input".to_owned()
    } else {
        path.display().to_string()
    }
}

pub(super) fn read(path: &Path) -> Result<String, Stop> {
    let read = || {
        let input: Box<dyn Read> = if path.as_os_str() == "-" {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(path)?)
        };
        let mut bytes = Vec::new();
        if input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            return Err(std::io::Error::other("a script may have up to 64 MiB"));
        }
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into_owned()),
            _ => Err(std::io::Error::other(
                "this is not UTF-8 text; save it as UTF-8",
            )),
        }
    };
    read().map_err(|cause| Stop::Failed(format!("{}: {cause}", name_of(path))))
}
