//! How `sacct` and its kin lay out their tables.

use std::io::{self, Write};

use clap::Args;

use super::columns::{Cell, put};
use crate::error::{Error, Result};
use crate::show::plain;

/// For `sacct` and its kin: its title, which is also its name, and its width, negative if it is flush left.
pub type Item<T> = (&'static str, i16, Cell<T>);

/// How `sacct` and its kin print.
#[derive(Args)]
pub struct Layout {
    /// Print no header
    #[arg(short, long)]
    pub noheader: bool,
    /// End each field with a |
    #[arg(short, long)]
    parsable: bool,
    /// Put a | between the fields
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// In place of the |
    #[arg(long)]
    delimiter: Option<String>,
}

/// With the width of each.
pub struct Selection<T: 'static>(Vec<(&'static Item<T>, i16)>);

impl<T> Selection<T> {
    /// Like `JobID,JobName%-30`. Any prefix will do, and means the first that has it.
    pub fn new(text: &str, items: &'static [Item<T>]) -> Result<Self> {
        let mut chosen = Vec::new();
        for word in text.split([',', ' ']).filter(|word| !word.is_empty()) {
            let (name, width) = word
                .split_once('%')
                .map_or((word, None), |(name, width)| (name, width.parse().ok()));
            let (lowercase, titles) = (name.to_lowercase(), || {
                items.iter().map(|item| (item, item.0.replace(' ', "").to_lowercase()))
            });
            let found = titles()
                .find(|(_, title)| *title == lowercase)
                .or_else(|| titles().find(|(_, title)| title.starts_with(&lowercase)));
            match found {
                _ if lowercase == "all" => chosen.extend(items.iter().map(|item| (item, item.1))),
                Some((item, _)) => chosen.push((item, width.unwrap_or(item.1))),
                None => return Err(Error::Usage(format!("Invalid field requested: \"{name}\""))),
            }
        }
        if chosen.is_empty() {
            return Err(Error::Usage("the format names no field".into()));
        }
        Ok(Self(chosen))
    }

    pub fn is_blank(&self, row: &T) -> bool {
        self.0.iter().all(|((.., cell), _)| cell(row).is_empty())
    }

    pub fn write(
        &self,
        out: &mut impl Write,
        rows: impl IntoIterator<Item = T>,
        layout: &Layout,
    ) -> io::Result<()> {
        let is_parsable = layout.parsable || layout.parsable2;
        let titles = self.0.iter().map(|(item, _)| item.0.to_owned()).collect();
        let rule =
            self.0.iter().map(|(_, width)| "-".repeat(width.unsigned_abs().into())).collect();
        let head = [titles, rule].into_iter().take(if layout.noheader {
            0
        } else {
            2 - usize::from(is_parsable)
        });
        let cells = rows.into_iter().map(|row| {
            self.0.iter().map(|(item, _)| plain(&item.2(&row)).into_owned()).collect::<Vec<_>>()
        });

        for (is_head, cells) in
            head.map(|cells| (true, cells)).chain(cells.map(|cells| (false, cells)))
        {
            if is_parsable {
                let delimiter = layout.delimiter.as_deref().unwrap_or("|");
                writeln!(
                    out,
                    "{}{}",
                    cells.join(delimiter),
                    if layout.parsable2 { "" } else { delimiter }
                )?;
                continue;
            }
            for (mut cell, (_, width)) in cells.into_iter().zip(&self.0) {
                let room = usize::from(width.unsigned_abs());
                if !is_head && room > 0 && cell.chars().count() > room {
                    cell = cell.chars().take(room - 1).chain(['+']).collect();
                }
                put(out, &cell, room, *width > 0)?;
                out.write_all(b" ")?;
            }
            out.write_all(b"\n")?;
        }
        out.flush()
    }
}
