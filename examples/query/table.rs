//! Reads the orders from a Parquet file, which has strings and nulls where the program has enums.

use std::error::Error;
use std::fs::File;
use std::path::Path;

use accel::*;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::program::{Order, OrderExp, REGIONS, StatusExp};

/// A row of the file. Its columns are found by name.
#[derive(Clone, Copy, Elt)]
struct Row {
    customer: i64,
    region: Code,
    status: Code,
    days: Option<i64>,
    refund: Option<i64>,
    price: i64,
    percent_off: Option<i64>,
}

const STATUSES: [&str; 3] = ["Open", "Delivered", "Returned"];

/// For each code of a column, the position of its string among the `known` ones.
fn positions(names: &Dictionaries, column: &str, known: &[&str]) -> Result<Acc<u8, Dim1>, String> {
    let find = |name| match known.iter().position(|own| *own == name) {
        Some(at) => Ok(at as u8),
        None => Err(format!("column `{column}` holds {name:?}, which is none of {known:?}")),
    };
    Ok(use_(names.strings(column).map(find).collect::<Result<Vector<u8>, String>>()?))
}

#[accel::function]
fn in_range(x: Exp<i64>, most: i64, column: &str) -> Exp<i64> {
    assert!(0 <= x && x <= most, "column `{column}` holds {x}, which is outside 0..={most},");
    x
}

#[accel::function]
fn required(x: Exp<Option<i64>>, most: i64, column: &str) -> Exp<i64> {
    let Some(x) = x else { panic!("column `{column}` is null where the status needs it") };
    in_range(x, most, column)
}

/// The orders in a file.
pub fn read(path: &Path) -> Result<Acc<Order, Dim1>, Box<dyn Error>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
    let batches = reader.with_batch_size(1 << 20).build()?.collect::<Result<Vec<_>, _>>()?;
    let mut names = Dictionaries::new();
    let rows: Vector<Row> = names.read_batches(&batches)?;

    let statuses = &positions(&names, "status", &STATUSES)?;
    let regions = positions(&names, "region", &["North", "East", "South", "West"])?;
    let regions = &use_(Vector::from(&REGIONS[..])).gather(regions);
    let most_cents = i64::from(i32::MAX);
    Ok(use_(rows).map(exp!(|row| OrderExp {
        customer: in_range(row.customer, host!(u32::MAX.into()), "customer") as u32,
        region: regions[[row.region.0]],
        status: match statuses[[row.status.0]] {
            0 => StatusExp::Open,
            1 => StatusExp::Delivered { days: required(row.days, 255, "days") as u8 },
            _ => StatusExp::Returned { refund: required(row.refund, most_cents, "refund") as i32 },
        },
        price: in_range(row.price, most_cents, "price") as i32,
        percent_off: match row.percent_off {
            Some(percent) => Some(in_range(percent, 100, "percent_off") as u8),
            None => None,
        },
    })))
}
