use nix::sys::resource::Resource;

/// The resource limits that a job carries, in the order in which they are stored. Their numbers
/// differ between architectures.
pub const ULIMITS: [Resource; 9] = [
    Resource::RLIMIT_AS,
    Resource::RLIMIT_CORE,
    Resource::RLIMIT_CPU,
    Resource::RLIMIT_DATA,
    Resource::RLIMIT_FSIZE,
    Resource::RLIMIT_MEMLOCK,
    Resource::RLIMIT_NOFILE,
    Resource::RLIMIT_NPROC,
    Resource::RLIMIT_STACK,
];
