use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::plain;

/// One long name would push every row's other columns off the screen.
const WIDEST_PADDING: usize = 40;

/// Left-aligned columns without rules, which `awk` and `cut` can read too.
pub fn write<const N: usize>(out: &mut dyn Write, rows: &[[String; N]]) -> io::Result<()> {
    let width =
        |column: usize| rows.iter().map(|row: &[String; N]| plain(&row[column]).width()).max();
    let widths: [usize; N] =
        std::array::from_fn(|column| width(column).unwrap_or(0).min(WIDEST_PADDING));
    let mut line = String::new();
    for row in rows {
        line.clear();
        for (cell, width) in row.iter().map(|cell| plain(cell)).zip(widths) {
            line += &cell;
            line.extend(std::iter::repeat_n(' ', width.saturating_sub(cell.width()) + 2));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
