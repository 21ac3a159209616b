//! Prints a plan, as `explain` shows it.

use std::fmt;

use super::{Pass, Plan, Step};
use crate::analysis;
use crate::ir::{Signature, print};
use crate::text::{Text, commas};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Text::default();
        print::ports(&mut text, "input", &self.signature.inputs, &self.signature);
        let mut number = 0;
        for step in &self.steps {
            match step {
                Step::Host(stmt) => text.line(stmt),
                Step::Free(array) => text.line(format_args!("free {array}")),
                Step::Pass(pass) => {
                    number += 1;
                    text.open(format_args!("pass {number} {{"));
                    describe(&mut text, pass, &self.signature);
                    print::statements(&mut text, &pass.code);
                    text.close("}");
                }
            }
        }
        print::ports(&mut text, "output", &self.signature.outputs, &self.signature);
        f.write_str(&text.finish())
    }
}

/// Says what a pass is made of, and how it reads memory.
fn describe(text: &mut Text, pass: &Pass, signature: &Signature) {
    pass.sites.iter().for_each(|site| text.line(format_args!("// {site}")));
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
