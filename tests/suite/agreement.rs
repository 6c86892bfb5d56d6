//! Random queries give the rows that DuckDB gives, or are refused.

use std::process::Command;

use crate::fixture::{Finished, Fixture};

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn random_queries_agree_with_duckdb() {
    let fixture = Fixture::with([]).await;
    let mut command = Command::new("python");
    command
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/suite/agreement.py"
        ))
        .args([env!("CARGO_BIN_EXE_dfmongo"), fixture.uri.as_str()]);
    let finished = Finished::from(command.output().unwrap());
    println!("{}", finished.stdout);
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
}
