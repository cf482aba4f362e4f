//! No log entry may make the ledger panic, since it would on every node and at every start.
#![no_main]

use rota_format::{decode, encode};
use rota_ledger::testing::Lab;
use rota_ledger::{Batch, Ledger};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(batch) = decode::<Batch>(bytes) else { return };
    let mut lab = Lab::new(&[2, 4]);
    let array = lab.submit("array=1-9");
    lab.try_grant(array, (0..3).into(), 1).unwrap();
    lab.submit("once");
    lab.ledger.apply(&batch);
    decode::<Ledger>(&encode(&lab.ledger)).unwrap();
});
