//! This module rewrites an operator so that it accumulates in a wider float type than that of its
//! elements.
//!
//! A running sum stalls once its ulp exceeds twice the next term: after 256 ones in `bf16`, and
//! after 2^24 in `f32`. So the fields that an operator computes, rather than merely selects, are
//! held in wide accumulators and rounded once at the end. Values that do not depend on those fields
//! are computed as they were written.

use super::{Binary, Code, Def, IdVec, If, Op, Region, Stmt, Type, Unary, Value, Values, While};
use crate::spelling::meaning;

/// An operator on accumulators, and the conversions between those and elements. A complex field
/// has an accumulator for each part.
#[derive(Debug, Clone)]
pub struct Widened {
    /// Converts an element to an accumulator, exactly.
    pub widen: Code,
    /// Combines two accumulators.
    pub operator: Code,
    /// Rounds an accumulator to the nearest element.
    pub round: Code,
    /// Whether any field that was widened is a half.
    pub has_halves: bool,
}

/// For each field, whether the operator rounds floats to compute it, so that the result depends on
/// how operands are grouped.
pub fn rounded_fields(operator: &Region, values: &Values) -> Vec<bool> {
    let mut is_rounded = IdVec::filled(values.len(), false);
    mark_rounded(operator, values, &mut is_rounded);
    operator.yields.iter().map(|&y| is_rounded[y] && values[y].ty.is_inexact()).collect()
}

fn mark_rounded(region: &Region, values: &Values, is_rounded: &mut IdVec<Value, bool>) {
    for stmt in &region.stmts {
        stmt.regions().into_iter().for_each(|inner| mark_rounded(inner, values, is_rounded));
        let inherits = stmt.operands(values).iter().any(|&arg| is_rounded[arg]);
        for (k, &result) in stmt.results().iter().enumerate() {
            is_rounded[result] = values[result].ty != Type::Bool
                && match stmt {
                    Stmt::Let(_) => inherits || rounds(&values[result]),
                    Stmt::If(choice) => {
                        choice.branches.iter().any(|inner| is_rounded[inner.yields[k]])
                    }
                    _ => true,
                };
        }
    }
}

fn rounds(def: &Def) -> bool {
    use Binary::*;
    def.ty.is_float()
        && match def.op {
            Op::Binary(op) => !matches!(op, Min | Max | Minimum | Maximum | CopySign | Slope),
            Op::Unary(op) => op.is_approximate() || op == Unary::Sqrt,
            op => matches!(op, Op::MulAdd | Op::Foreign(..) | Op::Native(..)),
        }
}

impl Widened {
    /// Widens to the float type `wide`, if the operator rounds any field that is narrower.
    pub fn new(operator: &Code, wide: Type) -> Option<Widened> {
        let fields = operator.types(&operator.body.yields);
        let wide_type = |(&ty, is_rounded)| if is_rounded { widened(ty, wide) } else { ty };
        let rounded = rounded_fields(&operator.body, &operator.values);
        let wide_types: Vec<Type> = fields.iter().zip(rounded).map(wide_type).collect();
        let changed = fields.iter().zip(&wide_types).filter(|(ty, wide_type)| ty != wide_type);
        let has_halves = changed.map(|(ty, _)| ty.is_half()).max()?;

        let mut out = Writer::default();
        let element: Vec<Value> = fields.iter().map(|&ty| out.param(ty)).collect();
        let widen = out.finish_with_parts(&element, &wide_types);

        let mut out = Writer::default();
        let accumulator = out.params_from_parts(&wide_types);
        let yields = accumulator.iter().zip(&fields).map(|(&x, &ty)| out.convert(x, ty)).collect();
        let round = Code { body: out.close(yields), values: out.values, origins: Vec::new() };

        let source = &operator.values;
        let (copies, out) = (IdVec::filled(source.len(), None), Writer::default());
        let mut copy = Widener { source, wide, copies, out };
        let both = [(); 2].map(|()| copy.out.params_from_parts(&wide_types)).concat();
        for (&param, value) in operator.body.params.iter().zip(both) {
            copy.copies[param] = Some((value, copy.out.values[value].ty != source[param].ty));
        }
        let yields = copy.stmts(&operator.body);
        let operator = copy.out.finish_with_parts(&yields, &wide_types);
        Some(Widened { widen, operator, round, has_halves })
    }

    /// The types of the fields of an accumulator.
    pub fn fields(&self) -> Vec<Type> {
        self.widen.types(&self.widen.body.yields)
    }
}

/// `ty` with parts of the type `wide`, if it is a narrower float or complex type.
fn widened(ty: Type, wide: Type) -> Type {
    match ty.part() {
        Some(part) if part.bytes() < wide.bytes() => wide.complex().unwrap_or(ty),
        None if ty.is_float() && ty.bytes() < wide.bytes() => wide,
        _ => ty,
    }
}

/// Emits code verbatim. Unlike the simplifying builder, it keeps snippets and folds no constants.
#[derive(Default)]
struct Writer {
    values: Values,
    region: Region,
}

impl Writer {
    fn push(&mut self, ty: Type, op: Op, args: &[Value]) -> Value {
        let value = self.values.push(Def::new(ty, op, args));
        self.region
            .stmts
            .extend((op != Op::Bound && !op.is_floating()).then_some(Stmt::Let(value)));
        value
    }

    fn param(&mut self, ty: Type) -> Value {
        let param = self.push(ty, Op::Bound, &[]);
        self.region.params.push(param);
        param
    }

    fn close(&mut self, yields: Vec<Value>) -> Region {
        Region { yields, ..std::mem::take(&mut self.region) }
    }

    fn parts(&mut self, z: Value, part: Type) -> [Value; 2] {
        [Unary::Re, Unary::Im].map(|which| self.push(part, Op::Unary(which), &[z]))
    }

    fn convert(&mut self, x: Value, to: Type) -> Value {
        let from = self.values[x].ty;
        match from.part().zip(to.part()) {
            _ if from == to => x,
            Some((part, new_part)) => {
                let parts = self.parts(x, part).map(|part| self.convert(part, new_part));
                self.push(to, Op::Binary(Binary::Complex), &parts)
            }
            // The IR converts a half only to and from `f32`.
            None if (from.is_half() || to.is_half()) && from != Type::F32 && to != Type::F32 => {
                let single = if from == Type::F64 {
                    self.rounded_to_odd(x)
                } else {
                    self.convert(x, Type::F32)
                };
                self.convert(single, to)
            }
            None => self.push(to, Op::Cast, &[x]),
        }
    }

    /// Converts an `f64` to `f32`, rounding to odd, so that a further rounding to a half gives the
    /// correctly rounded result.
    fn rounded_to_odd(&mut self, x: Value) -> Value {
        let nearest = self.push(Type::F32, Op::Cast, &[x]);
        let back = self.push(Type::F64, Op::Cast, &[nearest]);
        let sizes = [x, back].map(|x| self.push(Type::F64, Op::Unary(Unary::Abs), &[x]));
        let mut bits = self.push(Type::U32, Op::Bitcast, &[nearest]);
        for (test, correction) in [(Binary::Lt, Binary::Sub), (Binary::Ne, Binary::Or)] {
            let holds = self.push(Type::Bool, Op::Binary(test), &sizes);
            let inner = self.push(Type::U32, Op::Cast, &[holds]);
            bits = self.push(Type::U32, Op::Binary(correction), &[bits, inner]);
        }
        self.push(Type::F32, Op::Bitcast, &[bits])
    }

    /// Creates parameters for values of `types`, and returns the values. A complex value takes a
    /// parameter for each part.
    fn params_from_parts(&mut self, types: &[Type]) -> Vec<Value> {
        let whole = |&ty: &Type| match ty.part() {
            Some(part) => {
                let parts = [(); 2].map(|()| self.param(part));
                self.push(ty, Op::Binary(Binary::Complex), &parts)
            }
            None => self.param(ty),
        };
        types.iter().map(whole).collect()
    }

    /// Ends the function, yielding `results` converted to `types`. A complex result is yielded as
    /// its two parts.
    fn finish_with_parts(mut self, results: &[Value], types: &[Type]) -> Code {
        let mut yields = Vec::new();
        for (&result, &ty) in results.iter().zip(types) {
            let result = self.convert(result, ty);
            match ty.part() {
                Some(part) => yields.extend(self.parts(result, part)),
                None => yields.push(result),
            }
        }
        Code { body: self.close(yields), values: self.values, origins: Vec::new() }
    }
}

/// Copies an operator, widening each float that depends on an accumulator and leaving other values
/// unchanged.
struct Widener<'a> {
    source: &'a Values,
    wide: Type,
    /// The copy of each value, and whether the value depends on an accumulator.
    copies: IdVec<Value, Option<(Value, bool)>>,
    out: Writer,
}

impl Widener<'_> {
    fn depends(&self, value: Value) -> bool {
        self.copies[value].is_some_and(|(_, depends)| depends)
    }

    fn copy_of(&mut self, value: Value) -> Value {
        // Only a floating value can be missing here, since no statement defines it.
        let Def { ty, op, .. } = self.source[value];
        self.copies[value].get_or_insert_with(|| (self.out.push(ty, op, &[]), false)).0
    }

    fn type_of(&self, value: Value, is_wide: bool) -> Type {
        if is_wide { widened(self.source[value].ty, self.wide) } else { self.source[value].ty }
    }

    /// The copies of `values`, converted to the wide type if `is_wide`, and otherwise to their
    /// original types.
    fn operands(&mut self, values: &[Value], is_wide: bool) -> Vec<Value> {
        let operand = |&value: &Value| {
            let (copy, ty) = (self.copy_of(value), self.type_of(value, is_wide));
            self.out.convert(copy, ty)
        };
        values.iter().map(operand).collect()
    }

    fn bound(&mut self, values: &[Value], is_wide: bool) -> Vec<Value> {
        let bound = |&value: &Value| {
            let copy = self.out.push(self.type_of(value, is_wide), Op::Bound, &[]);
            self.copies[value] = Some((copy, is_wide));
            copy
        };
        values.iter().map(bound).collect()
    }

    /// Copies the statements of a region, and returns the copies of its yields.
    fn stmts(&mut self, region: &Region) -> Vec<Value> {
        for stmt in &region.stmts {
            let mut depends = false;
            stmt.each_use(self.source, &mut |value| depends |= self.depends(value));
            match stmt {
                Stmt::Let(value) => {
                    self.copies[*value] = Some((self.definition(*value, depends), depends));
                }
                Stmt::If(choice) => {
                    let test = self.copy_of(choice.test);
                    let branches =
                        choice.branches.each_ref().map(|inner| self.region(inner, depends));
                    let results = self.bound(&choice.results, depends);
                    self.out.region.stmts.push(Stmt::If(Box::new(If { test, branches, results })));
                }
                Stmt::While(repeat) => {
                    let init = self.operands(&repeat.init, depends);
                    let regions =
                        repeat.regions.each_ref().map(|inner| self.region(inner, depends));
                    let results = self.bound(&repeat.results, depends);
                    let copy = While { init, regions, results, is_bounded: repeat.is_bounded };
                    self.out.region.stmts.push(Stmt::While(Box::new(copy)));
                }
                _ => unreachable!("an operator holds no other statements"),
            }
        }
        region.yields.iter().map(|&value| self.copy_of(value)).collect()
    }

    fn region(&mut self, region: &Region, is_wide: bool) -> Region {
        let outer = std::mem::take(&mut self.out.region);
        self.out.region.params = self.bound(&region.params, is_wide);
        self.stmts(region);
        let yields = self.operands(&region.yields, is_wide);
        Region { yields, ..std::mem::replace(&mut self.out.region, outer) }
    }

    fn definition(&mut self, value: Value, depends: bool) -> Value {
        let meant = meaning(self.source, value);
        let Def { ty, op, args } = meant.unwrap_or(self.source[value].clone());
        let is_arithmetic = matches!(op, Op::Unary(_) | Op::Binary(_) | Op::MulAdd | Op::Select);
        if depends && op == Op::Cast && ty.is_float() {
            let (copy, ty) = (self.copy_of(args[0]), self.type_of(value, true));
            return self.out.convert(copy, ty);
        }
        if depends && is_arithmetic {
            let args = self.operands(&args, true);
            return self.out.push(self.type_of(value, true), op, &args);
        }
        let Def { op, ref args, .. } = self.source[value];
        let args = self.operands(args, false);
        self.out.push(ty, op, &args)
    }
}
