//! Prints a pass, as `explain` shows it.

use super::{Joint, Pass};
use crate::analysis;
use crate::ir::Signature;
use crate::ir::print::{Show, statements};
use crate::text::{Text, commas};

impl Show for Pass {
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

/// Says what a pass is made of, and how it reads memory.
fn describe(text: &mut Text, pass: &Pass, signature: &Signature) {
    pass.sites.iter().for_each(|site| text.line(format_args!("// {site}")));
    if pass.wide_sum().is_some() {
        text.line("// accumulates in f64 if one place could take many additions in a row");
    }
    if let Some(joint) = pass.joint {
        let (parts, what) = (
            pass.parts.len(),
            match joint {
                Joint::Rows => "a row fits in registers",
                Joint::Stencils => "most points lie away from the edges",
                Joint::ShortFolds(_) => "the inner folds are short",
            },
        );
        return text.line(format_args!("// one kernel if {what}, and else {parts}"));
    }
    let mut axes = Vec::new();
    let mut region = &pass.code.body;
    while let Some((_, nest, _)) = region.split_at_loop() {
        region = &nest.body;
        axes.extend(&region.params);
    }
    let mut lines: Vec<String> = analysis::reads(&pass.code, &axes, &pass.space(), signature)
        .iter()
        .map(|read| format!("// reads {} [{}]", read.array, commas(&read.strides)))
        .collect();
    lines.dedup();
    lines.iter().for_each(|line| text.line(line));
}
