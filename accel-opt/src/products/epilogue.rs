//! This pass moves the maps that follow a product into its [`Epilogue`], if together they have the
//! form `max(alpha * product + beta * addend, 0)` or some part of it.
//!
//! A library applies its epilogue to the unrounded sum, which changes the last bits. So the pass
//! acts only where it saves a kernel: the result of the maps must be stored anyway, and nothing
//! else may use the product.

use accel_ir::builder::{Builder, Rules, inline};
use accel_ir::poly::Poly;
use accel_ir::{
    ArrayId, Binary, Dataflow, Def, Epilogue, Factor, Instr, Kind, Op, Port, Product, Program,
    Scalar, Signature, SizeId, Strided, Type, Value, Values, columns_of,
};
use rustc_hash::FxHashSet;

use super::as_product;
use super::copy::BlockCopier;
use super::views::strided;

/// The most array operations that make up one epilogue, its views included.
const MAX_OPERATIONS: usize = 12;

/// Gives each product the epilogue that follows it.
pub(crate) fn absorb_epilogues(program: &mut Program) {
    super::rewrite_blocks(program, |instr| as_product(instr).is_some(), block);
}

fn block(body: &mut Vec<Instr>, yields: &[Port], signature: &mut Signature) {
    let flow = Dataflow::of(body, yields);
    let (mut calls, mut removed) = (Vec::new(), FxHashSet::default());
    for (at, instr) in body.iter().enumerate() {
        let Some((call, product)) = as_product(instr) else { continue };
        let sums = call.results[0].columns[0];
        // Two products that are added share their maps. The first takes them.
        let maps = maps_after(&flow, sums, signature)
            .filter(|maps| !removed.contains(&maps[maps.len() - 1]));
        let Some(maps) = maps else { continue };
        let last = maps[maps.len() - 1];
        let Some(Match { epilogue, args, operations }) =
            recognise(&flow, signature, product, sums, last)
        else {
            continue;
        };

        let mut fallback = BlockCopier::new(signature);
        fallback.copy(instr);
        operations.iter().for_each(|&op| fallback.copy(&body[op]));
        let args = Vec::from_iter(columns_of(&call.init).chain(args));
        let (product, result) = (Product { epilogue, ..product.clone() }, body[last].results()[0]);
        // The addend may be defined after the product, so the call takes the place of the last map.
        calls.push((last, fallback.into_call(call, product, &args, result)));
        removed.extend(maps.into_iter().chain([at]));
    }
    for (at, call) in calls {
        body[at] = call;
        removed.remove(&at);
    }
    let mut positions = 0..;
    body.retain(|_| positions.next().is_some_and(|at| !removed.contains(&at)));
}

/// The positions of the maps that lead from `sums` to a stored column, if each is the only user of
/// the one before.
fn maps_after(flow: &Dataflow<'_>, sums: ArrayId, signature: &Signature) -> Option<Vec<usize>> {
    let (mut maps, mut array) = (Vec::new(), sums);
    while maps.is_empty() || !flow.is_stored(array) {
        let &[user] = flow.users(array) else { return None };
        let op = flow.op(user).filter(|op| matches!(op.kind, Kind::Generate { .. }))?;
        let &[result] = &op.results[..] else { return None };
        (op.space == signature.arrays[sums].shape && maps.len() < MAX_OPERATIONS).then_some(())?;
        maps.push(user);
        array = result;
    }
    (signature.arrays[array] == signature.arrays[sums]).then_some(maps)
}

/// An epilogue that was found in a program.
struct Match {
    epilogue: Epilogue,
    /// The arguments that the epilogue adds to the call.
    args: Vec<ArrayId>,
    /// The positions of the operations that it replaces, in order.
    operations: Vec<usize>,
}

/// Composes maps and views into one scalar function.
struct Composer<'a> {
    flow: &'a Dataflow<'a>,
    space: &'a [SizeId],
    operations: Vec<usize>,
}

impl Rules for Composer<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        if let Op::Read(array) = def.op
            && let Some((at, op)) = self.flow.generate(array)
            && let &[element] = &op.element.body.yields[..]
            && !self.flow.is_stored(array)
            && (op.space == self.space || matches!(op.element.values[element].op, Op::Read(_)))
            && self.operations.len() < MAX_OPERATIONS
        {
            self.operations.push(at);
            return inline(out, self, &op.element, &def.args)[0];
        }
        out.push(def)
    }
}

/// Finds the epilogue that takes `sums` to the result of the map at position `last`.
fn recognise(
    flow: &Dataflow<'_>,
    signature: &Signature,
    product: &Product,
    sums: ArrayId,
    last: usize,
) -> Option<Match> {
    let map = flow.op(last).filter(|_| !product.ty.is_complex())?;
    let (mut out, axes) = Builder::new(&vec![Type::I64; product.space.len()]);
    let index = &axes[..map.space.len()];
    let mut composer = Composer { flow, space: &map.space, operations: vec![last] };
    let result = inline(&mut out, &mut composer, &map.element, index)[0];
    let mut operations = composer.operations;
    (operations.len() < MAX_OPERATIONS).then_some(())?;
    operations.sort_unstable();
    operations.dedup();

    let matcher = Matcher { values: out.values(), signature, ty: product.ty };
    let is_zero = |value| matcher.def(value).op == Op::Const(0);
    let clamped = matcher.operands(result, Binary::Max).find(|&(_, floor)| is_zero(floor));
    let sum = clamped.map_or(result, |(sum, _)| sum);
    let as_sums =
        |value| matcher.scaled(value).filter(|term| term.array == sums && term.index == index);
    let (scaled, addend) = match as_sums(sum) {
        Some(scaled) => (scaled, None),
        None => matcher
            .operands(sum, Binary::Add)
            .find_map(|(a, b)| Some((as_sums(a)?, Some(matcher.scaled(b)?))))?,
    };
    let layout = match &addend {
        Some(Term { array, index, factor, .. }) => {
            let layout = strided(out.values(), &axes, index, &signature.arrays[*array].shape)?;
            (*array != sums && suits_addend(&layout, factor.is_some())).then_some(())?;
            Some(layout)
        }
        None => None,
    };
    let beta = addend.as_ref().and_then(|term| term.factor);
    let epilogue =
        Epilogue { alpha: scaled.factor, addend: layout, beta, has_relu: clamped.is_some() };
    let columns = addend.as_ref().map(|term| [Some(term.array), scaled.argument, term.argument]);
    let args = columns.unwrap_or([None, scaled.argument, None]).into_iter().flatten().collect();
    Some(Match { epilogue, args, operations })
}

/// Whether an addend is a matrix with contiguous rows, or else a bias, which libraries do not
/// scale.
fn suits_addend(layout: &Strided, is_scaled: bool) -> bool {
    let [batch @ .., m, n, _] = &layout.strides[..] else { return false };
    let is_bias = batch.iter().chain([m]).all(|stride| *stride == Poly::default());
    n.as_constant() == Some(1) && if is_bias { !is_scaled } else { m.as_constant().is_none() }
}

/// An element of a column, perhaps times a factor.
struct Term<'a> {
    array: ArrayId,
    index: &'a [Value],
    factor: Option<Factor>,
    /// The input that holds the factor, unless that is a constant.
    argument: Option<ArrayId>,
}

/// Takes the composed function apart.
struct Matcher<'a> {
    values: &'a Values,
    signature: &'a Signature,
    ty: Type,
}

impl<'a> Matcher<'a> {
    /// The definition of a value, beneath the conversions that surround each operation on halves.
    fn def(&self, mut value: Value) -> &'a Def {
        let is_own = |ty: Type| self.ty.is_half() && (ty == self.ty || ty == Type::F32);
        loop {
            let def = &self.values[value];
            match (def.op, &def.args[..]) {
                (Op::Cast, &[from]) if is_own(def.ty) && is_own(self.values[from].ty) => {
                    value = from
                }
                _ => return def,
            }
        }
    }

    /// The operands of `value` in each order that `op` allows, if that is its operation.
    fn operands(&self, value: Value, op: Binary) -> impl Iterator<Item = (Value, Value)> {
        let def = self.def(value);
        let orders = if def.op == Op::Binary(op) { 1 + usize::from(op != Binary::Div) } else { 0 };
        (0..orders).map(move |first| (def.args[first], def.args[1 - first]))
    }

    fn scaled(&self, value: Value) -> Option<Term<'a>> {
        let read = |value, factor, argument| match self.def(value) {
            Def { op: Op::Read(array), ty, args } if *ty == self.ty && !args.is_empty() => {
                Some(Term { array: *array, index: args, factor, argument })
            }
            _ => None,
        };
        let with = |op| {
            self.operands(value, op).find_map(|(element, number)| {
                let (scalar, argument) = self.scalar(number)?;
                read(element, Some(Factor { scalar, divides: op == Binary::Div }), argument)
            })
        };
        read(value, None, None).or_else(|| with(Binary::Mul)).or_else(|| with(Binary::Div))
    }

    /// A number that the host knows without waiting for a kernel: a constant, or a scalar input.
    fn scalar(&self, value: Value) -> Option<(Scalar, Option<ArrayId>)> {
        let def = self.def(value);
        let is_input = |array| columns_of(&self.signature.inputs).any(|input| input == array);
        match def.op {
            Op::Const(bits) => Some((Scalar::Constant(def.ty.float(bits).to_bits()), None)),
            Op::Read(array) if def.args.is_empty() && def.ty == self.ty && is_input(array) => {
                Some((Scalar::Argument, Some(array)))
            }
            _ => None,
        }
    }
}
