//! Prints statements for a batch of `count` lanes, as loops over `l`.
//!
//! The statements form one lane loop unless one of them has its own loops, as a lockstep `While`
//! does. The lane loop is then split around that statement, and values that are live across the
//! split are kept in lane arrays (scalar expansion).

use accel_ir::{ArrayId, Stmt, Store, Type, Value};
use rustc_hash::FxHashSet;

use super::fission::split_chain;
use super::uniformity::{Placement, Variation};
use super::walk::BatchKind;
use super::{Writer, stored};

/// At most this many columns use streaming stores, since a core has few write-combining buffers.
const MAX_STREAMS: usize = 6;

/// What the code after some statements needs from them.
#[derive(Clone, Copy, Default)]
pub(super) struct Continuation<'s, 'a> {
    /// The values that later loops use.
    pub live_out: &'s [Value],
    /// The values that `epilogue` uses.
    pub used: &'s [Value],
    /// Prints extra code at the end of the last lane loop's body.
    pub epilogue: Option<&'s dyn Fn(&mut Writer<'a>)>,
}

impl<'a> Writer<'a> {
    /// The free values of `stmts` and `more`: those that they use and `stmts` do not define.
    pub(super) fn inputs(&self, stmts: &[Stmt], more: &[Value]) -> Vec<Value> {
        let (mut seen, mut used) = (FxHashSet::default(), Vec::new());
        let mut note = |stmt: &Stmt| {
            seen.extend(stmt.results());
            seen.extend(stmt.regions().into_iter().flat_map(|region| &region.params));
        };
        for stmt in stmts {
            note(stmt);
            stmt.regions()
                .into_iter()
                .for_each(|region| region.each_stmt(&mut |inner, _| note(inner)));
            stmt.each_use(&self.code.values, &mut |value| used.push(value));
        }
        let spelled = used.iter().chain(more).map(|&value| self.printer.value_in_scope(value));
        spelled.filter(|&value| seen.insert(value)).collect()
    }

    /// Declares an array with an element for each lane.
    pub(super) fn array(&mut self, stem: &str, ty: Type) -> String {
        // A 32-bit mask matches the width of most operands, so it needs no packing.
        let (name, ty) = (self.fresh(stem), if ty == Type::Bool { Type::I32 } else { ty });
        self.bytes_per_lane += ty.bytes() as u64;
        self.line(format_args!("ALIGNED {ty} {name}[LANES];"));
        name
    }

    /// Binds `value` to `place`, a C expression that differs from lane to lane.
    pub(super) fn bind_varying(&mut self, value: Value, place: &str) {
        let cast = if self.printer.ty(value) == Type::Bool { "(bool)" } else { "" };
        self.printer.bind(value, format!("{cast}{place}"));
        self.uniformity.set(value, Variation::Varying);
    }

    /// Prints statements whose inputs are all bound.
    pub(super) fn lanes(&mut self, stmts: &[Stmt], continuation: Continuation<'_, 'a>) {
        self.uniformity.analyze(stmts);
        self.analyzed_lanes(stmts, continuation);
    }

    /// Like [`lanes`](Self::lanes), for statements whose uniformity is already known.
    pub(super) fn analyzed_lanes(
        &mut self,
        mut stmts: &[Stmt],
        continuation: Continuation<'_, 'a>,
    ) {
        if self.uniformity.is_outlined {
            self.outlined(stmts, &[continuation.live_out, continuation.used].concat());
            return self.one_loop(Vec::new(), continuation);
        }
        while let Some(cut) =
            stmts.iter().position(|stmt| self.uniformity.placement(stmt) == Placement::Between)
        {
            let live_out =
                self.inputs(&stmts[cut..], &[continuation.live_out, continuation.used].concat());
            self.straight_line(
                &stmts[..cut],
                Continuation { live_out: &live_out, ..Continuation::default() },
            );
            self.lockstep(&stmts[cut]);
            stmts = &stmts[cut + 1..];
        }
        self.straight_line(stmts, continuation);
    }

    /// Prints statements of which none runs in lockstep: first the uniform ones, and then lane
    /// loops for the rest.
    fn straight_line(&mut self, stmts: &[Stmt], continuation: Continuation<'_, 'a>) {
        let placed = |place| {
            Vec::from_iter(stmts.iter().filter(|s| self.uniformity.placement(s) == place).cloned())
        };
        let inside = placed(Placement::Inside);
        let before = stmts.iter().filter(|stmt| {
            matches!(self.uniformity.placement(stmt), Placement::Before | Placement::Split)
        });
        let before =
            Vec::from_iter(before.map(|stmt| (self.uniformity.placement(stmt), stmt.clone())));
        for run in before.chunk_by(|a, b| (a.0, b.0) == (Placement::Before, Placement::Before)) {
            match run {
                [(Placement::Split, Stmt::Let(value))] => self.split_batch(*value),
                _ => self.printer.stmts(&Vec::from_iter(run.iter().map(|(_, stmt)| stmt.clone()))),
            }
        }
        let mut split_chain = if self.uniformity.is_verbatim {
            vec![inside]
        } else {
            split_chain(inside, &self.code.values)
        };
        while split_chain.len() > 1 {
            let first_loop = split_chain.remove(0);
            let live_out = self.inputs(
                &split_chain.concat(),
                &[continuation.live_out, continuation.used].concat(),
            );
            self.one_loop(
                first_loop,
                Continuation { live_out: &live_out, ..Continuation::default() },
            );
        }
        self.one_loop(split_chain.concat(), continuation);
    }

    /// Index-set splitting: evaluates a comparison for the first lane, and ends the batch before
    /// the first lane whose outcome might differ. The comparison is then uniform.
    fn split_batch(&mut self, value: Value) {
        let (def, first) = (&self.code.values[value], self.fresh("first"));
        self.line(format_args!("{} {first};", def.ty));
        self.open("{");
        self.line("const u64 l = 0;");
        self.rematerialize(&def.args);
        self.printer.stmts(&[Stmt::Let(value)]);
        let moving = usize::from(!self.uniformity.varies(def.args[0]));
        let [own, step, bound] =
            [value, def.args[moving], def.args[1 - moving]].map(|one| self.printer.name(one));
        self.line(format_args!("{first} = {own};"));
        self.line(format_args!("count = uniform_prefix(count, {step}, {bound});"));
        self.close();
        self.printer.bind(value, first);
    }

    fn one_loop(
        &mut self,
        inside: Vec<Stmt>,
        Continuation { live_out, used, epilogue }: Continuation<'_, 'a>,
    ) {
        if inside.is_empty() && epilogue.is_none() {
            return;
        }
        let results =
            inside.iter().flat_map(Stmt::results).filter(|value| live_out.contains(value));
        let kept = Vec::from_iter(
            results.map(|&value| (value, self.array("kept", self.printer.ty(value)))),
        );
        let needed = self.inputs(&inside, used);
        let (mut plain, mut streamed) = (Vec::new(), Vec::new());
        for stmt in inside {
            match &stmt {
                Stmt::Store(store)
                    if let Some(streamed_store) = self.begin_streamed_store(store, &streamed) =>
                {
                    streamed.push(streamed_store)
                }
                _ => plain.push(stmt),
            }
        }

        self.prefetch_reads(&plain);
        self.open("INDEPENDENT for (u64 l = 0; l < count; ++l) {");
        self.rematerialize(&needed);
        self.printer.stmts(&plain);
        for StreamedStore { name, value, .. } in &streamed {
            let value = self.printer.name(*value);
            self.line(format_args!("{name}[l] = {value};"));
        }
        for (value, array) in &kept {
            let value = self.printer.name(*value);
            self.line(format_args!("{array}[l] = {value};"));
        }
        epilogue.into_iter().for_each(|print| print(self));
        self.close();
        for StreamedStore { name, output, .. } in streamed {
            self.line(match self.batch_kind {
                BatchKind::Fixed => {
                    format!("stream_write(&stream{output}, {name}_to, {name}, sizeof {name});")
                }
                _ => format!("stream_commit(&stream{output}, count * sizeof *{name});"),
            });
        }
        kept.iter().for_each(|(value, array)| self.bind_varying(*value, &format!("{array}[l]")));
    }

    /// Recomputes those of `values` that are cheap functions of the lane index, with their
    /// operands.
    pub(super) fn rematerialize(&mut self, values: &[Value]) {
        let (mut open, mut found) = (values.to_vec(), std::collections::BTreeSet::new());
        while let Some(value) = open.pop() {
            let args = &self.code.values[value].args;
            let is_derived = self.uniformity.placement(&Stmt::Let(value))
                == Placement::Rematerialized
                && !args.is_empty();
            if is_derived && found.insert(value) {
                open.extend(args);
            }
        }
        self.printer.stmts(&Vec::from_iter(found.into_iter().map(Stmt::Let)));
    }

    /// Prints `statement`, giving it the address of the first lane's element.
    pub(super) fn at_first_lane(
        &mut self,
        array: ArrayId,
        offset: Value,
        statement: impl Fn(&str) -> String,
    ) {
        self.at_lane(0, array, offset, statement);
    }

    /// Like [`at_first_lane`](Self::at_first_lane) for any lane, even one beyond the batch.
    pub(super) fn at_lane(
        &mut self,
        lane: u64,
        array: ArrayId,
        offset: Value,
        statement: impl Fn(&str) -> String,
    ) {
        self.open("{");
        self.line(format_args!("const u64 l = {lane};"));
        self.rematerialize(&[offset]);
        let address = self.printer.address(array, Some(offset));
        self.line(statement(&address));
        self.close();
    }

    /// Redirects a store into a buffer for streaming stores, if the lanes write adjacent elements
    /// of a column that has no initial contents.
    fn begin_streamed_store(
        &mut self,
        store: &Store,
        open: &[StreamedStore],
    ) -> Option<StreamedStore> {
        let offset = *store
            .index
            .first()
            .filter(|&&offset| self.uniformity.variation(offset) == Variation::UnitStride)?;
        let output = self.kernel.writes.iter().position(|write| write.array == store.array)?;
        let write = &self.kernel.writes[output];
        let is_known = self.streams.contains(&store.array);
        let is_free = write.default.is_none()
            && open.iter().all(|streamed_store| streamed_store.output != output);
        if !(self.variant.streams && is_free && (is_known || self.streams.len() < MAX_STREAMS)) {
            return None;
        }
        if !is_known {
            self.streams.push(store.array);
            self.bytes_per_lane += write.ty.bytes() as u64;
        }
        let name = self.fresh("streamed");
        let (ty, batch_kind) = (stored(write.ty), self.batch_kind);
        self.line(match batch_kind {
            BatchKind::Fixed => format!("ALIGNED {ty} {name}[FIXED_LANES], *{name}_to;"),
            _ => format!("{ty}* {name};"),
        });
        let peels = batch_kind == BatchKind::Peeled && self.streams[0] == store.array;
        self.at_first_lane(store.array, offset, |address| match batch_kind {
            BatchKind::Fixed => format!("{name}_to = {address};"),
            _ if peels => format!(
                "{name} = stream_reserve(&stream{output}, {address}), count = peel_count({address}, count);"
            ),
            _ => format!("{name} = stream_reserve(&stream{output}, {address});"),
        });
        Some(StreamedStore { name, output, value: store.value })
    }
}

/// A store that goes to the buffer `name`, which is streamed out after the lane loop.
struct StreamedStore {
    name: String,
    /// The index of the column in `kernel.writes`.
    output: usize,
    value: Value,
}
