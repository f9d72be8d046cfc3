//! Measured times as the costs that passes plan with.

use lowtide_core::ir::{Graph, NodeId};
use lowtide_core::{Result, ensure};
use rustc_hash::FxHashMap;

use super::{ExecutionProfile, GraphIdentity};

impl ExecutionProfile {
    /// Replaces the costs of the graph's nodes with their measured times, and says for how many it did.
    ///
    /// The times are scaled so that their sum is that of the costs they replace. So they stay comparable with the
    /// estimates for nodes that were not measured, or that passes add. A profile of another graph is refused.
    pub fn apply_costs(&self, graph: &mut Graph) -> Result<usize> {
        if let Some(identity) = &self.graph {
            identity.require(&GraphIdentity::of(graph))?;
        }
        let order = graph.order();
        let named = self
            .node_stats
            .keys()
            .next_back()
            .map_or(0, |last| last.saturating_add(1));
        ensure!(
            named <= order.len(),
            "the profile belongs to another graph: it has {named} nodes, not {}",
            order.len()
        );

        // Nodes that do the same work get the same cost, which evens out noise and leaves duplicates alike.
        let mut kinds = FxHashMap::<_, usize>::default();
        let mut groups = Vec::<Vec<(NodeId, f64)>>::new();
        for (&position, stats) in self.node_stats.iter().filter(|(_, stats)| stats.execution_count > 0) {
            let id = order[position];
            let site = graph.site(order[position]);
            // What these cost depends on the sharing that passes have yet to decide.
            if site.is_constant() || site.may_view() || site.parts().is_some() {
                continue;
            }
            let node = site.node();
            let types: Vec<_> = node
                .reads()
                .chain(node.results())
                .map(|(_, value)| graph.type_of(value))
                .collect();
            let is_unique = !node.bodies.is_empty() || node.def().is_none();
            let group = *kinds
                .entry((&node.op, &node.attrs, types, is_unique.then_some(id)))
                .or_insert(groups.len());
            groups.resize(groups.len().max(group + 1), Vec::new());
            groups[group].push((id, stats.avg_time().as_nanos() as f64));
        }
        let known = groups
            .iter()
            .flatten()
            .filter_map(|&(id, time)| Some((graph.site(id).cost()?, time)));
        let (cost, time) = known.fold((0.0, 0.0), |sums, (cost, time)| (sums.0 + cost, sums.1 + time));
        let scale = if cost > 0.0 && time > 0.0 { cost / time } else { 1.0 };
        for group in &groups {
            let mean = group.iter().map(|(_, time)| time).sum::<f64>() / group.len() as f64;
            for &(id, _) in group {
                graph.edit().set_cost(id, mean * scale);
            }
        }
        Ok(groups.iter().map(Vec::len).sum())
    }
}
