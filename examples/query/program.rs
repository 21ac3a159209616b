//! Queries over a table whose rows are structs with enums in them.
//!
//! Each primitive field is stored as a column, so a query reads only the fields that it uses. Money
//! is in whole cents, which add up to the same in any order.

use std::cmp::Reverse;
use std::collections::HashMap;

use accel::*;

#[derive(Clone, Copy, Debug, Elt)]
pub enum Region {
    North,
    East,
    South,
    West,
}

pub const REGIONS: [Region; 4] = [Region::North, Region::East, Region::South, Region::West];

#[derive(Clone, Copy, Debug, Elt)]
pub enum Status {
    Open,
    Delivered { days: u8 },
    Returned { refund: i32 },
}

#[derive(Clone, Copy, Debug, Elt)]
pub struct Order {
    pub customer: u32,
    pub region: Region,
    pub status: Status,
    pub price: i32,
    pub percent_off: Option<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Elt)]
pub struct Totals {
    pub orders: i64,
    pub revenue: i64,
}

/// A random table.
pub fn orders(count: usize, seed: u64) -> Acc<Order, Dim1> {
    let (regions, customers) = (use_(Vector::from(REGIONS.to_vec())), count.div_ceil(100) as u32);
    iota(count).map(|i| {
        let random = Random::new(seed).stream(i);
        let price = random.integer(0, 100i32, 20_000);
        let status = exp!(match random.integer(1, 0u8, 10) {
            0 => StatusExp::Open,
            1 => StatusExp::Returned { refund: price / 2 },
            _ => StatusExp::Delivered { days: random.integer(2, 1u8, 11) },
        });
        OrderExp {
            // Customers' numbers are scattered over all of `u32`.
            customer: random.integer(3, 0u32, customers) * 0x9E37_79B1,
            region: regions.at([random.integer(4, 0u8, 4)]),
            status,
            price,
            percent_off: random.uniform::<f32>(5).lt(0.25).then_some(random.integer(6, 5u8, 31)),
        }
    })
}

impl OrderExp {
    /// What the shop has earned from this order.
    #[accel::function]
    fn revenue(self) -> Exp<i64> {
        let paid = self.price as i64 * (100 - self.percent_off.unwrap_or(0) as i64) / 100;
        match self.status {
            StatusExp::Open => 0,
            StatusExp::Delivered { .. } => paid,
            StatusExp::Returned { refund } => paid - refund as i64,
        }
    }
}

/// The totals, for each of [`REGIONS`], of the orders that took more than `limit` days to deliver.
pub fn late_by_region(orders: Acc<Order, Dim1>, limit: Acc<u8, Dim0>) -> Acc<Totals, Dim1> {
    // The filter fuses into the grouping, so the rows that pass are never stored.
    let late = orders.filter(exp!(|order| {
        matches!(order.status, StatusExp::Delivered { days } if days > limit.the())
    }));
    let bins = late.map(|order| order.region.variant());
    // The keys are few and small, so each can have a bin.
    late.map(|order| TotalsExp { orders: lift(1), revenue: order.revenue() }).reduce_by_index(
        |a, b| TotalsExp { orders: a.orders + b.orders, revenue: a.revenue + b.revenue },
        Totals::default(),
        REGIONS.len(),
        bins,
    )
}

/// The five customers with the most revenue, and that revenue.
pub fn best_customers(orders: Acc<Order, Dim1>) -> Acc<(u32, i64), Dim1> {
    // These keys are too scattered for bins, so `reduce_by_key` sorts by them.
    let (customers, revenues) = orders.map(|order| (order.customer, order.revenue())).unzip();
    let (customers, revenues) = revenues.reduce_by_key(|a, b| a + b, customers);
    // Customers who tie stay in the order of their numbers.
    let (best, places) = revenues.top_k(5);
    zip(customers.gather(places), best)
}

/// Both answers, in plain Rust.
pub fn on_host(orders: &[Order], limit: u8) -> (Vec<Totals>, Vec<(u32, i64)>) {
    let (mut late, mut customers) = (vec![Totals::default(); REGIONS.len()], HashMap::new());
    for order in orders {
        let paid = i64::from(order.price) * (100 - i64::from(order.percent_off.unwrap_or(0))) / 100;
        *customers.entry(order.customer).or_insert(0) += match order.status {
            Status::Open => 0,
            Status::Delivered { .. } => paid,
            Status::Returned { refund } => paid - i64::from(refund),
        };
        if matches!(order.status, Status::Delivered { days } if days > limit) {
            late[order.region as usize].orders += 1;
            late[order.region as usize].revenue += paid;
        }
    }
    let mut best = Vec::from_iter(customers);
    best.sort_by_key(|&(customer, revenue)| (Reverse(revenue), customer));
    best.truncate(5);
    (late, best)
}
