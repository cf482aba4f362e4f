//! All that this crate stores or sends, pinned to `formats.golden`.

use rota_format::golden::Golden;
use rota_model::Usage;
use rota_model::attach::Packet;

use crate::journal::{self, Note};
use crate::{Call, Directive, News, ReadReply};

#[test]
fn no_format_changes_unnoticed() {
    Golden::at("formats.golden")
        .file(journal::FORMAT)
        .with::<Note>("Note")
        .with::<Call>("Call")
        .with::<Directive>("Directive")
        .with::<News>("News")
        .with::<Usage>("Usage")
        .with::<Packet>("Packet")
        .with::<ReadReply>("ReadReply")
        .with::<rota_files::Offer>("Offer")
        .with::<rota_files::Answer>("Answer")
        .check();
}
