//! A way for prost to pass over a mapped model that leaves little of it resident.
//!
//! Touching one byte may bring in the 2 MiB around it, so even the headers between a model's weights would add up.

use bytes::{Buf, Bytes};
use lowtide_formats::files::release_pages;

/// How far the decoder gets before the pages are given back.
const STRIDE: usize = 8 << 20;
/// Fields up to this size are copied out, since shape inference may come back for them.
const MAX_COPIED: usize = 4096;

/// Bytes for a decoder, which keeps the large fields as slices and need not touch them.
pub struct Skimmed {
    rest: Bytes,
    skipped: usize,
}

impl Skimmed {
    /// Starts at the first of these bytes.
    pub fn new(bytes: &Bytes) -> Self {
        Self {
            rest: bytes.clone(),
            skipped: 0,
        }
    }

    fn will_pass(&mut self, length: usize) {
        self.skipped += length;
        if self.skipped >= STRIDE {
            self.skipped = 0;
            release_pages(&self.rest);
        }
    }
}

impl Buf for Skimmed {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, count: usize) {
        self.will_pass(count);
        self.rest.advance(count);
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        self.will_pass(length);
        let field = self.rest.split_to(length);
        if length <= MAX_COPIED {
            Bytes::copy_from_slice(&field)
        } else {
            field
        }
    }
}
