//! Seeded documents: nested, small and flat, and wide; then three that try one feature each.

use datafusion_mongodb::bson::oid::ObjectId;
use datafusion_mongodb::bson::{Bson, DateTime, Decimal128, Document, RawDocumentBuf, doc};
use fastrand::Rng;

/// Makes document `n` of `count`.
type Make = fn(&mut Rng, u64, u64) -> RawDocumentBuf;

pub const ALL: [(&str, u64, Make); 6] = [
    ("orders", 1_000_000, order),
    ("events", 2_000_000, event),
    ("wide", 100_000, wide),
    ("maps", 400_000, maps),
    ("shuffled", 400_000, shuffled),
    ("prose", 40_000, prose),
];

/// Thirty days from 15 January 2023, with an `_id` to match.
fn timed(n: u64, count: u64) -> (ObjectId, DateTime) {
    let millis = 1_673_740_800_000 + (n as f64 / count as f64 * 30.0 * 86_400_000.0) as i64;
    let id = ((millis as u128 / 1000) << 64 | u128::from(n)).to_be_bytes();
    (
        ObjectId::from_bytes(std::array::from_fn(|at| id[4 + at])),
        DateTime::from_millis(millis),
    )
}

fn word(random: &mut Rng, vocabulary: usize) -> String {
    let number = random.usize(..vocabulary);
    format!(
        "w{number:x}{}",
        ["a", "e", "i", "o", "u"][number % 5].repeat(number % 4)
    )
}

fn raw(document: &Document) -> RawDocumentBuf {
    document.try_into().expect("the keys are plain")
}

fn order(random: &mut Rng, n: u64, count: u64) -> RawDocumentBuf {
    let (id, at) = timed(n, count);
    let cents =
        Decimal128::from_bytes((6174_u128 << 113 | random.u128(1..10_000_000)).to_le_bytes());
    let city = random.usize(..203);
    let city = ["北京", "São Paulo", "Zürich"]
        .get(city)
        .map_or_else(|| format!("city-{city}"), |name| (*name).to_owned());
    let item = |random: &mut Rng| doc! { "sku": format!("SKU-{}", random.u32(..50_000)), "qty": random.i32(1..9), "price": f64::from(random.u32(99..9999)) / 100.0 };
    let mut order = doc! {
        "_id": id,
        "orderNo": 1_000_000_000_000 + n as i64,
        "customerId": random.i32(0..100_000),
        "status": (["new", "paid", "paid", "shipped", "shipped", "shipped", "returned"][random.usize(..7)]),
        "amount": cents,
        "weight": random.f64() * 40.0,
        "gift": random.u8(..10) == 0,
        "createdAt": at,
        "address": { "city": city, "zip": format!("{:05}", random.u32(..100_000)), "geo": { "lat": random.f64() * 180.0 - 90.0, "lon": random.f64() * 360.0 - 180.0 } },
        "tags": (0..random.u8(..5)).map(|_| word(random, 40)).collect::<Vec<_>>(),
        "items": (0..random.u8(1..5)).map(|_| item(random)).collect::<Vec<_>>(),
    };
    if random.u8(..10) < 6 {
        order.insert(
            "note",
            (0..random.u8(2..14))
                .map(|_| word(random, 3000))
                .collect::<Vec<_>>()
                .join(" "),
        );
    }
    raw(&order)
}

fn event(random: &mut Rng, n: u64, count: u64) -> RawDocumentBuf {
    let (id, at) = timed(n, count);
    let kind = ["view", "view", "view", "click", "cart", "buy"][random.usize(..6)];
    raw(&doc! {
        "_id": id, "ts": at, "user": random.i32(0..500_000), "kind": kind, "value": random.f64() * 100.0,
        "page": format!("/p/{}", random.u32(..20_000)), "ok": random.u8(..100) < 97,
    })
}

/// Each of 200 fields is in four documents of five.
fn wide(random: &mut Rng, n: u64, _: u64) -> RawDocumentBuf {
    let field = |number: usize| {
        let value = match number % 3 {
            0 => Bson::from(random.i32(0..1_000_000)),
            1 => random.f64().into(),
            _ => word(random, 3000).into(),
        };
        (random.u8(..5) > 0).then(|| (format!("f{number:03}"), value))
    };
    raw(&doc! { "_id": n as i32 }
        .into_iter()
        .chain((0..200).filter_map(field))
        .collect())
}

fn maps(random: &mut Rng, n: u64, _: u64) -> RawDocumentBuf {
    let visits: Document = (0..random.u8(5..40))
        .map(|_| (random.u64(..1 << 40).to_string(), random.i32(0..100).into()))
        .collect();
    raw(&doc! { "_id": n as i32, "visits": visits })
}

fn shuffled(random: &mut Rng, n: u64, count: u64) -> RawDocumentBuf {
    let mut fields: Vec<_> = Document::try_from(order(random, n, count))
        .expect("it was a document")
        .into_iter()
        .collect();
    random.shuffle(&mut fields);
    raw(&fields.into_iter().collect())
}

fn prose(random: &mut Rng, n: u64, _: u64) -> RawDocumentBuf {
    let text: String = (0..random.usize(500..3000))
        .map(|_| random.char('\u{4e00}'..'\u{5000}'))
        .collect();
    raw(&doc! { "_id": n as i32, "text": text })
}
