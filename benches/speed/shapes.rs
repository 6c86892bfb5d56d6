//! The benchmark's collections, made from a seed.
//!
//! `orders` is nested, `events` is small and flat, and `wide` has many fields. The other three try
//! one feature each. The order of the calls to the generator decides the data, so it must stay.

use datafusion_mongodb::bson::oid::ObjectId;
use datafusion_mongodb::bson::{Bson, DateTime, Decimal128, Document, RawDocumentBuf, doc};
use fastrand::Rng;

/// One collection.
pub struct Shape {
    pub name: &'static str,
    /// How many documents it has at scale 1.
    pub count: u64,
    pub make: Make,
}

/// Makes document `n` of `count`.
type Make = fn(random: &mut Rng, n: u64, count: u64) -> RawDocumentBuf;

pub const ALL: [Shape; 6] = [
    Shape::new("orders", 1_000_000, order),
    Shape::new("events", 2_000_000, event),
    Shape::new("wide", 100_000, wide),
    Shape::new("maps", 400_000, maps),
    Shape::new("shuffled", 400_000, shuffled),
    Shape::new("prose", 40_000, prose),
];

impl Shape {
    const fn new(name: &'static str, count: u64, make: Make) -> Self {
        Self { name, count, make }
    }
}

/// The time of document `n`. The times are spread evenly over thirty days from 15 January 2023.
fn time_of(n: u64, count: u64) -> DateTime {
    let elapsed = n as f64 / count as f64 * 30.0 * 86_400_000.0;
    DateTime::from_millis(1_673_740_800_000 + elapsed as i64)
}

/// The `_id` of document `n`, which was made at `time`.
fn id_of(n: u64, time: DateTime) -> ObjectId {
    let seconds = (time.timestamp_millis() / 1000) as u32;
    let mut bytes = [0; 12];
    bytes[..4].copy_from_slice(&seconds.to_be_bytes());
    bytes[4..].copy_from_slice(&n.to_be_bytes());
    ObjectId::from_bytes(bytes)
}

/// One of `vocabulary` made-up words.
fn word(random: &mut Rng, vocabulary: usize) -> String {
    let number = random.usize(..vocabulary);
    let vowels = ["a", "e", "i", "o", "u"][number % 5].repeat(number % 4);
    format!("w{number:x}{vowels}")
}

fn raw(document: &Document) -> RawDocumentBuf {
    document.try_into().expect("the keys are plain")
}

/// A nested document with the common types, two arrays and an optional note.
fn order(random: &mut Rng, n: u64, count: u64) -> RawDocumentBuf {
    const STATUSES: [&str; 7] = [
        "new", "paid", "paid", "shipped", "shipped", "shipped", "returned",
    ];
    // The bits of a Decimal128's exponent of -2, whose bias is 6176.
    const HUNDREDTHS: u128 = 6174 << 113;

    let time = time_of(n, count);
    let cents = random.u128(1..10_000_000);
    let city = city(random);
    let mut order = doc! {
        "_id": id_of(n, time),
        "orderNo": 1_000_000_000_000 + n as i64,
        "customerId": random.i32(0..100_000),
        "status": STATUSES[random.usize(..STATUSES.len())],
        "amount": Decimal128::from_bytes((HUNDREDTHS | cents).to_le_bytes()),
        "weight": random.f64() * 40.0,
        "gift": random.u8(..10) == 0,
        "createdAt": time,
        "address": {
            "city": city,
            "zip": format!("{:05}", random.u32(..100_000)),
            "geo": { "lat": random.f64() * 180.0 - 90.0, "lon": random.f64() * 360.0 - 180.0 },
        },
        "tags": (0..random.u8(..5)).map(|_| word(random, 40)).collect::<Vec<_>>(),
        "items": (0..random.u8(1..5)).map(|_| item(random)).collect::<Vec<_>>(),
    };
    if random.u8(..10) < 6 {
        let words: Vec<_> = (0..random.u8(2..14)).map(|_| word(random, 3000)).collect();
        order.insert("note", words.join(" "));
    }
    raw(&order)
}

/// One of 203 cities, of which three have names that are not ASCII.
fn city(random: &mut Rng) -> String {
    let number = random.usize(..203);
    match ["北京", "São Paulo", "Zürich"].get(number) {
        Some(name) => (*name).to_owned(),
        None => format!("city-{number}"),
    }
}

/// One line of an order.
fn item(random: &mut Rng) -> Document {
    doc! {
        "sku": format!("SKU-{}", random.u32(..50_000)),
        "qty": random.i32(1..9),
        "price": f64::from(random.u32(99..9999)) / 100.0,
    }
}

/// A small, flat document.
fn event(random: &mut Rng, n: u64, count: u64) -> RawDocumentBuf {
    let time = time_of(n, count);
    let kind = ["view", "view", "view", "click", "cart", "buy"][random.usize(..6)];
    raw(&doc! {
        "_id": id_of(n, time),
        "ts": time,
        "user": random.i32(0..500_000),
        "kind": kind,
        "value": random.f64() * 100.0,
        "page": format!("/p/{}", random.u32(..20_000)),
        "ok": random.u8(..100) < 97,
    })
}

/// A document of up to 200 fields, each of which is in four documents of five.
fn wide(random: &mut Rng, n: u64, _: u64) -> RawDocumentBuf {
    let mut document = doc! { "_id": n as i32 };
    for number in 0..200 {
        let value = match number % 3 {
            0 => Bson::from(random.i32(0..1_000_000)),
            1 => random.f64().into(),
            _ => word(random, 3000).into(),
        };
        if random.u8(..5) > 0 {
            document.insert(format!("f{number:03}"), value);
        }
    }
    raw(&document)
}

/// A document with an object whose keys are data, and hardly ever repeat.
fn maps(random: &mut Rng, n: u64, _: u64) -> RawDocumentBuf {
    let mut visits = Document::new();
    for _ in 0..random.u8(5..40) {
        visits.insert(random.u64(..1 << 40).to_string(), random.i32(0..100));
    }
    raw(&doc! { "_id": n as i32, "visits": visits })
}

/// An order whose fields are in a random sequence.
fn shuffled(random: &mut Rng, n: u64, count: u64) -> RawDocumentBuf {
    let order = Document::try_from(order(random, n, count)).expect("it was a document");
    let mut fields: Vec<_> = order.into_iter().collect();
    random.shuffle(&mut fields);
    raw(&fields.into_iter().collect())
}

/// A document of long text that is not ASCII.
fn prose(random: &mut Rng, n: u64, _: u64) -> RawDocumentBuf {
    let text: String = (0..random.usize(500..3000))
        .map(|_| random.char('\u{4e00}'..'\u{5000}'))
        .collect();
    raw(&doc! { "_id": n as i32, "text": text })
}
