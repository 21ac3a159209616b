//! Builds the node of `amap` and `ascan`, and finds the extents of its outputs that are known before
//! any slice is taken.
//!
//! Such an extent is computed outside the node. It gives the result its shape when there are no
//! slices, and lets later operations see that their shapes are equal.

use std::ptr::from_ref;

use accel_ir::error::Site;
use accel_ir::{Control, Flow, Id, Port, Rule, SizeOp, columns_of, sizes_of};
use rustc_hash::FxHashMap;

use crate::graph::{Node, NodeKind};
use crate::{ControlKind, Ref, View, control};

/// The most steps that are spent on one extent.
const MAX_STEPS: usize = 256;

/// Builds a [`Stack`](accel_ir::Stack) of `count` slices, and returns its results. `params` are the
/// number of the slice and then the state, and `yields` are the next state and then the outputs.
pub fn stack(
    site: Site,
    (count, is_reversed): (&Ref, bool),
    init: &[View],
    [params, yields]: [Vec<View>; 2],
) -> Vec<View> {
    let first =
        params[1..].iter().zip(init).flat_map(|(own, init)| own.shape.iter().zip(&init.shape));
    let mut predictor = Predictor { first: first.collect(), ..Predictor::new(site, &params) };
    let mut extents = Vec::new();
    for output in &yields[init.len()..] {
        extents.push(Vec::from_iter(output.shape.iter().map(|size| predictor.extent(size))));
    }
    let kind = ControlKind::Stack { count: count.clone(), is_reversed, extents: extents.clone() };
    let mut results = control(site, kind, init, &[[params, yields]]);
    for (result, known) in results[init.len()..].iter_mut().zip(extents) {
        for (extent, known) in
            result.shape.iter_mut().zip([Some(count.clone())].into_iter().chain(known))
        {
            *extent = known.unwrap_or_else(|| extent.clone());
        }
    }
    results
}

/// A size that equals `size` and depends on none of `params`, if one can be found.
pub(crate) fn known_outside(site: Site, params: &[View], size: &Ref) -> Option<Ref> {
    Predictor::new(site, params).extent(size)
}

struct Predictor<'a> {
    site: Site,
    /// The parameter that was made first. No older node depends on any parameter.
    oldest: Option<&'a Node>,
    /// Whether each node that has been visited depends on a parameter.
    varies: FxHashMap<*const Node, bool>,
    /// Each extent of the state, with its initial value.
    first: Vec<(&'a Ref, &'a Ref)>,
    steps: usize,
}

impl<'a> Predictor<'a> {
    fn new(site: Site, params: &'a [View]) -> Self {
        let nodes = params.iter().flat_map(View::refs).map(|param| &*param.node);
        Predictor {
            site,
            oldest: nodes.clone().min_by_key(|node| node.born),
            varies: nodes.map(|node| (from_ref(node), true)).collect(),
            first: Vec::new(),
            steps: 0,
        }
    }

    fn extent(&mut self, size: &Ref) -> Option<Ref> {
        self.steps = 0;
        let (known, is_rebuilt) = self.size(size)?;
        // Rebuilt arithmetic lacks the checks that keep it from being negative.
        Some(match is_rebuilt {
            true => Ref::arithmetic(self.site, SizeOp::Max, known, Ref::constant(0)),
            false => known,
        })
    }

    /// A size that depends on no parameter, and equals `size` in the first slice. The flag says
    /// whether it is new arithmetic.
    fn size(&mut self, size: &Ref) -> Option<(Ref, bool)> {
        let equals = self.equals(size);
        let initial =
            |own: &Ref| self.first.iter().find(|(param, _)| *param == own).map(|pair| pair.1);
        let initial = equals.iter().find_map(initial).cloned();
        if let Some(known) = equals.iter().find(|own| !self.varies(&own.node)).cloned().or(initial)
        {
            return Some((known, false));
        }
        equals.iter().find_map(|own| {
            let (NodeKind::Arithmetic(op, site), [a, b]) = (&own.node.kind, &own.node.deps[..])
            else {
                return None;
            };
            let ((a, _), (b, _)) = (self.size(a)?, self.size(b)?);
            let divides = matches!(op, SizeOp::Div | SizeOp::Rem | SizeOp::DivCeil);
            (!divides || b.as_constant() > Some(0))
                .then(|| (Ref::arithmetic(*site, *op, a, b), true))
        })
    }

    /// Some sizes that equal `size` once it has been computed, itself first. There are none if the
    /// steps have run out.
    fn equals(&mut self, size: &Ref) -> Vec<Ref> {
        let (mut found, mut pending) = (Vec::new(), vec![size.clone()]);
        while let Some(own) = pending.pop().filter(|_| self.steps < MAX_STEPS) {
            if found.contains(&own) {
                continue;
            }
            self.steps += 1;
            let (deps, at) = (&own.node.deps, own.output);
            match &own.node.kind {
                _ if !self.varies(&own.node) => {}
                NodeKind::Require(rule, _) => {
                    let partner = (at + deps.len() / 2) % deps.len();
                    let is_equal = match *rule {
                        Rule::EqualBeside(axis) => axis != at.min(partner),
                        _ => *rule == Rule::EqualShapes,
                    };
                    pending.extend(is_equal.then(|| deps[partner].clone()));
                    pending.push(deps[at].clone());
                }
                NodeKind::Control(inner, _) => pending.extend(self.passed_through(inner, deps, at)),
                _ => {}
            }
            found.push(own);
        }
        found
    }

    /// The extent that output `at` of a control node repeats, if a loop never changes it or both
    /// branches give it.
    fn passed_through(&mut self, control: &Control, deps: &[Ref], at: usize) -> Option<Ref> {
        let last = control.blocks.last()?;
        let nth = |ports: &[Port]| {
            let all = ports
                .chunks(1)
                .flat_map(|one| sizes_of(one).map(Id::index).chain(columns_of(one).map(Id::index)));
            all.map(|position| &deps[position]).nth(at)
        };
        if control.is_loop() {
            let (init, param) =
                (nth(&control.init)?, nth(&last.params[last.params.len() - control.init.len()..])?);
            self.varies.insert(from_ref(&*param.node), true);
            let next = self.equals(nth(&last.yields)?);
            (next.contains(param) || next.contains(init)).then(|| init.clone())
        } else if let Flow::If(_) | Flow::Guard(_) = control.flow {
            let [a, b] =
                [nth(&control.blocks[0].yields)?, nth(&last.yields)?].map(|n| self.equals(n));
            // A size that only one branch checks must not be computed for the other.
            let is_common = |own: &Ref| {
                b.contains(own)
                    || own
                        .as_constant()
                        .is_some_and(|n| b.iter().any(|b| b.as_constant() == Some(n)))
            };
            a.into_iter().find(is_common)
        } else {
            None
        }
    }

    /// Whether a node depends on a parameter, or on one of a loop inside the block.
    fn varies(&mut self, root: &Node) -> bool {
        let mut pending = vec![root];
        while let Some(&node) = pending.last() {
            let is_older = |node: &Node| self.oldest.is_none_or(|oldest| node.born < oldest.born);
            let known = |node: &Node| match node.kind {
                _ if is_older(node) => Some(false),
                _ => self.varies.get(&from_ref(node)).copied(),
            };
            if known(node).is_some() {
                pending.pop();
                continue;
            }
            let unknown = node.deps.iter().map(|dep| &*dep.node).filter(|dep| known(dep).is_none());
            let waiting = pending.len();
            pending.extend(unknown);
            if pending.len() == waiting {
                let varies = matches!(node.kind, NodeKind::Param(_))
                    || node.deps.iter().any(|dep| known(&dep.node) == Some(true));
                self.varies.insert(node, varies);
            }
        }
        self.varies.get(&from_ref(root)) == Some(&true)
    }
}
