//! The framing of stored files, and of streams.
#![no_main]

use rota_format::file::{Format, push_block};
use rota_format::read_frame;

const FORMAT: Format = Format { magic: *b"rotafuzz", version: 1 };

/// Blocks, bits to flip in their file, and bytes to add to it.
type Input<'a> = (Vec<&'a [u8]>, Vec<(u16, u8)>, &'a [u8]);

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let (bodies, flips, raw) = input;
    // Checksums would keep random bytes from getting anywhere, so a whole file is damaged instead.
    let mut contents = FORMAT.header();
    bodies.iter().for_each(|body| push_block(&mut contents, body));
    let whole = contents.clone();
    contents.extend(raw);
    for (at, bits) in flips.into_iter().take(3) {
        let at = usize::from(at) % contents.len();
        contents[at] ^= bits;
    }
    if let Ok(mut blocks) = FORMAT.blocks(&contents) {
        assert!(
            blocks
                .by_ref()
                .zip(FORMAT.blocks(&whole).unwrap())
                .all(|(read, written)| read == written)
        );
        blocks.has_block_beyond();
    }
    let _ = read_frame::<Vec<String>>(&mut &*raw);
});
