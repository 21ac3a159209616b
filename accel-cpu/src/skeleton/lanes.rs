//! Prints statements for `count` lanes, as loops over `l`.
//!
//! There is one loop unless some statement must stand between two. The values that cross such a cut
//! wait in arrays.

use accel_ir::{ArrayId, Stmt, Store, Type, Value};
use rustc_hash::FxHashSet;

use super::chains::links;
use super::spread::{Kind, Place};
use super::walk::Pace;
use super::{Writer, stored};

/// No more columns than this are streamed, since a core combines only so many lines at a time.
const MAX_STREAMS: usize = 6;

/// What follows some statements.
#[derive(Clone, Copy, Default)]
pub(super) struct Sequel<'s, 'a> {
    /// The values that later loops use.
    pub later: &'s [Value],
    /// The values that `ending` uses.
    pub used: &'s [Value],
    /// Prints the end of the last loop.
    pub ending: Option<&'s dyn Fn(&mut Writer<'a>)>,
}

impl<'a> Writer<'a> {
    /// The values that some statements and then `more` use, and that the statements do not define.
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
        let spelled = used.iter().chain(more).map(|&value| self.printer.stands_for(value));
        spelled.filter(|&value| seen.insert(value)).collect()
    }

    /// Declares an array with an element for each lane.
    pub(super) fn array(&mut self, stem: &str, ty: Type) -> String {
        // A mask as wide as the usual number needs no packing.
        let (name, ty) = (self.fresh(stem), if ty == Type::Bool { Type::I32 } else { ty });
        self.kept_bytes += ty.bytes() as u64;
        self.line(format_args!("ALIGNED {ty} {name}[LANES];"));
        name
    }

    /// From now on, each lane finds `value` at `place`.
    pub(super) fn settle(&mut self, value: Value, place: &str) {
        let cast = if self.printer.ty(value) == Type::Bool { "(bool)" } else { "" };
        self.printer.bind(value, format!("{cast}{place}"));
        self.spread.set(value, Kind::Data);
    }

    /// Prints statements whose inputs are all bound.
    pub(super) fn lanes(&mut self, stmts: &[Stmt], sequel: Sequel<'_, 'a>) {
        self.spread.survey(stmts);
        self.surveyed(stmts, sequel);
    }

    pub(super) fn surveyed(&mut self, mut stmts: &[Stmt], sequel: Sequel<'_, 'a>) {
        if self.spread.is_outlined {
            self.outlined(stmts, &[sequel.later, sequel.used].concat());
            return self.one_loop(Vec::new(), sequel);
        }
        while let Some(cut) =
            stmts.iter().position(|stmt| self.spread.place(stmt) == Place::Between)
        {
            let later = self.inputs(&stmts[cut..], &[sequel.later, sequel.used].concat());
            self.stretch(&stmts[..cut], Sequel { later: &later, ..Sequel::default() });
            self.together(&stmts[cut]);
            stmts = &stmts[cut + 1..];
        }
        self.stretch(stmts, sequel);
    }

    /// Loops over some statements, after what is the same for all lanes.
    fn stretch(&mut self, stmts: &[Stmt], sequel: Sequel<'_, 'a>) {
        let placed =
            |place| Vec::from_iter(stmts.iter().filter(|s| self.spread.place(s) == place).cloned());
        let inside = placed(Place::Inside);
        let before = stmts
            .iter()
            .filter(|stmt| matches!(self.spread.place(stmt), Place::Before | Place::Pivot));
        let before = Vec::from_iter(before.map(|stmt| (self.spread.place(stmt), stmt.clone())));
        for run in before.chunk_by(|a, b| (a.0, b.0) == (Place::Before, Place::Before)) {
            match run {
                [(Place::Pivot, Stmt::Let(value))] => self.pivot(*value),
                _ => self.printer.stmts(&Vec::from_iter(run.iter().map(|(_, stmt)| stmt.clone()))),
            }
        }
        let mut links =
            if self.spread.is_plain { vec![inside] } else { links(inside, &self.code.values) };
        while links.len() > 1 {
            let link = links.remove(0);
            let later = self.inputs(&links.concat(), &[sequel.later, sequel.used].concat());
            self.one_loop(link, Sequel { later: &later, ..Sequel::default() });
        }
        self.one_loop(links.concat(), sequel);
    }

    /// Makes a comparison for the first lane, and leaves out the lanes from which on it might
    /// differ.
    fn pivot(&mut self, value: Value) {
        let (def, first) = (&self.code.values[value], self.fresh("first"));
        self.line(format_args!("{} {first};", def.ty));
        self.open("{");
        self.line("const u64 l = 0;");
        self.recompute(&def.args);
        self.printer.stmts(&[Stmt::Let(value)]);
        let moving = usize::from(!self.spread.varies(def.args[0]));
        let [own, step, bound] =
            [value, def.args[moving], def.args[1 - moving]].map(|one| self.printer.name(one));
        self.line(format_args!("{first} = {own};"));
        self.line(format_args!("count = steady(count, {step}, {bound});"));
        self.close();
        self.printer.bind(value, first);
    }

    fn one_loop(&mut self, inside: Vec<Stmt>, Sequel { later, used, ending }: Sequel<'_, 'a>) {
        if inside.is_empty() && ending.is_none() {
            return;
        }
        let results = inside.iter().flat_map(Stmt::results).filter(|value| later.contains(value));
        let kept = Vec::from_iter(
            results.map(|&value| (value, self.array("kept", self.printer.ty(value)))),
        );
        let needed = self.inputs(&inside, used);
        let (mut plain, mut pieces) = (Vec::new(), Vec::new());
        for stmt in inside {
            match &stmt {
                Stmt::Store(store) if let Some(piece) = self.begin_piece(store, &pieces) => {
                    pieces.push(piece)
                }
                _ => plain.push(stmt),
            }
        }

        self.look_ahead(&plain);
        self.open("INDEPENDENT for (u64 l = 0; l < count; ++l) {");
        self.recompute(&needed);
        self.printer.stmts(&plain);
        for Piece { name, value, .. } in &pieces {
            let value = self.printer.name(*value);
            self.line(format_args!("{name}[l] = {value};"));
        }
        for (value, array) in &kept {
            let value = self.printer.name(*value);
            self.line(format_args!("{array}[l] = {value};"));
        }
        ending.into_iter().for_each(|print| print(self));
        self.close();
        for Piece { name, output, .. } in pieces {
            self.line(match self.pace {
                Pace::Group => {
                    format!("put_group(&stream{output}, {name}_to, {name}, sizeof {name});")
                }
                _ => format!("end_piece(&stream{output}, count * sizeof *{name});"),
            });
        }
        kept.iter().for_each(|(value, array)| self.settle(*value, &format!("{array}[l]")));
    }

    /// Prints those of `values` that follow from the lane's number, and what they need.
    pub(super) fn recompute(&mut self, values: &[Value]) {
        let (mut open, mut found) = (values.to_vec(), std::collections::BTreeSet::new());
        while let Some(value) = open.pop() {
            let args = &self.code.values[value].args;
            let is_derived =
                self.spread.place(&Stmt::Let(value)) == Place::OnDemand && !args.is_empty();
            if is_derived && found.insert(value) {
                open.extend(args);
            }
        }
        self.printer.stmts(&Vec::from_iter(found.into_iter().map(Stmt::Let)));
    }

    /// Prints a statement about the address of the first lane's element.
    pub(super) fn at_first_lane(
        &mut self,
        array: ArrayId,
        offset: Value,
        statement: impl Fn(&str) -> String,
    ) {
        self.at_lane(0, array, offset, statement);
    }

    /// The same for any lane, which need not exist.
    pub(super) fn at_lane(
        &mut self,
        lane: u64,
        array: ArrayId,
        offset: Value,
        statement: impl Fn(&str) -> String,
    ) {
        self.open("{");
        self.line(format_args!("const u64 l = {lane};"));
        self.recompute(&[offset]);
        let address = self.printer.address(array, Some(offset));
        self.line(statement(&address));
        self.close();
    }

    /// Opens a piece of a stream for a store, if the lanes write adjacent elements of a fresh
    /// column.
    fn begin_piece(&mut self, store: &Store, open: &[Piece]) -> Option<Piece> {
        let offset =
            *store.index.first().filter(|&&offset| self.spread.kind(offset) == Kind::Step)?;
        let output = self.kernel.writes.iter().position(|write| write.array == store.array)?;
        let write = &self.kernel.writes[output];
        let is_known = self.streams.contains(&store.array);
        let is_free = write.default.is_none() && open.iter().all(|piece| piece.output != output);
        if !(self.variant.streams && is_free && (is_known || self.streams.len() < MAX_STREAMS)) {
            return None;
        }
        if !is_known {
            self.streams.push(store.array);
            self.kept_bytes += write.ty.bytes() as u64;
        }
        let name = self.fresh("piece");
        let (ty, pace) = (stored(write.ty), self.pace);
        self.line(match pace {
            Pace::Group => format!("ALIGNED {ty} {name}[GROUP], *{name}_to;"),
            _ => format!("{ty}* {name};"),
        });
        let leads = pace == Pace::Lead && self.streams[0] == store.array;
        self.at_first_lane(store.array, offset, |address| match pace {
            Pace::Group => format!("{name}_to = {address};"),
            _ if leads => format!(
                "{name} = begin_piece(&stream{output}, {address}), count = to_line({address}, count);"
            ),
            _ => format!("{name} = begin_piece(&stream{output}, {address});"),
        });
        Some(Piece { name, output, value: store.value })
    }
}

/// Where the lanes put what they would have stored.
struct Piece {
    name: String,
    /// The position of the column among those that the pass writes.
    output: usize,
    value: Value,
}
