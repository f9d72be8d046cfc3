//! What a kernel is handed when it runs.

use bytemuck::Pod;

use super::operand::{PIECE, byte_count};
use super::{Lane, Operand};
use crate::ir::{DType, Tensor, Type};
use crate::op::Site;
use crate::{Error, Result, bail};

/// Runs a node's subgraphs for its kernel. The executor does so inside the node's workspace.
pub trait RunBody {
    /// Runs the subgraph of this name on these inputs and the node's captures, and lends out its outputs.
    ///
    /// The inputs may be strided, at any alignment, and smaller than planned for. The outputs may be strided too.
    fn run(&mut self, name: &str, inputs: &[Operand]) -> Result<Vec<Operand<'_>>>;

    /// Likewise for a tiled node, whose body may use its windows where they lie, and leaves each output that is given a
    /// [slice](crate::ir::Graph::slices) at the start of that.
    fn run_into<'s>(
        &'s mut self,
        name: &str,
        windows: &[Operand<'s>],
        slices: Vec<Option<&'s mut [u8]>>,
    ) -> Result<Vec<Operand<'s>>> {
        let outputs = self.run(name, windows)?;
        for (output, slice) in outputs.iter().zip(slices) {
            if let Some(slice) = slice {
                let Some(start) = slice.get_mut(..byte_count(output.dtype(), output.shape())) else {
                    bail!("a chunk does not fit in its slice")
                };
                output.copy_to(start);
            }
        }
        Ok(outputs)
    }
}

/// Runs subgraphs through a function that takes their inputs, and gives their outputs, as tensors of their own.
#[doc(hidden)]
pub struct OnTensors<F> {
    run: F,
    outputs: Vec<Tensor>,
}

impl<F: FnMut(&str, Vec<Tensor>) -> Result<Vec<Tensor>>> OnTensors<F> {
    /// `run` gets the name of the subgraph too.
    pub fn new(run: F) -> Self {
        Self {
            run,
            outputs: Vec::new(),
        }
    }
}

impl<F: FnMut(&str, Vec<Tensor>) -> Result<Vec<Tensor>>> RunBody for OnTensors<F> {
    fn run(&mut self, name: &str, inputs: &[Operand]) -> Result<Vec<Operand<'_>>> {
        let inputs = inputs.iter().map(Operand::to_tensor).collect::<Result<_>>()?;
        self.outputs = (self.run)(name, inputs).map_err(|error| error.within(name))?;
        Ok(self.outputs.iter().map(Operand::from).collect())
    }
}

/// One run of one node.
pub struct Call<'a> {
    pub(crate) site: Site<'a>,
    pub(crate) inputs: &'a [Option<Operand<'a>>],
    pub(crate) outputs: Vec<Option<Destination<'a>>>,
    pub(crate) scratch: &'a mut [u8],
    pub(crate) seed: u64,
    pub(crate) bodies: Option<&'a mut dyn RunBody>,
}

pub(crate) struct Destination<'a> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// All the room there is, until the kernel takes it.
    pub bytes: Option<&'a mut [u8]>,
}

impl Destination<'_> {
    /// The bytes that the output fills.
    pub fn size(&self) -> Result<usize> {
        let size = byte_count(self.dtype, &self.shape);
        let room = self.bytes.as_ref().map_or(0, |bytes| bytes.len());
        if size > room {
            let ty = Type::new(self.dtype, self.shape.iter().map(|&size| size as i64));
            bail!("an output comes out as {ty}, which does not fit in the {room} bytes planned for it");
        }
        Ok(size)
    }
}

impl<'a> Call<'a> {
    /// The node, with the actual types and the contents of its small operands.
    pub fn site(&self) -> Site<'a> {
        self.site
    }

    /// An operand, unless it is omitted.
    pub fn operand(&self, slot: usize) -> Option<&'a Operand<'a>> {
        self.inputs.get(slot)?.as_ref()
    }

    /// An operand that must be there.
    pub fn input(&self, slot: usize) -> Result<&'a Operand<'a>> {
        self.operand(slot)
            .ok_or_else(|| Error::new(format!("operand {} is missing", slot + 1)))
    }

    /// The elements of a dense operand, or none if it is omitted.
    pub fn elements<T: Pod>(&self, slot: usize) -> &'a [T] {
        self.operand(slot).map_or(&[], Operand::elements)
    }

    /// The shape of an output, which is empty if the output is omitted.
    pub fn shape(&self, output: usize) -> Vec<usize> {
        self.outputs
            .get(output)
            .and_then(Option::as_ref)
            .map_or(Vec::new(), |output| output.shape.clone())
    }

    /// Settles the shape of an output for which the rule has only a bound. Call it before taking the output.
    pub fn set_shape(&mut self, output: usize, shape: Vec<usize>) {
        if let Some(Some(output)) = self.outputs.get_mut(output) {
            output.shape = shape;
        }
    }

    /// Takes the elements of an output, or its bytes if `T` is `u8`. An omitted output has none.
    pub fn output<T: Pod>(&mut self, output: usize) -> Result<&'a mut [T]> {
        let Some(Some(output)) = self.outputs.get_mut(output) else {
            return Ok(&mut []);
        };
        let size = output.size()?;
        match output.bytes.take() {
            Some(bytes) if size > 0 => bytemuck::try_cast_slice_mut(&mut bytes[..size])
                .map_err(|_| Error::new("an output is not aligned to its elements")),
            _ => Ok(&mut []),
        }
    }

    /// Fills an output with these numbers, converted to its type.
    pub fn write<L: Lane>(&mut self, output: usize, numbers: impl IntoIterator<Item = L>) -> Result<()> {
        let Some(&Some(Destination { dtype, .. })) = self.outputs.get(output) else {
            return Ok(());
        };
        let mut numbers = numbers.into_iter();
        let mut piece = [L::default(); PIECE];
        let width = dtype.bits() as usize / 8;
        for target in self.output(output)?.chunks_mut(PIECE * width) {
            for (slot, number) in piece[..target.len() / width].iter_mut().zip(&mut numbers) {
                *slot = number;
            }
            L::store(&piece, dtype, target);
        }
        Ok(())
    }

    /// Takes all the room that an output has, for a kernel that learns the shape as it writes.
    pub fn room(&mut self, output: usize) -> &'a mut [u8] {
        self.outputs
            .get_mut(output)
            .and_then(|output| output.as_mut()?.bytes.take())
            .unwrap_or_default()
    }

    /// Gives an output the shape and the elements of `source`.
    pub fn set_output(&mut self, output: usize, source: &Operand) -> Result<()> {
        self.set_shape(output, source.shape().to_vec());
        let target = self.output(output)?;
        if !target.is_empty() {
            source.copy_to(target);
        }
        Ok(())
    }

    /// Takes `count` elements of the scratch that the kernel [declared](super::Kernel::with_scratch), with any contents.
    pub fn scratch<T: Pod>(&mut self, count: usize) -> Result<&'a mut [T]> {
        let padding = self.scratch.as_ptr().align_offset(8);
        match self
            .scratch
            .split_off_mut(..count.saturating_mul(size_of::<T>()).saturating_add(padding))
        {
            _ if count == 0 => Ok(&mut []),
            Some(bytes) => Ok(bytemuck::cast_slice_mut(&mut bytes[padding..])),
            None => bail!("it needs more scratch than was planned for"),
        }
    }

    /// The [seed](super::Instance::seeded) for a random op that has none of its own.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Takes what runs the node's subgraphs.
    pub fn bodies(&mut self) -> Result<&'a mut dyn RunBody> {
        self.bodies
            .take()
            .ok_or_else(|| Error::new("its subgraphs have been taken already"))
    }
}
