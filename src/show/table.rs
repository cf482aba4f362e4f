use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::plain;

/// One long name would push every row's other columns off the screen.
const WIDEST_PADDING: usize = 40;

/// Left-aligned columns without rules, which `awk` and `cut` can read too.
pub fn write(out: &mut dyn Write, rows: &[impl AsRef<[String]>]) -> io::Result<()> {
    let mut widths = Vec::new();
    for row in rows.iter().map(AsRef::as_ref) {
        widths.resize(widths.len().max(row.len()), 0);
        for (cell, widest) in row.iter().zip(&mut widths) {
            *widest = width(&plain(cell)).clamp(*widest, WIDEST_PADDING);
        }
    }
    let (mut line, spaces) = (String::new(), " ".repeat(WIDEST_PADDING + 2));
    for row in rows {
        line.clear();
        for (cell, widest) in row.as_ref().iter().map(|cell| plain(cell)).zip(&widths) {
            line += &cell;
            line += &spaces[..widest.saturating_sub(width(&cell)) + 2];
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

fn width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}
