//! This module proves, from the sizes of a launch, that some checks hold at all of its points. A
//! back end can then run a kernel variant without those checks.
//!
//! The proof is an interval analysis, which is exact for an index that is affine in the axes. It
//! runs at every large launch, so it covers only the few values that the checks' tests depend on.

use std::collections::BTreeSet;

use accel_ir::induction::counter;
use accel_ir::{
    Binary, Check, Code, Def, If, Op, Sink, SizeId, Sizes, Stmt, Type, Unary, Value, Values, While,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Kernel;
use super::windows::{ANY, Interval, binary, union};

/// If the tests depend on more values than this, proving them would take as long as a launch.
const MAX_NODES: usize = 512;

/// The slice of a kernel's code that decides its checks.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ProvableChecks {
    /// The values that the tests depend on, each after its arguments.
    nodes: Vec<(Type, Node)>,
    /// For each test, the position of its check in the kernel's list, and its node.
    tests: Vec<(usize, usize)>,
}

/// How to bound one value. Arguments are positions among the nodes.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Node {
    /// A value that only its type bounds.
    Unknown,
    Between(Interval),
    Size(SizeId),
    /// An index that is at least this number, and less than the size.
    Below(i128, SizeId),
    Cast(usize),
    Not(usize),
    Either(usize, usize),
    Binary(Binary, usize, usize),
}

/// The position among `checks` of the check that a statement reports, if it fits a bit mask.
fn reported(stmt: &Stmt, values: &Values, checks: &[Check]) -> Option<usize> {
    let Stmt::Let(value) = stmt else { return None };
    let Op::Fail(check) = values[*value].op else { return None };
    checks.iter().take(u64::BITS as usize).position(|&known| known == check)
}

/// The checks that fail if the test of `choice` is false.
fn guarded(choice: &If, values: &Values, checks: &[Check]) -> SmallVec<[usize; 2]> {
    choice.branches[1].stmts.iter().filter_map(|stmt| reported(stmt, values, checks)).collect()
}

/// The induction variable of a sequential loop, with its range within the loop's body.
fn induction(repeat: &While, values: &Values) -> Option<(Value, Node)> {
    let [test, step] = &repeat.regions;
    let constant = |value: Value| match values[value] {
        Def { op: Op::Const(bits), ty, .. } if ty.is_int() => Some(ty.int(bits)),
        _ => None,
    };
    if let Some((k, end)) = counter(repeat, values) {
        return Some((step.params[k], Node::Below(constant(repeat.init[k])?, end)));
    }
    let below = Some(&values[test.yields[0]]).filter(|def| def.op == Op::Binary(Binary::Lt))?;
    let k = test.params.iter().position(|&param| param == below.args[0])?;
    let next = &values[step.yields[k]];
    let counts = next.op == Op::Binary(Binary::Add)
        && next.args[0] == step.params[k]
        && constant(next.args[1]) == Some(1);
    let (first, end) = (constant(repeat.init[k])?, constant(below.args[1])?);
    (counts && first < end).then_some((step.params[k], Node::Between([first, end - 1])))
}

/// The arguments that the interval of a value follows from.
fn sources<'a>(def: &'a Def, values: &Values) -> &'a [Value] {
    let is_exact = |ty: Type| ty.is_int() || ty == Type::Bool;
    match def.op {
        _ if !is_exact(def.ty) || !def.args.iter().all(|&arg| is_exact(values[arg].ty)) => &[],
        Op::Cast | Op::Binary(_) => &def.args,
        Op::Unary(Unary::Not) if def.ty == Type::Bool => &def.args,
        Op::Select => &def.args[1..],
        _ => &[],
    }
}

impl ProvableChecks {
    pub(super) fn of(kernel: &Kernel) -> ProvableChecks {
        let (values, checks) = (&kernel.code.values, &kernel.checks[..]);
        let (mut tests, mut indices) = (Vec::new(), FxHashMap::default());
        let mut unguarded = vec![0; checks.len()];
        kernel.code.body.each_stmt(&mut |stmt, _| match stmt {
            Stmt::If(choice) => {
                for check in guarded(choice, values, checks) {
                    unguarded[check] -= 1;
                    tests.push((check, choice.test));
                }
            }
            Stmt::While(repeat) => indices.extend(induction(repeat, values)),
            Stmt::Loop(nest) => {
                let sweep = match &nest.sink {
                    Sink::Scan { sweep, .. } => Some(sweep),
                    _ => None,
                };
                for region in [&nest.body].into_iter().chain(sweep) {
                    for (&axis, &extent) in region.params.iter().zip(&nest.extents) {
                        if let Op::Size(size) = values[extent].op {
                            indices.insert(axis, Node::Below(0, size));
                        }
                    }
                }
            }
            _ => reported(stmt, values, checks).into_iter().for_each(|k| unguarded[k] += 1),
        });
        tests.retain(|&(check, _)| unguarded[check] == 0);

        let (mut needed, mut pending) =
            (BTreeSet::new(), Vec::from_iter(tests.iter().map(|t| t.1)));
        while let Some(value) = pending.pop() {
            if needed.insert(value) {
                pending.extend(sources(&values[value], values));
            }
        }
        if needed.len() > MAX_NODES {
            return ProvableChecks::default();
        }
        let positions: FxHashMap<Value, usize> = needed.iter().copied().zip(0..).collect();
        let node = |value: &Value| {
            let def = &values[*value];
            let args = Vec::from_iter(sources(def, values).iter().map(|arg| positions[arg]));
            let node = match (def.op, &args[..]) {
                (Op::Const(bits), _) if def.ty == Type::Bool => Node::Between([bits.into(); 2]),
                (Op::Const(bits), _) => Node::Between([def.ty.int(bits); 2]),
                (Op::Size(size), _) => Node::Size(size),
                (Op::Cast, &[a]) => Node::Cast(a),
                (Op::Unary(_), &[a]) => Node::Not(a),
                (Op::Select, &[a, b]) => Node::Either(a, b),
                (Op::Binary(op), &[a, b]) => Node::Binary(op, a, b),
                _ => indices.get(value).copied().unwrap_or(Node::Unknown),
            };
            (def.ty, node)
        };
        ProvableChecks {
            nodes: needed.iter().map(node).collect(),
            tests: tests.iter().map(|(check, test)| (*check, positions[test])).collect(),
        }
    }

    /// A mask whose bit `k` is set if the kernel's check `k` cannot fail at these sizes.
    pub fn proven(&self, sizes: &Sizes) -> u64 {
        let mut known = SmallVec::<[Interval; 32]>::new();
        for &(ty, node) in &self.nodes {
            let [low, high] = match node {
                Node::Unknown => ANY,
                Node::Between(interval) => interval,
                Node::Size(size) => [sizes[size].into(); 2],
                Node::Below(first, end) => [first, first.max(i128::from(sizes[end]) - 1)],
                Node::Cast(a) => known[a],
                Node::Not(a) => [1 - known[a][1], 1 - known[a][0]],
                Node::Either(a, b) => union(known[a], known[b]),
                Node::Binary(op, a, b) => binary(op, ty, known[a], known[b]).unwrap_or(ANY),
            };
            // A value that may have wrapped gets the whole range of its type.
            let (least, greatest) = if ty == Type::Bool { (0, 1) } else { ty.range() };
            let fits = least <= low && high <= greatest;
            known.push(if fits { [low, high] } else { [least, greatest] });
        }
        let (mut holds, mut may_fail) = (0, 0);
        for &(check, test) in &self.tests {
            *if known[test] == [1, 1] { &mut holds } else { &mut may_fail } |= 1u64 << check;
        }
        holds & !may_fail
    }
}

impl Kernel {
    /// The kernel's code, with a constant in place of the test of each check in the mask `proven`.
    pub fn code_without_checks(&self, proven: u64) -> Code {
        fn visit(stmts: &mut [Stmt], replace: &impl Fn(&mut If)) {
            for stmt in stmts {
                if let Stmt::If(choice) = stmt {
                    replace(choice);
                }
                stmt.regions_mut().into_iter().for_each(|inner| visit(&mut inner.stmts, replace));
            }
        }
        let mut code = self.code.clone();
        let holds = code.values.push(Def::new(Type::Bool, Op::Const(1), &[]));
        visit(&mut code.body.stmts, &|choice| {
            let checks = guarded(choice, &self.code.values, &self.checks);
            if checks.iter().any(|check| proven >> check & 1 == 1) {
                choice.test = holds;
            }
        });
        code
    }
}
