//! All that this crate stores or sends, pinned to `formats.golden`.

use rota_format::golden::Golden;
use rota_ledger::{Page, Verdict};
use rota_model::api::{Failure, Reply, Request};

use crate::clients::backup::{self, Cover};
use crate::consensus::wire::{Append, Appended, Cast};
use crate::home::{self, Identity};
use crate::join::{Application, Welcome};
use crate::leader::{Barrier, Miss};
use crate::peers::{Call, Roll};

#[test]
fn no_format_changes_unnoticed() {
    Golden::at("formats.golden")
        .file(home::IDENTITY)
        .file(home::ROSTER)
        .file(home::PAUSE)
        .file(backup::FORMAT)
        .with::<Identity>("Identity")
        .with::<Cover>("Cover")
        .with::<Page>("Page")
        .with::<Request>("Request")
        .with::<Reply>("Reply")
        .with::<Application>("Application")
        .with::<Result<Welcome, Failure>>("Result<Welcome, Failure>")
        .with::<Call>("Call")
        .with::<Append>("Append")
        .with::<Appended>("Appended")
        .with::<Cast>("Cast")
        .with::<Result<Verdict, Miss>>("Result<Verdict, Miss>")
        .with::<Barrier>("Barrier")
        .with::<Roll>("Roll")
        .with::<Result<rota_model::Features, crate::leader::probes::ProbeFailure>>(
            "Result<Features, Miss>",
        )
        .check();
}
