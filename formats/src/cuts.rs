//! The axis and pace of each operand and result of a chunked node, for readers that do not parse dimensions.
//!
//! In a graph they follow from the body's types. So they are derived when a file is written, and checked and dropped
//! when one is read.

use lowtide_core::ir::{Attr, Attrs, Dim, Node, ValueId};
use lowtide_core::op::Site;
use lowtide_core::{Result, ensure};
use lowtide_ops::CHUNKED;

/// The attributes. Each has `[axis, pace]` for each input or output of the body, or `[]` for a total.
pub(crate) const ATTRS: [&str; 2] = ["operand_cuts", "result_cuts"];

type Cut = Option<(usize, Dim)>;

fn derived(site: &Site) -> Vec<(&'static str, Vec<Cut>)> {
    let Some((tiling, body)) = site.tiling().filter(|_| site.node().op == CHUNKED) else {
        return Vec::new();
    };
    let windows = tiling
        .kept
        .as_ref()
        .map_or(body.inputs().len(), |kept| kept.operand_leads.len());
    let cuts = |values: &[ValueId]| values.iter().map(|&value| tiling.cut(body.type_of(value))).collect();
    ATTRS
        .into_iter()
        .zip([
            cuts(&body.inputs()[..windows]),
            cuts(&body.outputs()[..tiling.parts.len()]),
        ])
        .collect()
}

/// A node's attributes, as a file has them.
pub(crate) fn written_attrs(site: &Site) -> Attrs {
    let spell = |cut: Cut| match cut {
        Some((axis, pace)) => {
            let pace = pace.fixed().map_or_else(|| pace.to_string().into(), Attr::from);
            Attr::List(vec![(axis as i64).into(), pace])
        }
        None => Attr::List(Vec::new()),
    };
    let mut attrs = site.node().attrs.clone();
    for (name, cuts) in derived(site) {
        attrs.insert(name.into(), Attr::List(cuts.into_iter().map(spell).collect()));
    }
    attrs
}

/// Takes the cuts that a file states out of a node's attributes.
pub(crate) fn take_stated(node: &mut Node) -> Attrs {
    if node.op != CHUNKED {
        return Attrs::new();
    }
    ATTRS.iter().filter_map(|&name| node.attrs.remove_entry(name)).collect()
}

/// Checks the cuts that a file states against the types of the node's body.
pub(crate) fn check_stated(site: &Site, stated: &Attrs) -> Result<()> {
    for (name, cuts) in derived(site) {
        let Some(attr) = stated.get(name) else { continue };
        let entries = attr.as_list().unwrap_or_default();
        ensure!(
            entries.len() == cuts.len(),
            "`{name}` has {} entries, but needs {}",
            entries.len(),
            cuts.len()
        );
        for (position, (entry, cut)) in (1..).zip(entries.iter().zip(&cuts)) {
            let wanted = cut
                .as_ref()
                .map_or(String::new(), |(axis, pace)| format!("{axis}, {pace}"));
            ensure!(
                states(site, entry, cut),
                "by the body's types, entry {position} of `{name}` must be [{wanted}]"
            );
        }
    }
    Ok(())
}

fn states(site: &Site, entry: &Attr, cut: &Cut) -> bool {
    match (entry.as_list(), cut) {
        (Some([]), None) => true,
        (Some([stated_axis, stated_pace]), Some((axis, pace))) => {
            let stated_pace = stated_pace
                .as_int()
                .map(Dim::from)
                .or_else(|| stated_pace.as_text()?.parse().ok());
            // Inference may give a pace another form than it was written in.
            let is_alike = |stated: Dim| stated.at(site.sizes()) == pace.at(site.sizes());
            stated_axis.as_int() == Some(*axis as i64) && stated_pace.is_some_and(is_alike)
        }
        _ => false,
    }
}
