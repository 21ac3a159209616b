//! This module copies array operations and products into a new block. Each copy defines new
//! columns, and reads the copies of any earlier instructions in place of their originals.

use accel_ir::build::copy_op;
use accel_ir::{
    ArrayId, Block, Control, Flow, Instr, Native, Port, Product, Signature, columns_of,
};
use rustc_hash::FxHashMap;

use super::as_product;

/// Builds the blocks of one control instruction.
pub(super) struct BlockCopier<'a> {
    signature: &'a mut Signature,
    copies: FxHashMap<ArrayId, ArrayId>,
    body: Vec<Instr>,
}

impl<'a> BlockCopier<'a> {
    pub fn new(signature: &'a mut Signature) -> Self {
        BlockCopier { signature, copies: FxHashMap::default(), body: Vec::new() }
    }

    /// Appends a copy of an array operation or a product.
    pub fn copy(&mut self, instr: &Instr) {
        let copy = match instr {
            Instr::Work(op) => Instr::Work(Box::new(copy_op(op, self.signature, &mut self.copies))),
            Instr::Control(control) => Instr::Control(Box::new(self.call(control))),
            _ => unreachable!("only array operations and products are copied"),
        };
        self.body.push(copy);
    }

    /// As [`copy`](Self::copy), but replaces a product by the operations of its fallback.
    pub fn copy_generated(&mut self, instr: &Instr) {
        let Some((call, _)) = as_product(instr) else { return self.copy(instr) };
        call.blocks[0].body.iter().for_each(|inner| self.copy_generated(inner));
        for (result, value) in columns_of(&call.results).zip(columns_of(&call.blocks[0].yields)) {
            self.copies.insert(result, self.copy_of(value));
        }
    }

    /// Ends the block, which yields the copies of `results`.
    pub fn finish(&mut self, results: &[ArrayId]) -> Block {
        let yields = results.iter().map(|&array| port(self.signature, self.copy_of(array)));
        Block { params: Vec::new(), yields: yields.collect(), body: std::mem::take(&mut self.body) }
    }

    /// Ends the block, and makes it the fallback of a product that defines `result`.
    pub fn into_call(
        mut self,
        original: &Control,
        product: Product,
        args: &[ArrayId],
        result: ArrayId,
    ) -> Instr {
        Instr::Control(Box::new(Control {
            fused: None,
            settles: false,
            is_pinned: false,
            site: original.site,
            flow: Flow::Foreign(Native::Product(Box::new(product))),
            init: args.iter().map(|&array| port(self.signature, array)).collect(),
            blocks: vec![self.finish(&[result])],
            results: vec![self.signature.result_port(result)],
        }))
    }

    fn copy_of(&self, array: ArrayId) -> ArrayId {
        self.copies.get(&array).copied().unwrap_or(array)
    }

    fn define(&mut self, array: ArrayId) -> ArrayId {
        let copy = self.signature.arrays.push(self.signature.arrays[array].clone());
        self.copies.insert(array, copy);
        copy
    }

    fn call(&mut self, call: &Control) -> Control {
        let init = columns_of(&call.init).map(|array| port(self.signature, self.copy_of(array)));
        let init = init.collect();
        let outer = std::mem::take(&mut self.body);
        call.blocks[0].body.iter().for_each(|inner| self.copy(inner));
        let fallback = self.finish(&call.blocks[0].yields[0].columns);
        self.body = outer;
        let result = self.define(call.results[0].columns[0]);
        let results = vec![self.signature.result_port(result)];
        Control {
            site: call.site,
            flow: call.flow.clone(),
            init,
            blocks: vec![fallback],
            results,
            fused: None,
            settles: false,
            is_pinned: false,
        }
    }
}

/// The port through which a column enters or leaves a block.
fn port(signature: &Signature, array: ArrayId) -> Port {
    Port { shape: signature.arrays[array].shape.clone(), columns: vec![array] }
}
