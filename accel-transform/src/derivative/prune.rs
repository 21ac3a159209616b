//! This module eliminates dead code more thoroughly than the simplifier does: it also removes control
//! flow, the unused state of loops, and sizes.
//!
//! Reverse mode relies on that. It copies whole blocks to recompute a few of their values, and a loop
//! saves only the state that is still in use afterwards.

use accel_ir::builder::keep;
use accel_ir::{
    ArrayId, ArrayOp, Code, Control, Flow, HostStmt, Instr, Kind, Op, Port, Signature, Stmt, Value,
    Work, columns_of, sizes_of,
};

use super::graph::{Graph, Node, Reached};

/// Removes from a block all that neither its checks nor `yields` depend on.
pub(super) fn prune(body: &mut Vec<Instr>, yields: &[Port], signature: &Signature) {
    let (graph, root) = dependences(body, yields, signature);
    sweep(body, &graph.before([root]));
}

/// The dependences in a block, and a node that depends on its checks and on `wanted`.
pub(super) fn dependences(body: &[Instr], wanted: &[Port], signature: &Signature) -> (Graph, Node) {
    let mut graph = Graph::default();
    let root = graph.hub();
    add_ports(&mut graph, wanted, root);
    body.iter().for_each(|instr| add_instr(&mut graph, instr, root, signature));
    (graph, root)
}

fn add_ports(graph: &mut Graph, ports: &[Port], to: Node) {
    graph.join(sizes_of(ports), to);
    graph.join(columns_of(ports), to);
}

fn add_code(graph: &mut Graph, code: &Code) -> impl Fn(&Value) -> Node + Copy + use<> {
    let name = graph.function();
    let node = move |value: &Value| name(*value);
    for (value, def) in code.values.iter() {
        match def.op {
            Op::Read(array) => graph.edge(array, name(value)),
            Op::Size(size) => graph.edge(size, name(value)),
            _ => {}
        }
        graph.join(def.args.iter().map(node), name(value));
    }
    code.body.each_stmt(&mut |stmt, _| match stmt {
        Stmt::If(choice) => {
            graph.fork(node(&choice.test), choice.results.iter().map(node));
            for branch in &choice.branches {
                graph.pairs(branch.yields.iter().map(node), choice.results.iter().map(node));
            }
        }
        // A scalar loop keeps all its state.
        Stmt::While(repeat) => {
            let (hub, yields) = (graph.hub(), repeat.regions.iter().flat_map(|own| &own.yields));
            graph.join(repeat.init.iter().chain(yields).map(node), hub);
            graph.fork(hub, repeat.results.iter().map(node));
        }
        _ => {}
    });
    node
}

/// `runs` is live if any result is.
fn add_op(graph: &mut Graph, op: &ArrayOp, runs: Node) {
    graph.join(op.space.iter().chain(op.shapes().into_iter().flatten()).copied(), runs);
    let (node, yields) = (add_code(graph, &op.element), &op.element.body.yields);
    if op.kind.codes().is_empty() && !matches!(op.kind, Kind::Sort(_)) {
        let (place, fields) = yields.split_at(yields.len() - op.results.len());
        graph.join(place.iter().map(node), runs);
        graph.pairs(fields.iter().map(node), op.results());
        return graph.pairs(op.defaults(), op.results());
    }
    graph.join(yields.iter().map(node), runs);
    graph.join(op.defaults(), runs);
    for code in op.kind.codes() {
        let node = add_code(graph, code);
        graph.join(code.body.yields.iter().map(node), runs);
    }
}

/// `parent` is live if the block of the instruction runs.
fn add_instr(graph: &mut Graph, instr: &Instr, parent: Node, signature: &Signature) {
    let runs = if let Instr::Host(HostStmt::Require(_)) = instr { parent } else { graph.hub() };
    graph.fork(runs, instr.new_sizes());
    for array in instr.results() {
        add_column(graph, array, signature);
        graph.edge(runs, array);
    }
    match instr {
        Instr::Work(op) => add_op(graph, op, runs),
        Instr::Sort(sort) => {
            graph.join(sort.hashed, runs);
            graph.join(sort.sources[..sort.keys].iter().copied(), runs);
            graph.join(
                sort.results[..sort.keys]
                    .iter()
                    .flat_map(|&own| signature.arrays[own].shape.clone()),
                runs,
            );
            graph.pairs(sort.sources.iter().copied(), instr.results());
        }
        Instr::Trim(trim) => {
            graph.edge(trim.count, runs);
            graph.pairs(trim.sources.iter().copied(), instr.results());
        }
        Instr::Control(control) => add_control(graph, control, runs, signature),
        _ => {
            graph.join(instr.sizes(), runs);
            graph.join(instr.reads(), runs);
        }
    }
}

fn add_column(graph: &mut Graph, array: ArrayId, signature: &Signature) {
    graph.join(signature.arrays[array].shape.iter().copied(), array);
}

/// Whether control flow may lose some of its results.
fn can_narrow(control: &Control) -> bool {
    matches!(control.flow, Flow::If(_) | Flow::Guard(_) | Flow::For(_) | Flow::While)
        && !control.is_pinned
}

/// The lists of ports that correspond to the results of control flow which can be narrowed: those that
/// define arrays, and those that pass arrays on.
fn lists(control: &Control) -> [Vec<&[Port]>; 2] {
    let (mut defining, mut passing) = (vec![&control.results[..]], Vec::new());
    for (k, block) in control.blocks.iter().enumerate() {
        defining.extend(
            control.is_loop().then(|| &block.params[block.params.len() - control.init.len()..]),
        );
        passing.extend((control.flow != Flow::While || k == 1).then_some(&block.yields[..]));
    }
    passing.extend(control.is_loop().then_some(&control.init[..]));
    [defining, passing]
}

fn add_control(graph: &mut Graph, control: &Control, runs: Node, signature: &Signature) {
    match &control.flow {
        &Flow::If(test) => graph.edge(test, runs),
        &(Flow::For(size) | Flow::Guard(size)) => graph.edge(size, runs),
        Flow::Stack(stack) => graph.join(stack.sizes(), runs),
        Flow::While => add_ports(graph, &control.blocks[0].yields, runs),
        _ => {}
    }
    for block in &control.blocks {
        columns_of(&block.params).for_each(|array| add_column(graph, array, signature));
        block.body.iter().for_each(|instr| add_instr(graph, instr, runs, signature));
    }
    if !can_narrow(control) {
        let ports = control.blocks.iter().flat_map(|own| [&own.params, &own.yields]);
        return ports.chain([&control.init]).for_each(|own| add_ports(graph, own, runs));
    }
    let [defining, passing] = lists(control);
    for (k, result) in control.results.iter().enumerate() {
        let port = graph.hub();
        let columns = Vec::from_iter(result.columns.iter().map(|_| graph.hub()));
        graph.fork(port, columns.iter().copied());
        for own in defining.iter().map(|list| &list[k]) {
            graph.fork(port, own.shape.iter().copied());
            graph.pairs(columns.iter().copied(), own.columns.iter().copied());
        }
        for own in passing.iter().map(|list| &list[k]) {
            graph.join(own.shape.iter().copied(), port);
            graph.pairs(own.columns.iter().copied(), columns.iter().copied());
        }
    }
}

/// Removes from a block all that is not `live`.
pub(super) fn sweep(body: &mut Vec<Instr>, live: &Reached<'_>) {
    body.retain_mut(|instr| {
        let used = Vec::from_iter(instr.results().into_iter().map(|own| live.contains(own)));
        let is_live = used.contains(&true)
            || instr.new_sizes().into_iter().any(|own| live.contains(own))
            || matches!(instr, Instr::Host(HostStmt::Require(_)));
        match instr {
            Instr::Control(control) if is_live => narrow(control, live),
            _ if is_live => instr.narrow(&used),
            _ => {}
        }
        is_live
    });
}

/// Removes the dead results of control flow, and the dead code in its blocks.
pub(super) fn narrow(control: &mut Control, live: &Reached<'_>) {
    control.blocks.iter_mut().for_each(|block| sweep(&mut block.body, live));
    if !can_narrow(control) {
        return;
    }
    let [defining, _] = lists(control);
    let used = |k: usize| {
        let ports = || defining.iter().map(move |list| &list[k]);
        let column = |j: usize| ports().any(|own| live.contains(own.columns[j]));
        let columns = Vec::from_iter((0..control.results[k].columns.len()).map(column));
        let has_sizes = ports().any(|own| own.shape.iter().any(|&size| live.contains(size)));
        (has_sizes || columns.contains(&true), columns)
    };
    let (ports, columns): (Vec<bool>, Vec<Vec<bool>>) =
        (0..control.results.len()).map(used).unzip();
    let filter = |list: &mut Vec<Port>| {
        let mut own = list.split_off(list.len() - ports.len());
        own.iter_mut().zip(&columns).for_each(|(port, used)| keep(&mut port.columns, used));
        keep(&mut own, &ports);
        list.append(&mut own);
    };
    let (is_loop, has_test) = (control.is_loop(), control.flow == Flow::While);
    filter(&mut control.results);
    for (k, block) in control.blocks.iter_mut().enumerate() {
        is_loop.then_some(&mut block.params).into_iter().for_each(filter);
        (!has_test || k == 1).then_some(&mut block.yields).into_iter().for_each(filter);
    }
    is_loop.then_some(&mut control.init).into_iter().for_each(filter);
}
