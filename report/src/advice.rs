//! What would help, and what stands in the way. Each saving is measured by trying it on a copy of the graph.

use std::collections::BTreeMap;

use lowtide_core::analysis::{Analyses, Liveness, LowerBound, Timeline};
use lowtide_core::pass::{Decision, Figures, Manager, PassDef, Registry};
use lowtide_core::units::format_bytes;
use lowtide_core::{Effort, Settings};
use serde::{Deserialize, Serialize};

use super::MemoryAnalysis;

/// The trials take several times as long as the rest of a report, which is too long on a larger graph.
const MAX_NODES: usize = 50_000;

/// Below this peak, chunks seldom pay for the kernels that they start.
const WORTH_CHUNKING: u64 = 4 << 20;

/// Why [`savings`] tries no pass on a graph of this many nodes, if it does not.
pub(super) fn excuse(nodes: usize) -> Option<String> {
    (nodes > MAX_NODES).then(|| format!("with over {MAX_NODES} nodes, no pass was tried to see what would help"))
}

/// One way to lower the peak. Savings are each measured alone, and do not add up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Saving {
    /// The bytes by which the peak fell when it was tried, at low effort.
    pub bytes: u64,
    /// A sentence that says what to do and what that saves.
    pub advice: String,
}

pub(crate) fn savings(analyses: &Analyses) -> Vec<Saving> {
    let (graph, now) = (analyses.graph(), Figures::of(analyses));
    let mut settings = Settings::default();
    (settings.target, settings.effort) = (analyses.settings().target, Effort::Low);
    let mut savings = Vec::new();
    let mut add =
        |what: &str, then: Figures, how: &str| {
            let bytes = now.peak.saturating_sub(then.peak);
            let extra =
                now.cost.zip(then.cost).map(|(now, then)| 100.0 * (then / now - 1.0)).filter(|extra| *extra >= 0.05);
            let price = extra.map(|extra| format!(", for {extra:.1}% more cost")).unwrap_or_default();
            savings.extend((bytes > now.peak / 1000).then(|| Saving {
                bytes,
                advice: format!("{what} would save {}{price} ({how}).", format_bytes(bytes)),
            }));
        };
    if analyses.settings().keep_inputs {
        add("Reusing the inputs' bytes", Figures::of(&Analyses::new(graph, &settings)), "leave out --keep-inputs");
    }
    settings.keep_inputs = analyses.settings().keep_inputs;

    if excuse(graph.nodes().count()).is_none()
        && now.peak > analyses.get::<LowerBound>().bytes()
        && let Ok(registry) = Registry::linked()
    {
        let manager = Manager::new(&registry, &settings);
        let estimate = |passes: &str| manager.estimate(graph, &passes.parse().ok()?);
        let candidates = registry.advised_for(settings.target);
        // Every plan is measured with its sharing, and must save more than that does alone.
        let sharing = candidates.iter().find(|def| def.decision == Some(Decision::Sharing));
        let shared = sharing.and_then(|def| estimate(&def.name)).unwrap_or(now);
        if let Some(def) = sharing {
            add(&subject(def), shared, &format!("-p {}", def.name));
        }
        for def in candidates.iter().filter(|def| def.decision != Some(Decision::Sharing)) {
            let passes = sharing.map_or(def.name.clone(), |sharing| format!("{},{}", def.name, sharing.name));
            if let Some(figures) = estimate(&passes).filter(|figures| figures.peak < shared.peak) {
                add(&subject(def), figures, &format!("-p {passes}"));
            }
        }
    }
    savings.sort_by_key(|saving| std::cmp::Reverse(saving.bytes));
    savings
}

/// What a pass does, as the subject of a sentence.
fn subject(def: &PassDef) -> String {
    def.advice.as_deref().map_or_else(|| format!("The pass `{}`", def.name), String::from)
}

/// That chunking is worth a try, if the peak's node can be cut. Trying it would take longer than a report should.
pub(super) fn chunking(analyses: &Analyses) -> Option<String> {
    let (graph, timeline) = (analyses.graph(), analyses.get::<Timeline>());
    let id = *analyses.get::<Liveness>().order().get(timeline.peak_step())?;
    let whole: u64 = graph.inputs().iter().chain(graph.outputs()).map(|&value| graph.bytes(value)).sum();
    let site = graph.site(id);
    let can_be_cut =
        !site.axes().is_empty() && analyses.cost(id).is_some() && analyses.settings().target.honours(Decision::Tiling);
    (can_be_cut && timeline.peak() > (2 * whole).max(WORTH_CHUNKING)).then(|| {
        let op = &site.node().op;
        format!("Computing the {op} at the peak piece by piece may save much; it was not tried here (-p chunk).")
    })
}

/// Why the graph, which `analysis` describes, takes more than `budget`.
pub(super) fn obstacles(analyses: &Analyses, analysis: &MemoryAnalysis, budget: u64) -> Vec<String> {
    let (graph, bound, peak) = (analyses.graph(), analyses.get::<LowerBound>(), analyses.get::<Timeline>().peak());
    if let Some(arena) = analysis.arena_bytes.filter(|_| peak <= budget) {
        let waste = format_bytes(arena - peak);
        return vec![format!(
            "The live values fit, but alignment and fragmentation add {waste}; try --align or --effort high."
        )];
    }
    let mut obstacles = Vec::new();
    if bound.bytes() > budget {
        let who = bound.bottleneck().map_or("the inputs or outputs alone need".into(), |id| {
            format!("{} `{}` alone, with its operands and outputs, needs", graph.node(id).op, graph.label(id))
        });
        obstacles.push(format!("No plan of these nodes can fit: {who} {}.", format_bytes(bound.bytes())));
    }
    let mut held = BTreeMap::new();
    for value in &analysis.live_at_peak {
        let (bytes, _, count) = held.entry(value.holder).or_insert((0, &value.name, 0));
        (*bytes, *count) = (*bytes + value.bytes, *count + 1);
    }
    obstacles.extend(held.into_iter().map(|(holder, (bytes, largest, count))| {
        let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        format!("At the peak, {} is {} ({largest}{others}).", format_bytes(bytes), holder.describe())
    }));
    obstacles
}
