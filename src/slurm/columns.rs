//! The two ways in which Slurm's commands lay out their tables.

use std::cmp::Ordering;
use std::io::{self, Write};

use clap::Args;

use crate::error::{Error, Result};
use crate::show::plain;

type Cell<T> = fn(&T) -> String;

/// For `squeue` and its kin: its letter in `-o`, its names in `-O`, its title, and its text.
pub type Field<T> = (char, &'static str, &'static str, Cell<T>);
/// For `sacct` and its kin: its title, which is also its name, and its width, negative if it is flush left.
pub type Item<T> = (&'static str, i16, Cell<T>);

/// The letter of a field that has none.
pub const NO_LETTER: char = ' ';
/// That of a column which is as wide as its cells need.
const LEAST_WIDTH: usize = 9;
const LONG_WIDTH: usize = 20;

pub struct Format<T: 'static> {
    prefix: String,
    columns: Vec<Column<T>>,
}

struct Column<T: 'static> {
    field: &'static Field<T>,
    title: &'static str,
    /// Zero is each cell's own, and None the widest's.
    width: Option<usize>,
    is_flush_right: bool,
    suffix: String,
}

/// Splits text like `.10rest`.
fn width_of(text: &str) -> (bool, Option<usize>, &str) {
    let (is_flush_right, text) = text.strip_prefix('.').map_or((false, text), |rest| (true, rest));
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    (is_flush_right, text[..text.len() - rest.len()].parse::<u16>().ok().map(usize::from), rest)
}

impl<T> Format<T> {
    /// Like `%.8i %j`.
    pub fn short(text: &str, fields: &'static [Field<T>]) -> Result<Self> {
        if text == "%all" {
            let letters = fields
                .iter()
                .filter(|field| field.0 != NO_LETTER)
                .map(|field| format!("%{}", field.0));
            return Self::short(&letters.collect::<Vec<_>>().join("|"), fields);
        }
        let mut pieces = text.split('%');
        let (prefix, mut columns) = (pieces.next().unwrap_or_default().into(), Vec::new());
        for piece in pieces {
            let (is_flush_right, width, rest) = width_of(piece.trim_start_matches(['#', '-']));
            let mut letters = rest.chars();
            let letter = letters.next().filter(|letter| *letter != NO_LETTER);
            let field = fields.iter().find(|field| Some(field.0) == letter);
            let field = field
                .ok_or_else(|| Error::Usage(format!("Invalid format specification: %{piece}")))?;
            let width = (!piece.starts_with('#')).then(|| width.unwrap_or(0));
            columns.push(Column {
                field,
                title: field.2,
                width,
                is_flush_right,
                suffix: letters.as_str().into(),
            });
        }
        Ok(Self { prefix, columns })
    }

    /// Like `JobID:.8,Name:|`.
    pub fn long(text: &str, fields: &'static [Field<T>]) -> Result<Self> {
        let column = |item: &str| {
            let (name, shape) =
                item.split_once(':').map_or((item, None), |(name, shape)| (name, Some(shape)));
            let field = fields.iter().find(|field| {
                field.1.split(' ').any(|known| known.eq_ignore_ascii_case(name.trim()))
            });
            let field = field
                .ok_or_else(|| Error::Usage(format!("Invalid format specification: {name}")))?;
            let (is_flush_right, width, suffix) =
                shape.map_or((false, Some(LONG_WIDTH), ""), width_of);
            Ok(Column {
                field,
                title: field.2,
                width: width.or(Some(0)),
                is_flush_right,
                suffix: suffix.into(),
            })
        };
        Ok(Self {
            prefix: String::new(),
            columns: text
                .split(',')
                .filter(|item| !item.is_empty())
                .map(column)
                .collect::<Result<_>>()?,
        })
    }

    pub fn retitle(&mut self, old: &str, new: &'static str) {
        self.columns
            .iter_mut()
            .filter(|column| column.title == old)
            .for_each(|column| column.title = new);
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<T>> {
        self.columns.iter().map(|column| column.field)
    }

    /// None if any depends on the rows.
    pub fn fixed_widths(&self) -> Option<Vec<usize>> {
        self.columns.iter().map(|column| column.width).collect()
    }

    pub fn write(&self, out: &mut impl Write, rows: &[T], has_header: bool) -> io::Result<()> {
        let widest = |cell: Cell<T>| {
            rows.iter().map(|row| cell(row).chars().count()).fold(LEAST_WIDTH, usize::max)
        };
        let widths: Vec<_> =
            self.columns.iter().map(|it| it.width.unwrap_or_else(|| widest(it.field.3))).collect();
        for row in has_header.then_some(None).into_iter().chain(rows.iter().map(Some)) {
            self.write_line(out, row, &widths)?;
        }
        out.flush()
    }

    /// With None, the header.
    pub fn write_line(
        &self,
        out: &mut impl Write,
        row: Option<&T>,
        widths: &[usize],
    ) -> io::Result<()> {
        out.write_all(self.prefix.as_bytes())?;
        for (Column { field, title, is_flush_right, suffix, .. }, &width) in
            self.columns.iter().zip(widths)
        {
            let text = row.map_or_else(|| (*title).into(), field.3);
            // A span that is cut would read as another.
            let is_whole = row.is_some()
                && (1..text.len()).contains(&width)
                && ["TIME", "TIME_LIMIT", "TIME_LEFT"].contains(title);
            put(out, &plain(&text), if is_whole { text.len() } else { width }, *is_flush_right)?;
            out.write_all(suffix.as_bytes())?;
        }
        out.write_all(b"\n")
    }
}

/// Cuts or pads the text, unless `width` is zero.
fn put(out: &mut impl Write, text: &str, width: usize, is_flush_right: bool) -> io::Result<()> {
    let cut = (0 < width && width < text.len()).then(|| text.char_indices().nth(width)).flatten();
    let text = cut.map_or(text, |(end, _)| &text[..end]);
    let mut padding = width.saturating_sub(text.chars().count());
    out.write_all(if is_flush_right { b"" } else { text.as_bytes() })?;
    while padding > 0 {
        padding -= out.write(&[b' '; 32][..padding.min(32)])?;
    }
    out.write_all(if is_flush_right { text.as_bytes() } else { b"" })
}

/// By keys like `P,-t`. Cells that begin with a digit go by length first, as numbers and spans do.
pub fn sort<T>(rows: &mut [T], keys: &str, fields: &[Field<T>]) -> Result<()> {
    for key in keys.rsplit(',').filter(|key| !key.is_empty()) {
        let letter = key.trim_start_matches(['+', '-', '#']);
        let field = fields.iter().find(|field| {
            letter.chars().eq([field.0])
                || field.1.split(' ').any(|it| it.eq_ignore_ascii_case(letter))
        });
        let cell =
            field.ok_or_else(|| Error::Usage(format!("Invalid sort specification: {key}")))?.3;
        rows.sort_by_cached_key(|row| SortKey(cell(row), key.starts_with('-')));
    }
    Ok(())
}

/// With whether the order is reversed.
#[derive(PartialEq, Eq)]
struct SortKey(String, bool);

impl Ord for SortKey {
    fn cmp(&self, other: &Self) -> Ordering {
        let length = |text: &str| match text.starts_with(|c: char| c.is_ascii_digit()) {
            true => (
                text.split('_').next().map_or(0, str::len),
                text.split('_').next().map(String::from),
                text.len(),
            ),
            false => (usize::MAX, None, 0),
        };
        let order = (length(&self.0), &self.0).cmp(&(length(&other.0), &other.0));
        if self.1 { order.reverse() } else { order }
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// How `sacct` and its kin print.
#[derive(Args, Default)]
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
        Ok(Self(chosen))
    }

    /// A row with nothing in it is left out, or a list of accounts would seem to have one.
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
        let cells = cells.filter(|cells| {
            self.0[0].0.0 != "Account" || cells.iter().any(|cell| !cell.is_empty())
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
