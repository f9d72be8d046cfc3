//! Simulated memory, which remembers who last wrote each byte.

use std::collections::BTreeMap;
use std::ops::Range;

pub(super) type Bytes = Range<i128>;

pub(super) fn overlap(a: &Bytes, b: &Bytes) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Simulated memory for a replay: disjoint runs of bytes, each with whatever last wrote it.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Memory<W>(BTreeMap<i128, (i128, W)>);

impl<W> Default for Memory<W> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<W: Copy> Memory<W> {
    /// Memory that nothing has written.
    pub fn new() -> Self {
        Self::default()
    }

    /// Notes who has now written these bytes.
    pub fn write(&mut self, bytes: &Bytes, writer: W) {
        if bytes.is_empty() {
            return;
        }
        if let Some((end, old)) = self.0.get_mut(&bytes.start)
            && *end == bytes.end
        {
            *old = writer;
            return;
        }
        let covered: Vec<_> = self.runs(bytes).collect();
        for (run, old) in covered {
            self.0.remove(&run.start);
            for rest in [run.start..bytes.start, bytes.end..run.end]
                .into_iter()
                .filter(|rest| !rest.is_empty())
            {
                self.0.insert(rest.start, (rest.end, old));
            }
        }
        self.0.insert(bytes.start, (bytes.end, writer));
    }

    /// The runs that overlap `bytes`, last first.
    pub fn runs(&self, bytes: &Bytes) -> impl Iterator<Item = (Bytes, W)> {
        let before = self
            .0
            .range(..bytes.end)
            .rev()
            .map(|(&start, &(end, writer))| (start..end, writer));
        before.take_while(|(run, _)| overlap(run, bytes))
    }
}
