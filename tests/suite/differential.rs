//! Whenever a query succeeds with pushdown off, it gives the same rows with it on.
//!
//! `DFMONGO_QUERIES` and `DFMONGO_SEED` make a longer or another run.

use datafusion_mongodb::bson::oid::ObjectId;
use datafusion_mongodb::bson::spec::BinarySubtype;
use datafusion_mongodb::bson::{Binary, Bson, DateTime, Document, Timestamp, bson, doc};
use fastrand::Rng;

use crate::fixture::{Fixture, OID, date, decimal, lines, table};

const QUERIES_PER_TABLE: u64 = 50;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Integer,
    Fraction,
    Text,
    Time,
    Flag,
    List,
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// Around midnight in several zones, and around New York's changes of offset.
const TIMES: [&str; 9] = [
    "2023-02-02T00:00:00Z",
    "2023-02-01T23:59:59.999Z",
    "2023-02-02T16:00:00Z",
    "2023-02-02T15:59:59.999Z",
    "2023-02-03T06:17:56Z",
    "2023-03-12T07:00:00Z",
    "2023-11-05T05:30:00Z",
    "2023-11-05T06:30:00Z",
    "1969-12-31T23:59:59.500Z",
];
const WORDS: [&str; 22] = [
    "",
    "a",
    "A",
    "ab",
    "aB",
    "b",
    "a%",
    "a.b",
    "a\nb",
    "é",
    "É",
    "7",
    "7.0",
    "true",
    "[1]",
    "[\"a\"]",
    "{\"k\":1}",
    "AQID",
    "NaN",
    OID,
    "2023-02-02T00:00:00.000Z",
    "07070707-0707-0707-0707-070707070707",
];

impl Family {
    const ALL: [Self; 6] = [
        Self::Integer,
        Self::Fraction,
        Self::Text,
        Self::Time,
        Self::Flag,
        Self::List,
    ];

    fn value(self, random: &mut Rng) -> Bson {
        match self {
            Self::Integer => pick(
                random,
                &[
                    bson!(0),
                    bson!(1),
                    bson!(-1),
                    bson!(7),
                    bson!(7_i64),
                    bson!(8),
                    bson!(7.0),
                    bson!("7"),
                    bson!(decimal("7.00")),
                    bson!((1_i64 << 53) + 1),
                ],
            ),
            Self::Fraction => {
                let exact = ["9.99", "9.990000000000000000001", "7.5", "-1E-400", "NaN"]
                    .map(|text| bson!(decimal(text)));
                let doubles = [
                    0.0,
                    -0.0,
                    9.99,
                    9.994,
                    9.995,
                    7.5,
                    -0.004,
                    f64::NAN,
                    f64::INFINITY,
                    f64::NEG_INFINITY,
                ]
                .map(Bson::from);
                pick(
                    random,
                    &[&exact[..], &doubles, &doubles, &[bson!(7), bson!("9.99")]].concat(),
                )
            }
            Self::Text if random.u8(..3) > 0 => pick(random, &WORDS).into(),
            Self::Text => {
                let binary = |subtype, bytes| bson!(Binary { subtype, bytes });
                let id = |seconds: i64| bson!(ObjectId::from_parts(seconds as u32, [1; 5], [0; 3]));
                let others = [
                    bson!(ObjectId::parse_str(OID).unwrap()),
                    id(date(TIMES[0]).timestamp_millis() / 1000),
                    id(date(TIMES[3]).timestamp_millis() / 1000),
                    bson!({ "k": 1 }),
                ];
                pick(
                    random,
                    &[
                        &others[..],
                        &[
                            binary(BinarySubtype::Uuid, vec![7; 16]),
                            binary(BinarySubtype::Generic, vec![1, 2, 3]),
                            Bson::MinKey,
                            Bson::MaxKey,
                        ],
                    ]
                    .concat(),
                )
            }
            Self::Time => match random.u8(..12) {
                0 => pick(random, &TIMES).into(),
                1 => bson!(Timestamp {
                    time: 1_675_296_000,
                    increment: 1
                }),
                2 => bson!(DateTime::from_millis(300_000_000_000_000)),
                _ => date(pick(random, &TIMES)).into(),
            },
            Self::Flag => random.bool().into(),
            Self::List => (0..random.u8(..3))
                .map(|_| {
                    pick(
                        random,
                        &[
                            bson!(1),
                            bson!(7),
                            bson!("7"),
                            bson!("a"),
                            Bson::Null,
                            bson!([1]),
                        ],
                    )
                })
                .collect::<Vec<_>>()
                .into(),
        }
    }

    fn sql_type(self, random: &mut Rng) -> &'static str {
        match self {
            Self::Integer => pick(
                random,
                &["BIGINT", "BIGINT", "INT", "TINYINT", "BIGINT UNSIGNED"],
            ),
            Self::Fraction => pick(
                random,
                &[
                    "DOUBLE",
                    "DOUBLE",
                    "FLOAT",
                    "DECIMAL(10,2)",
                    "DECIMAL(38,21)",
                ],
            ),
            Self::Text => "STRING",
            Self::Time => pick(random, &["TIMESTAMP", "TIMESTAMP", "TIMESTAMP(6)", "DATE"]),
            Self::Flag => "BOOLEAN",
            Self::List => pick(random, &["STRING[]", "BIGINT[]"]),
        }
    }

    /// An expression over `column`, and a way to make literals that it can be compared with.
    fn operand(self, column: &str, random: &mut Rng) -> (String, fn(&mut Rng) -> String) {
        let number: fn(&mut Rng) -> String = |random| {
            pick(
                random,
                &[
                    "0",
                    "0.0",
                    "1",
                    "-1",
                    "7",
                    "7.0",
                    "7.5",
                    "8",
                    "9.99",
                    "10",
                    "9.990000000000000000001",
                    "9007199254740992",
                    "9007199254740992.0",
                    "1e300",
                ],
            )
            .to_owned()
        };
        let day: fn(&mut Rng) -> String = |random| {
            format!(
                "DATE '{}'",
                pick(
                    random,
                    &[
                        "2023-02-01",
                        "2023-02-02",
                        "2023-02-03",
                        "2023-03-12",
                        "2023-11-05",
                        "1969-12-31"
                    ]
                )
            )
        };
        let instant: fn(&mut Rng) -> String = |random| {
            format!(
                "'{}'",
                pick(
                    random,
                    &[
                        &TIMES[..],
                        &[
                            "2023-02-02",
                            "2023-02-03",
                            "2023-02-01",
                            "2023-11-05T05:00:00Z",
                            "2023-02-02T00:00:00.0005Z"
                        ]
                    ]
                    .concat()
                )
            )
        };
        match (self, random.u8(..8)) {
            (Self::Integer | Self::Fraction, 0) => (
                format!(
                    "CAST({column} AS {})",
                    pick(random, &["DOUBLE", "BIGINT", "DECIMAL(30,4)", "FLOAT"])
                ),
                number,
            ),
            (Self::Integer | Self::Fraction, _) => (column.to_owned(), number),
            (Self::Text, 0) => Self::Time.operand(&format!("object_id_time({column})"), random),
            (Self::Text | Self::List, _) => (column.to_owned(), |random| {
                format!(
                    "'{}'",
                    pick(
                        random,
                        &[&WORDS[..], &["63d", "63dc", "[", "z", "8"]].concat()
                    )
                )
            }),
            (Self::Time, 0) => (format!("CAST({column} AS DATE)"), day),
            (Self::Time, 1) => (format!("to_char({column}, '%Y%m%d')"), |random| {
                format!(
                    "'{}'",
                    pick(
                        random,
                        &["20230202", "20230203", "20231105", "2023", "20230230"]
                    )
                )
            }),
            (Self::Time, 2) => (format!("to_char({column}, '%d/%m/%Y %H')"), |random| {
                format!(
                    "'{}'",
                    pick(random, &["02/02/2023 00", "05/11/2023 01", "03/02/2023 00"])
                )
            }),
            (Self::Time, 3 | 4) => (
                format!(
                    "date_trunc('{}', {column})",
                    pick(random, &["hour", "day", "week", "month", "quarter", "year"])
                ),
                instant,
            ),
            (Self::Time, 5) => (column.to_owned(), day),
            (Self::Time, _) => (column.to_owned(), instant),
            (Self::Flag, _) => (column.to_owned(), |random| random.bool().to_string()),
        }
    }

    fn test(self, column: &str, random: &mut Rng) -> String {
        let (operand, literal) = self.operand(column, random);
        let not = pick(random, &["", "", "NOT "]);
        match (self, random.u8(..12)) {
            (_, 0) => format!("{operand} IS {not}NULL"),
            (Self::List, _) => format!(
                "array_has({column}, {})",
                pick(random, &["1", "7", "'7'", "'a'", "'[1]'"])
            ),
            (Self::Flag, 1..5) => format!(
                "{column}{}",
                pick(random, &["", " IS TRUE", " IS NOT TRUE", " IS FALSE"])
            ),
            (Self::Text, 1..4) => format!(
                "{column} {not}{} '{}'",
                pick(random, &["LIKE", "ILIKE"]),
                pick(
                    random,
                    &[
                        "a%", "%b", "a_b", "a\\%", "É%", "7%", "[%", "%1%", "63DC%", "63%38", "a.%"
                    ]
                )
            ),
            (Self::Text, 4) => format!(
                "starts_with({column}, {})",
                Self::List.operand(column, random).1(random)
            ),
            (_, 5) => format!(
                "{operand} {not}BETWEEN {} AND {}",
                literal(random),
                literal(random)
            ),
            (_, 6 | 7) => format!(
                "{operand} {not}IN ({})",
                (0..random.u8(1..7))
                    .map(|_| if random.u8(..15) == 0 {
                        "NULL".to_owned()
                    } else {
                        literal(random)
                    })
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            (_, 8) => format!("{operand} IS {not}DISTINCT FROM {}", literal(random)),
            (_, 9) => format!(
                "{} {} {operand}",
                literal(random),
                pick(random, &["<", ">="])
            ),
            _ => format!(
                "{operand} {} {}",
                pick(random, &["=", "=", "<>", "<", "<=", ">", ">="]),
                literal(random)
            ),
        }
    }
}

/// The SQL of each column, and its family.
type Columns = Vec<(&'static str, Family)>;

fn predicate(columns: &Columns, random: &mut Rng, depth: u8) -> String {
    match random.u8(..if depth == 0 { 1 } else { 8 }) {
        4 | 5 => format!(
            "({} AND {})",
            predicate(columns, random, depth - 1),
            predicate(columns, random, depth - 1)
        ),
        6 => format!(
            "({} OR {})",
            predicate(columns, random, depth - 1),
            predicate(columns, random, depth - 1)
        ),
        7 => format!(
            "(({}) {})",
            predicate(columns, random, depth - 1),
            pick(random, &["= false", "IS NOT TRUE", "IS FALSE"])
        ),
        3 => format!("(NOT ({}))", predicate(columns, random, depth - 1)),
        _ => {
            let (column, family) = pick(random, columns);
            format!("({})", family.test(column, random))
        }
    }
}

/// A query whose rows, once sorted, do not depend on the order of the documents.
fn query(columns: &Columns, random: &mut Rng) -> String {
    let condition = predicate(columns, random, 2);
    let (column, family) = pick(random, columns);
    let sometimes = if random.bool() { &condition } else { "true" };
    match random.u8(..10) {
        0 | 1 => format!("SELECT count(*) FROM t WHERE {condition}"),
        2 | 3 if family != Family::List => {
            let order = pick(random, &["", "DESC", "DESC NULLS LAST", "NULLS FIRST"]);
            format!(
                "SELECT k, {column} FROM t WHERE {sometimes} ORDER BY {column} {order}, k LIMIT {}",
                random.u8(1..6)
            )
        }
        4 if family != Family::List => {
            format!("SELECT min({column}), max({column}) FROM t WHERE {sometimes}")
        }
        5 if family != Family::List => {
            let (operand, literal) = family.operand(column, random);
            format!(
                "SELECT k FROM t JOIN (VALUES ({}), ({}), (NULL)) AS keys(v) ON {operand} = keys.v",
                literal(random),
                literal(random)
            )
        }
        6 => format!("SELECT count(*) FROM (SELECT k FROM t WHERE {condition} LIMIT 3)"),
        _ => format!("SELECT k, {column} FROM t WHERE {condition}"),
    }
}

/// Fills the collection, and gives the two declarations and the columns.
async fn random_table(fixture: &Fixture, random: &mut Rng) -> ([String; 2], Columns) {
    let mut families = [(); 3].map(|()| pick(random, &Family::ALL));
    let mess = pick(random, &[0, 0, 10, 40]);
    let document = |k: i32| {
        let mut field = |name: &str, family: Family| match random.u8(..100) {
            0..8 => None,
            8..16 => Some((name.to_owned(), Bson::Null)),
            roll => Some((
                name.to_owned(),
                if roll < 16 + mess {
                    pick(random, &Family::ALL)
                } else {
                    family
                }
                .value(random),
            )),
        };
        let a = field("a", families[0]);
        let b = field("b", families[1]);
        let x = Document::from_iter(field("x", families[2]));
        let o = if random.u8(..100) < mess / 2 {
            pick(random, &[bson!(5), bson!([x]), bson!([])])
        } else {
            x.into()
        };
        let id = pick(
            random,
            &[
                bson!(k),
                bson!(format!("a{k}")),
                bson!(ObjectId::from_parts(
                    1_675_296_000 + k as u32 * 9000,
                    [0; 5],
                    [0; 3]
                )),
            ],
        );
        doc! { "_id": id, "k": k, "o": o }
            .into_iter()
            .chain(a)
            .chain(b)
            .collect::<Document>()
    };
    let documents: Vec<_> = (0..30).map(document).collect();
    fixture.collection().drop().await.unwrap();
    fixture
        .create(
            "c",
            if random.u8(..4) == 0 {
                doc! { "collation": { "locale": "en", "strength": 1 } }
            } else {
                doc! {}
            },
            documents,
        )
        .await;
    for keys in [
        doc! { "a": 1 },
        doc! { "b": -1 },
        doc! { "o.x": 1 },
        doc! { "a": 1, "k": 1 },
    ] {
        if random.u8(..3) > 0 {
            fixture.index(keys).await;
        }
    }

    // Any values may be read as text.
    families.iter_mut().for_each(|family| {
        *family = if random.u8(..6) == 0 {
            Family::Text
        } else {
            *family
        }
    });
    let [a, b, x] = families.map(|family| family.sql_type(random));
    let (list, mapping, member) = match random.u8(..5) {
        0 => (String::new(), None, "o['x']"),
        1 | 2 => (
            format!("(_id STRING, k INT, a {a}, b {b}, x {x})"),
            Some(("mapping", "['_id', 'k', 'a', 'b', 'o.x']")),
            "x",
        ),
        _ => (
            format!("(_id STRING, k INT, a {a}, b {b}, o STRUCT<x {x}>)"),
            None,
            "o['x']",
        ),
    };
    let policy = pick(random, &["fail", "fail", "null", "skip"]);
    let zone = pick(
        random,
        &["UTC", "Asia/Shanghai", "America/New_York", "+05:30"],
    );
    let declare = |pushdown| {
        table(
            &list,
            &[
                ("on_error", policy),
                ("timezone", zone),
                ("pushdown", pushdown),
            ]
            .into_iter()
            .chain(mapping)
            .collect::<Vec<_>>(),
        )
    };
    (
        ["false", "true"].map(declare),
        vec![
            ("a", families[0]),
            ("a", families[0]),
            ("b", families[1]),
            (member, families[2]),
            ("_id", Family::Text),
            ("k", Family::Integer),
        ],
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn pushdown_never_changes_a_result() {
    let setting =
        |name, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let wanted = setting("DFMONGO_QUERIES", 1000);
    let first_seed = setting("DFMONGO_SEED", 0);
    let fixture = Fixture::with([]).await;
    let mut compared = 0;
    let mut with_rows = 0;
    let sessions = [fixture.session().await, fixture.session().await];
    for seed in first_seed.. {
        let mut random = Rng::with_seed(seed);
        let (declarations, columns) = random_table(&fixture, &mut random).await;
        for (session, declaration) in sessions.iter().zip(&declarations) {
            session
                .sql(&format!("DROP TABLE IF EXISTS t; {declaration}"))
                .await
                .unwrap();
        }
        for _ in 0..QUERIES_PER_TABLE {
            let query = query(&columns, &mut random);
            let rows = async |session: &datafusion_mongodb::Session| {
                let mut rows = lines(
                    &session
                        .sql(&query)
                        .await
                        .map_err(|error| error.to_string())?
                        .batches,
                );
                rows.sort();
                Ok::<_, String>(rows)
            };
            let Ok(expected) = rows(&sessions[0]).await else {
                continue;
            };
            let found = rows(&sessions[1]).await;
            // The local plan may never have decoded a column that its optimizer dropped, or stopped
            // at its limit.
            if found.is_err() && sessions[0].sql("SELECT * FROM t").await.is_err() {
                continue;
            }
            // A cast or function that fails on some row is reached or not by how DataFusion
            // short-circuits each batch.
            let sql_failed = |error: &String| {
                ["Cast error", "Cannot cast", "out of range"]
                    .iter()
                    .any(|cause| error.contains(cause))
            };
            if found.as_ref().is_err_and(sql_failed) {
                continue;
            }
            if found.as_ref() != Ok(&expected) {
                let plan = sessions[1]
                    .sql(&format!("EXPLAIN {query}"))
                    .await
                    .map(|plan| lines(&plan.batches).concat());
                panic!(
                    "seed {seed}: {}\n{query}\nexpected {expected:?}\nfound {found:?}\n{}",
                    declarations[1],
                    plan.unwrap_or_default()
                );
            }
            compared += 1;
            with_rows += u64::from(!expected.is_empty() && expected != ["0"]);
        }
        if compared >= wanted {
            println!(
                "{compared} queries agreed, {with_rows} of them with rows, over {} collections",
                seed + 1 - first_seed
            );
            break;
        }
        assert!(
            seed - first_seed < wanted / 5,
            "too few queries succeed to prove anything"
        );
    }
    assert!(
        with_rows * 3 > compared,
        "too few queries have rows to prove anything"
    );
}
