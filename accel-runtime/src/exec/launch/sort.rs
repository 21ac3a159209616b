//! Runs a sort of stored columns: on this device if it fits, and otherwise
//! [in parts](crate::exec::partitioned).

use std::sync::Arc;

use accel_ir::Sort;
use accel_ir::error::Result;

use super::Call;
use crate::array::Column;
use crate::exec::partitioned::PartitionedSort;
use crate::exec::{Device, Environment, SortKind, SortLaunch};

/// A sort holds its source, its result and a spare copy.
const COPIES: u64 = 3;

impl<D: Device> Call<'_, D> {
    pub(super) fn run_sort(&mut self, sort: &Sort, state: &mut Environment) -> Result<()> {
        let signature = &self.compiled.plan.signature;
        let (shape, kind) =
            (&signature.arrays[sort.sources[0]].shape, SortKind::of(sort, signature, &state.sizes));
        let (outer, last) = shape.split_at(shape.len() - 1);
        let [rows, len] = [outer, last].map(|axes| state.sizes.count(axes));
        let mut columns = state.take(sort.sources.iter().copied())?;
        if rows > 0 && len > 1 {
            let launch =
                SortLaunch { kind: &kind, columns: Vec::new(), rows, len, site: sort.site };
            columns = self.sort_columns(&launch, &columns)?;
        }
        sort.results.iter().zip(columns).for_each(|(&id, column)| state.columns[id] = Some(column));
        Ok(())
    }

    /// Carries out `launch`, which has no buffers yet.
    fn sort_columns(
        &mut self,
        launch: &SortLaunch<'_, D::Buffer>,
        columns: &[Column],
    ) -> Result<Vec<Column>> {
        let (compiled, count) = (self.compiled, launch.rows * launch.len);
        let (device, group) = (&*compiled.device, &compiled.group);
        let needed = count.saturating_mul(COPIES * launch.kind.element_bytes());
        let mut is_whole = (group.size() == 1 || count < group.splitting.least_points)
            && !group.splitting.is_forced
            && device.memory_limit().is_none_or(|room| needed <= room);
        if let Some(session) = self.session {
            is_whole = !session.agree("sorts whole", None, is_whole.into())?.contains(&0);
        }
        if is_whole {
            self.gather(&Vec::from_iter(columns))?;
            let outcome = self.retry_if_out_of_memory(|call| {
                let columns =
                    columns.iter().map(|column| device.to_device(column)).collect::<Result<_>>()?;
                device.sort(&mut call.queue, &SortLaunch { columns, ..*launch })
            });
            let wrap = |(&ty, buffer)| device.wrap_buffer(ty, count as usize, Arc::new(buffer));
            match outcome {
                Err(full) if self.may_split(&full) => {}
                outcome => return Ok(launch.kind.types.iter().zip(outcome?).map(wrap).collect()),
            }
        }
        self.expect_host_control()?;
        PartitionedSort { compiled, session: self.session, request: self.request, launch }
            .run(columns)
    }
}
