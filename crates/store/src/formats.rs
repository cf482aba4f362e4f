//! All that this crate stores or sends, pinned to `formats.golden`.

use rota_format::golden::Golden;
use rota_ledger::{Batch, Finished, Ledger};

use crate::history;
use crate::segments::{self, Record};
use crate::snapshot::{self, Cover};

#[test]
fn no_format_changes_unnoticed() {
    Golden::at("formats.golden")
        .file(segments::FORMAT)
        .file(snapshot::FORMAT)
        .file(history::RECORD)
        .with::<Record>("Record")
        .with::<Batch>("Batch")
        .with::<Cover>("Cover")
        .with::<Ledger>("Ledger")
        .with::<Finished>("Finished")
        .check();
}
