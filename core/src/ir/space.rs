//! Spaces: the memories that values lie in, and what a graph demands of single buffers.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Arena, DType, Editor, Graph, Layer, NodeId, Origin, ValueId};
use crate::units::parse_bytes;
use crate::{Error, Result, bail, ensure};

/// Far above any page size, and low enough that padding cannot overflow a sum of sizes.
const MAX_ALIGNMENT: u64 = 1 << 30;
const PROPERTIES: [&str; 6] = ["align", "cost", "latency", "direct", "inputs", "outputs"];

/// A memory. It parses from `NAME[=SIZE][,KEY[=VALUE]]...`, as in `dram=64MiB,cost=40,inputs`.
///
/// Two exist without being declared. Nodes compute in [`MAIN`](Self::MAIN). Weights and constants lie in
/// [`WEIGHTS`](Self::WEIGHTS), which has no arena, and which nodes read directly unless it is declared otherwise.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Space {
    /// What nodes call it.
    pub name: Arc<str>,
    /// The bytes that it has, if they are limited.
    pub capacity: Option<u64>,
    /// What its offsets are multiples of, unless that is as for the main one.
    pub alignment: Option<u64>,
    /// The cost of each byte that is moved in or out, unless that is the [default](Self::SLOWDOWN).
    pub cost: Option<f64>,
    /// The cost of starting a transfer.
    pub latency: f64,
    /// Whether every node can read and write it, and not only a move.
    pub is_direct: bool,
    /// Whether the graph's inputs lie here, unless they name a space themselves.
    pub holds_inputs: bool,
    /// Whether the graph's outputs must end up here.
    pub holds_outputs: bool,
}

impl Space {
    /// The memory that nodes compute in, and that budgets are on.
    pub const MAIN: &str = "main";
    /// Where weights and constants lie, unless they name another space.
    pub const WEIGHTS: &str = "weights";
    /// Where a space states no cost, moving a byte costs this many times what a kernel pays for one.
    pub(crate) const SLOWDOWN: f64 = 4.0;

    /// A space without limits, which only moves can reach.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            capacity: None,
            alignment: None,
            cost: None,
            latency: 0.0,
            is_direct: false,
            holds_inputs: false,
            holds_outputs: false,
        }
    }

    /// Whether it is a further memory with an arena, to which values can be moved.
    pub fn is_backing(&self) -> bool {
        ![Self::MAIN, Self::WEIGHTS].contains(&&*self.name)
    }

    /// Checks that its properties make sense.
    pub fn verify(&self) -> Result<()> {
        let name = &self.name;
        let is_word = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        ensure!(
            is_word && !name.is_empty(),
            "`{name}` cannot name a space: use letters, digits, `-`, `_` and `.`"
        );
        require_alignment(self.alignment)?;
        let prices = [self.cost.unwrap_or(0.0), self.latency];
        ensure!(
            prices.iter().all(|price| (0.0..=1e30).contains(price)),
            "the cost and the latency of `{name}` must be numbers from 0 to 1e30"
        );
        ensure!(
            &**name != Self::WEIGHTS || !(self.holds_inputs || self.holds_outputs),
            "`{name}` is read-only, and cannot hold inputs or outputs"
        );
        Ok(())
    }
}

fn require_alignment(alignment: Option<u64>) -> Result<()> {
    ensure!(
        alignment.is_none_or(|alignment| (1..=MAX_ALIGNMENT).contains(&alignment)),
        "an alignment must be between 1 and {MAX_ALIGNMENT}"
    );
    Ok(())
}

impl FromStr for Space {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',').map(|part| match part.split_once('=') {
            Some((key, value)) => (key.trim(), Some(value.trim())),
            None => (part.trim(), None),
        });
        let (name, size) = parts.next().unwrap_or_default();
        let mut space = Self::new(name);
        space.capacity = size.map(parse_bytes).transpose()?;
        for (key, value) in parts {
            let number = |text: &str| {
                text.parse()
                    .map_err(|_| Error::new(format!("`{text}` is not a number")))
            };
            match (key, value) {
                ("align", Some(value)) => space.alignment = Some(parse_bytes(value)?),
                ("cost", Some(value)) => space.cost = Some(number(value)?),
                ("latency", Some(value)) => space.latency = number(value)?,
                ("direct", None) => space.is_direct = true,
                ("inputs", None) => space.holds_inputs = true,
                ("outputs", None) => space.holds_outputs = true,
                _ if !PROPERTIES.contains(&key) => return Err(Error::unknown("property of a space", key, PROPERTIES)),
                (_, Some(_)) => bail!("`{key}` takes no value"),
                (_, None) => bail!("`{key}` needs a value, as in {key}=64"),
            }
        }
        space.verify()?;
        Ok(space)
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)?;
        let parts = [
            self.capacity.map(|bytes| format!("={bytes}")),
            self.alignment.map(|bytes| format!(",align={bytes}")),
            self.cost.map(|cost| format!(",cost={cost}")),
            (self.latency > 0.0).then(|| format!(",latency={}", self.latency)),
            self.is_direct.then(|| ",direct".into()),
            self.holds_inputs.then(|| ",inputs".into()),
            self.holds_outputs.then(|| ",outputs".into()),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<String>())
    }
}

/// What a graph demands of the place of one value, in the arena of that value's space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pin {
    /// Where it must lie.
    pub offset: Option<u64>,
    /// What its offset must be a multiple of.
    pub alignment: Option<u64>,
}

impl Pin {
    /// A pin with this offset, this alignment, or both.
    pub fn new(offset: Option<u64>, alignment: Option<u64>) -> Result<Self> {
        require_alignment(alignment)?;
        let pin = Self { offset, alignment };
        ensure!(
            offset.is_none_or(|offset| pin.allows(offset)),
            "the offset is not a multiple of the alignment"
        );
        Ok(pin)
    }

    /// Whether the value may lie at this offset.
    pub fn allows(self, offset: u64) -> bool {
        self.offset.is_none_or(|pinned| pinned == offset) && offset.is_multiple_of(self.alignment.unwrap_or(1))
    }
}

/// What a graph says of its memories. It is all empty in a graph with one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Spaces {
    /// By name. A subgraph has those of the graph around it.
    pub declared: Vec<Space>,
    /// The spaces of inputs, weights and captures, where they are stated.
    pub sources: BTreeMap<ValueId, Arc<str>>,
    /// By name, since a value that replaces another takes its name.
    pub pins: BTreeMap<String, Pin>,
    /// All but the main one.
    pub arenas: BTreeMap<Arc<str>, Arena>,
}

impl Spaces {
    /// The declarations as a subgraph has them, whose inputs and outputs are not the caller's.
    pub fn for_body(&self) -> Vec<Space> {
        let inner = |space: &Space| Space {
            holds_inputs: false,
            holds_outputs: false,
            ..space.clone()
        };
        self.declared.iter().map(inner).collect()
    }
}

/// Spaces.
impl Graph {
    /// The declared spaces, by name.
    pub fn spaces(&self) -> &[Space] {
        &self.spaces.declared
    }

    /// The declaration of a space.
    pub fn space(&self, name: &str) -> Option<&Space> {
        self.spaces().iter().find(|space| &*space.name == name)
    }

    /// Whether a space other than the main one is declared.
    pub fn has_several_spaces(&self) -> bool {
        self.spaces().iter().any(|space| &*space.name != Space::MAIN)
    }

    /// The names of the spaces that have arenas once the graph is placed, the main one first.
    pub fn arena_spaces(&self) -> Vec<Arc<str>> {
        let backing = self.spaces().iter().filter(|space| space.is_backing());
        let mut names = vec![Space::MAIN.into()];
        names.extend(backing.map(|space| space.name.clone()));
        names
    }

    /// The space that a value lies in. A view says that of its node, and its [buffer](crate::analysis::Buffer) the truth.
    pub fn space_of(&self, value: ValueId) -> &str {
        match self.origin(value) {
            Origin::Result(id, _) if self.site(*id).is_constant() => Space::WEIGHTS,
            Origin::Result(id, _) => self.node(*id).space.as_deref().unwrap_or(Space::MAIN),
            origin => self.stated_space(value).unwrap_or_else(|| match origin {
                Origin::Weight(_) => Space::WEIGHTS,
                Origin::Input => self.space_where(|space| space.holds_inputs).unwrap_or(Space::MAIN),
                _ => Space::MAIN,
            }),
        }
    }

    /// The space that an input, a weight or a capture names itself.
    pub fn stated_space(&self, value: ValueId) -> Option<&str> {
        self.spaces.sources.get(&value).map(AsRef::as_ref)
    }

    /// The space in which the outputs must end up, if one is declared to hold them.
    pub fn output_space(&self) -> Option<&str> {
        self.space_where(|space| space.holds_outputs)
    }

    fn space_where(&self, holds: fn(&Space) -> bool) -> Option<&str> {
        self.spaces()
            .iter()
            .find(|space| holds(space))
            .map(|space| &*space.name)
    }

    /// Whether every node can reach a space, and not only those that move data.
    pub fn is_direct(&self, space: &str) -> bool {
        space == Space::MAIN || self.space(space).is_none_or(|space| space.is_direct)
    }

    /// Whether a value is part of the program, as a stored scalar or a stored list of sizes is. It is never staged.
    pub fn is_immediate(&self, value: ValueId) -> bool {
        let fact = self.fact(value);
        let is_setting = fact.ty.elements() == 1 || (fact.ty.dtype == DType::I64 && fact.is_small());
        self.space_of(value) == Space::WEIGHTS && (is_setting || fact.ty.elements() == 0)
    }

    /// The placement in a space, if there is one.
    pub fn arena_in(&self, space: &str) -> Option<&Arena> {
        if space == Space::MAIN {
            self.arena()
        } else {
            self.spaces.arenas.get(space)
        }
    }

    /// What is demanded of a value's place. A pin stays with the name, and lapses while no value has that.
    pub fn pin_of(&self, value: ValueId) -> Option<Pin> {
        self.spaces.pins.get(self.name_of(value)).copied()
    }

    /// The values that have pins, with those.
    pub fn pins(&self) -> impl Iterator<Item = (ValueId, Pin)> {
        let pins = self.spaces.pins.iter();
        pins.filter_map(|(name, &pin)| Some((self.find(name)?, pin)))
    }

    /// Tells a node's subgraphs which spaces there are, and where their captures lie.
    pub(super) fn share_spaces(&mut self, id: NodeId) {
        if self.spaces().is_empty() || self.node(id).bodies.is_empty() {
            return;
        }
        let declared = self.spaces.for_body();
        let captured = self.node(id).captures.iter();
        let captured: Vec<Arc<str>> = captured.map(|&value| self.space_of(value).into()).collect();
        for (name, body) in self.node(id).bodies.clone() {
            let pairs = || body.captures.iter().copied().zip(captured.iter().cloned());
            if body.spaces.declared == declared && pairs().all(|(inner, space)| *body.space_of(inner) == *space) {
                continue;
            }
            let mut renewed = Self::clone(&body);
            renewed.spaces.declared.clone_from(&declared);
            renewed.spaces.sources.extend(pairs());
            for inner in renewed.order() {
                renewed.share_spaces(inner);
            }
            Arc::make_mut(&mut self.steps[id].node)
                .bodies
                .insert(name, renewed.into());
        }
    }

    /// Checks that each space that is named is declared, and can hold what lies in it.
    pub(super) fn verify_spaces(&self) -> Result<()> {
        let require_known = |name: &str| {
            let declared = self.spaces().iter().map(|space| &*space.name);
            let known: Vec<_> = declared.chain([Space::MAIN, Space::WEIGHTS]).collect();
            if known.contains(&name) {
                Ok(())
            } else {
                Err(Error::unknown("space", name, known))
            }
        };
        for (id, node) in self.nodes() {
            let Some(space) = node.space.as_deref() else { continue };
            let label = self.label(id);
            require_known(space).map_err(|error| error.within(format!("`{label}`")))?;
            ensure!(
                space != Space::WEIGHTS,
                "`{label}` writes `{space}`, which is read-only"
            );
            ensure!(
                !self.site(id).is_constant(),
                "`{label}` is a constant, which lies with the weights and not in `{space}`"
            );
        }
        for (&value, space) in &self.spaces.sources {
            let name = self.name_of(value);
            require_known(space).map_err(|error| error.within(format!("`{name}`")))?;
            let is_stored = &**space == Space::WEIGHTS;
            ensure!(
                is_stored || !self.is_state(value) || *self.origin(value) == Origin::Input,
                "`{name}` is state, so it must be an input in order to lie in `{space}`"
            );
        }
        Ok(())
    }
}

/// Spaces.
impl Editor<'_> {
    /// Declares a space, here and in every subgraph, in the place of any earlier one of its name.
    ///
    /// If it holds the inputs or the outputs, no other space does any longer.
    pub fn declare_space(&mut self, space: Space) {
        if self.graph.space(&space.name) == Some(&space) {
            return;
        }
        self.touch_keeping_sharing(Layer::Dataflow);
        let declared = &mut self.graph.spaces.declared;
        declared.retain(|other| other.name != space.name);
        for other in declared.iter_mut() {
            other.holds_inputs &= !space.holds_inputs;
            other.holds_outputs &= !space.holds_outputs;
        }
        declared.push(space);
        declared.sort_by(|a, b| a.name.cmp(&b.name));
        for id in self.graph.order() {
            self.graph.share_spaces(id);
        }
    }

    /// Puts a value in a space. For a result, that is all the results of its node.
    pub fn set_space(&mut self, value: ValueId, space: &str) {
        self.touch(Layer::Dataflow);
        match self.graph.producer(value) {
            Some(id) => {
                self.node_mut(id).space = Some(space.into()).filter(|_| space != Space::MAIN);
                self.edit_bodies(id, |body| body.set_slices([]));
            }
            None => {
                self.graph.spaces.sources.insert(value, space.into());
                for id in self.graph.order() {
                    self.graph.share_spaces(id);
                }
            }
        }
    }

    /// Demands an offset or an alignment of a value.
    pub fn set_pin(&mut self, value: ValueId, pin: Pin) {
        self.touch(Layer::Dataflow);
        self.graph.spaces.pins.insert(self.graph.name_of(value).into(), pin);
    }

    /// Sets or drops the placement in one space.
    pub fn set_arena_in(&mut self, space: &str, arena: Option<Arena>) {
        if self.graph.arena_in(space) == arena.as_ref() {
            return;
        }
        self.graph.revisions.bump(Layer::Offsets);
        if space == Space::MAIN {
            self.graph.arena = arena.map(Arc::new);
        } else if let Some(arena) = arena {
            self.graph.spaces.arenas.insert(space.into(), arena);
        } else {
            self.graph.spaces.arenas.remove(space);
        }
    }
}
