//! What clients are shown of the ledger. No I/O.

mod jobs;
mod licenses;
mod listing;
mod status;

pub(crate) use self::jobs::{detail, job, note_absence, output_path, writer};
pub(crate) use self::licenses::seats;
pub(crate) use self::listing::rows;
pub(crate) use self::status::status;
