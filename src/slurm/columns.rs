//! How `squeue` and its kin lay out their tables.

use std::cmp::Ordering;
use std::io::{self, Write};

use crate::error::{Error, Result};
use crate::show::plain;

pub type Cell<T> = fn(&T) -> String;

/// For `squeue` and its kin: its letter in `-o`, its names in `-O`, its title, and its text.
pub type Field<T> = (char, &'static str, &'static str, Cell<T>);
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
pub fn put(out: &mut impl Write, text: &str, width: usize, is_flush_right: bool) -> io::Result<()> {
    let cut = (0 < width && width < text.len()).then(|| text.char_indices().nth(width)).flatten();
    let text = cut.map_or(text, |(end, _)| &text[..end]);
    let mut padding = width.saturating_sub(text.chars().count());
    out.write_all(if is_flush_right { b"" } else { text.as_bytes() })?;
    while padding > 0 {
        padding -= out.write(&[b' '; 32][..padding.min(32)])?;
    }
    out.write_all(if is_flush_right { text.as_bytes() } else { b"" })
}

/// Like `P,-t`: each field, and whether its order is reversed.
pub fn sort_keys<'a, T>(keys: &str, fields: &'a [Field<T>]) -> Result<Vec<(&'a Field<T>, bool)>> {
    let read = |key: &str| {
        let name = key.trim_start_matches(['+', '-', '#']);
        let field = fields.iter().find(|(letter, names, ..)| {
            name.chars().eq([*letter]) || names.split(' ').any(|it| it.eq_ignore_ascii_case(name))
        });
        let wrong = || Error::Usage(format!("Invalid sort specification: {key}"));
        Ok((field.ok_or_else(wrong)?, key.starts_with('-')))
    };
    keys.split(',').filter(|key| !key.is_empty()).map(read).collect()
}

/// Cells that begin with a digit go by length first, as numbers and spans do.
pub fn sort<T>(rows: &mut [T], keys: &str, fields: &[Field<T>]) -> Result<()> {
    for ((.., cell), is_reversed) in sort_keys(keys, fields)?.into_iter().rev() {
        rows.sort_by_cached_key(|row| SortKey(cell(row), is_reversed));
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
