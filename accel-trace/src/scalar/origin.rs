//! Marks the results of the user's arithmetic with its line, for the checks of `ACCEL_CHECK`.

use std::sync::LazyLock;

use accel_ir::error::Site;
use accel_runtime::settings::variable;

use crate::{Handle, arena, callers};

impl Handle {
    /// Notes that the user's operation at `site` computed this from `operands`.
    pub fn made_by(self, site: Site, operands: &[Handle]) -> Handle {
        // A backtrace for each sum would slow down programs that are never checked.
        static IS_CHECKED: LazyLock<bool> = LazyLock::new(|| variable("ACCEL_CHECK").is_some());
        if let Handle::Entry(_, address) = self
            && !operands.contains(&self)
        {
            let site = if *IS_CHECKED { callers::noted(site) } else { site };
            arena::with(|arena| arena.set_origin(address, site, operands));
        }
        self
    }
}
