//! Kernels: the code that computes a node's outputs on the CPU.

mod call;
mod elementwise;
mod evaluate;
pub(crate) mod instance;
mod lane;
mod operand;

use call::Destination;
pub use call::{Call, OnTensors, RunBody};
pub use elementwise::Formula;
pub use instance::Instance;
use instance::view;
pub use lane::{Lane, convert, vectorized};
use operand::byte_count;
pub use operand::{Offsets, Operand, Reader, count};

use crate::ir::{DType, Type};
use crate::op::Site;
use crate::op::def::{Implementation, Role};
use crate::{Error, Result, bail, ensure};

type Run = dyn Fn(&mut Call) -> Result<()> + Send + Sync;

/// The code for one node, chosen by its types and attributes. It serves any shapes up to those planned for.
///
/// An op that [may overwrite](crate::op::OpDef::may_overwrite) an operand finds that operand in its first output, and must
/// read it there. A kernel is not run if all its outputs are empty.
pub struct Kernel {
    run: Box<Run>,
    scratch: u64,
    takes_packed: bool,
}

/// Making one.
impl Kernel {
    /// The kernel that runs this function.
    pub fn new(run: impl Fn(&mut Call) -> Result<()> + Send + Sync + 'static) -> Self {
        Self {
            run: Box::new(run),
            scratch: 0,
            takes_packed: false,
        }
    }

    /// Declares one piece of scratch, of this type at the sizes to plan for, for [`Call::scratch`] to hand out.
    #[must_use]
    pub fn with_scratch(self, site: &Site, piece: &Type) -> Self {
        // Each piece may need padding, since the scratch as a whole is at any alignment.
        let bytes = piece
            .bytes_at(site.sizes())
            .unwrap_or(0)
            .min(1 << 56)
            .next_multiple_of(8)
            + 8;
        Self {
            scratch: self.scratch + bytes,
            ..self
        }
    }

    /// Says that it understands elements narrower than a byte.
    #[must_use]
    pub fn takes_packed(self) -> Self {
        Self {
            takes_packed: true,
            ..self
        }
    }

    /// Lets a kernel written for `L` serve `dtype`, by converting through scratch.
    ///
    /// Every operand and output of that type is converted, and if `L` is a float, all other floats too.
    pub fn in_lane<L: Lane>(mut self, site: &Site, dtype: DType) -> Result<Self> {
        let lane = L::DTYPE;
        let is_converted =
            move |other: DType| other != lane && (other == dtype || (other.is_float() && lane.is_float()));
        let converted: Vec<_> = types(site).filter(|ty| is_converted(ty.dtype)).collect();
        if converted.is_empty() {
            return Ok(self);
        }
        for ty in converted {
            ensure!(ty.dtype.lane().is_some(), "there is no kernel for {}", ty.dtype);
            self = self.with_scratch(site, &ty.with_dtype(lane));
        }
        let run = self.run;
        Ok(Self {
            run: Box::new(move |call| run_converted::<L>(call, &*run, &is_converted)),
            ..self
        })
    }
}

/// Using one, which is for executors.
impl Kernel {
    /// The kernel for a node. The error names the op, type or attribute that there is none for.
    pub fn of(site: &Site) -> Result<Self> {
        site.require_declared_floats()?;
        let kernel = match (site.def().map(|def| def.implementation), site.role()) {
            (Some(Implementation::Kernel(choose)), _) => choose(site)?,
            (Some(Implementation::Formula(_)), _) => elementwise::kernel(site)?,
            (_, Role::Group) if site.is_elementwise() => elementwise::kernel(site)?,
            (_, Role::Group) => Self::new(run_group),
            (_, Role::View(_)) => Self::new(copy_windows),
            _ => bail!("there is no kernel for the op `{}`", site.node().op),
        };
        let is_refused = |dtype: &DType| *dtype == DType::Opaque || (dtype.bits() < 8 && !kernel.takes_packed);
        match types(site).map(|ty| ty.dtype).find(is_refused) {
            Some(dtype) => bail!("there is no kernel for {dtype}"),
            None => Ok(kernel),
        }
    }

    /// The bytes of scratch that [`Self::run`] needs.
    pub fn scratch_bytes(&self) -> u64 {
        self.scratch
    }

    /// Computes the outputs, densely, and gives back their shapes.
    ///
    /// `inputs` has one entry for each slot, and `outputs` one for each output: the room planned for it, aligned to
    /// its elements, or `None` if it is omitted or is a view. The room of an output that overwrites an operand must
    /// hold all of that operand.
    pub fn run(
        &self,
        instance: &Instance,
        inputs: &[Option<Operand>],
        outputs: Vec<Option<&mut [u8]>>,
        scratch: &mut [u8],
        bodies: &mut dyn RunBody,
    ) -> Result<Vec<Option<Vec<usize>>>> {
        let site = instance.site();
        let overwritten = overwritten(&site);
        for (slot, input) in inputs
            .iter()
            .enumerate()
            .filter_map(|(slot, input)| Some((slot, input.as_ref()?)))
        {
            let may_share = overwritten == Some(slot) || matches!(site.role(), Role::Assembly(_));
            ensure!(
                input.is_aligned(),
                "operand {} is not aligned to its elements",
                slot + 1
            );
            ensure!(
                input.is_dense() || site.reads_strided(),
                "operand {} must be dense",
                slot + 1
            );
            ensure!(
                input.output().is_none() || may_share || site.is_elementwise(),
                "its kernel cannot run in place"
            );
        }
        let destination = |(index, bytes)| {
            Some(Destination {
                dtype: site.output(index)?.dtype,
                shape: instance.shape(index)?,
                bytes: Some(bytes?),
            })
        };
        let mut outputs: Vec<_> = outputs.into_iter().enumerate().map(destination).collect();
        let source = overwritten
            .and_then(|slot| inputs.get(slot)?.as_ref())
            .filter(|source| source.output().is_none());
        if let (Some(source), Some(Some(first))) = (source, outputs.first_mut()) {
            let size = first.size()?;
            if let Some(bytes) = &mut first.bytes {
                source.copy_to(&mut bytes[..size]);
            }
        }
        let mut call = Call {
            site,
            inputs,
            outputs,
            scratch,
            seed: instance.seed(),
            bodies: Some(bodies),
        };
        if !site.node().bodies.is_empty() || call.outputs.iter().flatten().any(|output| count(&output.shape) > 0) {
            (self.run)(&mut call)?;
        }
        let mut shapes = call.outputs.into_iter().map(|output| Some(output?.shape));
        Ok((0..site.node().outputs().len())
            .map(|index| shapes.next().flatten().or(instance.shape(index)))
            .collect())
    }
}

/// The slot whose operand the kernel finds in its first output.
fn overwritten(site: &Site) -> Option<usize> {
    site.def()?.overwritable.first().copied()
}

fn types<'a>(site: &Site<'a>) -> impl Iterator<Item = &'a Type> {
    let operands = site.node().reads().filter_map(|(slot, _)| site.input(slot).ok());
    operands.chain((0..site.node().outputs().len()).filter_map(|index| site.output(index)))
}

fn run_group(call: &mut Call) -> Result<()> {
    let node = call.site.node();
    let inputs: Vec<_> = call.inputs[..node.inputs.len()].iter().flatten().cloned().collect();
    let results = call
        .bodies()?
        .run(node.bodies.keys().next().map_or("", String::as_str), &inputs)?;
    for (index, result) in results.iter().enumerate() {
        call.set_output(index, result)?;
    }
    Ok(())
}

fn copy_windows(call: &mut Call) -> Result<()> {
    let source = call.input(0)?;
    for index in 0..call.outputs.len() {
        let target = call.output(index)?;
        // Only a reshape can fail to be a window, and it keeps the elements in their order.
        let reshaped = || Some(source.clone()).filter(|_| byte_count(source.dtype(), source.shape()) == target.len());
        if !target.is_empty() {
            let window = view(&call.site, index, source).or_else(reshaped);
            window
                .ok_or_else(|| Error::new("its operands do not say what to copy"))?
                .copy_to(target);
        }
    }
    Ok(())
}

fn run_converted<L: Lane>(call: &mut Call, run: &Run, is_converted: &dyn Fn(DType) -> bool) -> Result<()> {
    let overwritten = overwritten(&call.site);
    let lane = L::DTYPE;
    let mut inputs = call.inputs.to_vec();
    for (slot, input) in inputs.iter_mut().enumerate() {
        let Some(input) = input.as_mut().filter(|input| is_converted(input.dtype())) else {
            continue;
        };
        if overwritten == Some(slot) {
            *input = Operand::in_output(lane, input.shape().to_vec(), 0);
            continue;
        }
        let staged = call.scratch::<L>(input.count())?;
        input.reader().read(staged);
        *input = Operand::dense(lane, input.shape().to_vec(), bytemuck::cast_slice(staged));
    }
    // Each output, with the scratch that stands in for it if it is converted.
    let mut rooms = Vec::new();
    for index in 0..call.outputs.len() {
        let Some(Destination { dtype, .. }) = call.outputs[index] else {
            rooms.push(None);
            continue;
        };
        let shape = call.shape(index);
        let own = if is_converted(dtype) {
            call.output(index)?
        } else {
            call.room(index)
        };
        let mut staged = None;
        if is_converted(dtype) {
            let staged = staged.insert(call.scratch(byte_count(lane, &shape))?);
            if index == 0 && overwritten.is_some() {
                convert(dtype, own, lane, staged);
            }
        }
        rooms.push(Some((dtype, shape, own, staged)));
    }
    let outputs = rooms.iter_mut().map(|room| {
        let (dtype, shape, own, staged) = room.as_mut()?;
        let (dtype, bytes) = staged
            .as_deref_mut()
            .map_or((*dtype, &mut **own), |staged| (lane, staged));
        Some(Destination {
            dtype,
            shape: shape.clone(),
            bytes: Some(bytes),
        })
    });
    let bodies = call.bodies.take().map(|bodies| bodies as &mut dyn RunBody);
    let mut inner = Call {
        inputs: &inputs,
        outputs: outputs.collect(),
        scratch: call.scratch,
        bodies,
        ..*call
    };
    run(&mut inner)?;
    let shapes: Vec<_> = (0..inner.outputs.len()).map(|index| inner.shape(index)).collect();
    for (index, (room, shape)) in rooms.into_iter().zip(shapes).enumerate() {
        call.set_shape(index, shape);
        if let Some((dtype, _, own, Some(staged))) = room {
            convert(lane, staged, dtype, own);
        }
    }
    Ok(())
}
