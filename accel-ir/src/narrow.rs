//! This module removes unused results from one instruction, for dead code elimination.

use crate::builder::{keep, remove_dead_code};
use crate::{Instr, Kind};

impl Instr {
    /// Removes those of its [results](Instr::results) that are not `used` and can go alone, along
    /// with the scalar code that computed them. Control flow stays as it is.
    pub fn narrow(&mut self, used: &[bool]) {
        match self {
            // An operator may mix the fields, so all of them stay. Fusion stores only the live ones.
            Instr::Work(op) if used.contains(&false) && op.kind.codes().is_empty() => {
                let place = op.element.body.yields.len() - used.len();
                keep(&mut op.element.body.yields, &[&vec![true; place], used].concat());
                keep(&mut op.results, used);
                if let Kind::Scatter(scatter) = &mut op.kind {
                    keep(&mut scatter.defaults, used);
                }
                remove_dead_code(&mut op.element);
            }
            Instr::Sort(sort) => {
                let used = [&vec![true; sort.keys], &used[sort.keys..]].concat();
                keep(&mut sort.sources, &used);
                keep(&mut sort.results, &used);
            }
            Instr::Trim(trim) => {
                keep(&mut trim.sources, used);
                keep(&mut trim.result.columns, used);
            }
            _ => {}
        }
    }
}
