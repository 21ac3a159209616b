//! Tests Arrow's columns and record batches, on the tables of pyarrow and Polars.

use std::sync::Arc;

use accel::*;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, Int32Array, NullArray, RecordBatch, TimestampMillisecondArray, TimestampSecondArray,
    record_batch,
};
use arrow_ipc::reader::FileReader;
use arrow_ipc::writer::FileWriter;

use super::{file_of, fixture, written};
use crate::applications::query;
use crate::data::fails;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: tables_go_both_ways, primitives_are_shared, mistakes_name_their_column);
    tests!(suite.everywhere: what_lies_under_a_null_never_counts, a_query_reads_parquet);
}

#[derive(Debug, Clone, Copy, PartialEq, Elt)]
struct Stop {
    city: Option<Code>,
    x: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Elt)]
struct Trip {
    stop: Option<Stop>,
    id: u64,
    fare: Option<f32>,
    paid: Option<bool>,
    day: i32,
    at: i64,
    kind: Code,
    note: Option<Code>,
}

fn batches(bytes: &[u8]) -> Vec<RecordBatch> {
    FileReader::try_new(std::io::Cursor::new(bytes), None).unwrap().map(Result::unwrap).collect()
}

fn chunks(batches: &[RecordBatch], name: &str) -> Vec<ArrayRef> {
    batches.iter().map(|batch| batch[name].clone()).collect()
}

fn tables_go_both_ways() {
    let [ours, polars] = [fixture!("pyarrow.arrow"), fixture!("polars.arrow")].map(batches);
    let mut names = Dictionaries::new();
    let trips: Vector<Trip> = names.read_batches(&ours).unwrap();
    let rows = trips.to_vec().unwrap();
    let (stop, note) = (Some(Stop { city: Some(Code(1)), x: -1.0 }), Some(Code(2)));
    assert_eq!(
        rows[3],
        Trip { stop, id: 4, fare: None, paid: Some(true), day: 3, at: 3, kind: Code(2), note }
    );
    assert!(names.strings("kind").eq(["bus", "tram", "färja"]));
    assert_eq!(
        (names.code("stop.city", "Lima"), names.string("note", Code(2))),
        (Some(Code(1)), Some("ö"))
    );
    assert_eq!(names.read_batches::<Trip>(&polars).unwrap().to_vec().unwrap(), rows);
    assert_eq!(
        names.read_batches::<Trip>(&[polars[0].slice(1, 3)]).unwrap().to_vec().unwrap(),
        rows[1..4]
    );
    assert!(
        names.read_batches::<Trip>(&[]).is_ok_and(|none| names
            .write_batch(&none)
            .unwrap()
            .num_rows()
            == 0)
    );

    let deep: Vector<(Option<((Code,),)>,)> = vec![(None,)].into();
    assert_eq!(names.write_batch(&deep).unwrap().num_rows(), 1);

    let back = names.write_batch(&trips).unwrap();
    assert_eq!(
        names.read_batches::<Trip>(std::slice::from_ref(&back)).unwrap().to_vec().unwrap(),
        rows
    );
    let mut file =
        FileWriter::try_new(std::fs::File::create(written("trips.arrow")).unwrap(), &back.schema())
            .unwrap();
    file.write(&back).and_then(|()| file.finish()).unwrap();

    for table in [ours, polars] {
        let notes = Strings::from_arrow_chunks(&chunks(&table, "note")).unwrap();
        assert_eq!(notes.offsets.to_vec().unwrap(), [0, 39, 39, 39, 41, 42]);
        assert!(notes.to_arrow().unwrap().as_string::<i64>().iter().skip(1).eq([
            None,
            Some(""),
            Some("ö"),
            Some("x")
        ]));
        assert_eq!(Strings::from_arrow_chunks(&chunks(&table, "kind")).unwrap().bytes.len(), 20);
    }
}

fn primitives_are_shared() {
    let column = Int32Array::from_iter_values(0..100).slice(7, 3);
    let xs = Vector::<i32>::from_arrow(&column).unwrap();
    assert_eq!(
        (xs.as_slice().unwrap(), xs.as_slice().unwrap().as_ptr()),
        (&[7, 8, 9][..], column.values().as_ptr())
    );
    let ys = Vector::from(vec![1, 2]);
    let (address, column) = (ys.as_slice().unwrap().as_ptr(), ys.to_arrow().unwrap());
    // The column outlives the array, and a program that is given the array leaves it as it is.
    Interpreter.run(use_(ys).update(0, 0, fill([1], 9))).unwrap();
    let values = column.as_primitive::<Int32Type>().values();
    assert_eq!((&values[..], values.as_ptr()), (&[1, 2][..], address));
}

#[rustfmt::skip]
fn mistakes_name_their_column() {
    use ErrorKind::{ElementType, Format, OutOfBounds};
    #[derive(Debug, Clone, Copy, Elt)]
    struct Fare<T> { fare: T }
    #[derive(Debug, Clone, Copy, Elt)]
    struct Kind<T> { kind: T }
    #[derive(Debug, Clone, Copy, Elt)]
    struct Keyword { r#type: i32 }
    let table = batches(fixture!("pyarrow.arrow"));
    fails(Vector::<Fare<f32>>::from_batches(&table), ElementType, "column `fare` has a null in row 1");
    fails(Vector::<Fare<Option<f64>>>::from_batches(&table), ElementType, "column `fare` holds Float32, not f64");
    fails(Vector::<Fare<[f32; 2]>>::from_batches(&table), ElementType, "column `fare` cannot be read as `[f32; 2]`");
    fails(Vector::<Fare<Fare<f32>>>::from_batches(&table), ElementType, "column `fare` holds Float32, not the fields");
    fails(Vector::<Kind<i32>>::from_batches(&table), ElementType, "Strings are read as `Code`");
    fails(Vector::<Kind<Code>>::from_batches(&table), ElementType, "`Dictionaries` converts");
    fails(Dictionaries::new().read_batches::<Fare<Code>>(&table), ElementType, "column `fare` holds Float32, not strings");
    fails(Vector::<Keyword>::from_batches(&table), Format, "there is no column `type`");
    let mut names = Dictionaries::new();
    fails(names.read_column::<Code>("note", &chunks(&table, "note")), ElementType, "column `note` has a null in row 1");
    assert_eq!(names.strings("note").len(), 0);
    let twice = record_batch!(("type", Int32, [1]), ("type", Int32, [2])).unwrap();
    fails(Vector::<Keyword>::from_batch(&twice), Format, "more than one column `type`");
    let times: [ArrayRef; 2] = [Arc::new(TimestampSecondArray::from(vec![1])), Arc::new(TimestampMillisecondArray::from(vec![1]))];
    fails(Vector::<i64>::from_arrow_chunks(&times), ElementType, "the column has chunks of both");
    fails(Vector::<i64>::from_arrow(&NullArray::new(2)), ElementType, "the column has a null in row 0");
    fails(Vector::from(vec![1]).to_batch(), ElementType, "`i32` is no struct");
    fails(Vector::from(vec![Some(Some(1))]).to_arrow(), ElementType, "two `Option`s");
    fails(Dictionaries::new().write_batch(&Vector::from(vec![Kind { kind: Code(0) }])), OutOfBounds, "column `kind` has a code");
    let strings = |offsets: &[i64]| Strings::new(vec![0xff].into(), offsets.into(), vec![true].into());
    for offsets in [&[][..], &[1, 0], &[0, 1], &[0, 2], &[0, 0, 0]] {
        fails(strings(offsets).to_arrow(), Format, "no valid strings");
    }
}

fn what_lies_under_a_null_never_counts(on: &Target) {
    let column =
        Int32Array::new(vec![5, 1, 0, 7].into(), Some(vec![false, true, false, true].into()));
    let xs = use_(Vector::<Option<i32>>::from_arrow(&column).unwrap());
    let (keys, counts) = on.run(fill([4], 1).reduce_by_key(|a, b| a + b, &xs)).unwrap();
    assert_eq!(
        keys.to_arrow().unwrap().as_primitive(),
        &Int32Array::from(vec![None, Some(1), Some(7)])
    );
    assert_eq!(counts.to_vec().unwrap(), [2, 1, 1]);
}

fn a_query_reads_parquet(on: &Target) {
    let sample = include_bytes!("../../../examples/query/orders.parquet");
    let orders = query::table::read(file_of(sample).path()).unwrap();
    let late = on.eval(query::late_by_region(orders, unit(7)));
    // Polars gives these totals.
    assert_eq!(
        Vec::from_iter(late.iter().map(|own| (own.orders, own.revenue))),
        [(31, 310_602), (24, 207_563), (24, 265_881), (26, 295_001)]
    );
    assert!(query::table::read(file_of(&sample[..1000]).path()).is_err());
}
