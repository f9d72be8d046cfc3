//! Reads a list of buffers as MiniMalloc writes it, or as a spreadsheet saves it.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use csv::{ReaderBuilder, StringRecord, Trim};
use lowtide_core::units::parse_bytes;
use lowtide_core::{Error, Result, bail, ensure};

use super::Buffer;
use crate::text::Text;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header may be, below titles and comments.
const MAX_HEADER_ROW: usize = 50;
const REQUIRED: [&str; 4] = ["id", "lower", "upper", "size"];

/// The column that a heading stands for.
fn column_of(heading: &str) -> Option<&'static str> {
    Some(
        match unquote(heading).to_lowercase().replace([' ', '-'], "_").as_str() {
            "id" | "buffer" | "buffer_id" => "id",
            "lower" | "begin" | "start" => "lower",
            "upper" | "end" => "upper",
            "size" => "size",
            "alignment" => "alignment",
            "hint" => "hint",
            "gaps" => "gaps",
            "offset" => "offset",
            _ => return None,
        },
    )
}

/// Reads the bytes that were at `path`. Every alignment is raised to a multiple of `alignment`.
pub fn from_bytes(path: &Path, bytes: &[u8], alignment: u64, notes: &mut Vec<String>) -> Result<Vec<Buffer>> {
    let text = Text::decode_plain(path, bytes)?;
    if text.as_str().trim().is_empty() {
        return Err(text.blame(&[], &Error::new("the file is empty")));
    }
    let blame = |row: &StringRecord, error: Error| {
        // A record's position is that of the line breaks before it.
        let rest = &text.as_str()[row.position().map_or(0, |position| position.byte() as usize)..];
        let start = text.as_str().len() - rest.trim_start_matches(['\r', '\n']).len();
        text.point(start..text.as_str().len(), &error)
    };

    let (delimiter, rows_above, headings) = find_header(text.as_str());
    let header = Header::new(&headings).map_err(|error| blame(&headings, error))?;
    let ignored = headings
        .iter()
        .filter(|heading| !heading.is_empty() && column_of(heading).is_none());
    notes.extend(ignored.map(|heading| format!("the column `{heading}` is ignored")));

    let buffers = rows(text.as_str(), delimiter).skip(rows_above + 1).map(|row| {
        let row = row.map_err(Error::new)?;
        header.buffer(&row, alignment).map_err(|error| blame(&row, error))
    });
    let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
    if buffers
        .split_last()
        .is_some_and(|(last, others)| is_total(last, others))
    {
        buffers.pop();
        notes.push("the last row is ignored, as it is the total of the others".into());
    }
    if let Some(Buffer { id, .. }) = buffers.iter().find(|buffer| buffer.lifetime.is_empty()) {
        notes.push(format!(
            "`{id}` is never live, so it may overlap others; if lifetimes include their last step, name that column `end`"
        ));
    }
    Ok(buffers)
}

fn is_total(row: &Buffer, others: &[Buffer]) -> bool {
    row.id.eq_ignore_ascii_case("total")
        && others.len() > 1
        && u128::from(row.size) == others.iter().map(|other| u128::from(other.size)).sum()
}

/// The rows that are not blank.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All);
    let records = builder.from_reader(text.as_bytes()).into_records();
    records.filter(|row| !row.as_ref().is_ok_and(|row| row.iter().all(str::is_empty)))
}

/// The first row that names the most columns, with the delimiter under which it does and the number of rows above it.
fn find_header(text: &str) -> (u8, usize, StringRecord) {
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        rows(text, delimiter)
            .flatten()
            .take(MAX_HEADER_ROW)
            .enumerate()
            .map(move |(index, row)| (delimiter, index, row))
    });
    candidates
        .min_by_key(|(_, _, row)| std::cmp::Reverse(row.iter().filter_map(column_of).count()))
        .unwrap_or_default()
}

/// Drops the quotes that the CSV reader leaves on a cell when a space comes before them.
fn unquote(cell: &str) -> &str {
    cell.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or(cell)
}

struct Header<'a> {
    headings: &'a StringRecord,
    positions: BTreeMap<&'static str, usize>,
}

impl<'a> Header<'a> {
    fn new(headings: &'a StringRecord) -> Result<Self> {
        let mut positions = BTreeMap::new();
        for (position, heading) in headings.iter().enumerate() {
            if let Some(earlier) = column_of(heading).and_then(|column| positions.insert(column, position)) {
                bail!("`{}` and `{heading}` name the same column", &headings[earlier]);
            }
        }
        match REQUIRED.into_iter().find(|column| !positions.contains_key(column)) {
            Some(missing) => Err(Error::new(format!("there is no column `{missing}`"))
                .with_help(format!("the file needs a header such as {}", REQUIRED.join(",")))),
            None => Ok(Self { headings, positions }),
        }
    }

    fn heading(&self, column: &str) -> &str {
        self.positions
            .get(column)
            .map_or("", |&position| unquote(&self.headings[position]))
    }

    fn buffer(&self, row: &StringRecord, least_alignment: u64) -> Result<Buffer> {
        let width = self.headings.len();
        ensure!(
            row.iter().skip(width).all(str::is_empty),
            "the row has {} cells, but the header {width}",
            row.len()
        );
        if !self.cell(row, "gaps").is_empty() {
            return Err(Error::new("`gaps` are not supported")
                .with_help("without that column, each buffer is kept whole for all of its lifetime"));
        }
        let lower: i64 = self.required(row, "lower")?;
        let upper: i64 = self.required(row, "upper")?;
        let is_inclusive = self.heading("upper").eq_ignore_ascii_case("end");
        let Some(end) = upper.checked_add(is_inclusive.into()) else {
            bail!("`end` is too large")
        };
        ensure!(
            lower <= upper,
            "the lifetime ends at {upper}, before it starts at {lower}"
        );

        let own_alignment: u64 = self.optional(row, "alignment")?.unwrap_or(1);
        ensure!(own_alignment > 0, "`alignment` must be at least 1");
        // One that is beyond 64 bits saturates, and the search refuses it as too large.
        let alignment = num_integer::lcm(u128::from(own_alignment), u128::from(least_alignment));
        Ok(Buffer {
            id: self.cell(row, "id").into(),
            lifetime: lower..end,
            size: self.required(row, "size")?,
            alignment: alignment.try_into().unwrap_or(u64::MAX),
            hint: self.optional(row, "hint")?.filter(|&hint| hint >= 0),
            pinned: self
                .optional(row, "offset")
                .map_err(|error| error.with_help("write the offset to pin the buffer to, or leave the cell empty"))?,
        })
    }

    fn cell<'r>(&self, row: &'r StringRecord, column: &str) -> &'r str {
        self.positions
            .get(column)
            .and_then(|&position| row.get(position))
            .map_or("", unquote)
    }

    fn required<T: TryFrom<i128>>(&self, row: &StringRecord, column: &str) -> Result<T> {
        self.optional(row, column)?
            .ok_or_else(|| Error::new(format!("`{}` is missing", self.heading(column))))
    }

    fn optional<T: TryFrom<i128>>(&self, row: &StringRecord, column: &str) -> Result<Option<T>> {
        let cell = self.cell(row, column);
        if cell.is_empty() {
            return Ok(None);
        }
        let fault = |cause| Error::new(format!("`{}` is `{cell}`, which is {cause}", self.heading(column)));
        // Spreadsheets add up to two decimals to whole numbers. Three zeros could as well be thousands.
        let digits = [".0", ".00", ",0", ",00"]
            .iter()
            .find_map(|zeros| cell.strip_suffix(zeros))
            .unwrap_or(cell);
        let has_unit = cell.ends_with('B') && ["size", "offset", "alignment"].contains(&column);
        let with_unit = || parse_bytes(cell).ok().filter(|_| has_unit).map(i128::from);
        let number = i128::from_str(digits).ok().or_else(with_unit);
        let number =
            number.ok_or_else(|| fault("not a plain whole number").with_help("write digits only, as in 1048576"))?;
        T::try_from(number)
            .map(Some)
            .map_err(|_| fault(if number < 0 { "negative" } else { "too large" }))
    }
}
