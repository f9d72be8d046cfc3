//! The sharing that depends on the order: overwrites, views of a part, and results assembled in place.
//!
//! Each of them merges buffers into one group, which lives from its members' first step to their last.

use std::collections::BTreeMap;
use std::rc::Rc;

use lowtide_core::analysis::{Aliasing, Analyses, Liveness, Timeline, Uses};
use lowtide_core::ir::{BufferId, Graph, IdMap, Layout, NodeId, Share, ValueId};

use super::takeable;
use super::views::can_be_view;
use crate::levels::Levels;

/// What is decided for one node.
#[derive(Clone, Default)]
pub(super) struct Decision {
    pub shares: BTreeMap<usize, Share>,
    pub assembled: Vec<usize>,
}

/// The decisions for a graph that has its safe views, and the reason for each overwrite that was not made.
pub(super) fn decide(analyses: &Analyses, assembles: bool) -> (IdMap<NodeId, Decision>, Vec<(NodeId, String)>) {
    let mut merges = Merges::new(analyses);
    let order = analyses.graph().order();
    order.iter().for_each(|&id| merges.overwrite(id, true));
    for &id in &order {
        merges.overwrite(id, false);
        merges.view_parts(id);
        if assembles {
            merges.assemble(id);
        }
    }
    let refusals = order.into_iter().filter_map(|id| Some((id, merges.refusal(id)?))).collect();
    (merges.decisions, refusals)
}

#[derive(Clone, Copy, Default)]
struct Group {
    bytes: u64,
    first: usize,
    /// The last step that reads it. That is past the end if it is kept for the caller.
    last: usize,
    last_overwrite: Option<usize>,
    is_apart: bool,
    is_state: bool,
    /// Whether it holds an input, whose place is not ours to choose.
    is_fixed: bool,
}

struct Merges<'a> {
    graph: &'a Graph,
    aliasing: Rc<Aliasing>,
    liveness: Rc<Liveness>,
    uses: Rc<Uses>,
    levels: Levels,
    /// A union-find forest, whose roots stand for the groups.
    parents: IdMap<BufferId, Option<BufferId>>,
    groups: IdMap<BufferId, Group>,
    /// The layouts of the values that became views here.
    layouts: BTreeMap<ValueId, Layout>,
    decisions: IdMap<NodeId, Decision>,
}

impl<'a> Merges<'a> {
    fn new(analyses: &Analyses<'a>) -> Self {
        let (graph, aliasing, liveness, uses) =
            (analyses.graph(), analyses.get::<Aliasing>(), analyses.get::<Liveness>(), analyses.get::<Uses>());
        let mut groups = aliasing.buffers().with_all(Group::default());
        for (id, buffer) in aliasing.buffers().iter() {
            let producer = graph.producer(buffer.opener);
            let first = producer.map_or(0, |node| liveness.step(node));
            let (is_apart, is_state) = (buffer.is_apart, graph.is_state(buffer.opener));
            groups[id] = Group {
                bytes: buffer.bytes,
                first,
                last: first,
                last_overwrite: None,
                is_apart,
                is_state,
                is_fixed: producer.is_none(),
            };
        }
        for value in graph.values() {
            // The bytes of state outlast the graph, but its old contents need not.
            let last_read = || uses.readers(value).last().map_or(0, |&reader| liveness.step(reader));
            let last = if graph.is_state(value) { last_read() } else { liveness.last_use(value) };
            let group = &mut groups[aliasing.storage(value).buffer];
            group.last = group.last.max(last);
        }
        let mut decisions = graph.node_map(Decision::default());
        for (id, node) in graph.nodes() {
            let decided = node.results().filter(|(index, _)| !node.claims.views.contains_key(index));
            decisions[id].shares = decided.filter_map(|(index, _)| Some((index, node.share(index)?))).collect();
        }
        let (levels, parents) = (Levels::new(analyses.get::<Timeline>().live()), groups.with_all(None));
        Self { graph, aliasing, liveness, uses, levels, parents, groups, layouts: BTreeMap::new(), decisions }
    }

    fn root(&self, value: ValueId) -> BufferId {
        let buffer = self.aliasing.storage(value).buffer;
        std::iter::successors(Some(buffer), |&buffer| self.parents[buffer]).last().unwrap_or(buffer)
    }

    fn group(&self, value: ValueId) -> Group {
        self.groups[self.root(value)]
    }

    fn layout(&self, value: ValueId) -> &Layout {
        self.layouts.get(&value).unwrap_or(&self.aliasing.storage(value).layout)
    }

    /// The outputs of a node that still open buffers of their own.
    fn unshared(&self, id: NodeId) -> Vec<(usize, ValueId)> {
        let node = self.graph.node(id);
        let is_unshared = |&(index, value): &(usize, ValueId)| {
            node.share(index).is_none()
                && !self.decisions[id].shares.contains_key(&index)
                && !self.group(value).is_apart
        };
        node.results().filter(is_unshared).collect()
    }

    fn takeable(&self, id: NodeId, output: usize) -> Vec<(usize, ValueId)> {
        takeable(&self.graph.site(id), output, |value| (self.root(value), self.layout(value)))
    }

    /// Merges the groups of `others` into that of `host`, which keeps its size, if the timeline gains by it.
    fn merge(&mut self, host: ValueId, others: &[ValueId]) -> bool {
        let roots: Vec<_> = [host].iter().chain(others).map(|&value| self.root(value)).collect();
        let members: Vec<_> = roots.iter().map(|&root| self.groups[root]).collect();
        let merged = members.iter().fold(members[0], |a, b| Group {
            first: a.first.min(b.first),
            last: a.last.max(b.last),
            last_overwrite: a.last_overwrite.max(b.last_overwrite),
            ..a
        });
        let end = self.liveness.step_count();
        let steps = |group: &Group| group.first..if group.is_state { end } else { end.min(group.last + 1) };
        let mut add = |group: &Group, sign: i64| {
            self.levels.add(steps(group), if group.is_apart { 0 } else { sign * group.bytes as i64 });
        };
        members.iter().for_each(|member| add(member, -1));
        add(&merged, 1);
        let is_harmless =
            steps(&merged) == steps(&members[0]) || members.iter().all(|member| member.bytes == merged.bytes);
        if !is_harmless {
            let changed = members[1..].iter().map(steps).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            let changed = changed.unwrap_or_default();
            let after = self.levels.highest(changed.clone());
            let mut swap = |sign: i64| {
                self.levels.add(steps(&merged), -sign * merged.bytes as i64);
                members.iter().for_each(|member| self.levels.add(steps(member), sign * member.bytes as i64));
                self.levels.highest(changed.clone())
            };
            if swap(1) <= after {
                return false;
            }
            swap(-1);
        }
        // The oldest buffer stays the root, which keeps the paths to it short.
        let root = roots.iter().copied().min().unwrap_or(roots[0]);
        roots.into_iter().filter(|&other| other != root).for_each(|other| self.parents[other] = Some(root));
        self.groups[root] = merged;
        true
    }

    /// Lets outputs take the buffers of dying operands: of their own size, or else larger ones.
    fn overwrite(&mut self, id: NodeId, is_exact: bool) {
        let (graph, step) = (self.graph, self.liveness.step(id));
        for (index, value) in self.unshared(id) {
            let state = graph.updates().get(&value).copied().filter(|_| is_exact);
            let fits = |&(_, operand): &(usize, ValueId)| {
                let group = self.group(operand);
                let is_dying = group.last == step && group.last_overwrite < Some(step);
                // A smaller result within a view of unknown layout has an unknown layout too, which only claims accept.
                let is_readable = || {
                    *self.layout(operand) == Layout::Dense
                        || self.uses.readers(value).iter().all(|&reader| graph.node(reader).def().is_none())
                };
                let (needed, operand_bytes) = (self.group(value).bytes, graph.bytes(operand));
                let is_right_size =
                    if is_exact { group.bytes == needed } else { group.bytes > needed && is_readable() };
                is_dying && is_right_size && (operand_bytes >= needed || *self.layout(operand) == Layout::Unknown)
            };
            let operands: Vec<_> = self.takeable(id, index).into_iter().filter(fits).collect();
            let over = |&(slot, operand): &(usize, ValueId)| (Share::Overwrite(slot), operand);
            let into_state = state.and_then(|state| {
                let is_read = graph.node(id).reads().any(|(_, operand)| self.root(operand) == self.root(state));
                let direct = (!is_read && self.group(state).last <= step).then_some((Share::State, state));
                direct.or(operands.iter().find(|&&(_, operand)| self.root(operand) == self.root(state)).map(over))
            });
            let is_plain =
                |&&(_, operand): &&(usize, ValueId)| !self.group(operand).is_apart && !self.group(operand).is_state;
            let Some((share, host)) = into_state.or(operands.iter().find(is_plain).map(over)) else { continue };
            if self.merge(host, &[value]) {
                let root = self.root(host);
                self.groups[root].last_overwrite = self.groups[root].last_overwrite.max(Some(step));
                self.decisions[id].shares.insert(index, share);
            }
        }
    }

    /// Makes outputs views of a larger operand. They go together, since the operand lives while any of them does.
    fn view_parts(&mut self, id: NodeId) {
        let (graph, site) = (self.graph, self.graph.site(id));
        let Some(source) = site.node().operand(0).filter(|_| site.may_view()) else { return };
        let host = self.group(source);
        if host.last_overwrite >= Some(self.liveness.step(id)) {
            return;
        }
        let as_view = |(index, value): (usize, ValueId)| {
            let (_, layout) = site.view(index, self.layout(source))?;
            // The views already made of this value took it to be dense, and not to be state.
            let is_viewed = self.uses.readers(value).iter().any(|&reader| !self.decisions[reader].shares.is_empty());
            let is_sound = self.group(value).last_overwrite.is_none()
                && (!is_viewed || (layout == Layout::Dense && !host.is_state))
                && can_be_view(graph, &self.uses, value, &layout, host.is_state);
            is_sound.then_some((index, value, layout))
        };
        let views: Vec<_> = self.unshared(id).into_iter().filter_map(as_view).collect();
        if !views.is_empty() && self.merge(source, &views.iter().map(|view| view.1).collect::<Vec<_>>()) {
            for (index, value, layout) in views {
                self.decisions[id].shares.insert(index, Share::View(0));
                self.layouts.insert(value, layout);
            }
        }
    }

    /// Has the parts of a concatenation written straight into their places.
    fn assemble(&mut self, id: NodeId) {
        let (graph, step) = (self.graph, self.liveness.step(id));
        let (Some(&(0, whole)), Some(_)) = (self.unshared(id).first(), graph.site(id).parts()) else { return };
        let mut parts = BTreeMap::new();
        let mut seen = std::collections::BTreeSet::new();
        for (slot, part) in graph.node(id).reads().filter(|&(_, part)| seen.insert(part)) {
            let group = self.group(part);
            let fills_group =
                *self.layout(part) == Layout::Dense && group.bytes == graph.bytes(part) && group.bytes > 0;
            let stays_intact =
                group.last_overwrite < Some(step) && (group.last <= step || self.group(whole).last_overwrite.is_none());
            // A part as large as the whole could later be taken for it.
            let is_proper = group.bytes < graph.bytes(whole);
            if fills_group && stays_intact && is_proper && !group.is_fixed && !group.is_apart {
                parts.entry(self.root(part)).or_insert((slot, part));
            }
        }
        let (mut slots, values): (Vec<_>, Vec<_>) = parts.into_values().unzip();
        if !values.is_empty() && self.merge(whole, &values) {
            slots.sort_unstable();
            self.decisions[id].assembled = slots;
        }
    }

    /// Why the first output overwrites nothing, if its op would have let it.
    fn refusal(&self, id: NodeId) -> Option<String> {
        let (graph, site, step) = (self.graph, self.graph.site(id), self.liveness.step(id));
        self.unshared(id).first().filter(|(index, _)| *index == 0)?;
        let is_counted = |value| !self.aliasing.buffer_of(value).is_apart;
        let (_, operand) = site
            .node()
            .reads()
            .find(|&(slot, value)| site.may_overwrite(0, slot, &Layout::Dense) && is_counted(value))?;
        let (name, buffer) = (graph.name_of(operand), self.liveness.buffer(self.aliasing.storage(operand).buffer)?);
        Some(match () {
            () if buffer.is_kept => format!("`{name}` must outlast the graph"),
            () if buffer.last > step => {
                format!("`{name}` is still needed by `{}`", graph.label(self.liveness.order()[buffer.last]))
            }
            () if self.takeable(id, 0).is_empty() => {
                format!("`{name}` is read in another layout than it would be written")
            }
            () => format!("`{name}` lies in a buffer of another size, or one that is needed longer"),
        })
    }
}
