//! Bare buffers, with no graph behind them, in the CSV format of MiniMalloc.

mod read;

use std::ops::Range;

use lowtide_core::{Error, Result};
pub use read::from_bytes;

/// One row of the file.
#[non_exhaustive]
pub struct Buffer {
    /// Its name.
    pub id: String,
    /// When it is live.
    pub lifetime: Range<i64>,
    /// In bytes.
    pub size: u64,
    /// What its offset must be a multiple of.
    pub alignment: u64,
    /// Handed on to the output and not otherwise used, as in MiniMalloc.
    pub hint: Option<i64>,
    /// The offset that it must have, if one is given.
    pub pinned: Option<u64>,
}

impl Buffer {
    /// A buffer that may lie anywhere.
    pub fn new(id: impl Into<String>, lifetime: Range<i64>, size: u64) -> Self {
        Self {
            id: id.into(),
            lifetime,
            size,
            alignment: 1,
            hint: None,
            pinned: None,
        }
    }
}

/// The buffers with their offsets. An optional column is written only if some buffer needs it.
pub fn to_csv(buffers: &[Buffer], offsets: &[u64]) -> Result<String> {
    let has_alignment = buffers.iter().any(|buffer| buffer.alignment != 1);
    let has_hint = buffers.iter().any(|buffer| buffer.hint.is_some());
    let is_written = [true, true, true, true, has_alignment, has_hint, true];
    let header = ["id", "lower", "upper", "size", "alignment", "hint", "offset"].map(String::from);
    let rows = buffers.iter().zip(offsets).map(|(buffer, offset)| {
        [
            buffer.id.clone(),
            buffer.lifetime.start.to_string(),
            buffer.lifetime.end.to_string(),
            buffer.size.to_string(),
            buffer.alignment.to_string(),
            buffer.hint.unwrap_or(-1).to_string(),
            offset.to_string(),
        ]
    });
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in std::iter::once(header).chain(rows) {
        let cells = row
            .iter()
            .zip(is_written)
            .filter_map(|(cell, is_written)| is_written.then_some(cell));
        writer.write_record(cells).map_err(Error::new)?;
    }
    String::from_utf8(writer.into_inner().map_err(Error::new)?).map_err(Error::new)
}
