//! Replays a plan and demands the right value at every read, as regalloc2's checker does for registers.
//!
//! First every value gets an address: in the arena of its space if there is one, and otherwise in a range that only its
//! buffer uses. Then the steps run on a [`Memory`] that tracks who wrote each byte. No lifetime is ever computed.

use std::ops::Range;
use std::sync::Arc;

use super::FindingId::{Clobbered, IllegalSharing, Misplaced};
use super::finding::demand;
use super::memory::{Bytes, Memory, overlap};
use super::places::{Place, locate};
use super::slices::check_loans;
use crate::analysis::Analyses;
use crate::ir::{Graph, Id, IdMap, Layout, Node, NodeId, Origin, Share, Space, ValueId};
use crate::op::Progress;
use crate::{Result, Settings};

/// Checks that every read finds the value it wants, in this graph and in its subgraphs.
pub fn check_storage(graph: &Graph, settings: &Settings) -> Result<()> {
    demand!(
        settings.is_for_body() || graph.slices().is_empty(),
        IllegalSharing.at(None, graph.slices().first().copied()),
        "only the body of a chunked region has slices to write into"
    );
    if !has_private_buffers(graph) {
        replay(graph, settings)?;
    }
    for (id, node) in graph.nodes() {
        for (name, body) in &node.bodies {
            check_loans(graph, id, body)
                .and_then(|()| check_storage(body, &settings.for_body()))
                .map_err(|e| e.within(format!("in `{name}` of `{}`", graph.label(id))))?;
        }
    }
    Ok(())
}

/// Whether every value has dense bytes that nothing else can reach, so that no read can fail.
fn has_private_buffers(graph: &Graph) -> bool {
    let shares =
        |node: &Node| !node.assembled().is_empty() || node.results().any(|(index, _)| node.share(index).is_some());
    graph.arena().is_none()
        && graph.spaces().is_empty()
        && graph.updates().is_empty()
        && !graph.inputs().iter().any(|&input| graph.is_window_on_operand(input))
        && !graph.nodes().any(|(_, node)| shares(node))
}

fn replay(graph: &Graph, settings: &Settings) -> Result<()> {
    let spaces = graph.arena_spaces();
    let in_spaces: Vec<_> = spaces.iter().map(|space| settings.in_space(space)).collect();
    let mut replay = Replay {
        graph,
        settings,
        spaces,
        analyses: in_spaces
            .iter()
            .map(|settings| Analyses::new(graph, settings))
            .collect(),
        places: locate(graph)?,
        loads: Vec::new(),
        bases: graph.value_map(0),
        memory: Memory::new(),
    };
    replay.assign_addresses()?;
    replay.run()
}

#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Value(ValueId),
    Workspace(NodeId),
}

impl Writer {
    fn value(self) -> Option<ValueId> {
        if let Self::Value(value) = self {
            Some(value)
        } else {
            None
        }
    }

    fn node(self) -> Option<NodeId> {
        if let Self::Workspace(node) = self {
            Some(node)
        } else {
            None
        }
    }
}

#[derive(Clone, Copy)]
enum Reader {
    Start,
    Step(NodeId),
    Caller,
}

struct Replay<'a> {
    graph: &'a Graph,
    settings: &'a Settings,
    /// Those that can have arenas. Each gets a range of addresses of its own.
    spaces: Vec<Arc<str>>,
    /// For each of them, what says how large a node's workspace is there.
    analyses: Vec<Analyses<'a>>,
    /// The loads that are under way, each with its source and its result.
    loads: Vec<(NodeId, ValueId, ValueId)>,
    places: IdMap<ValueId, Place>,
    /// The address of each home.
    bases: IdMap<ValueId, i128>,
    memory: Memory<Writer>,
}

impl Replay<'_> {
    fn is_read_only(&self, home: ValueId) -> bool {
        match self.graph.origin(home) {
            Origin::Input => self.is_window(home),
            Origin::Result(id, _) => self.graph.site(*id).is_constant(),
            _ => true,
        }
    }

    fn is_window(&self, home: ValueId) -> bool {
        self.settings.is_for_body() && self.graph.is_window_on_operand(home)
    }

    /// The space in whose arena a home belongs, unless it is stored with the graph or lent to it.
    fn arena_space(&self, home: ValueId) -> Option<&str> {
        let is_slice = self
            .graph
            .slices()
            .iter()
            .any(|&output| self.places[output].home == home);
        let is_lent = is_slice || self.is_window(home) || *self.graph.origin(home) == Origin::Capture;
        Some(self.graph.space_of(home)).filter(|&space| space != Space::WEIGHTS && !is_lent)
    }

    /// The address at which the arena of a space starts.
    fn base_of(&self, space: &str) -> i128 {
        -(self.spaces.iter().position(|name| **name == *space).unwrap_or(0) as i128) << 66
    }

    fn assign_addresses(&mut self) -> Result<()> {
        let homes: Vec<_> = self
            .graph
            .values()
            .filter(|&value| self.places[value].home == value)
            .collect();
        let mut outermost = self.graph.value_map(None::<(ValueId, i128)>);
        for &home in homes.iter().rev() {
            outermost[home] = Some(match self.places[home].whole {
                Some((whole, offset)) => {
                    outermost[whole].map_or((whole, offset), |(outer, base)| (outer, base + offset))
                }
                None => (home, 0),
            });
        }
        let mut starts = self.graph.value_map(None);
        let mut is_opener = self.graph.value_map(false);
        for &home in &homes {
            let (whole, offset) = outermost[home].unwrap_or((home, 0));
            let space = self.arena_space(home);
            let start = match (starts[whole], space.and_then(|space| self.graph.arena_in(space)), space) {
                (Some(start), ..) => start,
                (None, Some(arena), Some(space)) => {
                    is_opener[home] = true;
                    let offset = arena.offsets.get(&home).copied();
                    self.in_arena(space, Writer::Value(home), offset, self.graph.bytes(whole))?
                        .start
                }
                _ => (whole.index() as i128 + 1) << 66,
            };
            starts[whole] = Some(start);
            self.bases[home] = start + offset;
        }
        self.check_offsets(&is_opener)
    }

    fn check_offsets(&self, is_opener: &IdMap<ValueId, bool>) -> Result<()> {
        for space in &self.spaces {
            let Some(arena) = self.graph.arena_in(space) else {
                continue;
            };
            let base = self.base_of(space);
            // An offset for a value without a buffer is only a remark, but it must be a true one.
            for (&value, &offset) in &arena.offsets {
                if is_opener[value] && self.graph.space_of(value) == &**space {
                    continue;
                }
                demand!(
                    self.address(value).start == base + i128::from(offset) || self.address(value).is_empty(),
                    Misplaced.at(None, [value]),
                    "{} has no buffer of its own, and is not at the offset {offset}",
                    self.name(value)
                );
            }
            for (value, pin) in self.graph.pins() {
                if self.arena_space(self.places[value].home) != Some(space) || self.address(value).is_empty() {
                    continue;
                }
                let offset = self.address(value).start - base;
                demand!(
                    u64::try_from(offset).is_ok_and(|offset| pin.allows(offset)),
                    Misplaced.at(None, [value]),
                    "{} is at {offset}, which its pin does not allow",
                    self.name(value)
                );
            }
        }
        Ok(())
    }

    fn in_arena(&self, space: &str, owner: Writer, offset: Option<u64>, size: u64) -> Result<Bytes> {
        let (Some(arena), 1..) = (self.graph.arena_in(space), size) else {
            return Ok(0..0);
        };
        let misplaced = |fault: String| {
            Err(Misplaced
                .at(owner.node(), owner.value())
                .saying(format!("{} {fault}", self.describe(owner))))
        };
        let Some(offset) = offset else {
            return misplaced("has no offset in the arena".into());
        };
        let declared = self.graph.space(space).and_then(|space| space.alignment);
        for alignment in [arena.alignment, declared.unwrap_or(1)] {
            if !offset.is_multiple_of(alignment) {
                return misplaced(format!("is at {offset}, not a multiple of {alignment}"));
            }
        }
        let end = i128::from(offset) + i128::from(size);
        if end > arena.bytes.into() {
            return misplaced(format!("ends at {end}, past the arena's {} bytes", arena.bytes));
        }
        let base = self.base_of(space);
        Ok(base + i128::from(offset)..base + end)
    }

    fn address(&self, value: ValueId) -> Bytes {
        let Place { home, bytes, .. } = &self.places[value];
        self.bases[*home] + bytes.start..self.bases[*home] + bytes.end
    }

    fn name(&self, value: ValueId) -> String {
        format!("`{}`", self.graph.name_of(value))
    }

    fn write(&mut self, value: ValueId) {
        self.memory.write(&self.address(value), Writer::Value(value));
    }

    /// Demands that `value` is intact.
    fn read(&self, value: ValueId, reader: Reader) -> Result<()> {
        self.read_part(value, &self.address(value), reader)
    }

    fn read_part(&self, value: ValueId, bytes: &Bytes, reader: Reader) -> Result<()> {
        let wanted = self.places[value].writer;
        let Some((_, found)) = self
            .memory
            .runs(bytes)
            .find(|&(_, found)| !self.stands_for(found, wanted))
        else {
            return Ok(());
        };
        let (node, who) = match reader {
            Reader::Start => (None, "the first step".into()),
            Reader::Step(id) => (Some(id), format!("`{}`", self.graph.label(id))),
            Reader::Caller => (None, "the caller".into()),
        };
        let finding = Clobbered.at(node, [value].into_iter().chain(found.value()));
        Err(finding.saying(format!(
            "{who} needs {}, but {} has taken its bytes",
            self.name(value),
            self.describe(found)
        )))
    }

    fn describe(&self, writer: Writer) -> String {
        match writer {
            Writer::Value(value) => self.name(value),
            Writer::Workspace(id) => format!("the workspace of `{}`", self.graph.label(id)),
        }
    }

    /// Whether bytes last written by `found` hold `wanted`. Assembling leaves the parts as they were.
    fn stands_for(&self, found: Writer, wanted: ValueId) -> bool {
        let assembled_into = |&part: &ValueId| {
            let (whole, _) = self.places[self.places[part].home].whole?;
            let node = self.graph.node(self.graph.producer(whole)?);
            let mut parts = node.assembled().iter().filter_map(|&slot| node.operand(slot));
            parts
                .any(|operand| self.places[operand].writer == part)
                .then_some(whole)
        };
        found == Writer::Value(wanted)
            || std::iter::successors(Some(wanted), assembled_into).any(|whole| found == Writer::Value(whole))
    }

    fn run(&mut self) -> Result<()> {
        let graph = self.graph;
        let sources = [graph.inputs(), graph.weights(), graph.captures()].concat();
        for &value in &sources {
            self.write(value);
        }
        for &value in &sources {
            self.read(value, Reader::Start)?;
        }
        for (id, _) in graph.nodes() {
            self.step(id)?;
        }
        self.await_loads(|result| graph.is_output(result))?;
        let placed_weights = graph
            .weights()
            .iter()
            .filter(|&&weight| self.arena_space(weight).is_some());
        for &value in graph.outputs().iter().chain(placed_weights) {
            self.read(value, Reader::Caller)?;
        }
        self.update_state()
    }

    /// Copies each update into its state, unless it is there already. All that the caller gets must survive that.
    fn update_state(&mut self) -> Result<()> {
        let graph = self.graph;
        for (&output, &state) in graph.updates() {
            if self.address(output) != self.address(state) {
                self.memory.write(&self.address(state), Writer::Value(output));
            }
        }
        let is_kept = |&&input: &&ValueId| self.settings.keep_inputs && !graph.is_state(input);
        for &value in graph.outputs().iter().chain(graph.inputs().iter().filter(is_kept)) {
            self.read(value, Reader::Caller)?;
        }
        for (&output, &state) in graph.updates() {
            let holds_update =
                |(_, found)| found == Writer::Value(output) || found == Writer::Value(self.places[output].writer);
            let is_intact = self.memory.runs(&self.address(state)).all(holds_update);
            demand!(
                is_intact,
                Clobbered.at(None, [state]),
                "two states overlap, at {}",
                self.name(state)
            );
        }
        Ok(())
    }

    /// Writes come first, so that one which lands on an operand shows at the read. Overwrites alone come after.
    fn step(&mut self, id: NodeId) -> Result<()> {
        let graph = self.graph;
        let node = graph.node(id);
        self.await_loads(|result| node.reads().any(|(_, value)| value == result))?;
        let workspaces = self.workspaces(id)?;
        for workspace in &workspaces {
            self.memory.write(workspace, Writer::Workspace(id));
        }
        for part in node.assembled().iter().filter_map(|&slot| node.operand(slot)) {
            self.read(part, Reader::Step(id))?;
        }

        let writes = || {
            node.results()
                .filter(|&(index, _)| !matches!(node.share(index), Some(Share::View(_))))
        };
        let is_overwrite = |index| matches!(node.share(index), Some(Share::Overwrite(_)));
        let progress = self.progress(id);
        for (_, value) in writes().filter(|&(index, _)| !is_overwrite(index) && !progress.writes.contains_key(&index)) {
            self.write(value);
        }
        self.run_stages(id, &progress)?;
        self.read_operands(id, &progress)?;
        for (index, value) in writes().filter(|&(index, _)| is_overwrite(index)) {
            self.check_overwrite(id, index, value)?;
            self.write(value);
        }

        for (_, value) in writes() {
            self.read(value, Reader::Step(id))?;
        }
        let mut runs = workspaces.iter().flat_map(|workspace| self.memory.runs(workspace));
        let is_intact = runs.all(|(_, found)| found == Writer::Workspace(id));
        demand!(
            is_intact,
            Clobbered.at(id, []),
            "an output of `{}` overlaps its workspace",
            graph.label(id)
        );
        drop(runs);
        if let (true, Some(source), Some(result)) = (graph.site(id).is_move(), node.operand(0), node.output(0))
            && node.space.is_none()
            && graph.space_of(source) != Space::MAIN
            && !graph.is_state(source)
        {
            self.loads.push((id, source, result));
        }
        Ok(())
    }

    /// The bytes of a node's workspace in each arena.
    fn workspaces(&self, id: NodeId) -> Result<Vec<Bytes>> {
        let mut workspaces = Vec::new();
        for (space, analyses) in self.spaces.iter().zip(&self.analyses) {
            let Some(arena) = analyses.arena() else {
                continue;
            };
            let room = analyses.workspace_room(id);
            if room > 0 {
                workspaces.push(self.in_arena(
                    space,
                    Writer::Workspace(id),
                    arena.workspaces.get(&id).copied(),
                    room,
                )?);
            }
        }
        Ok(workspaces)
    }

    /// Completes the loads whose results are needed now. They may have been reading their sources all the while.
    fn await_loads(&mut self, is_needed: impl Fn(ValueId) -> bool) -> Result<()> {
        let due: Vec<_> = self.loads.extract_if(.., |(_, _, result)| is_needed(*result)).collect();
        for (id, source, _) in due {
            self.read(source, Reader::Step(id))?;
        }
        Ok(())
    }

    /// The node's progress through those of its values whose bytes can be told apart, if the target does that.
    fn progress(&self, id: NodeId) -> Progress {
        if !self.settings.target.frees_by_range() {
            return Progress::default();
        }
        let node = self.graph.node(id);
        let is_dense = |value: Option<ValueId>| value.is_some_and(|value| self.places[value].layout == Layout::Dense);
        let mut progress = self.graph.site(id).progress();
        progress.reads.retain(|&slot, _| is_dense(node.operand(slot)));
        progress
            .writes
            .retain(|&index, _| is_dense(node.output(index)) && node.share(index).is_none());
        progress
    }

    fn run_stages(&mut self, id: NodeId, progress: &Progress) -> Result<()> {
        let node = self.graph.node(id);
        let part = |whole: Bytes, stages: Option<&Vec<Range<u64>>>, stage: usize| {
            let bytes = stages?.get(stage)?;
            let [start, end] = [bytes.start, bytes.end].map(|byte| whole.end.min(whole.start + i128::from(byte)));
            Some(start..end)
        };
        for stage in 0..progress.stages() {
            for (index, value) in node.results() {
                if let Some(bytes) = part(self.address(value), progress.writes.get(&index), stage) {
                    self.memory.write(&bytes, Writer::Value(value));
                }
            }
            for (slot, value) in node.reads() {
                if let Some(bytes) = part(self.address(value), progress.reads.get(&slot), stage) {
                    self.read_part(value, &bytes, Reader::Step(id))?;
                }
            }
        }
        Ok(())
    }

    fn read_operands(&self, id: NodeId, progress: &Progress) -> Result<()> {
        let site = self.graph.site(id);
        for (slot, value) in site.node().reads() {
            if site.node().only_views(slot) && self.settings.target.frees_by_range() {
                for (_, view) in site.node().results() {
                    self.read(view, Reader::Step(id))?;
                }
            } else if !site.node().assembled().contains(&slot) && !progress.reads.contains_key(&slot) {
                self.read(value, Reader::Step(id))?;
            }
            let is_strided = matches!(self.places[value].layout, Layout::Strided(_)) || self.is_window(value);
            demand!(
                !is_strided || site.reads_strided_at(slot),
                IllegalSharing.at(id, [value]),
                "`{}` needs dense operands, but {} is a strided view",
                self.graph.label(id),
                self.name(value)
            );
        }
        Ok(())
    }

    fn check_overwrite(&self, id: NodeId, output: usize, value: ValueId) -> Result<()> {
        let site = self.graph.site(id);
        let node = site.node();
        let home = self.places[value].home;
        demand!(
            !self.is_read_only(home) || self.graph.is_state(home),
            IllegalSharing.at(id, [home, value]),
            "{} overwrites {}, which is read-only",
            self.name(value),
            self.name(home)
        );
        let taken = if let Some(Share::Overwrite(slot)) = node.share(output) {
            node.operand(slot)
        } else {
            None
        };
        let bytes = self.address(value);
        for (slot, operand) in node
            .reads()
            .filter(|&(_, operand)| overlap(&self.address(operand), &bytes))
        {
            demand!(
                Some(operand) == taken && site.may_overwrite(output, slot, &self.places[operand].layout),
                IllegalSharing.at(id, [operand, value]),
                "{} overwrites bytes that its node also reads as {}",
                self.name(value),
                self.name(operand)
            );
        }
        Ok(())
    }
}
