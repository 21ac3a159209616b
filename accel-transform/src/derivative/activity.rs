//! This module finds the *active* columns and values: those that have a slope by the variables, and
//! by which the results have one.

use accel_ir::{
    ArrayId, ArrayOp, Code, Control, Derivative, Flow, IdVec, Instr, Kind, Library, Native, Op,
    Signature, Stmt, Value, columns_of,
};
use rustc_hash::FxHashSet;

use super::graph::{Graph, Node};
use super::slopes::has_slope;

/// Active columns.
pub(super) type Active = FxHashSet<ArrayId>;

/// Adds the columns that `body` defines and that lie between the `active` ones and `results`.
pub(super) fn extend(
    active: &mut Active,
    body: &[Instr],
    results: &[ArrayId],
    signature: &Signature,
) {
    let mut graph = Graph::default();
    body.iter().for_each(|instr| instr.each(&mut |own| add_instr(&mut graph, own, signature)));
    let varied = graph.after(body.iter().flat_map(Instr::uses).filter(|own| active.contains(own)));
    let useful = graph.before(results.iter().copied());
    let defined = body.iter().flat_map(|instr| instr.definitions().1);
    active.extend(defined.filter(|&own| varied.contains(own) && useful.contains(own)));
}

/// For each value of some code, whether it lies between `variables` or reads of `active` columns, and
/// `results`.
pub(super) fn values(
    code: &Code,
    active: &Active,
    variables: &[Value],
    results: &[Value],
) -> IdVec<Value, bool> {
    let mut graph = Graph::default();
    let (node, [source, sink]) = (add_code(&mut graph, code), [graph.hub(), graph.hub()]);
    graph.fork(source, variables.iter().map(|&own| node(own)));
    graph.join(results.iter().map(|&own| node(own)), sink);
    graph.fork(source, code.reads().into_iter().filter(|own| active.contains(own)));
    let (varied, useful, mut found) =
        (graph.after([source]), graph.before([sink]), IdVec::default());
    for (value, def) in code.values.iter() {
        found.push(
            def.ty.is_inexact() && varied.contains(node(value)) && useful.contains(node(value)),
        );
    }
    found
}

fn add_code(graph: &mut Graph, code: &Code) -> impl Fn(Value) -> Node + Copy + use<> {
    let node = graph.function();
    let pairs = |graph: &mut Graph, from: &[Value], to: &[Value]| {
        graph.pairs(from.iter().map(|&own| node(own)), to.iter().map(|&own| node(own)));
    };
    code.body.each_stmt(&mut |stmt, _| match stmt {
        &Stmt::Let(value) => {
            let def = &code.values[value];
            if let Op::Read(array) = def.op {
                graph.edge(array, node(value));
            }
            let sloped =
                def.args.iter().enumerate().filter(|&(k, _)| has_slope(&code.values, def, k));
            graph.join(sloped.map(|(_, &arg)| node(arg)), node(value));
        }
        Stmt::If(choice) => {
            choice.branches.iter().for_each(|own| pairs(graph, &own.yields, &choice.results))
        }
        Stmt::While(repeat) => {
            let step = &repeat.regions[1];
            pairs(graph, &repeat.init, &step.params);
            pairs(graph, &step.yields, &step.params);
            pairs(graph, &step.params, &repeat.results);
        }
        _ => unreachable!("fusion comes later"),
    });
    node
}

/// The first group of results also stands for the accumulators.
fn add_op(graph: &mut Graph, op: &ArrayOp) {
    let (fields, node) = (&op.results[..op.fields().len()], add_code(graph, &op.element));
    let own = || fields.iter().copied();
    graph.pairs(op.kind.value(&op.element.body.yields).iter().map(|&y| node(y)), own());
    graph.pairs(own().cycle(), op.results[fields.len()..].iter().copied());
    if let Kind::Scatter(scatter) = &op.kind {
        graph.pairs(scatter.defaults.iter().copied(), own());
    }
    for code in op.kind.codes().into_iter().take(2).filter(|&code| Some(code) != op.kind.offsets())
    {
        let node = add_code(graph, code);
        graph.pairs(own().cycle(), code.body.params.iter().map(|&param| node(param)));
        graph.pairs(code.body.yields.iter().map(|&y| node(y)), own());
    }
}

fn add_instr(graph: &mut Graph, instr: &Instr, signature: &Signature) {
    match instr {
        Instr::Work(op) => add_op(graph, op),
        Instr::Sort(sort) => {
            graph.pairs(sort.sources.iter().copied(), sort.results.iter().copied())
        }
        Instr::Trim(trim) => {
            graph.pairs(trim.sources.iter().copied(), trim.result.columns.iter().copied())
        }
        Instr::Control(control) => add_control(graph, control, signature),
        _ => {}
    }
}

fn add_control(graph: &mut Graph, control: &Control, signature: &Signature) {
    let (init, results) = (|| columns_of(&control.init), || columns_of(&control.results));
    let last = &control.blocks[control.blocks.len() - 1];
    if let Flow::Derivative(Derivative::Custom)
    | Flow::Foreign(Native::Library(Library::Matmul | Library::Fft { .. })) = control.flow
    {
        let (hub, is_inexact) =
            (graph.hub(), |own: &ArrayId| signature.arrays[*own].ty.is_inexact());
        graph.join(init().filter(is_inexact), hub);
        graph.fork(hub, results().filter(is_inexact));
    }
    match control.flow {
        Flow::Foreign(Native::Library(_)) => {}
        _ if control.is_loop() => {
            let state = || columns_of(&last.params[last.params.len() - control.init.len()..]);
            graph.pairs(init(), state());
            graph.pairs(columns_of(&last.yields), state());
            graph.pairs(state(), results());
        }
        Flow::Derivative(_) | Flow::Foreign(_) => {
            graph.pairs(init(), columns_of(&control.blocks[0].params));
            graph.pairs(columns_of(&control.blocks[0].yields), results());
        }
        _ => control.blocks.iter().for_each(|own| graph.pairs(columns_of(&own.yields), results())),
    }
}
