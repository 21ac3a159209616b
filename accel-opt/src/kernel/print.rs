//! This module prints a kernel as `explain` shows it. Users know a kernel as a "pass" over memory,
//! so the text calls it that.

use accel_ir::Signature;
use accel_ir::print::{Show, statements};
use accel_ir::text::{Text, commas};

use super::Kernel;
use crate::analysis::{self, Read, Stride};

impl Show for Kernel {
    fn show(&self, text: &mut Text, signature: &Signature) {
        text.open(format_args!("pass {} {{", self.number + 1));
        if self.pipeline.is_some() {
            text.line(
                "// one kernel if a slice of the first axis fits on the chip, and else these",
            );
            self.unfused.iter().for_each(|part| body(text, part, signature));
        } else {
            body(text, self, signature);
        }
        text.close("}");
    }
}

fn body(text: &mut Text, kernel: &Kernel, signature: &Signature) {
    describe(text, kernel, signature);
    for write in &kernel.writes {
        write.default.iter().for_each(|old| text.line(format_args!("{} = {old}", write.array)));
    }
    statements(text, &kernel.code);
}

/// A word for how a read moves along each axis.
fn strides(read: &Read) -> impl Iterator<Item = &'static str> {
    read.strides.iter().enumerate().map(|(axis, stride)| match stride {
        Stride::Invariant => "invariant",
        Stride::Contiguous => "contiguous",
        Stride::Strided => "strided",
        Stride::Irregular if read.data_axes >> axis & 1 == 1 => "data-dependent",
        Stride::Irregular => "uneven",
    })
}

/// Prints comments that list a kernel's operations and say how it reads memory.
fn describe(text: &mut Text, kernel: &Kernel, signature: &Signature) {
    kernel.sites.iter().for_each(|site| text.line(format_args!("// {site}")));
    if kernel.wide_sum().is_some() {
        text.line("// accumulates in f64 if one place could take many additions in a row");
    }
    if let unfused @ 1.. = kernel.unfused.len() {
        let what = match kernel.point_folds() {
            Some(_) => "the inner folds are short",
            None if kernel.holds_slices() => "a row fits on the chip",
            None if kernel.recomputes_halos() => "most points lie away from the edges",
            None => "it is large and runs whole on one device",
        };
        return text.line(format_args!("// one kernel if {what}, and else {unfused}"));
    }
    let mut axes = Vec::new();
    let mut region = &kernel.code.body;
    while let Some((_, nest, _)) = region.split_at_loop() {
        region = &nest.body;
        axes.extend(&region.params);
    }
    let mut lines: Vec<String> = analysis::reads(&kernel.code, &axes, &kernel.space(), signature)
        .iter()
        .map(|read| format!("// reads {} [{}]", read.array, commas(strides(read))))
        .collect();
    lines.dedup();
    lines.iter().for_each(|line| text.line(line));
}
