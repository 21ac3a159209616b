//! Lets another thread follow the tasks of a launch, and stop them.

use std::sync::Arc;

use accel_opt::kernel::Purpose;
use accel_runtime::exec::{Launch, Watch};

use super::crew::Stop;

/// The watch of a launch, if it has one, and the points that each task counts for.
#[derive(Debug, Clone)]
pub(super) struct Meter(Option<(Arc<Watch>, u64)>);

impl Meter {
    /// Starts counting a launch of so many tasks. One alone has no progress to tell.
    pub fn begin<B>(launch: &Launch<'_, B>, tasks: u64) -> Meter {
        Meter(launch.watch.filter(|_| tasks > 1).map(|watch| {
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
    pub fn run(&self, task: impl FnOnce() -> Result<(), Stop>) -> Result<(), Stop> {
        let Some((watch, points)) = &self.0 else { return task() };
        watch.unless_cancelled().map_err(Stop::Error)?;
        task().inspect(|()| watch.advance(*points))
    }
}
