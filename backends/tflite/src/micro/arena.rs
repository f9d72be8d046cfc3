//! Predicts the smallest arena in which a model loads, by making the interpreter's allocations in its order.
//!
//! Planned buffers fill the arena from its start, the *head*. What lasts grows down from its end, the *tail*. While a
//! model loads, the head holds the interpreter's notes instead, and those decide for the smallest models.

use std::collections::{BTreeMap, BTreeSet};

use super::kernels::{Needs, needs};
use super::planner::Layout;
use super::{ALIGNMENT, Device};
use crate::format::{Model, Operator, Subgraph, Tensor, table};

// The sizes of the interpreter's structures, on 64 bits and on 32. The Python package records its allocations and can
// decompress weights, which makes some of them larger.
pub(super) const POINTER: [u64; 2] = [8, 4];
const ALLOCATORS: [u64; 2] = [104 + 72 + 272, 36 + 44 + 36];
const OPTIONS_ALLOCATOR: [u64; 2] = [16, 8];
const RESOURCES: [u64; 2] = [16, 12];
const RESOURCE: [u64; 2] = [40, 20];
const SUBGRAPH: [u64; 2] = [24, 8];
const NODE: [u64; 2] = [64, 32];
pub(super) const EVAL_TENSOR: [u64; 2] = [24, 12];
const FULL_TENSOR: [u64; 2] = [64, 40];
const QUANTIZATION: [u64; 2] = [24, 12];
const SCRATCH_REQUEST: [u64; 2] = [16, 12];
const LIFETIME: [u64; 2] = [32, 24];
const PLANNER_ENTRY: u64 = 40;
/// The requests for scratch that there is always room for.
const SPARE_REQUESTS: u64 = 12;
/// Builds of the interpreter differ by a few bytes.
const MARGIN: u64 = 64;

pub(super) struct Prediction {
    pub bytes: u64,
    pub layout: Layout,
    /// The ops whose own needs are left out, since lowtide does not know them, and the bytes that are held back for those.
    pub unknown_ops: BTreeSet<String>,
    pub reserve: u64,
}

struct Arena {
    device: Device,
    tail: u64,
    /// The most that head and tail have come to together.
    highest: u64,
}

impl Arena {
    fn keep(&mut self, bytes: u64, alignment: u64) {
        self.tail = (self.tail + bytes).next_multiple_of(alignment);
    }

    fn keep_structures(&mut self, sizes: [u64; 2], count: usize) {
        self.keep(self.device.size(sizes) * count as u64, self.device.size(POINTER));
    }

    /// As a kernel does, which may ask for nothing.
    fn keep_for_kernel(&mut self, bytes: u64) {
        if bytes > 0 {
            self.keep(bytes, ALIGNMENT);
        }
    }

    fn need_head(&mut self, bytes: u64) {
        self.highest = self.highest.max(bytes + self.tail);
    }

    /// The form of a tensor that has its quantization too.
    fn full_tensor(&self, tensor: &Tensor) -> u64 {
        let quantization = match tensor.scales() {
            0 => 0,
            scales => self.device.size(QUANTIZATION) + 4 + 4 * scales,
        };
        (self.device.size(FULL_TENSOR) + quantization).next_multiple_of(self.device.size(POINTER))
    }

    /// What a kernel looks at while it prepares. A convolution fetches its operands twice.
    fn inspected(&self, subgraph: &Subgraph, operator: &Operator) -> u64 {
        let bytes = |index: usize| self.full_tensor(&subgraph.tensors[index]);
        let mut total = operator
            .tensors()
            .chain(operator.intermediates.iter().copied())
            .map(bytes)
            .sum();
        if operator.name.contains("CONV") {
            let operands = operator
                .inputs
                .iter()
                .flatten()
                .take(if operator.name == "TRANSPOSE_CONV" { 3 } else { 2 });
            total += operands.chain(&operator.outputs).copied().map(bytes).sum::<u64>();
        }
        total
    }

    fn requests(&self, count: usize) -> u64 {
        self.device.size(SCRATCH_REQUEST) * (count as u64 + SPARE_REQUESTS)
    }
}

pub(super) fn predict(model: &Model, device: Device) -> Prediction {
    let mut unknown_ops = BTreeSet::new();
    let mut all_needs: Vec<Vec<Needs>> = Vec::new();
    for subgraph in &model.subgraphs {
        let mut listed = Vec::new();
        for operator in &subgraph.operators {
            let known = needs(subgraph, operator, device);
            if known.is_none() {
                unknown_ops.insert(operator.name.clone());
            }
            listed.push(known.unwrap_or_default());
        }
        all_needs.push(listed);
    }

    let mut arena = Arena {
        device,
        tail: 0,
        highest: 0,
    };
    start(&mut arena, model);
    for needs in all_needs.iter().flatten().filter(|needs| needs.options > 0) {
        arena.keep(needs.options, if needs.options < 4 { 1 } else { 4 });
    }
    for needs in all_needs.iter().flatten() {
        arena.keep_for_kernel(needs.data);
    }
    let mut requests = 0;
    for ((subgraph, operator), needs) in model.operators().zip(all_needs.iter().flatten()) {
        for &bytes in &needs.prepared {
            arena.keep_for_kernel(bytes);
        }
        arena.need_head(arena.requests(requests) + arena.inspected(subgraph, operator));
        requests += needs.scratch.len();
    }
    arena.keep_structures(POINTER, requests);
    for tensor in model
        .tensors()
        .filter(|tensor| tensor.is_variable() && tensor.offset.is_none())
    {
        arena.keep(tensor.bytes(), ALIGNMENT);
    }

    let sizes = |listed: Vec<Needs>| listed.into_iter().map(|needs| needs.scratch).collect();
    let layout = Layout::of(model, all_needs.into_iter().map(sizes).collect());
    let lifetimes = device.size(LIFETIME) * layout.buffers().count() as u64;
    let notes = arena.requests(requests) + device.size(POINTER) * model.subgraphs.len() as u64 + lifetimes;
    let entries = PLANNER_ENTRY * layout.buffers().filter(|buffer| buffer.is_planned).count() as u64;
    arena.keep(0, ALIGNMENT);
    arena.need_head(notes.next_multiple_of(ALIGNMENT) + entries);

    let main = &model.subgraphs[0];
    for side in [&main.inputs, &main.outputs] {
        arena.keep(device.size(POINTER) * side.len() as u64, ALIGNMENT);
        for &index in side {
            arena.keep(arena.full_tensor(&main.tensors[index]), 4);
        }
    }
    // The interpreter's planner would find a gap for scratch that lowtide does not know of. A plan may have left none.
    let mut reserve = 0;
    for (subgraph, operator) in model
        .operators()
        .filter(|(_, operator)| unknown_ops.contains(&operator.name))
    {
        let indices: BTreeSet<_> = operator.tensors().collect();
        let tensors = indices.into_iter().map(|index| &subgraph.tensors[index]);
        reserve = reserve.max(
            tensors
                .filter(|tensor| tensor.offset.is_some())
                .map(Tensor::bytes)
                .sum(),
        );
    }
    arena.need_head(layout.bytes);
    Prediction {
        bytes: (arena.highest + reserve + MARGIN).next_multiple_of(ALIGNMENT),
        layout,
        unknown_ops,
        reserve,
    }
}

/// What is allocated before any op is looked at, and the resources.
fn start(arena: &mut Arena, model: &Model) {
    arena.keep_structures(ALLOCATORS, 1);
    let resources = resources(model);
    if !resources.is_empty() {
        arena.keep_for_kernel(arena.device.size(RESOURCES));
        arena.keep_for_kernel(arena.device.size(RESOURCE) * resources.len() as u64);
    }
    for bytes in resources.into_values() {
        arena.keep_for_kernel(bytes);
    }
    arena.keep_structures(OPTIONS_ALLOCATOR, 1);
    arena.keep_structures(SUBGRAPH, model.subgraphs.len());
    arena.keep_structures(EVAL_TENSOR, model.tensors().count());
    arena.keep_structures(NODE, model.operators().count());
}

/// The bytes of each resource variable, by its container and its name.
fn resources(model: &Model) -> BTreeMap<[&str; 2], u64> {
    let mut sizes = BTreeMap::new();
    for subgraph in &model.subgraphs {
        let mut handles = BTreeMap::new();
        for operator in &subgraph.operators {
            match (operator.name.as_str(), &operator.inputs[..], &operator.outputs[..]) {
                ("VAR_HANDLE", _, &[handle]) => {
                    let name = ["container", "shared_name"].map(|field| table::text(&operator.options, field));
                    handles.insert(handle, name);
                    sizes.entry(name).or_insert(0);
                }
                ("ASSIGN_VARIABLE", &[Some(handle), Some(value)], _) => {
                    sizes.extend(
                        handles
                            .get(&handle)
                            .map(|&name| (name, subgraph.tensors[value].bytes())),
                    );
                }
                _ => {}
            }
        }
    }
    sizes
}
