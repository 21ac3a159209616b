//! Builds the graph node of one array operation: a generate (which computes each element from its
//! index), a fold, a scan or a scatter.
//!
//! The builder traces the operation's scalar functions, and collects the sizes and columns that
//! they read as the node's dependencies. If tracing finds an error, the node becomes a poison node.

pub(crate) mod capture;
mod extract;

use accel_ir::error::{Error, ErrorKind, Result, Site};
use accel_ir::limits::{MAX_COMBINED_BYTES, MAX_FIELDS};
use accel_ir::{ArrayOp, Code, Id, Kind, Type};
use rustc_hash::FxHashMap;

use self::extract::{Boundary, extract};
use crate::arena::{self, OpenRegion, TracedRegion};
use crate::graph::NodeKind;
use crate::{Handle, Handles, Ref, View, callers, nested};

/// An array operation being traced, with its dependencies so far and its first error.
#[derive(Debug)]
pub struct OpBuilder {
    pub(super) site: Site,
    pub(super) deps: Vec<Ref>,
    /// The position in `deps` of each dependency, by [`Ref::identity`].
    positions: FxHashMap<(usize, usize), usize>,
    pub(super) error: Option<Error>,
    /// The result types of the function that was traced last.
    pub(super) yielded: Vec<Type>,
}

impl OpBuilder {
    /// Starts the operation that the user called at `site`.
    pub fn new(site: Site) -> OpBuilder {
        let positions = FxHashMap::default();
        OpBuilder { site, deps: Vec::new(), positions, error: None, yielded: Vec::new() }
    }

    /// Makes the operation depend on a size or a column. Returns its position among the
    /// dependencies, which serves as its id until lowering.
    pub fn depend_on<I: Id>(&mut self, dep: &Ref) -> I {
        I::new(*self.positions.entry(dep.identity()).or_insert_with(|| {
            self.deps.push(dep.clone());
            self.deps.len() - 1
        }))
    }

    /// Traces one of the operation's scalar functions.
    pub fn function(&mut self, params: &[Type], body: impl FnOnce(&[Handle]) -> Handles) -> Code {
        let open = OpenRegion::closure();
        self.code(&open.trace(params, body))
    }

    /// Traces the function from an index in `space` to an element.
    fn element(&mut self, space: &[Ref], body: impl FnOnce(&[Handle]) -> Handles) -> Code {
        let (open, params) = (OpenRegion::closure(), vec![Type::I64; space.len()]);
        let traced = open.trace(&params, body);
        let is_captured = |param: &Handle| {
            let Handle::Entry(_, address) = param else { return false };
            arena::with(|arena| arena.captures.contains_key(address)) == Some(true)
        };
        if traced.array_work.is_none() || !traced.params.iter().any(is_captured) {
            return self.code(&traced);
        }
        let elements = nested::elements_of(self.site, space, &traced);
        drop(open);
        self.function(&params, |index| elements.read(index))
    }

    /// The code of the innermost open closure.
    fn code(&mut self, traced: &TracedRegion) -> Code {
        self.yielded = traced.yields.iter().map(|handle| handle.ty()).collect();
        let code = arena::with(|arena| extract(arena, self, traced, Boundary::Closure));
        self.or_poison(code.unwrap_or_else(|| {
            Err(self.site.blame(ErrorKind::Scope, "nothing can be traced while a thread exits"))
        }))
    }

    fn or_poison(&mut self, code: Result<Code>) -> Code {
        code.unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            Code::default()
        })
    }

    /// Traces `element`, which computes the element at each index of `space`, and builds the node.
    /// Returns one result array for each of `shapes`.
    pub fn finish<const GROUPS: usize>(
        mut self,
        kind: Kind,
        space: &[Ref],
        shapes: [&[Ref]; GROUPS],
        element: impl FnOnce(&[Handle]) -> Handles,
    ) -> [View; GROUPS] {
        let element = self.element(space, element);
        self.node(kind, space, shapes, element)
    }

    fn node<const GROUPS: usize>(
        mut self,
        kind: Kind,
        space: &[Ref],
        shapes: [&[Ref]; GROUPS],
        element: Code,
    ) -> [View; GROUPS] {
        let fields = kind.value(&self.yielded).to_vec();
        let error = self.error.take().or_else(|| self.too_wide(&kind, &fields));
        let space = space.iter().map(|extent| self.depend_on(extent)).collect();
        let op =
            ArrayOp { site: callers::noted(self.site), space, element, kind, results: Vec::new() };
        let (kind, deps) = match error {
            Some(error) => (NodeKind::Poison(error), Vec::new()),
            None => (NodeKind::Array(Box::new(op)), self.deps),
        };
        let mut columns = Ref::outputs(kind, deps, GROUPS * fields.len()).into_iter();
        shapes.map(|shape| View {
            shape: shape.to_vec(),
            columns: fields.iter().zip(&mut columns).map(|(&ty, column)| (column, ty)).collect(),
        })
    }

    /// Builds a generate: an array of `shape` that holds `element(index)` at each index.
    pub fn generate(self, shape: &[Ref], element: impl FnOnce(&[Handle]) -> Handles) -> View {
        let [array] = self.finish(Kind::Generate { barrier: false }, shape, [shape], element);
        array
    }

    fn too_wide(&self, kind: &Kind, fields: &[Type]) -> Option<Error> {
        let widest = fields.iter().map(|ty| ty.bytes()).fold(8, usize::max);
        let (most, why) = match kind.codes().is_empty() {
            true => (MAX_FIELDS, ""),
            false => (MAX_COMBINED_BYTES / widest, " for those that an operator combines"),
        };
        let what =
            || format!("an element has {} fields, over the limit of {most}{why},", fields.len());
        let hint = "give the array another axis instead";
        (fields.len() > most).then(|| self.site.advise(ErrorKind::Limit, what(), hint))
    }
}
