//! Checks what rustc says about a newcomer's likeliest mistakes. Each file in `tests/ui` holds one
//! mistake.
//!
//! `TRYBUILD=overwrite` writes the messages instead of comparing them.

use crate::harness::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: mistakes_are_explained);
}

fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
