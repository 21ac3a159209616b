//! What rustc says about a newcomer's likeliest mistakes, one to a file in `tests/ui`.
//!
//! `TRYBUILD=overwrite` writes the messages instead of comparing them.

use crate::harness::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: mistakes_are_explained);
}

fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
