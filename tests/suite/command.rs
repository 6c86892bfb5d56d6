use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use datafusion_mongodb::bson::doc;
use datafusion_mongodb::datafusion::arrow::ipc::reader::StreamReader;

use crate::fixture::{Finished, Fixture, lines, server_port, table};
use crate::{assert_has, docs};

#[tokio::test]
async fn the_five_formats() {
    let fixture = Fixture::with([
        doc! { "_id": 1, "s": "a,\"b\"\u{1b}", "f": f64::NAN, "l": [1] },
        doc! { "_id": 2, "s": "" },
    ])
    .await;
    let print = |format| {
        fixture
            .command(&["--format", format, "-c", "SELECT s, f, l FROM c"])
            .output()
            .unwrap()
            .stdout
    };
    let text = |format| String::from_utf8(print(format)).unwrap();
    let objects = [
        r#"{"s":"a,\"b\"\u001b","f":"NaN","l":[1]}"#,
        r#"{"s":"","f":null,"l":null}"#,
    ];
    assert_eq!(
        text("csv"),
        "s,f,l\n\"a,\"\"b\"\"\u{1b}\",NaN,[1]\n\"\",,\n"
    );
    assert_eq!(text("ndjson"), objects.join("\n") + "\n");
    assert_eq!(text("json"), format!("[\n{}\n]\n", objects.join(",\n")));
    assert_has!(text("table"), r#"| a,"b"\u{1b} |  NaN | [1]  |"#);
    let batches: Vec<_> = StreamReader::try_new(&print("arrow")[..], None)
        .unwrap()
        .map(Result::unwrap)
        .collect();
    assert_eq!(lines(&batches)[1], "|NULL|NULL");
    assert_eq!(
        fixture
            .dfmongo(&["--format", "json", "-c", "SELECT 1 WHERE false"])
            .stdout,
        "[\n]\n"
    );
}

#[tokio::test]
async fn scripts_run_in_order_and_stop_at_the_first_failure() {
    let fixture = Fixture::with(docs!("n": 1, "x")).await;
    fixture.write(
        "job.sql",
        format!(
            "\u{feff}-- a comment; with ${{unbound}}\r\n{}\r\nselect sum(n) from t;\r\n\
             SELECT 1/0;\r\n",
            table("(n INT)", &[("on_error", "null")])
        ),
    );
    let finished = fixture.dfmongo(&[
        "--format",
        "csv",
        "--summary",
        "run.json",
        "-c",
        "SELECT 0 AS first",
        "-f",
        "job.sql",
        "-c",
        "SELECT 'never'",
    ]);
    assert_eq!(
        (finished.code, finished.stdout.as_str()),
        (Some(1), "first\n0\nsum(t.n)\n1\n")
    );
    assert_has!(
        finished.stderr,
        "1 value that did not fit read as NULL",
        "error: job.sql, line 4: "
    );
    let summary: serde_json::Value =
        serde_json::from_slice(&std::fs::read(fixture.path("run.json")).unwrap()).unwrap();
    let statements = summary["statements"].as_array().unwrap();
    assert_eq!(
        statements
            .iter()
            .map(|statement| statement["ok"] == true)
            .collect::<Vec<_>>(),
        [true, true, true, false]
    );
    assert_eq!(
        [
            &summary["version"],
            &statements[2]["values_nulled"],
            &statements[2]["documents_read"]
        ],
        [1, 1, 2]
    );

    let typo = fixture.dfmongo(&["-c", "COPY c TO 'out.parquet'", "-c", "SELEC 1"]);
    assert!(typo.code == Some(1) && !fixture.path("out.parquet").exists());

    let mut child = fixture
        .command(&["--format", "csv"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(b"SELECT count(*) AS n FROM c")
        .unwrap();
    assert_eq!(
        Finished::from(child.wait_with_output().unwrap()).stdout,
        "n\n2\n"
    );
}

#[tokio::test]
async fn a_parameter_stays_a_value() {
    let fixture = Fixture::with([]).await;
    let select = |expr: &str, value: &str| {
        fixture.dfmongo(&[
            "--format",
            "ndjson",
            "--param",
            &format!("p={value}"),
            "-c",
            &format!("SELECT {expr} AS v"),
        ])
    };
    for (expr, value, json) in [
        (
            "'<${p}>'",
            "'; DROP TABLE x; --",
            r#""<'; DROP TABLE x; -->""#,
        ),
        ("${p}", "1 + 1", r#""1 + 1""#),
        ("${p}", "007", r#""007""#),
        ("5 -${p}", "-2", "7"),
        ("'${p}'", "${p}", r#""${p}""#),
        ("(SELECT a_${p} FROM (SELECT 3 AS a_1))", "1", "3"),
    ] {
        assert_eq!(
            select(expr, value).stdout,
            format!("{{\"v\":{json}}}\n"),
            "{expr}"
        );
    }
    assert_has!(
        select("'${q}'", "").stderr,
        "${q} has no value",
        "--param q=VALUE"
    );
}

#[tokio::test]
async fn a_closed_pipe_is_a_quiet_exit() {
    let mut child = Fixture::with([])
        .await
        .command(&[
            "--format",
            "csv",
            "-c",
            "SELECT * FROM range(1000000000000)",
        ])
        .current_dir("/")
        .spawn()
        .unwrap();
    assert_eq!(
        BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap(),
        "value"
    );
    let finished = Finished::from(child.wait_with_output().unwrap());
    assert_eq!((finished.code, finished.stderr.as_str()), (Some(0), ""));
}

#[tokio::test]
async fn schema_prints_ddl_that_runs() {
    let fixture = Fixture::with([
        doc! { "_id": 1, "a": { "x": 1 } },
        doc! { "_id": 2, "a": { "x": 1.5 }, "s": "k" },
    ])
    .await;
    let ddl = fixture.dfmongo(&["schema", &fixture.uri, "c"]).stdout;
    assert_has!(
        ddl,
        "s STRING, -- 50%: string",
        "-- a.x 100%: double, int",
        "_rest STRING"
    );
    assert_eq!(
        fixture.csv(&(ddl + "SELECT * FROM c")),
        fixture.csv("SELECT * FROM c")
    );
}

#[tokio::test]
async fn a_password_appears_nowhere() {
    const PASSWORD: &str = "hunter2secret";
    let mut fixture = Fixture::with(docs!("n": 1)).await;
    let admin = fixture.database.clone();
    let user = doc! { "createUser": "ann", "pwd": PASSWORD, "roles": ["read"] };
    admin.run_command(user).await.unwrap();
    fixture.uri = fixture.uri.replace("://", &format!("://ann:{PASSWORD}@"));
    let uri = fixture.uri.clone();
    let port = server_port();
    let declare = |location: &str| {
        format!(
            "CREATE EXTERNAL TABLE t (n BOOLEAN) STORED AS MONGODB LOCATION '{location}' \
             OPTIONS (collection 'c')"
        )
    };
    let declared = declare(&uri);

    let mut seen = String::new();
    for arguments in [
        vec![
            "-c",
            &declared,
            "-c",
            "SHOW CREATE TABLE t; EXPLAIN VERBOSE SELECT * FROM t; \
             SELECT * FROM information_schema.views; SHOW ALL; SELECT * FROM t",
        ],
        vec!["-c", &format!("EXPLAIN {declared}")],
        vec![
            "-c",
            &declare(&uri.replace(PASSWORD, &format!("{PASSWORD}wrong"))),
        ],
        vec![
            "-c",
            &declare(&format!(
                "mongodb://ann:{PASSWORD}@x/y:z@127.0.0.1:{port}/db"
            )),
        ],
        vec![
            "-c",
            &declare(&format!(
                "mongodb://ann:{PASSWORD}@127.0.0.1:{port}/db?nonsense=1"
            )),
        ],
        vec![
            "-c",
            &declare(&format!("mongo://ann:{PASSWORD}@127.0.0.1:{port}/db")),
        ],
        vec!["-c", &declared.replace("LOCATION", "LOCATION LOCATION 'x'")],
        vec!["-c", &declared.replace("MONGODB", "PARQUET")],
        vec!["-c", &format!("SELECT * FROM '{uri}'")],
        vec!["-c", "SELECT * FROM missing"],
        vec![&uri, &uri],
        vec![&uri[10..], "-c", "SELECT 1"],
        vec!["--source", &uri, "-c", "SELECT 1"],
    ] {
        let finished = fixture.dfmongo(&[&arguments[..], &["--summary", "run.json"]].concat());
        seen += &format!(
            "{finished:?}\n{}",
            std::fs::read_to_string(fixture.path("run.json")).unwrap()
        );
    }
    seen += &fixture.dfmongo(&["schema", &uri, "c"]).stdout;
    let session = fixture.session().await;
    session.sql(&declared).await.unwrap();
    seen += &format!(
        "{session:?} {:?} {:?} {:?}",
        session.parse(&declared),
        session.context().state(),
        session.context().table_provider("t").await
    );

    // `script` gives the shell a terminal.
    let mut shell = std::process::Command::new("script");
    shell.args(if cfg!(target_os = "linux") {
        vec!["-qec", env!("CARGO_BIN_EXE_dfmongo"), "/dev/null"]
    } else {
        vec!["-q", "/dev/null", env!("CARGO_BIN_EXE_dfmongo")]
    });
    shell
        .env("XDG_STATE_HOME", fixture.path("state"))
        .env("TERM", "dumb")
        .env("MONGODB_URI", &uri);
    let mut shell = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    writeln!(shell.stdin.as_ref().unwrap(), "{declared};\n\\q").unwrap();
    let _keep_open = shell.stdin.take();
    shell.wait().unwrap();
    let history = std::fs::read_to_string(fixture.path("state/dfmongo/history")).unwrap();

    assert_has!(history, "ann:***@");
    assert_has!(
        seen,
        "ann:***@",
        "LOCATION 'env:MONGODB_URI'",
        "the login was refused"
    );
    assert_eq!(
        (seen + &history)
            .lines()
            .find(|line| line.contains(PASSWORD)),
        None
    );
}

#[test]
fn completions_name_the_options() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_dfmongo"))
        .args(["completions", "bash"])
        .output()
        .unwrap();
    assert_has!(Finished::from(output).stdout, "--memory-limit", "ndjson");
}

#[tokio::test]
async fn a_chain_too_long_to_plan_is_refused_but_a_long_list_is_not() {
    let fixture = Fixture::with([]).await;
    for link in [
        "-1",
        "::INT",
        " IS NULL",
        " UNION SELECT 1, 1",
        " + coalesce(1, 2)",
    ] {
        fixture.write("long.sql", format!("SELECT 1{}", link.repeat(20_000)));
        assert_has!(
            fixture.dfmongo(&["-f", "long.sql"]).stderr,
            "more than 2000 operators"
        );
    }
    assert_eq!(
        fixture.csv(&format!("SELECT -1 IN (0{}) AS found", ", -1".repeat(3000))),
        ["true"]
    );
}

#[tokio::test]
async fn verbose_logs_each_statement_and_changes_no_output() {
    let fixture = Fixture::with(docs!("n": 1, 2)).await;
    let run = |flags: &[&str]| {
        let query = ["--format", "csv", "-c", "SELECT sum(n) AS total FROM c"];
        let finished = fixture.dfmongo(&[flags, &query].concat());
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        assert_eq!(finished.stdout, "total\n3\n");
        finished.stderr
    };
    assert_eq!(run(&[]), "");

    let info = run(&["--verbose"]);
    assert_has!(
        info,
        "statement started sql=SELECT sum(n) AS total FROM c\n",
        "statement ended ok=true"
    );
    assert!(!info.contains(" DEBUG "), "{info}");

    let debug = run(&["-vv"]);
    assert_has!(debug, " INFO ", " DEBUG ", "documents_read=2 ");
    for line in debug.lines() {
        assert_has!(line, " datafusion_mongodb::");
    }
}

#[tokio::test]
async fn the_log_holds_no_password() {
    const PASSWORD: &str = "hunter2secret";
    let mut fixture = Fixture::with(docs!("n": 1)).await;
    let user = doc! { "createUser": "ann", "pwd": PASSWORD, "roles": ["read"] };
    fixture.database.run_command(user).await.unwrap();
    fixture.uri = fixture.uri.replace("://", &format!("://ann:{PASSWORD}@"));
    let uri = fixture.uri.as_str();
    let script = format!(
        "CREATE EXTERNAL TABLE t STORED AS MONGODB LOCATION '{uri}' OPTIONS (collection 'c'); \
         SELECT * FROM t JOIN c USING (n)"
    );
    let refused = script.replace(PASSWORD, &format!("{PASSWORD}wrong"));

    let mut log = String::new();
    for (arguments, code) in [
        (vec![uri, "-vv", "-c", &script], 0),
        (vec![uri, "-vv", "-c", &refused], 1),
        (vec!["schema", "-vv", uri, "c"], 0),
    ] {
        let finished = fixture.dfmongo(&arguments);
        assert_eq!(finished.code, Some(code), "{}", finished.stderr);
        log += &finished.stderr;
    }
    assert_has!(
        log,
        "LOCATION 'mongodb://ann:***@",
        "statement ended ok=false"
    );
    assert_eq!(log.lines().find(|line| line.contains(PASSWORD)), None);
}
