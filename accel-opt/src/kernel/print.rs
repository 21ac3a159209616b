//! This module prints a kernel as `explain` shows it. Users know a kernel as a "pass" over memory,
//! so the text calls it that.

use accel_ir::Signature;
use accel_ir::print::{Show, statements};
use accel_ir::text::{Text, commas};

use super::{Fusion, Kernel};
use crate::analysis;

impl Show for Kernel {
    fn show(&self, text: &mut Text, signature: &Signature) {
        text.open(format_args!("pass {} {{", self.number + 1));
        describe(text, self, signature);
        for write in &self.writes {
            write.default.iter().for_each(|old| text.line(format_args!("{} = {old}", write.array)));
        }
        statements(text, &self.code);
        text.close("}");
    }
}

/// Prints comments that list a kernel's operations and say how it reads memory.
fn describe(text: &mut Text, kernel: &Kernel, signature: &Signature) {
    kernel.sites.iter().for_each(|site| text.line(format_args!("// {site}")));
    if kernel.wide_sum().is_some() {
        text.line("// accumulates in f64 if one place could take many additions in a row");
    }
    if let Some(fusion) = kernel.fusion {
        let (unfused, what) = (
            kernel.unfused.len(),
            match fusion {
                Fusion::Rows => "a row fits on the chip",
                Fusion::ColumnScan => "it is large and runs whole on one device",
                Fusion::Stencils => "most points lie away from the edges",
                Fusion::ShortFolds(_) => "the inner folds are short",
            },
        );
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
        .map(|read| format!("// reads {} [{}]", read.array, commas(&read.strides)))
        .collect();
    lines.dedup();
    lines.iter().for_each(|line| text.line(line));
}
