//! Spaces and pins, as a file spells them.

use lowtide_core::ir::{Editor, Pin, Space};
use lowtide_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::document::{At, Document, Fault, deserialize_bytes, is_default, route};

/// A space of a [`Document`]. Its fields are those of a [`Space`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename = "Space", default, deny_unknown_fields)]
pub struct SpaceEntry {
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_bytes")]
    capacity: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_bytes")]
    alignment: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    latency: f64,
    #[serde(skip_serializing_if = "is_default")]
    direct: bool,
    #[serde(skip_serializing_if = "is_default")]
    inputs: bool,
    #[serde(skip_serializing_if = "is_default")]
    outputs: bool,
}

impl SpaceEntry {
    /// The space that it declares under this name.
    pub fn space(&self, name: &str) -> Result<Space> {
        let mut space = Space::new(name);
        space.capacity = self.capacity;
        space.alignment = self.alignment;
        space.cost = self.cost;
        space.latency = self.latency;
        space.is_direct = self.direct;
        space.holds_inputs = self.inputs;
        space.holds_outputs = self.outputs;
        space.verify()?;
        Ok(space)
    }
}

impl From<&Space> for SpaceEntry {
    fn from(space: &Space) -> Self {
        Self {
            capacity: space.capacity,
            alignment: space.alignment,
            cost: space.cost,
            latency: space.latency,
            direct: space.is_direct,
            inputs: space.holds_inputs,
            outputs: space.holds_outputs,
        }
    }
}

/// A pin of a [`Document`]. Its fields are those of a [`Pin`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename = "Pin", default, deny_unknown_fields)]
pub struct PinEntry {
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_bytes")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_bytes")]
    alignment: Option<u64>,
}

impl PinEntry {
    pub(crate) fn pin(self) -> Result<Pin> {
        Pin::new(self.offset, self.alignment)
    }
}

impl From<Pin> for PinEntry {
    fn from(pin: Pin) -> Self {
        Self {
            offset: pin.offset,
            alignment: pin.alignment,
        }
    }
}

/// Declares the spaces of a whole file: those of its table or, without one, all that it names.
pub(crate) fn declare_spaces(document: &Document, edit: &mut Editor) -> Result<(), Fault> {
    for (index, input) in document.inputs.iter().enumerate() {
        if input.space.as_deref() == Some(Space::WEIGHTS) {
            return Err(Error::new("an input cannot lie with the weights")).at(route!["inputs", index, "space"]);
        }
    }
    let Some(table) = &document.spaces else {
        declare_named(document, edit);
        return Ok(());
    };
    for (name, entry) in &table.0 {
        let space = entry.space(name).at(route!["spaces", name.as_str()])?;
        let is_rival = |other: &&Space| (other.holds_inputs && entry.inputs) || (other.holds_outputs && entry.outputs);
        if let Some(rival) = edit.graph().spaces().iter().find(is_rival) {
            let error = Error::new(format!("`{}` holds the inputs or the outputs already", rival.name));
            return Err(error).at(route!["spaces", name.as_str()]);
        }
        edit.declare_space(space);
    }
    Ok(())
}

fn declare_named(document: &Document, edit: &mut Editor) {
    let inputs = document.inputs.iter().map(|input| &input.space);
    let weights = document.weights.iter().map(|weight| &weight.space);
    let nodes = document.nodes.iter().map(|node| &node.space);
    let named = inputs
        .chain(weights)
        .chain(nodes)
        .flatten()
        .map(|name| Space::new(name));
    // A bad name is refused where it is used.
    for space in named.filter(|space| space.is_backing() && space.verify().is_ok()) {
        edit.declare_space(space);
    }
    for body in document.nodes.iter().flat_map(|node| node.bodies.0.values()) {
        declare_named(body, edit);
    }
}
