use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringArray};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::execution::disk_manager::DiskManagerMode;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;

use super::*;
use crate::files::write::PartitionColumn;

fn column(name: &str, data_type: DataType, fixed: Option<ScalarValue>) -> PartitionColumn {
    PartitionColumn {
        field: Arc::new(Field::new(name, data_type, true)),
        fixed,
    }
}

/// A splitter of rows that have a number and a filler.
fn splitter<'a>(
    columns: &'a [PartitionColumn],
    named: Option<&str>,
    row_group_rows: usize,
    runtime: &RuntimeEnv,
) -> Splitter<'a> {
    let schema = Schema::new(vec![
        Field::new("n", DataType::Int64, true),
        Field::new("filler", DataType::Utf8, true),
    ]);
    let dynamic = columns.iter().filter(|column| column.fixed.is_none());
    let key_fields: Vec<_> = dynamic.map(|column| column.field.clone()).collect();
    let keys = PartitionKeys::new(columns, &key_fields, named.map(str::to_owned)).unwrap();
    Splitter::with_keys(keys, Arc::new(schema), row_group_rows, runtime)
}

fn batch(
    numbers: Range<i64>,
    filler_bytes: usize,
    key: impl Into<Option<ArrayRef>>,
) -> RecordBatch {
    let filler = StringArray::from_iter_values(numbers.clone().map(|_| "x".repeat(filler_bytes)));
    let mut columns: Vec<(&str, ArrayRef)> = vec![
        ("n", Arc::new(Int64Array::from_iter_values(numbers))),
        ("filler", Arc::new(filler)),
    ];
    columns.extend(key.into().map(|key| ("key", key)));
    RecordBatch::try_from_iter(columns).unwrap()
}

fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

/// The numbers in each row group, by the name of its partition.
type Groups = BTreeMap<String, Vec<Vec<i64>>>;

fn drain(splitter: &mut Splitter<'_>, groups: &mut Groups) {
    while let Some(group) = splitter.next_row_group().unwrap() {
        let mut numbers = Vec::new();
        for batch in &group.batches {
            numbers.extend(batch.column(0).as_primitive::<Int64Type>().values());
        }
        let name = splitter.name_of(group.partition).to_owned();
        groups.entry(name).or_default().push(numbers);
    }
}

fn split(splitter: &mut Splitter<'_>, batches: impl IntoIterator<Item = RecordBatch>) -> Groups {
    let mut groups = Groups::new();
    for batch in batches {
        splitter.push(&batch).unwrap();
        drain(splitter, &mut groups);
    }
    splitter.finish().unwrap();
    drain(splitter, &mut groups);
    groups
}

#[test]
fn row_groups_end_at_their_size() {
    let mut splitter = splitter(&[], None, 3, &RuntimeEnv::default());
    let groups = split(&mut splitter, [batch(0..2, 0, None), batch(2..7, 0, None)]);
    assert_eq!(groups[""], [vec![0, 1, 2], vec![3, 4, 5], vec![6]]);
}

#[test]
fn a_named_partition_gets_a_row_group_without_rows() {
    let columns = [column("pt", DataType::Int64, Some(7_i64.into()))];
    let mut splitter = splitter(&columns, Some("pt=7"), 3, &RuntimeEnv::default());
    assert_eq!(split(&mut splitter, [])["pt=7"], [Vec::<i64>::new()]);
}

#[test]
fn sorted_rows_do_not_overtake_mixed_ones() {
    let columns = [
        column("day", DataType::Utf8, Some("mon".into())),
        column("key", DataType::Int64, None),
    ];
    let mut splitter = splitter(&columns, None, 100, &RuntimeEnv::default());
    let batches = [
        batch(0..4, 0, integers([1, 2, 1, 2])),
        batch(4..7, 0, integers([1, 1, 3])),
    ];
    let groups = split(&mut splitter, batches);
    assert_eq!(groups["day=mon/key=1"], [[0, 2, 4, 5]]);
    assert_eq!(groups["day=mon/key=2"], [[1, 3]]);
    assert_eq!(groups["day=mon/key=3"], [[6]]);
}

#[test]
fn every_nan_goes_to_one_partition() {
    let columns = [column("key", DataType::Float64, None)];
    let mut splitter = splitter(&columns, None, 100, &RuntimeEnv::default());
    let keys: ArrayRef = Arc::new(Float64Array::from(vec![f64::NAN, 1.5, -f64::NAN]));
    let groups = split(&mut splitter, [batch(0..3, 0, keys)]);
    assert_eq!(groups["key=NaN"], [[0, 2]]);
}

/// 20 MB of rows that take turns among 20 partitions.
fn interleaved() -> impl Iterator<Item = RecordBatch> {
    (0..20).map(|index| {
        let numbers = index * 1000..(index + 1) * 1000;
        batch(numbers.clone(), 1000, integers(numbers.map(|n| n % 20)))
    })
}

fn numbers_with_key(key: i64) -> Vec<i64> {
    (key..20_000).step_by(20).collect()
}

fn small_runtime(disk: DiskManagerMode) -> RuntimeEnv {
    RuntimeEnvBuilder::new()
        .with_memory_limit(1 << 20, 1.0)
        .with_disk_manager_builder(DiskManager::builder().with_mode(disk))
        .build()
        .unwrap()
}

#[test]
fn rows_that_the_pool_refuses_go_to_a_file_of_the_disk_manager() {
    let runtime = small_runtime(DiskManagerMode::OsTmpDirectory);
    let columns = [column("key", DataType::Int64, None)];
    let mut splitter = splitter(&columns, None, 100_000, &runtime);
    let groups = split(&mut splitter, interleaved());
    for key in 0..20 {
        assert_eq!(groups[&format!("key={key}")], [numbers_with_key(key)]);
    }
    let disk = &runtime.disk_manager;
    assert!(disk.used_disk_space() > 10 << 20);
    if cfg!(unix) {
        let named_files = std::fs::read_dir(&disk.temp_dir_paths()[0]).unwrap();
        assert_eq!(named_files.count(), 0);
    }
    drop(splitter);
    assert_eq!(disk.used_disk_space(), 0);
    assert_eq!(runtime.memory_pool.reserved(), 0);
}

#[test]
fn without_a_disk_row_groups_end_early() {
    let runtime = small_runtime(DiskManagerMode::Disabled);
    let columns = [column("key", DataType::Int64, None)];
    let groups = split(
        &mut splitter(&columns, None, 100_000, &runtime),
        interleaved(),
    );
    assert!(groups.values().any(|groups| groups.len() > 1));
    for key in 0..20 {
        assert_eq!(
            groups[&format!("key={key}")].concat(),
            numbers_with_key(key)
        );
    }
}

#[test]
fn waiting_rows_are_reserved_until_they_are_taken() {
    let runtime = RuntimeEnv::default();
    let mut splitter = splitter(&[], None, 100_000, &runtime);
    splitter.push(&batch(0..1000, 1000, None)).unwrap();
    assert!(runtime.memory_pool.reserved() > 1_000_000);
    split(&mut splitter, []);
    assert_eq!(runtime.memory_pool.reserved(), 0);
}
