//! The user's layers: how large each is, and which of them changed.

use std::collections::{BTreeMap, BTreeSet};

use lowtide_core::ir::{Graph, IdMap, ValueId};
use lowtide_core::units::format_bytes;
use serde::{Deserialize, Serialize};

use super::diff::difference;
use crate::words::counted;

/// The size of one layer. Unlike its share of the peak, it does not depend on any plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LayerSize {
    /// The weights and constants that it is the first to read.
    pub weight_bytes: u64,
    /// All the values that it computes.
    pub activation_bytes: u64,
}

/// By how many bytes a layer grew.
#[derive(Serialize)]
pub struct LayerChange {
    pub(crate) layer: String,
    pub(crate) weight_bytes: i64,
    pub(crate) activation_bytes: i64,
    /// Of what it holds at the peak.
    pub(crate) peak_bytes: i64,
}

/// The numbered block that a scope is in, as `layer1.0` for `layer1.0.conv3`; or else the scope itself.
pub fn block_of(scope: &str) -> &str {
    let mut block = scope;
    loop {
        let (around, last) = block.rsplit_once('.').unwrap_or(("", block));
        if last.parse::<u64>().is_ok() {
            return block;
        }
        if around.is_empty() {
            return scope;
        }
        block = around;
    }
}

impl LayerSize {
    /// A layer with this many bytes of weights and of activations.
    #[doc(hidden)]
    pub fn new(weight_bytes: u64, activation_bytes: u64) -> Self {
        Self {
            weight_bytes,
            activation_bytes,
        }
    }
}

/// The size of each [block](block_of), within subgraphs too.
pub(super) fn measure(graph: &Graph) -> BTreeMap<String, LayerSize> {
    let mut layers = BTreeMap::new();
    add_sizes(graph, None, graph.value_map(0), &mut layers);
    layers.retain(|_, size| *size != LayerSize::default());
    layers
}

/// `unread` has the bytes of the captures that are weights which no layer has read yet.
fn add_sizes(
    graph: &Graph,
    outer_scope: Option<&str>,
    mut unread: IdMap<ValueId, u64>,
    layers: &mut BTreeMap<String, LayerSize>,
) {
    for &weight in graph.weights() {
        unread[weight] = graph.bytes(weight);
    }
    for (id, node) in graph.nodes() {
        let scope = node.scope.as_deref().or(outer_scope);
        for body in node.bodies.values() {
            let mut captured = body.value_map(0);
            for (&inner, &outer) in body.captures().iter().zip(&node.captures) {
                captured[inner] = std::mem::take(&mut unread[outer]);
            }
            add_sizes(body, scope, captured, layers);
        }
        if graph.site(id).is_constant() {
            for (_, value) in node.results() {
                unread[value] = graph.bytes(value);
            }
        } else if let Some(scope) = scope {
            let size = layers.entry(block_of(scope).into()).or_default();
            for (_, value) in node.reads() {
                size.weight_bytes += std::mem::take(&mut unread[value]);
            }
            // The results of a node with subgraphs have been counted where those make them.
            if node.bodies.is_empty() {
                size.activation_bytes += node.results().map(|(_, value)| graph.bytes(value)).sum::<u64>();
            }
        }
    }
}

impl LayerChange {
    /// The layers whose size differs, most first. A side that names no layer cannot be compared.
    pub fn between(old: &BTreeMap<String, LayerSize>, new: &BTreeMap<String, LayerSize>) -> Vec<Self> {
        let mut changes = Vec::new();
        if old.is_empty() || new.is_empty() {
            return changes;
        }
        for layer in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let [old, new] = [old, new].map(|side| side.get(layer).copied().unwrap_or_default());
            if old != new {
                changes.push(Self {
                    layer: layer.clone(),
                    weight_bytes: difference(old.weight_bytes, new.weight_bytes),
                    activation_bytes: difference(old.activation_bytes, new.activation_bytes),
                    peak_bytes: 0,
                });
            }
        }
        changes.sort_by_key(|change| std::cmp::Reverse(change.magnitude()));
        changes
    }

    fn magnitude(&self) -> u64 {
        self.weight_bytes.unsigned_abs() + self.activation_bytes.unsigned_abs()
    }

    /// Which layer changed most in size, and how, if any did.
    pub fn summary(changes: &[Self]) -> Option<String> {
        let resized: Vec<_> = changes.iter().filter(|change| change.magnitude() > 0).collect();
        let (first, others) = resized.split_first()?;
        let mut amounts = Vec::new();
        let mut last_verb = "";
        for (change, what) in [(first.weight_bytes, "weights"), (first.activation_bytes, "activations")] {
            if change == 0 {
                continue;
            }
            let verb = if change > 0 { "grew by " } else { "shrank by " };
            let lead = if verb == last_verb { "" } else { verb };
            amounts.push(format!("{lead}{} of {what}", format_bytes(change.unsigned_abs())));
            last_verb = verb;
        }
        let mut text = format!("`{}` {}", first.layer, amounts.join(" and "));
        match others {
            [] => {}
            [only] => text += &format!(", and `{}` changed too", only.layer),
            _ => text += &format!(", and {} changed too", counted(others.len(), "other layer")),
        }
        Some(text)
    }
}
