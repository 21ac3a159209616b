//! Builds the node of one array operation.

use accel_ir::error::{Error, ErrorKind, Site};
use accel_ir::limits::{MAX_COMBINED_BYTES, MAX_FIELDS};
use accel_ir::{ArrayOp, Code, Id, Kind, Type};
use rustc_hash::FxHashMap;

use crate::arena::{self, Open};
use crate::extract::extract;
use crate::graph::NodeKind;
use crate::{Handle, Handles, Ref, View};

/// An array operation being traced: what it depends on so far, and its first mistake.
#[derive(Debug)]
pub struct Recipe {
    pub(super) site: Site,
    pub(super) deps: Vec<Ref>,
    positions: FxHashMap<(usize, usize), usize>,
    pub(super) error: Option<Error>,
    /// The types that the latest function yields.
    pub(super) yielded: Vec<Type>,
}

impl Recipe {
    /// Starts the operation that the user called at `site`.
    pub fn new(site: Site) -> Recipe {
        let positions = FxHashMap::default();
        Recipe { site, deps: Vec::new(), positions, error: None, yielded: Vec::new() }
    }

    /// Makes the operation depend on a size or a column, and gives the id that it has there.
    pub fn depend_on<I: Id>(&mut self, dep: &Ref) -> I {
        I::new(*self.positions.entry(dep.identity()).or_insert_with(|| {
            self.deps.push(dep.clone());
            self.deps.len() - 1
        }))
    }

    /// Traces one of the operation's scalar functions.
    pub fn function(&mut self, params: &[Type], body: impl FnOnce(&[Handle]) -> Handles) -> Code {
        let open = Open::closure();
        let traced = open.trace(params, body);
        self.yielded = traced.yields.iter().map(|handle| handle.ty()).collect();
        let code = arena::with(|arena| extract(arena, self, &traced)).unwrap_or_else(|| {
            Err(self.site.blame(ErrorKind::Scope, "nothing can be traced while a thread exits"))
        });
        code.unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            Code::default()
        })
    }

    /// Traces the element at each index of `space`, and gives a group of results for each of `shapes`.
    pub fn finish<const GROUPS: usize>(
        mut self,
        kind: Kind,
        space: &[Ref],
        shapes: [&[Ref]; GROUPS],
        element: impl FnOnce(&[Handle]) -> Handles,
    ) -> [View; GROUPS] {
        let element = self.function(&vec![Type::I64; space.len()], element);
        let fields = kind.value(&self.yielded).to_vec();
        let error = self.error.take().or_else(|| self.too_wide(&kind, &fields));
        let space = space.iter().map(|extent| self.depend_on(extent)).collect();
        let op = ArrayOp { site: self.site, space, element, kind, results: Vec::new() };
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

    /// Ends the operation as an array of `shape` that holds `element` of each index.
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
