//! Runs nodes on tensors of their own, with no plan: for folding constants and for testing kernels.

use bytemuck::{cast_slice, cast_slice_mut};
use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::instance::Actual;
use super::operand::byte_count;
use super::{Instance, Kernel, OnTensors, Operand};
use crate::ir::{Fact, Graph, Origin, Tensor, Type, ValueId};
use crate::op::Site;
use crate::{Error, Result, bail, ensure};

/// Bytes that are aligned for any element.
struct Aligned {
    words: Vec<u64>,
    length: usize,
}

impl Aligned {
    fn zeroed(length: usize) -> Result<Self> {
        let mut words = Vec::new();
        ensure!(
            words.try_reserve_exact(length.div_ceil(8)).is_ok(),
            "there is no memory for {length} bytes"
        );
        words.resize(length.div_ceil(8), 0);
        Ok(Self { words, length })
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.words)[..self.length]
    }
}

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        &cast_slice(&self.words)[..self.length]
    }
}

impl Tensor {
    /// The tensor itself if its bytes are aligned to its elements, as kernels need, and otherwise such a copy.
    #[doc(hidden)]
    pub fn aligned(&self) -> Result<Self> {
        if Operand::from(self).is_aligned() {
            return Ok(self.clone());
        }
        let mut copy = Aligned::zeroed(self.bytes().len())?;
        copy.bytes().copy_from_slice(self.bytes());
        Self::new(self.dtype(), self.shape().to_vec(), Bytes::from_owner(copy))
    }
}

impl Site<'_> {
    /// Runs the node on these operands, one for each slot. It gives one tensor for each output that is not omitted.
    pub fn evaluate(&self, operands: &[Option<Tensor>]) -> Result<Vec<Option<Tensor>>> {
        let planned = (0..self.node().outputs().len())
            .map(|index| self.output(index).cloned())
            .collect();
        self.evaluate_within(operands, planned, u64::MAX)
    }

    /// Likewise with these types planned for the outputs. It fails if one of them, or the scratch, is over `limit` bytes.
    pub(crate) fn evaluate_within(
        &self,
        operands: &[Option<Tensor>],
        outputs: Vec<Option<Type>>,
        limit: u64,
    ) -> Result<Vec<Option<Tensor>>> {
        let tensors = operands
            .iter()
            .map(|tensor| tensor.as_ref().map(Tensor::aligned).transpose());
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let operands = tensors.iter().map(|tensor| tensor.clone().map(Fact::from)).collect();
        let instance = Instance::of_facts(self, Actual { operands, outputs })?;
        let site = instance.site();
        let count = self.node().outputs().len();
        let allocate = |bytes: Option<u64>| match bytes {
            Some(bytes) if bytes <= limit => Aligned::zeroed(bytes as usize),
            _ => bail!("a result is too large"),
        };
        let kernel = Kernel::of(&site)?;
        let rooms = (0..count).map(|index| {
            site.output(index)
                .map(|ty| allocate(ty.bytes_at(site.sizes())))
                .transpose()
        });
        let mut rooms = rooms.collect::<Result<Vec<_>>>()?;
        let mut scratch = allocate(Some(kernel.scratch_bytes()))?;
        let shapes = kernel.run(
            &instance,
            &tensors
                .iter()
                .map(|tensor| tensor.as_ref().map(Operand::from))
                .collect::<Vec<_>>(),
            rooms.iter_mut().map(|room| room.as_mut().map(Aligned::bytes)).collect(),
            scratch.bytes(),
            &mut OnTensors::new(|name, mut inputs| {
                inputs.extend(tensors.iter().skip(self.node().inputs.len()).flatten().cloned());
                self.node().bodies[name].evaluate(&inputs)
            }),
        )?;
        let tensor = |(index, (room, shape)): (usize, (Option<Aligned>, Option<Vec<usize>>))| {
            let dtype = site.output(index)?.dtype;
            let shape = shape?;
            let room = Aligned {
                length: byte_count(dtype, &shape),
                ..room?
            };
            Some(Tensor::new(dtype, shape, Bytes::from_owner(room)))
        };
        rooms
            .into_iter()
            .zip(shapes)
            .enumerate()
            .map(|output| tensor(output).transpose())
            .collect()
    }
}

impl Graph {
    /// Computes a value from stored data alone, if pure nodes with kernels lead from that data to it.
    pub fn constant(&self, value: ValueId) -> Option<Tensor> {
        let mut computed = FxHashMap::<ValueId, Tensor>::default();
        let mut pending = vec![value];
        loop {
            let at_hand = |value: ValueId| self.fact(value).data().or(computed.get(&value)).cloned();
            let Some(&next) = pending.last() else {
                return at_hand(value);
            };
            if at_hand(next).is_some() {
                pending.pop();
                continue;
            }
            let site = self.site(self.producer(next)?);
            let node =
                Some(site.node()).filter(|node| site.is_pure() && !site.is_random() && node.bodies.is_empty())?;
            if let Some((_, missing)) = node.reads().find(|&(_, operand)| at_hand(operand).is_none()) {
                pending.push(missing);
                continue;
            }
            let operands: Vec<_> = node.inputs.iter().map(|input| input.and_then(at_hand)).collect();
            let mut results = site.evaluate(&operands).ok()?;
            for (index, result) in node.results() {
                computed.insert(result, results[index].take()?);
            }
        }
    }

    /// Computes the outputs from the inputs, followed by any captures. It keeps every value, and follows no plan.
    pub fn evaluate(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let wanted = self.inputs().len() + self.captures().len();
        ensure!(
            inputs.len() == wanted,
            "the graph takes {wanted} inputs, but got {}",
            inputs.len()
        );
        let mut values = self.value_map(None);
        for (&value, input) in self.inputs().iter().chain(self.captures()).zip(inputs) {
            values[value] = Some(input.clone());
        }
        for &value in self.weights() {
            let data = if let Origin::Weight(weight) = self.origin(value) {
                weight.data.clone()
            } else {
                None
            };
            ensure!(data.is_some(), "the weight `{}` has no data", self.name_of(value));
            values[value] = data;
        }
        for (id, node) in self.nodes() {
            let slots = 0..node.inputs.len() + node.captures.len();
            let operands: Vec<_> = slots.map(|slot| values[node.operand(slot)?].clone()).collect();
            let blame = |error: Error| error.within(format!("{} `{}`", node.op, self.label(id)));
            let mut results = self.site(id).evaluate(&operands).map_err(blame)?;
            for (index, value) in node.results() {
                values[value] = results[index].take();
            }
        }
        Ok(self
            .outputs()
            .iter()
            .filter_map(|&output| values[output].clone())
            .collect())
    }
}
