//! Describes a graph as a document.

use std::borrow::Cow;

use lowtide_core::ir::{Graph, IdMap, Node, NodeId, Origin, Share, Sizes, Space, ValueId};
use rustc_hash::FxHashSet;

use super::attr::AttrValue;
use super::cuts::written_attrs;
use super::document::{ArenaEntry, Document, InputEntry, Map, NodeEntry, TypeText, WeightEntry};
use super::text::VERSION;

/// The document that describes a graph. It shares the weights' bytes.
pub fn dump(graph: &Graph) -> Document {
    let sizes = &graph.given_sizes();
    Document {
        version: Some(VERSION),
        opset: Some(graph.opset()).filter(|&opset| opset != Graph::DEFAULT_OPSET),
        dims: Map(sizes.clone()),
        spaces: Some(
            graph
                .spaces()
                .iter()
                .map(|space| (&*space.name, space.into()))
                .collect(),
        )
        .filter(|_| !graph.spaces().is_empty()),
        ..Scope::new(graph, None, &[], sizes).document()
    }
}

/// A graph with the names that its values are written under.
struct Scope<'a> {
    graph: &'a Graph,
    outer: Option<&'a Scope<'a>>,
    /// The names that differ from the graph's own: captures go by their outer names, and nothing hides an outer name.
    renamed: IdMap<ValueId, Option<String>>,
    new_names: FxHashSet<String>,
    /// The sizes that are written. The others are derived again by whoever reads the file.
    sizes: &'a Sizes,
}

impl<'a> Scope<'a> {
    fn new(graph: &'a Graph, outer: Option<&'a Self>, captures: &[ValueId], sizes: &'a Sizes) -> Self {
        let mut this = Self {
            graph,
            outer,
            renamed: graph.value_map(None),
            new_names: FxHashSet::default(),
            sizes,
        };
        let Some(outer) = outer else { return this };
        for (&inner, &captured) in graph.captures().iter().zip(captures) {
            this.renamed[inner] = Some(outer.name(captured));
        }
        for value in graph.values().filter(|&value| *graph.origin(value) != Origin::Capture) {
            let mut name = Cow::from(graph.name_of(value));
            if outer.is_taken(&name) {
                while this.is_taken(&name) {
                    name.to_mut().push('\'');
                }
                this.new_names.insert(name.to_string());
                this.renamed[value] = Some(name.into());
            }
        }
        this
    }

    fn is_taken(&self, name: &str) -> bool {
        self.graph.find(name).is_some()
            || self.new_names.contains(name)
            || self.outer.is_some_and(|outer| outer.is_taken(name))
    }

    fn name(&self, value: ValueId) -> String {
        self.renamed[value]
            .clone()
            .unwrap_or_else(|| self.graph.name_of(value).into())
    }

    fn optional_name(&self, value: Option<ValueId>) -> String {
        value.map(|value| self.name(value)).unwrap_or_default()
    }

    fn type_text(&self, value: Option<ValueId>) -> TypeText {
        TypeText(value.map(|value| self.graph.type_of(value).clone()))
    }

    fn document(&self) -> Document {
        let graph = self.graph;
        let input = |&value: &ValueId| InputEntry {
            name: self.name(value),
            ty: self.type_text(Some(value)),
            space: graph.stated_space(value).map(String::from),
        };
        Document {
            name: graph.name().into(),
            metadata: Map(graph.metadata().clone()),
            inputs: graph.inputs().iter().map(input).collect(),
            weights: graph.weights().iter().map(|&weight| self.weight(weight)).collect(),
            nodes: graph.nodes().map(|(id, node)| self.node(id, node)).collect(),
            outputs: graph.outputs().iter().map(|&output| self.name(output)).collect(),
            updates: graph
                .updates()
                .iter()
                .map(|(&output, &state)| (self.name(output), self.name(state)))
                .collect(),
            value_metadata: self.value_metadata(),
            arena: self.arena(Space::MAIN),
            arenas: (graph.arena_spaces()[1..].iter())
                .filter_map(|space| Some((&**space, self.arena(space)?)))
                .collect(),
            pins: graph
                .pins()
                .map(|(value, pin)| (self.name(value), pin.into()))
                .collect(),
            slices: graph.slices().iter().map(|&output| self.name(output)).collect(),
            ..Document::default()
        }
    }

    fn value_metadata(&self) -> Map<Map<String>> {
        let mut all = Map::default();
        for value in self.graph.values() {
            let metadata = self.graph.metadata_of(value);
            if !metadata.is_empty() && *self.graph.origin(value) != Origin::Capture {
                all.0.insert(self.name(value), Map(metadata.clone()));
            }
        }
        all
    }

    fn weight(&self, value: ValueId) -> WeightEntry {
        let weight = if let Origin::Weight(weight) = self.graph.origin(value) {
            weight
        } else {
            &Default::default()
        };
        let file = weight.file.as_ref();
        WeightEntry {
            name: self.name(value),
            ty: self.type_text(Some(value)),
            space: self.graph.stated_space(value).map(String::from),
            overridable: weight.overridable,
            data: weight
                .data
                .clone()
                .filter(|_| file.is_none())
                .map(|tensor| AttrValue(tensor.into())),
            file: file.map(|file| file.path.clone()),
            offset: file.map_or(0, |file| file.offset),
            mapped: file.and_then(|file| file.found_at.clone()).zip(weight.data.clone()),
        }
    }

    fn node(&self, id: NodeId, node: &Node) -> NodeEntry {
        let operand = |slot: usize| self.optional_name(node.operand(slot));
        let mut views: Map<String> = Map::default();
        let mut overwrites: Map<String> = Map::default();
        for (index, value) in node.results() {
            match node.share(index) {
                Some(Share::View(slot)) => views.0.insert(self.name(value), operand(slot)),
                Some(Share::Overwrite(slot)) => overwrites.0.insert(self.name(value), operand(slot)),
                Some(_) => overwrites
                    .0
                    .insert(self.name(value), self.name(self.graph.updates()[&value])),
                None => None,
            };
        }
        // A group captures nothing, so its members can keep the names that they had outside.
        let outer = Some(self).filter(|_| self.graph.site(id).group().is_none() || !node.captures.is_empty());
        NodeEntry {
            op: node.op.clone(),
            name: node.label.clone(),
            inputs: node.inputs.iter().map(|&input| self.optional_name(input)).collect(),
            outputs: node
                .outputs()
                .iter()
                .map(|&output| self.optional_name(output))
                .collect(),
            types: Some(node.outputs().iter().map(|&output| self.type_text(output)).collect()),
            attrs: written_attrs(&self.graph.site(id))
                .into_iter()
                .map(|(name, attr)| (name, AttrValue(attr)))
                .collect(),
            pure: node.claims.pure,
            cost: node.claims.cost,
            workspace: Some(node.claims.workspace).filter(|&bytes| bytes > 0),
            views: Some(views).filter(|views| !views.is_empty()),
            may_overwrite: Some(self.overwritable(node)).filter(|names| !names.is_empty()),
            axes: node.claims.axes.clone(),
            overwrites,
            assembles: node.assembled().iter().map(|&slot| operand(slot)).collect(),
            space: node.space.as_deref().map(String::from),
            recomputed: node.recomputed,
            scope: node.scope.as_deref().map(String::from),
            location: node.location.as_deref().map(String::from),
            metadata: Map(node.metadata.clone()),
            bodies: node
                .bodies
                .iter()
                .map(|(name, body)| (name, Scope::new(body, outer, &node.captures, self.sizes).document()))
                .collect(),
        }
    }

    /// A name in `may_overwrite` vouches for every slot that holds it, so one that is also in another is left out.
    fn overwritable(&self, node: &Node) -> Vec<String> {
        let (listed, unlisted): (Vec<_>, Vec<_>) = node
            .reads()
            .partition(|(slot, _)| node.claims.may_overwrite.contains(slot));
        let mut excluded: FxHashSet<_> = unlisted.into_iter().map(|(_, value)| value).collect();
        let mut names = Vec::new();
        for (_, value) in listed {
            if !excluded.contains(&value) {
                excluded.insert(value);
                names.push(self.name(value));
            }
        }
        names
    }

    fn arena(&self, space: &str) -> Option<ArenaEntry> {
        let arena = self.graph.arena_in(space)?;
        let first_output =
            |id: NodeId| self.optional_name(self.graph.node(id).results().next().map(|(_, value)| value));
        Some(ArenaEntry {
            bytes: arena.bytes,
            alignment: Some(arena.alignment),
            dims: Some(Map(self.sizes.clone())).filter(|dims| !dims.is_empty()),
            offsets: arena
                .offsets
                .iter()
                .map(|(&value, &offset)| (self.name(value), offset))
                .collect(),
            workspaces: arena
                .workspaces
                .iter()
                .map(|(&id, &offset)| (first_output(id), offset))
                .collect(),
        })
    }
}
