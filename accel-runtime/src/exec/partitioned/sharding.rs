//! Shards a kernel across the members of a device group, and runs the shards.
//!
//! Shards of the outer loop are independent. Shards of the inner loop give partial folds, which are
//! combined afterwards; a scan first folds the earlier shards, to find each shard's prefix. A
//! single device is a group of one, whose shard is the whole kernel.

use accel_ir::error::Result;
use accel_opt::kernel::{Geometry, Operand};
use accel_opt::partition::{Axis, Form, InnerForms, Output, ShardedScan, Shards, SizedForm, shard};
use parking_lot::Mutex;

use super::chunk_results::PartialFold;
use super::merge::ShardResult;
use super::shard_runner::{ShardOutputs, ShardRunner, ShardTask, scalar_of};
use super::{Columns, PartitionedKernel};
use crate::array::{Column, Host};
use crate::exec::Device;
use crate::parallel;

/// The shard of one member, with the columns that it may read.
struct Assignment<'a> {
    member: usize,
    task: ShardTask<'a>,
    segments: &'a [Geometry],
    columns: Columns,
}

impl<'a, D: Device> PartitionedKernel<'a, D> {
    /// Runs the kernel on the input `columns`, and returns its output columns.
    pub fn run(mut self, columns: Columns) -> Result<Columns> {
        let (split, group, whole) =
            (self.split, &self.compiled.group, self.kernel.whole(self.sizes));
        let scalar = scalar_of(&columns);
        let rows = SizedForm { form: &split.rows, sizes: self.sizes, scalar: &scalar };
        let is_sharded = group.size() > 1
            && whole.points() >= group.splitting.least_points
            && !whole.inner.is_empty();
        let units = || self.variant_of(&self.compiled.device, &split.rows).1;
        let shards = is_sharded.then(|| shard(split, rows, units(), group.size())).flatten();
        let steps =
            split.steps.as_ref().filter(|_| shards.as_ref().is_some_and(|s| s.axis == Axis::Inner));
        let inside = split.steps.iter().flat_map(|steps| steps.part.writes());
        for (write, output) in split.rows.writes().chain(inside) {
            // A shard's offset in a stream compaction is unknown until the earlier shards are done,
            // so its elements cannot go straight to the file.
            let has_unknown_offset = matches!(output, Output::Compacted(_)) && shards.is_some();
            if has_unknown_offset || output == Output::Scattered {
                self.sinks.remove(&write.array);
            }
        }
        for write in self.kernel.writes.iter() {
            let shape = Vec::from_iter(write.shape.iter().map(|&size| self.sizes[size] as usize));
            self.sinks.get(&write.array).map_or(Ok(()), |sink| sink.begin(&shape))?;
        }
        self.request.watch.inspect(|watch| watch.begin_kernel(whole.points()));
        match (shards, steps) {
            (Some(shards), Some(steps)) => self.run_inner_shards(steps, &shards.members, &columns),
            (Some(shards), None) => {
                self.run_outer_shards(ShardTask::Rows, &shards.members, &columns)
            }
            (None, _) => self.run_unsharded(ShardTask::Rows, &columns),
        }
    }

    /// Runs a task without sharding it: on the first device, or redundantly on every rank.
    fn run_unsharded(&self, task: ShardTask<'a>, columns: &Columns) -> Result<Columns> {
        let form = self.form(task);
        let whole = vec![form.kernel.whole(self.sizes)];
        // A scatter runs on one rank only, since collisions could leave each with a different
        // result.
        let Some(session) = self.session.filter(|_| !form.outputs.contains(&Output::Scattered))
        else {
            return self.run_outer_shards(task, &[whole], columns);
        };
        let columns =
            self.fetch_remote_inputs(form, &vec![whole.clone(); session.size()], columns)?;
        let mut produced =
            ShardRunner::with(self, self.compiled, |runner| runner.run(task, &whole, &columns))?;
        let column = |write: &Operand| {
            (write.array, self.column(form, write.array, produced.remove(&write.array)))
        };
        Ok(form.kernel.writes.iter().map(column).collect())
    }

    /// Runs shards that each hold whole rows, and concatenates their results.
    fn run_outer_shards(
        &self,
        task: ShardTask<'a>,
        shards: &[Vec<Geometry>],
        columns: &Columns,
    ) -> Result<Columns> {
        let (form, here) =
            (self.form(task), self.fetch_remote_inputs(self.form(task), shards, columns)?);
        let (shard_results, mut results) =
            self.run_shards(form, assign(task, shards, &here), &here)?;
        results.extend(self.concatenate(form, &shard_results, &[])?);
        Ok(results)
    }

    /// Runs shards that divide the inner loop, combines their partial folds, and then runs the code
    /// that follows the loop.
    fn run_inner_shards(
        &self,
        steps: &'a InnerForms,
        shards: &[Vec<Geometry>],
        columns: &Columns,
    ) -> Result<Columns> {
        let here = self.fetch_remote_inputs(&steps.part, shards, columns)?;
        let mut assignments = assign(ShardTask::Form(&steps.part), shards, &here);
        let mut total = None;
        if let Some(ShardedScan { survey, carried, carry, first }) = &steps.sharded_scan {
            let mut earlier = assign(ShardTask::Form(survey), shards, &here);
            earlier.pop();
            let folds = self.partial_folds(steps, &self.run_concurrently(earlier)?)?;
            for (fold, next) in folds.into_iter().zip(&mut assignments[1..]) {
                let so_far = self.combine_in_order(&steps.combine, total.take(), fold, &here)?;
                next.task = ShardTask::Form(carried);
                next.columns.extend(carry.iter().copied().zip(so_far.clone()));
                let start = next.segments[0].inner.start as i64;
                next.columns.insert(*first, Host::I64(vec![start].into()).into());
                total = Some(so_far);
            }
        }
        let (shard_results, mut results) = self.run_shards(&steps.part, assignments, &here)?;
        // For a scan, `total` already holds the fold of all shards but the last.
        let skipped = if steps.sharded_scan.is_some() { shard_results.len() - 1 } else { 0 };
        let unfolded = &shard_results[skipped..];
        let is_wanted = steps.part.compacts() || !steps.finish.outputs.is_empty();
        let folds = self.partial_folds(steps, if is_wanted { unfolded } else { &[] })?;
        results.extend(self.concatenate(&steps.part, &shard_results, &folds)?);
        if !steps.finish.outputs.is_empty() {
            for fold in folds {
                total = Some(self.combine_in_order(&steps.combine, total, fold, &here)?);
            }
            let mut columns = columns.clone();
            columns.extend(steps.totals.iter().copied().zip(total.into_iter().flatten()));
            results.extend(self.run_unsharded(ShardTask::Form(&steps.finish), &columns)?);
        }
        Ok(results)
    }

    /// Runs the assignments that belong to this process, each on its own thread.
    fn run_concurrently(&self, assignments: Vec<Assignment<'_>>) -> Result<Vec<ShardResult>> {
        let produced =
            Vec::from_iter(assignments.iter().map(|_| Mutex::new(ShardOutputs::default())));
        let own = assignments
            .iter()
            .zip(&produced)
            .filter_map(|pair| Some((self.compiled.of_member(self.session, pair.0.member)?, pair)));
        let own = Vec::from_iter(own);
        parallel::waiting(own.into_iter(), |(compiled, (one, produced))| {
            *produced.lock() = ShardRunner::with(self, compiled, |runner| {
                runner.run(one.task, one.segments, &one.columns)
            })?;
            Ok(())
        })?;
        let shard_result = |(one, produced): (&Assignment<'_>, Mutex<ShardOutputs>)| {
            Some(ShardResult {
                member: one.member,
                shard: Shards::span(one.segments)?,
                produced: produced.into_inner(),
            })
        };
        Ok(assignments.iter().zip(produced).filter_map(shard_result).collect())
    }

    /// Runs some assignments. Returns their results, and the merged targets of any scatter.
    fn run_shards(
        &self,
        form: &Form,
        mut assignments: Vec<Assignment<'_>>,
        here: &Columns,
    ) -> Result<(Vec<ShardResult>, Columns)> {
        let scattered = form.writes().filter(|(_, output)| *output == Output::Scattered);
        let targets = Vec::from_iter(scattered.map(|(write, _)| write.array));
        let named = |columns: PartialFold| Columns::from_iter(targets.iter().copied().zip(columns));
        if targets.is_empty() {
            return Ok((self.run_concurrently(assignments)?, Columns::default()));
        }
        let Some((identities, merge)) = &self.split.merge else {
            // With no identity to start a private copy from, the members run one after another, and
            // each continues from the target that the previous one left.
            let (mut shard_results, mut so_far) = (Vec::new(), Columns::default());
            for mut assignment in assignments {
                assignment.columns.extend(so_far);
                let shard_result = self.run_concurrently(vec![assignment])?;
                so_far = named(self.collect_from_members(form, &targets, &shard_result)?.concat());
                shard_results.extend(shard_result);
            }
            return Ok((shard_results, so_far));
        };
        if let [_, later @ ..] = &mut assignments[..]
            && !later.is_empty()
        {
            let writes = merge.form.kernel.writes.iter().zip(identities);
            let identity_targets = writes.map(|(write, &bits)| self.identity_target(write, bits));
            let identity_targets = named(identity_targets.collect::<Result<_>>()?);
            later.iter_mut().for_each(|one| one.columns.extend(identity_targets.clone()));
        }
        let (shard_results, mut merged) = (self.run_concurrently(assignments)?, None);
        for copy in self.collect_from_members(form, &targets, &shard_results)? {
            merged = Some(self.combine_in_order(merge, merged, copy, here)?);
        }
        Ok((shard_results, named(merged.unwrap_or_default())))
    }

    /// Makes a private scatter target that is filled with `bits`, the operator's identity.
    fn identity_target(&self, write: &Operand, bits: u64) -> Result<Column> {
        let mut host = Host::zeroed(write.ty, self.count(write))?;
        if bits != 0 {
            (0..self.count(write)).for_each(|k| host.set(k, bits.into()));
        }
        Ok(host.into())
    }
}

/// An assignment for each member that has points.
fn assign<'a>(
    task: ShardTask<'a>,
    shards: &'a [Vec<Geometry>],
    columns: &Columns,
) -> Vec<Assignment<'a>> {
    let busy = shards.iter().enumerate().filter(|(_, segments)| !segments.is_empty());
    busy.map(|(member, segments)| Assignment { member, task, segments, columns: columns.clone() })
        .collect()
}
