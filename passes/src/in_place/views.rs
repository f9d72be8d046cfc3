//! The *safe* views, which are never worse than a copy in any order: those of a weight or a constant, and those that
//! are as large as the buffer that they keep alive.

use std::cell::LazyCell;

use lowtide_core::Settings;
use lowtide_core::analysis::{Analyses, Uses};
use lowtide_core::ir::{Graph, Layout, Origin, Share, ValueId};

/// The graph without its decisions on sharing, except that every safe view is made.
pub(super) fn with_safe_views(graph: &Graph, settings: &Settings) -> Graph {
    let uses = LazyCell::new(|| Analyses::new(graph, settings).get::<Uses>());
    let mut viewed = graph.clone();
    viewed.edit().clear_sharing();
    // For each view, the value that opens its buffer, and its layout.
    let mut views = graph.value_map(None::<(ValueId, Layout)>);
    for (id, node) in graph.nodes() {
        let site = graph.site(id);
        let mut shares = Vec::new();
        for (index, value) in node.results() {
            let declared = node.claims.views.get(&index).copied();
            if declared.is_none() && !site.may_view() {
                continue;
            }
            let Some(source) = node.operand(declared.unwrap_or(0)) else {
                continue;
            };
            let (opener, source_layout) = views[source].clone().unwrap_or((source, Layout::Dense));
            if declared.is_some() {
                views[value] = Some((opener, Layout::Unknown));
            } else if let Some((_, layout)) = site.view(index, &source_layout)
                && (is_apart(graph, opener) || graph.bytes(value) >= graph.bytes(opener))
                && can_be_view(graph, &uses, value, &layout, graph.is_state(opener))
            {
                views[value] = Some((opener, layout));
                shares.push((index, Share::View(0)));
            }
        }
        if !shares.is_empty() {
            viewed.edit().set_sharing(id, shares.into_iter().collect(), []);
        }
    }
    viewed
}

fn is_apart(graph: &Graph, value: ValueId) -> bool {
    graph
        .producer(value)
        .map_or(*graph.origin(value) != Origin::Input, |id| graph.site(id).is_constant())
}

/// Whether everyone who uses `value` can take it as a view with this layout.
pub(super) fn can_be_view(graph: &Graph, uses: &Uses, value: ValueId, layout: &Layout, is_of_state: bool) -> bool {
    let is_dense = *layout == Layout::Dense;
    if graph.pin_of(value).is_some() {
        return false;
    }
    if is_dense && !is_of_state {
        return !graph.updates().contains_key(&value);
    }
    // The caller wants its outputs dense, and state is overwritten before it sees them.
    if graph.is_output(value) {
        return false;
    }
    uses.readers(value).iter().all(|&reader| {
        let site = graph.site(reader);
        let node = site.node();
        // A node's claims were made for an operand of its own.
        let is_read_only = node.claims.views.is_empty() && node.claims.may_overwrite.is_empty();
        is_read_only
            && node
                .reads()
                .all(|(slot, read)| read != value || is_dense || site.reads_strided_at(slot))
    })
}
