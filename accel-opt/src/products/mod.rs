//! These passes fit each `matmul` to a BLAS library, and give it a generated version for the sizes
//! at which a library is slow.
//!
//! A traced product is a foreign call whose fallback is a fold. The fallback takes no parameters:
//! it reads the operands from the enclosing block. The passes wrap that call in up to two layers.
//!
//! ```text
//! if the sizes suit a library {                             (versions)
//!     producers
//!     native matmul with strides and an epilogue, or else { (views, epilogue)
//!         store the views
//!         native matmul, or else { fold }                   (as traced)
//!         the epilogue
//!     }
//!     consumers
//! } else { producers, views, fold, epilogue and consumers, all open to fusion }
//! ```
//!
//! So a library that refuses some strides or an epilogue still computes the plain product, and
//! without any library the result is that of the program as it was written.

mod copy;
mod epilogue;
mod versions;
mod views;

use accel_ir::{Control, Flow, Instr, Native, Port, Product, Program, Signature};
pub(crate) use epilogue::absorb_epilogues;
pub(crate) use versions::add_generated_versions;
pub(crate) use views::absorb_views;

use crate::simplify::remove_dead_columns;

/// The call and its description, if `instr` is a matrix product.
fn as_product(instr: &Instr) -> Option<(&Control, &Product)> {
    let Instr::Control(control) = instr else { return None };
    let Flow::Foreign(Native::Product(product)) = &control.flow else { return None };
    Some((control, product))
}

/// Applies `rewrite` to each block that has an instruction for which `is_wanted` holds, innermost
/// first, and then removes the columns that have become dead. The fallbacks of products are left
/// as they are.
fn rewrite_blocks(
    program: &mut Program,
    is_wanted: fn(&Instr) -> bool,
    rewrite: fn(&mut Vec<Instr>, &[Port], &mut Signature),
) {
    fn visit(
        body: &mut Vec<Instr>,
        yields: &[Port],
        apply: &mut impl FnMut(&mut Vec<Instr>, &[Port]),
    ) {
        for instr in body.iter_mut().filter(|instr| as_product(instr).is_none()) {
            if let Instr::Control(control) = instr {
                control.blocks.iter_mut().for_each(|b| visit(&mut b.body, &b.yields, apply));
            }
        }
        apply(body, yields);
    }
    let (outputs, mut has_changed) = (program.signature.outputs.clone(), false);
    visit(&mut program.body, &outputs, &mut |body, yields| {
        if body.iter().any(is_wanted) {
            rewrite(body, yields, &mut program.signature);
            has_changed = true;
        }
    });
    if has_changed {
        remove_dead_columns(program);
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn matrix() -> Acc<f32, Dim2> {
        use_(Matrix::from_vec([2, 2], vec![0.0; 4]).unwrap())
    }

    #[test]
    fn views_are_stored_only_if_the_library_declines() {
        let plan = planned(matrix().transpose().matmul(matrix().slice(1, 1..)));
        check(&plan, &["!pass", "native matmul, or", "pass", "native matmul, or", "fold"]);
    }

    #[test]
    fn a_view_without_a_contiguous_axis_is_stored() {
        check(&planned(matrix().reverse(1).matmul(matrix())), &["pass", "native matmul, or"]);
    }

    #[test]
    fn a_slice_of_a_computed_array_is_stored_in_place_of_the_whole() {
        let plan = planned(matrix().sin().slice(0, 1..).matmul(matrix()));
        check(&plan, &["sin(", "native matmul", "!native matmul"]);
    }

    #[test]
    fn an_epilogue_is_absorbed_only_if_no_other_map_follows_it() {
        let (x, bias) = (matrix(), input::<f32>());
        let layer = (x.matmul(matrix()) * 0.5 + bias.replicate(0, x.extent(0))).max(0.0);
        check(&planned(&layer), &["!pass", "native matmul, scale, add, relu, or"]);
        check(&planned(layer.sin()), &["!scale", "!relu"]);
        check(&planned(x.matmul(&x).max(1.0)), &["!relu"]);
        check(&planned(x.matmul(&x).max(-0.0)), &["!relu"]);
    }

    #[test]
    fn the_generated_version_is_one_kernel() {
        let plan = planned((matrix() + 1.0).matmul(matrix()).sin());
        check(&plan, &["native matmul", "} else {", "pass", "fold", " + 1.0", "!pass", "sin("]);
    }
}
