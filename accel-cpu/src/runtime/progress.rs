//! Reports a launch's progress to another thread, and checks for cancellation before each task.

use std::sync::Arc;

use accel_opt::kernel::Purpose;
use accel_runtime::exec::{CallMonitor, Launch};

use super::workers::TaskError;

/// The watch of a launch, if it has one, and the points that each task counts for.
#[derive(Debug, Clone)]
pub(super) struct ProgressMeter(Option<(Arc<CallMonitor>, u64)>);

impl ProgressMeter {
    /// Starts counting a launch of `tasks` tasks. A single task has no progress to report.
    pub fn begin<B>(launch: &Launch<'_, B>, tasks: u64) -> ProgressMeter {
        ProgressMeter(launch.watch.filter(|_| tasks > 1).map(|watch| {
            let points = match launch.kernel.purpose {
                // All rows share the inner axis.
                Purpose::Segments => launch.geometry.inner.end - launch.geometry.inner.start,
                _ => launch.geometry.points(),
            };
            watch.begin_kernel(points);
            (watch.clone(), points.div_ceil(tasks))
        }))
    }

    /// Runs a task and counts it, unless the call has been cancelled.
    pub fn run(&self, task: impl FnOnce() -> Result<(), TaskError>) -> Result<(), TaskError> {
        let Some((watch, points)) = &self.0 else { return task() };
        watch.unless_cancelled().map_err(TaskError::Error)?;
        task().inspect(|()| watch.advance(*points))
    }
}
