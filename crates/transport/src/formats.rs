//! All that this crate stores or sends, pinned to `formats.golden`.

use rota_format::golden::Golden;
use rota_model::Life;

use crate::Invitation;
use crate::beacon::Beacon;
use crate::network::Rebuff;

#[test]
fn no_format_changes_unnoticed() {
    Golden::at("formats.golden")
        .with::<Invitation>("Invitation")
        .with::<Beacon>("Beacon")
        .with::<Life>("Life")
        .with::<Rebuff>("Rebuff")
        .check();
}
