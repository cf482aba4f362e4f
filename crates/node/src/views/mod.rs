//! What clients are shown of the ledger. No I/O.

mod detail;
mod jobs;
mod licenses;
mod listing;
mod standing;
mod status;

pub(crate) use self::detail::{detail, output_path};
pub(crate) use self::jobs::{job, note_absence};
pub(crate) use self::licenses::seats;
pub(crate) use self::listing::rows;
pub(crate) use self::standing::writer;
pub(crate) use self::status::status;
