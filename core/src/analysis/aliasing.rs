//! Which values share a buffer, and where in it each lies.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Analyses, Analysis};
use crate::ir::{BufferId, Graph, Id, IdMap, Layer, Layout, Origin, Share, ValueId};
use crate::op::Site;

/// The storage of every value, as the graph's claims and decisions have it.
pub struct Aliasing {
    buffers: IdMap<BufferId, Buffer>,
    storage: IdMap<ValueId, Storage>,
}

crate::register_analysis!("aliasing", Aliasing, "each value's buffer, offset and layout");

/// A run of bytes that one or more values live in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Buffer {
    /// The value that first writes it, and names it.
    pub opener: ValueId,
    /// Its size.
    pub bytes: u64,
    /// The space that it lies in.
    pub space: Arc<str>,
    /// Whether it lies outside the memory that is counted: in another space, as weights do, or in what is lent to a
    /// subgraph, as captures do.
    pub is_apart: bool,
}

/// Where a value is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Storage {
    /// The buffer that holds it.
    pub buffer: BufferId,
    /// The position of its first element in that buffer, in bytes, unless a view on the way does not say.
    pub offset: Option<u64>,
    /// How its elements lie.
    pub layout: Layout,
}

/// Where a value lies in the arena.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address {
    /// The space whose arena that is.
    pub space: Arc<str>,
    /// The position of its first element, in bytes.
    pub offset: u64,
    /// How its elements lie from there on.
    pub layout: Layout,
}

impl Analyses<'_> {
    /// Where any value of a placed graph lies, also one that is a view or has taken another's bytes.
    ///
    /// There is none before placement, for what lies in no arena of this graph, or behind a view that does not say where it is.
    pub fn address(&self, value: ValueId) -> Option<Address> {
        let aliasing = self.get::<Aliasing>();
        let storage = aliasing.storage(value);
        let Buffer { opener, space, .. } = aliasing.buffer_of(value);
        let base = self.graph().arena_in(space)?.offsets.get(opener)?;
        Some(Address {
            space: space.clone(),
            offset: base + storage.offset?,
            layout: storage.layout.clone(),
        })
    }
}

impl Aliasing {
    /// Where a value is.
    pub fn storage(&self, value: ValueId) -> &Storage {
        &self.storage[value]
    }

    /// The buffer that holds a value.
    pub fn buffer_of(&self, value: ValueId) -> &Buffer {
        &self.buffers[self.storage[value].buffer]
    }

    /// All the buffers, in the order in which they are first written.
    pub fn buffers(&self) -> &IdMap<BufferId, Buffer> {
        &self.buffers
    }

    fn open(&mut self, analyses: &Analyses, opener: ValueId) -> Storage {
        let graph = analyses.graph();
        let space = graph.space_of(opener);
        let is_window = analyses.settings().is_for_body() && graph.is_window_on_operand(opener);
        let is_lent = is_window || *graph.origin(opener) == Origin::Capture;
        let same_space = self.buffers.values().next_back().filter(|last| *last.space == *space);
        let buffer = self.buffers.push(Buffer {
            opener,
            bytes: graph.bytes(opener),
            space: same_space.map_or_else(|| space.into(), |last| last.space.clone()),
            is_apart: is_lent || space != analyses.settings().space(),
        });
        Storage {
            buffer,
            offset: Some(0),
            layout: if is_window { Layout::Unknown } else { Layout::Dense },
        }
    }

    fn shared(&self, graph: &Graph, site: &Site, output: usize) -> Option<Storage> {
        let node = site.node();
        Some(match node.share(output)? {
            Share::View(slot) => {
                let source = &self.storage[node.operand(slot)?];
                let (offset, layout) = match site.view(output, &source.layout) {
                    Some((elements, layout)) => (byte_offset(site, &elements), layout),
                    None => (None, Layout::Unknown),
                };
                let offset = source
                    .offset
                    .zip(offset)
                    .and_then(|(base, offset)| base.checked_add_signed(offset));
                Storage {
                    buffer: source.buffer,
                    offset,
                    layout,
                }
            }
            Share::Overwrite(slot) => {
                let source = &self.storage[node.operand(slot)?];
                match source.layout {
                    Layout::Dense => source.clone(),
                    _ if graph.bytes(node.output(output)?) == self.buffers[source.buffer].bytes => Storage {
                        buffer: source.buffer,
                        offset: Some(0),
                        layout: Layout::Dense,
                    },
                    _ => Storage {
                        layout: Layout::Unknown,
                        ..source.clone()
                    },
                }
            }
            Share::State => self.storage[graph.updates()[&node.output(output)?]].clone(),
        })
    }

    /// Merges each assembled operand's buffer into the one that it is part of, and numbers what remains.
    fn merge(mut self, graph: &Graph, mut wholes: Vec<(BufferId, BufferId, u64)>) -> Self {
        let mut place = self.buffers.with_all(None::<(BufferId, u64)>);
        // A whole comes later than its parts, so going backwards finds it already placed.
        while let Some((part, whole, offset)) = wholes.pop() {
            let (outermost, base) = place[whole].unwrap_or((whole, 0));
            place[part] = Some((outermost, base + offset));
        }
        let mut renumbered = self.buffers.with_all(None);
        let mut buffers = IdMap::default();
        for (id, buffer) in self.buffers.iter() {
            let outermost = place[id].map_or(id, |(whole, _)| whole);
            let merged = || {
                buffers.push(Buffer {
                    opener: buffer.opener,
                    ..self.buffers[outermost].clone()
                })
            };
            renumbered[id] = Some(*renumbered[outermost].get_or_insert_with(merged));
        }
        for value in graph.values() {
            let storage = &mut self.storage[value];
            storage.offset = storage
                .offset
                .map(|offset| offset + place[storage.buffer].map_or(0, |(_, base)| base));
            storage.buffer = renumbered[storage.buffer].unwrap_or(storage.buffer);
        }
        Self { buffers, ..self }
    }
}

fn byte_offset(site: &Site, elements: &crate::ir::Dim) -> Option<i64> {
    elements
        .at(site.sizes())?
        .checked_mul(i64::from(site.input(0).ok()?.dtype.bits() / 8))
}

impl Analysis for Aliasing {
    const READS: Layer = Layer::Sharing;

    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let nowhere = Storage {
            buffer: BufferId::from_index(0),
            offset: None,
            layout: Layout::Unknown,
        };
        let mut this = Self {
            buffers: IdMap::default(),
            storage: graph.value_map(nowhere),
        };
        for &value in graph.inputs().iter().chain(graph.weights()).chain(graph.captures()) {
            this.storage[value] = this.open(analyses, value);
        }
        let mut wholes = Vec::new();
        for (id, node) in graph.nodes() {
            let site = graph.site(id);
            for (index, value) in node.results() {
                let shared = this.shared(graph, &site, index);
                this.storage[value] = shared.unwrap_or_else(|| this.open(analyses, value));
            }
            let Some(whole) = node.output(0).filter(|_| !node.assembled().is_empty()) else {
                continue;
            };
            let parts = site.parts().unwrap_or_default();
            wholes.extend(node.assembled().iter().filter_map(|&slot| {
                let offset = byte_offset(&site, parts.get(slot)?)?.try_into().ok()?;
                Some((
                    this.storage[node.operand(slot)?].buffer,
                    this.storage[whole].buffer,
                    offset,
                ))
            }));
        }
        if !wholes.is_empty() {
            this = this.merge(graph, wholes);
        }
        for &output in graph.slices() {
            this.buffers[this.storage[output].buffer].is_apart = true;
        }
        this
    }

    fn describe(&self, graph: &Graph) -> String {
        let line = |value| {
            let Storage { offset, layout, .. } = self.storage(value);
            let name = graph.name_of(value);
            let buffer = graph.name_of(self.buffer_of(value).opener);
            let offset = offset.map_or("an unknown offset".into(), |offset| format!("offset {offset}"));
            format!("{name} is in {buffer} at {offset}, {layout:?}\n")
        };
        graph.values().map(line).collect()
    }

    fn to_json(&self, graph: &Graph) -> Value {
        let entry = |value| {
            let Storage { offset, layout, .. } = self.storage(value);
            let buffer = self.buffer_of(value);
            let strides = match layout {
                Layout::Strided(strides) => Some(
                    strides
                        .iter()
                        .map(|stride| stride.at(graph.sizes()))
                        .collect::<Vec<_>>(),
                ),
                _ => None,
            };
            json!({
                "value": graph.name_of(value),
                "bytes": graph.bytes(value),
                "buffer": graph.name_of(buffer.opener),
                "offset": offset,
                "is_dense": *layout == Layout::Dense,
                "strides": strides,
                "space": &*buffer.space,
                "is_apart": buffer.is_apart,
            })
        };
        graph.values().map(entry).collect()
    }
}
