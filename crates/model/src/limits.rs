//! The bounds on input. `docs/commands.md` states them for users.

pub const SCRIPT_BYTES: usize = 4 << 20;
/// Linux itself refuses to start a program with more than 2 MiB of arguments and environment.
pub const ENVIRONMENT_BYTES: usize = 2 << 20;
pub const COMMAND_BYTES: usize = 2 << 20;
pub const PATH_BYTES: usize = 4096;
pub const JOB_NAME_BYTES: usize = 256;
pub const NODE_NAME_BYTES: usize = 64;
pub const NAME_BYTES: usize = 64;
/// Of licenses, resources, features and boxes; and of files that travel.
pub const NAMES_PER_JOB: usize = 256;
pub const DEPENDENCIES: usize = 4096;
/// In one policy: of classes, of limits, and of licenses and resources.
pub const RULES: usize = 256;
/// That wait to be sent. Further ones are dropped.
pub const NOTICES: usize = 10_000;
pub const RESERVATIONS: usize = 64;
/// Of one reservation.
pub const WINDOWS: usize = 53;
pub const POLICY_BYTES: usize = 256 << 10;
pub const ARRAY_TASKS: u32 = 10_000_000;
/// Evenly spaced indexes make one part, however many they are.
pub const ARRAY_PARTS: usize = 65_536;
pub const TARGETS_PER_REQUEST: usize = 100_000;
/// Unfinished jobs. An array is one.
pub const JOBS_PER_USER: u64 = 500_000;
/// The scripts, environments and commands of unfinished jobs, which every node holds in memory.
pub const BYTES_PER_USER: u64 = 512 << 20;
/// How many different requests of one user the planner looks at in one pass.
pub const SHAPES_PER_USER: usize = 1000;
pub const CONNECTIONS_PER_USER: usize = 1024;
/// Below the number of streams that two nodes may have open, since a client can hold one.
pub const CONNECTIONS: usize = 3072;
/// Terminals, steps and forwarded connections of one job on one box.
pub const SESSIONS: u32 = 256;
/// Of one step, which has a connection for each.
pub const RANKS: u32 = 256;
/// Of steps, and of the times of an array's tasks. Further ones are not kept.
pub const RECORDS_PER_JOB: usize = 10_000;
pub const LISTED_HOSTS: usize = 65_536;
pub const COMMENT_BYTES: usize = 1024;
/// What a license server may say.
pub const PROBE_BYTES: usize = 16 << 20;
/// Among a job's outputs, that are known again after a move.
pub const SURVEYED_FOLDERS: usize = 1024;
pub const REASON_BYTES: usize = 256;
/// A century: far beyond any real limit, and far from overflowing a clock.
pub const DURATION_SECONDS: u64 = 36_500 * 86_400;
/// The year 9999.
pub const LAST_MILLISECOND: u64 = 253_400_000_000_000;
