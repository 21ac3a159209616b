//! This module saves the states that the reverse of a loop needs, and brings them back in reverse order.
//!
//! If they fit a budget, the loop writes them all to a *tape*. Otherwise it is cut into *segments* of about
//! the square root of its iterations, and saves a *checkpoint* before each. The reverse then computes the
//! tape of one segment at a time. Either way an iteration has the same bits: it computes the same values
//! in any schedule unless it folds floats, and a loop that does so is [pinned](Control::is_pinned).

use accel_ir::build::{BlockBuilder, Column, control, position, read};
use accel_ir::builder::{Builder, keep};
use accel_ir::limits::MAX_RANK;
use accel_ir::{
    ArrayId, Binary, Block, Capacities, Capacity, Control, Flow, HostStmt, Instr, Kind, Port,
    Renaming, Requirement, Rule, Shape, SizeDef, SizeId, SizeOp, Type, Value, columns_of,
    rounded_fields, sizes_of,
};
use rustc_hash::FxHashMap;

use crate::derivative::algebra::int;
use crate::derivative::emit::{Emit, port, scatter, types};
use crate::derivative::prune::{dependences, narrow};

/// A tape may take this fraction of the memory, and all those of a derivative twice that. If there is
/// no limit, each may take this many bytes.
const SHARE_OF_MEMORY: i64 = 4;
const DEFAULT_BUDGET: i64 = 256 << 20;

/// Sums of floats by atomics can differ from run to run, and sizes with them.
const OUTGROWN: &str = "the state of a loop took another shape when its derivative ran it again";

/// A counted loop, whose step serves only to be copied.
#[derive(Clone)]
pub(super) struct Loop {
    pub step: Block,
    pub init: Vec<Port>,
    pub count: SizeId,
    /// For each extent of the state that is the same at the start of each iteration, that value.
    pub steady: FxHashMap<SizeId, SizeId>,
}

/// Whether the bits of some instructions could depend on how they are fused or scheduled.
fn groups_floats(body: &[Instr]) -> bool {
    let mut found = false;
    let mut visit = |instr: &Instr| match instr {
        Instr::Work(op) if !matches!(op.kind, Kind::Sort(_)) && !op.kind.codes().is_empty() => {
            found |= rounded_fields(&op.kind.codes()[0].body, &op.kind.codes()[0].values)
                .contains(&true);
        }
        Instr::Control(own) => found |= matches!(own.flow, Flow::Foreign(_) | Flow::Derivative(_)),
        _ => {}
    };
    body.iter().for_each(|instr| instr.each(&mut visit));
    found
}

/// The loop that was appended last.
fn last_control<'a>(out: &'a mut BlockBuilder<'_>) -> &'a mut Control {
    let Some(Instr::Control(control)) = out.body.last_mut() else {
        unreachable!("control flow was appended")
    };
    control
}

/// `first + number`, or `first - number` when going back.
fn moved(out: &mut BlockBuilder<'_>, first: SizeId, op: Binary, number: Column) -> Column {
    out.scalar(|out| {
        let (first, number) = (out.size(first), number.at(out, &[]));
        out.binary(op, first, number)
    })
}

impl Loop {
    pub fn state(&self) -> &[Port] {
        &self.step.params[1..]
    }

    /// Appends some iterations from `first` on, and returns the state after them. If there is a `tape`, the
    /// states before them follow, in as many slots as it says. Any further ones go to the last slot.
    fn run(
        &self,
        out: &mut BlockBuilder<'_>,
        [first, count]: [SizeId; 2],
        init: &[Port],
        tape: Option<(&Store, SizeId)>,
        is_pinned: bool,
    ) -> Vec<Port> {
        let slots = tape.map(|(store, slots)| store.allocate(out, slots)).unwrap_or_default();
        let results = out.repeat(count, [init, &slots].concat(), |out, number, all| {
            let ((state, slots), mut names) = (all.split_at(init.len()), Renaming::default());
            names.bind(
                &self.step.params,
                &[&[port(&[], &[moved(out, first, Binary::Add, number)])], state].concat(),
            );
            // The step's first checks go before the tape's, since they name the user's mistake.
            let mut body = names.copy(&self.step.body, out.signature);
            let checks = body.iter().take_while(|own| matches!(own, Instr::Host(_))).count();
            out.body.extend(body.drain(..checks));
            let slots = tape.map(|(store, count)| {
                let last = |out: &mut Builder| {
                    let (number, count) = (number.at(out, &[]), out.size(count));
                    let last = out.offset(count, -1);
                    out.binary(Binary::Min, number, last)
                };
                let slot = if is_pinned { out.scalar(last) } else { number };
                store.save(out, slots, slot, &names)
            });
            out.body.extend(body);
            [names.ports(&self.step.yields), slots.unwrap_or_default()].concat()
        });
        last_control(out).is_pinned = is_pinned;
        results
    }

    /// For each extent of the state, the greatest that it has before any iteration.
    fn room(&self, out: &mut BlockBuilder<'_>, is_pinned: bool) -> Renaming {
        let varying =
            Vec::from_iter(sizes_of(self.state()).filter(|own| !self.steady.contains_key(own)));
        let mut room = Renaming { sizes: self.steady.clone(), ..Renaming::default() };
        if varying.is_empty() {
            return room;
        }
        let none = out.generate(&[], |out, _| vec![int(out, 0); varying.len()]);
        let results = out.repeat(
            self.count,
            [vec![port(&[], &none)], self.init.clone()].concat(),
            |out, number, all| {
                let (mut names, most) = (Renaming::default(), out.columns(&all[0].columns));
                let (body, next) = names.inline(
                    &self.step,
                    &[&[port(&[], &[number])], &all[1..]].concat(),
                    out.signature,
                );
                let most = out.generate(&[], |out, _| {
                    let greater = |(most, &own): (&Column, &SizeId)| {
                        let (most, own) = (most.at(out, &[]), out.size(names.size(own)));
                        out.binary(Binary::Max, most, own)
                    };
                    most.iter().zip(&varying).map(greater).collect()
                });
                out.body.extend(body);
                [vec![port(&[], &most)], next].concat()
            },
        );
        last_control(out).is_pinned = is_pinned;
        room.sizes.extend(
            varying
                .into_iter()
                .zip(&results[0].columns)
                .map(|(own, &most)| (own, out.define(SizeDef::Read(most)))),
        );
        room
    }

    /// The same loop with only as much of its state as some columns of it depend on.
    fn needed_for(&self, out: &mut BlockBuilder<'_>, is_wanted: &dyn Fn(ArrayId) -> bool) -> Loop {
        let mut results = out.signature.ports_like(&self.init);
        let mut whole = control(
            out.site,
            Flow::For(self.count),
            self.init.clone(),
            vec![self.step.clone()],
            results.clone(),
        );
        for (result, own) in results.iter_mut().zip(self.state()) {
            keep(
                &mut result.columns,
                &Vec::from_iter(own.columns.iter().map(|&own| is_wanted(own))),
            );
        }
        let (graph, root) = dependences(std::slice::from_ref(&whole), &results, out.signature);
        let Instr::Control(own) = &mut whole else { unreachable!("it is a loop") };
        narrow(own, &graph.before([root]));
        Loop { step: own.blocks.remove(0), init: own.init.clone(), ..self.clone() }
    }
}

/// Arrays with a slot for each of several states of a loop. The first holds the extents that change.
struct Store {
    /// The columns of the state that are saved, port by port, each with the shape of a slot.
    ports: Vec<(Port, Shape)>,
    sizes: Vec<SizeId>,
    steady: FxHashMap<SizeId, SizeId>,
}

impl Store {
    fn new(
        repeat: &Loop,
        room: &Renaming,
        has_column: &dyn Fn(ArrayId) -> bool,
        has_size: &dyn Fn(SizeId) -> bool,
    ) -> Store {
        let mut store =
            Store { ports: Vec::new(), sizes: Vec::new(), steady: repeat.steady.clone() };
        for (mut own, room) in repeat.state().iter().cloned().zip(room.ports(repeat.state())) {
            own.columns.retain(|&column| has_column(column));
            let is_saved = |size: &&SizeId| {
                !repeat.steady.contains_key(size) && (has_size(**size) || !own.columns.is_empty())
            };
            store.sizes.extend(own.shape.iter().filter(is_saved));
            store.ports.extend((!own.columns.is_empty()).then_some((own, room.shape)));
        }
        store
    }

    fn slot_bytes(&self, out: &mut BlockBuilder<'_>) -> SizeId {
        let mut terms = vec![out.constant((1 + self.sizes.len() * size_of::<i64>()) as i64)];
        for (own, room) in &self.ports {
            let (count, bytes) = (
                out.count(room),
                own.columns.iter().map(|&own| out.column(own).ty.bytes() as i64).sum(),
            );
            terms.push(out.size_by(count, SizeOp::Mul, bytes));
        }
        out.reduce(SizeOp::Add, &terms)
    }

    /// The index in the store of an element of a slot. At the highest rank, slots share the first axis.
    fn place(out: &mut Builder, slot: Column, room: &[SizeId], index: &[Value]) -> Vec<Value> {
        let slot = slot.at(out, &[]);
        if room.len() < MAX_RANK {
            return [&[slot], index].concat();
        }
        [&[position(out, &[slot, index[0]], &[room[0]; 2])], &index[1..]].concat()
    }

    fn allocate(&self, out: &mut BlockBuilder<'_>, slots: SizeId) -> Vec<Port> {
        let sizes =
            (!self.sizes.is_empty()).then(|| (vec![slots], vec![Type::I64; self.sizes.len()]));
        let array = |(own, room): &(Port, Shape)| {
            let shape = match room.len() {
                MAX_RANK => [&[out.size(slots, SizeOp::Mul, room[0])], &room[1..]].concat(),
                _ => [&[slots], &room[..]].concat(),
            };
            (shape, types(&out.columns(&own.columns)))
        };
        let all = Vec::from_iter(sizes.into_iter().chain(self.ports.iter().map(array)));
        all.into_iter().map(|(shape, types)| port(&shape, &out.allocate(&shape, &types))).collect()
    }

    /// Writes the state that `names` gives into a slot of `arrays`, and returns what those become.
    fn save(
        &self,
        out: &mut BlockBuilder<'_>,
        arrays: &[Port],
        slot: Column,
        names: &Renaming,
    ) -> Vec<Port> {
        let (sizes, arrays) = arrays.split_at(arrays.len() - self.ports.len());
        let write = |out: &mut BlockBuilder<'_>,
                     array: &Port,
                     [space, room]: [&[SizeId]; 2],
                     fields: &dyn Fn(&mut Builder, &[Value]) -> Vec<Value>| {
            let kind = scatter(&array.shape, &out.columns(&array.columns), None);
            port(
                &array.shape,
                &out.op(kind, space, |out, index| {
                    [
                        vec![out.constant(Type::Bool, 1)],
                        Store::place(out, slot, room, index),
                        fields(out, index),
                    ]
                    .concat()
                }),
            )
        };
        let extents = |out: &mut Builder, _: &[Value]| {
            self.sizes.iter().map(|&own| out.size(names.size(own))).collect()
        };
        let mut saved =
            Vec::from_iter(sizes.iter().map(|own| write(out, own, [&[], &[]], &extents)));
        for ((own, room), array) in self.ports.iter().zip(arrays) {
            let state = names.ports(std::slice::from_ref(own)).remove(0);
            let (steady, varying): (Vec<usize>, Vec<usize>) =
                (0..room.len()).partition(|&axis| self.steady.contains_key(&own.shape[axis]));
            // The step's own checks, which keep some extents steady, may not yet have run.
            let slot_shape = if room.len() < MAX_RANK { &array.shape[1..] } else { room };
            let [wanted, found] = [slot_shape, &state.shape]
                .map(|shape| Vec::from_iter(steady.iter().map(|&axis| shape[axis])));
            out.equate(&wanted, &found);
            for axis in varying {
                let operands = vec![out.size(room[axis], SizeOp::Sub, state.shape[axis])];
                let fits =
                    Requirement { rule: Rule::AtLeast(0, OUTGROWN), operands, site: out.site };
                out.body.push(Instr::Host(HostStmt::Require(fits)));
            }
            let columns = out.columns(&state.columns);
            saved.push(write(out, array, [&state.shape, room], &|out, index| {
                read(out, &columns, index)
            }));
        }
        saved
    }

    /// The state in a slot, as far as it is saved.
    fn load(&self, out: &mut BlockBuilder<'_>, arrays: &[Port], slot: Column) -> Renaming {
        let (sizes, arrays) = arrays.split_at(arrays.len() - self.ports.len());
        let mut names = Renaming { sizes: self.steady.clone(), ..Renaming::default() };
        for (&own, stored) in self.sizes.iter().zip(columns_of(sizes)) {
            let stored = out.column(stored);
            names.sizes.insert(
                own,
                out.computed(|out| {
                    let slot = slot.at(out, &[]);
                    stored.at(out, &[slot])
                }),
            );
        }
        for ((own, room), array) in self.ports.iter().zip(arrays) {
            let (shape, stored) = (
                Vec::from_iter(own.shape.iter().map(|&size| names.size(size))),
                out.columns(&array.columns),
            );
            let loaded = out.generate(&shape, |out, index| {
                let place = Store::place(out, slot, room, index);
                read(out, &stored, &place)
            });
            names
                .arrays
                .extend(own.columns.iter().zip(loaded).map(|(&own, loaded)| (own, loaded.id)));
        }
        names
    }
}

/// What a loop has saved.
pub(super) struct Tape(Option<Saved>);

struct Saved {
    /// The part of the loop that the tape depends on.
    core: Loop,
    is_pinned: bool,
    /// Whether the tape holds all the iterations, and the length and the number of the segments.
    is_whole: SizeId,
    length: SizeId,
    segments: SizeId,
    tape: (Store, Vec<Port>),
    checkpoints: (Store, Vec<Port>),
}

/// The first iteration of a segment, and their number.
fn segment(
    out: &mut BlockBuilder<'_>,
    number: SizeId,
    length: SizeId,
    count: SizeId,
) -> [SizeId; 2] {
    let first = out.size(number, SizeOp::Mul, length);
    let left = out.size(count, SizeOp::Sub, first);
    [first, out.size(left, SizeOp::Min, length)]
}

fn budget(out: &mut BlockBuilder<'_>, tapes: i64) -> SizeId {
    let memory = out.signature.capacity(Capacity::Memory);
    let is_limited = out.size_by(memory, SizeOp::Le, Capacities::PLAIN.get(Capacity::Memory) - 1);
    let share = out.size_by(memory, SizeOp::Div, SHARE_OF_MEMORY * tapes.max(2) / 2);
    let excess = out.size_by(share, SizeOp::Sub, DEFAULT_BUDGET);
    let excess = out.size(excess, SizeOp::Mul, is_limited);
    out.size_by(excess, SizeOp::Add, DEFAULT_BUDGET)
}

impl Tape {
    /// Appends a loop that saves the columns and the extents of its state that are `needed`. It gives the
    /// results of `original` too, unless that is an `awhile`, which has run.
    pub fn record(
        out: &mut BlockBuilder<'_>,
        repeat: &Loop,
        original: Control,
        needed: (&dyn Fn(ArrayId) -> bool, &dyn Fn(SizeId) -> bool),
        tapes: i64,
    ) -> Tape {
        let (is_pending, wanted) = (
            original.flow != Flow::While,
            Store::new(repeat, &Renaming::default(), needed.0, needed.1),
        );
        if wanted.ports.is_empty() && wanted.sizes.is_empty() {
            out.body.extend(is_pending.then(|| Instr::Control(Box::new(original))));
            return Tape(None);
        }
        let (core, count) = (repeat.needed_for(out, needed.0), repeat.count);
        let is_pinned = groups_floats(&core.step.body);
        let room = core.room(out, is_pinned);
        let stores = [
            Store::new(&core, &room, needed.0, needed.1),
            Store::new(&core, &room, &|_| true, &|_| true),
        ];
        let (budget, bytes) = (budget(out, tapes), stores[0].slot_bytes(out));
        let most = out.size(budget, SizeOp::Div, bytes);
        let (is_whole, [zero, one]) =
            (out.size(count, SizeOp::Le, most), [0, 1].map(|own| out.constant(own)));
        let lengths = [
            out.size(count, SizeOp::Mul, is_whole),
            out.size(count, SizeOp::GeometricMean, one),
            one,
        ];
        let length = out.reduce(SizeOp::Max, &lengths);
        let segments = out.size(count, SizeOp::DivCeil, length);

        // A pinned loop with more state than its copies would have other kernels.
        let is_shared = is_pending && (!is_pinned || core.state() == repeat.state());
        let (run, results) =
            (if is_shared && !is_pinned { repeat } else { &core }, original.results.clone());
        out.body.extend((is_pending && !is_shared).then(|| Instr::Control(Box::new(original))));
        let (states, [tape, checkpoints]) = (run.init.len(), stores);
        let mut saved = out.choice(Flow::Guard(is_whole), |out, which| {
            if which == 0 {
                let all = run.run(out, [zero, count], &run.init, Some((&tape, count)), is_pinned);
                return [all, checkpoints.allocate(out, zero)].concat();
            }
            let init = [run.init.clone(), checkpoints.allocate(out, segments)].concat();
            let all = out.repeat(segments, init, |out, number, all| {
                let (mut names, at) = (Renaming::default(), out.define(SizeDef::Read(number.id)));
                names.bind(run.state(), &all[..states]);
                let (saved, range) = (
                    checkpoints.save(out, &all[states..], number, &names),
                    segment(out, at, length, count),
                );
                let next = run.run(
                    out,
                    range,
                    &all[..states],
                    is_pinned.then_some((&tape, one)),
                    is_pinned,
                );
                [&next[..states], &saved].concat()
            });
            [&all[..states], &tape.allocate(out, zero), &all[states..]].concat()
        });
        if is_shared {
            last_control(out).results.splice(..states, results);
        }
        let of_checkpoints =
            saved.split_off(states + tape.ports.len() + usize::from(!tape.sizes.is_empty()));
        let (tape, checkpoints) = ((tape, saved.split_off(states)), (checkpoints, of_checkpoints));
        Tape(Some(Saved { core, is_pinned, is_whole, length, segments, tape, checkpoints }))
    }

    /// Appends the loop that runs `reverse` for each iteration from the last, and returns its results. That
    /// block takes the parameters of the step, and then a state of its own.
    pub fn play(
        &self,
        out: &mut BlockBuilder<'_>,
        repeat: &Loop,
        reverse: &Block,
        init: Vec<Port>,
    ) -> Vec<Port> {
        let back = |out: &mut BlockBuilder<'_>,
                    [first, count]: [SizeId; 2],
                    init: Vec<Port>,
                    tape: Option<(&Store, &[Port])>| {
            let last_slot = out.size_by(count, SizeOp::Sub, 1);
            let last = out.size(first, SizeOp::Add, last_slot);
            let results = out.repeat(count, init, |out, number, own| {
                let (iteration, slot) = (
                    moved(out, last, Binary::Sub, number),
                    moved(out, last_slot, Binary::Sub, number),
                );
                let unsaved = Renaming { sizes: repeat.steady.clone(), ..Renaming::default() };
                let state = tape
                    .map_or(unsaved, |(store, arrays)| store.load(out, arrays, slot))
                    .ports(repeat.state());
                let (body, yields) = Renaming::default().inline(
                    reverse,
                    &[&[port(&[], &[iteration])], &state[..], own].concat(),
                    out.signature,
                );
                out.body.extend(body);
                yields
            });
            last_control(out).is_pinned = tape.is_some() && groups_floats(&reverse.body);
            results
        };
        let Some(Saved { core, is_pinned, is_whole, length, segments, tape, checkpoints }) =
            &self.0
        else {
            let zero = out.constant(0);
            return back(out, [zero, repeat.count], init, None);
        };
        let last = out.size_by(*segments, SizeOp::Sub, 1);
        out.repeat(*segments, init, |out, number, own| {
            let slot = moved(out, last, Binary::Sub, number);
            let at = out.define(SizeDef::Read(slot.id));
            let range = segment(out, at, *length, repeat.count);
            let arrays = out.choice(Flow::Guard(*is_whole), |out, which| {
                if which == 0 {
                    return tape.1.clone();
                }
                let start = checkpoints.0.load(out, &checkpoints.1, slot).ports(core.state());
                core.run(out, range, &start, Some((&tape.0, range[1])), *is_pinned)
                    .split_off(start.len())
            });
            back(out, range, own.to_vec(), Some((&tape.0, &arrays)))
        })
    }
}
