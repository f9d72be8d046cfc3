//! Sizes a region's chunks at run time, so that a small input takes one trip and another shape stays as small.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lowtide_core::ir::Dim;

use super::region::Region;
use super::survey::Survey;

/// How many ways of growing the bytes of a unit have at most. Attention's scores and its rows are two.
const TERMS: usize = 2;

/// The units that take as many bytes at any sizes as `size` of them do at those to plan for, unless that is always `size`.
pub(super) fn run_time_size(survey: &Survey, region: &Region, size: u64) -> Option<Dim> {
    let graph = &survey.graph;
    // For each product of dynamic lengths, the most bytes that a value has for a unit of it.
    let mut growths = BTreeMap::<Dim, i64>::new();
    for step in region.steps() {
        let node = survey.node(step);
        // Those are numbers for one size of chunk.
        if node.claims.cost.is_some() || node.claims.workspace > 0 {
            return None;
        }
        let member = &region[step];
        let read = node
            .reads()
            .filter_map(|(slot, value)| Some((value, member.cut(slot)?)));
        let written = node
            .results()
            .filter_map(|(index, value)| Some((value, member.outputs[index].as_ref()?)));
        for (value, cut) in read.chain(written) {
            let ty = graph.type_of(value);
            let mut lengths = ty.shape.to_vec();
            lengths[cut.axis] = cut.pace.clone();
            let growth: Dim = lengths.iter().filter(|length| length.fixed().is_none()).product();
            let fixed = lengths.iter().filter_map(Dim::fixed);
            let bytes = fixed.fold(i64::from(ty.dtype.bits() / 8), i64::saturating_mul);
            let most = growths.entry(growth).or_default();
            *most = bytes.max(*most);
        }
    }
    let mut terms: Vec<_> = growths.into_iter().map(|(growth, bytes)| growth * bytes).collect();
    terms.sort_by_key(|term| Reverse(term.at(graph.sizes())));
    // One more keeps it from being 0.
    let unit_bytes = terms.iter().take(TERMS).sum::<Dim>() + 1;
    let bytes = unit_bytes.at(graph.sizes())?.checked_mul(size as i64)?;
    let size = (Dim::from(bytes) / &unit_bytes).maximum(&1.into());
    (size.fixed().is_none() && !size.is_unnamed()).then_some(size)
}
