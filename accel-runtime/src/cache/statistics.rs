//! Defines the statistics that the kernel cache reports to users.

/// What a cache of compiled kernels has done since it was made, and what its folder holds now.
///
/// A kernel that is already loaded on the device is not looked up again, so no field counts it.
/// Clearing the cache does not reset the first three fields. The last two cover every process that
/// shares the folder, and are zero if the cache on disk is off or cannot be read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStatistics {
    /// The kernels that were found in memory, or that another thread was just fetching.
    pub memory_hits: u64,
    /// The kernels that were found on disk.
    pub disk_hits: u64,
    /// The kernels that were found nowhere, and were compiled without an error.
    pub compilations: u64,
    /// The number of kernels on disk.
    pub disk_entries: u64,
    /// Their size in bytes.
    pub disk_bytes: u64,
}
