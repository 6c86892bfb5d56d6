//! Every leaf of random nested documents is found in their export, at its own path and depth.
//!
//! A few documents of one shape are in the sample, and one that departs from it is not.
//! `DFMONGO_SHAPES` sets the number of shapes, each of which is the seed of its own documents.

use datafusion_mongodb::bson::{Document, doc};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::fixture::{Fixture, table};

/// A table with a `query` is inferred from this many of its first documents.
const SAMPLED: i32 = 5000;
const USUAL_IDS: [i32; 2] = [0, 1];
const RARE_ID: i32 = SAMPLED + 100;

/// One step from a value to a part of it.
#[derive(Clone, Debug)]
enum Step {
    Field(String),
    Item(usize),
}

/// A number or a text, with the way to it.
#[derive(Debug)]
struct Leaf {
    path: Vec<Step>,
    value: Value,
}

struct Maker {
    random: Rng,
    /// Each leaf has a number of its own, so that none can stand in for another.
    leaves: u32,
}

impl Maker {
    fn value(&mut self, depth: u8) -> Value {
        self.leaves += 1;
        match self.random.u8(..if depth == 0 { 3 } else { 10 }) {
            0 => json!(self.leaves),
            1 => json!(format!("t{}", self.leaves)),
            2 => json!(self.leaves.to_string()),
            3..=5 => {
                let item = self.value(depth - 1);
                json!([self.alike(&item), item])
            }
            _ => self.document(depth - 1),
        }
    }

    fn document(&mut self, depth: u8) -> Value {
        let mut fields = Map::new();
        for _ in 0..self.random.u8(1..4) {
            let name = ["a", "b", "c", "7"][self.random.usize(..4)];
            fields.insert(name.to_owned(), self.value(depth));
        }
        fields.into()
    }

    /// A value of the same shape, with other leaves.
    fn alike(&mut self, model: &Value) -> Value {
        self.leaves += 1;
        match model {
            Value::Array(items) => items.iter().map(|item| self.alike(item)).collect(),
            Value::Object(fields) => {
                let copy = |(name, value): (&String, &Value)| (name.clone(), self.alike(value));
                Value::Object(fields.iter().map(copy).collect())
            }
            Value::String(text) if text.starts_with('t') => json!(format!("t{}", self.leaves)),
            Value::String(_) => json!(self.leaves.to_string()),
            _ => json!(self.leaves),
        }
    }

    /// Makes one change somewhere in `value`: a new field, another depth or another value.
    fn change(&mut self, value: &mut Value) {
        let goes_deeper = self.random.u8(..3) > 0;
        match value {
            Value::Array(items) if goes_deeper => {
                let index = self.random.usize(..items.len());
                self.change(&mut items[index]);
            }
            Value::Array(items) => *value = items.remove(0),
            Value::Object(fields) if goes_deeper => {
                let index = self.random.usize(..fields.len());
                self.change(fields.values_mut().nth(index).unwrap());
            }
            Value::Object(fields) => {
                let index = self.random.usize(..fields.len());
                fields.shift_insert(index, "rare".to_owned(), self.value(1));
            }
            _ => *value = self.value(2),
        }
    }
}

fn leaves_of(value: &Value, path: &[Step]) -> Vec<Leaf> {
    let below = |step: Step, part: &Value| leaves_of(part, &[path, &[step]].concat());
    match value {
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| below(Step::Item(index), item))
            .collect(),
        Value::Object(fields) => (fields.iter())
            .flat_map(|(name, field)| below(Step::Field(name.clone()), field))
            .collect(),
        _ => vec![Leaf {
            path: path.to_vec(),
            value: value.clone(),
        }],
    }
}

/// Whether `found` has `leaf` at `path`. `is_item` says that `found` lies directly in an array.
///
/// Inference may turn a part into JSON text, a number into text or back, and a field's lone value
/// into a list of one. Nothing else may change.
fn holds(found: &Value, path: &[Step], leaf: &Value, is_item: bool) -> bool {
    match (found, path) {
        (Value::String(text), _) if text.starts_with(['{', '[']) => {
            holds(&serde_json::from_str(text).unwrap(), path, leaf, is_item)
        }
        (Value::Array(items), [Step::Item(index), rest @ ..]) => {
            (items.get(*index)).is_some_and(|item| holds(item, rest, leaf, true))
        }
        (Value::Array(items), _) => {
            !is_item && items.len() == 1 && holds(&items[0], path, leaf, true)
        }
        (Value::Object(fields), [Step::Field(name), rest @ ..]) => {
            (fields.get(name)).is_some_and(|field| holds(field, rest, leaf, false))
        }
        (_, []) => found.to_string().trim_matches('"') == leaf.to_string().trim_matches('"'),
        _ => false,
    }
}

/// The cells of an exported row, which are `v` and perhaps `_rest`, each as a part of `v`.
fn parts_of(row: &str) -> Vec<Value> {
    let (column, rest) = row.split_once('|').unwrap_or((row, "NULL"));
    let rest: Value = serde_json::from_str(rest).unwrap_or_default();
    vec![json!(column), rest["v"].clone()]
}

#[tokio::test]
async fn every_leaf_is_exported_at_its_own_path_and_depth() {
    let shapes = std::env::var("DFMONGO_SHAPES").map_or(24, |count| count.parse().unwrap());
    let fixture = Fixture::with((0..=RARE_ID).map(|id| doc! { "_id": id })).await;
    let declaration = table("", &[("query", "{_id: {$gte: 0}}")]);
    for seed in 0..shapes {
        let mut maker = Maker {
            random: Rng::with_seed(seed),
            leaves: 0,
        };
        let shape = maker.document(3);
        let mut rare = maker.alike(&shape);
        maker.change(&mut rare);
        let values = [maker.alike(&shape), shape, rare];
        for (id, value) in USUAL_IDS.into_iter().chain([RARE_ID]).zip(&values) {
            let document: Document = serde_json::from_value(json!({ "v": value })).unwrap();
            let collection = fixture.collection();
            collection
                .replace_one(doc! { "_id": id }, document)
                .await
                .unwrap();
        }

        for (index, columns) in ["v", "v, _rest"].into_iter().enumerate() {
            let file = format!("'${{dir}}/{seed}-{index}.parquet'");
            let script = format!(
                "{declaration} COPY (SELECT _id, {columns} FROM t) TO {file}; \
                 SELECT {columns} FROM {file} WHERE _id IN (0, 1, {RARE_ID}) ORDER BY _id"
            );
            let rows = fixture.rows(&script).await;
            assert_eq!(rows.len(), values.len());
            for (row, value) in rows.iter().zip(&values) {
                let parts = parts_of(row);
                for leaf in leaves_of(value, &[]) {
                    let has_it = |part: &Value| holds(part, &leaf.path, &leaf.value, false);
                    assert!(
                        parts.iter().any(has_it),
                        "shape {seed}: {leaf:?} of {value} is not in {row}"
                    );
                }
            }
        }
    }
}
