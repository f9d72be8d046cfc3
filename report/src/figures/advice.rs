//! What would help. Each saving is measured by trying it on a copy of the graph.

use lowtide_core::analysis::{Analyses, Liveness, LowerBound, Timeline};
use lowtide_core::ir::Graph;
use lowtide_core::pass::{Decision, Figures, Manager, PassDef, Registry};
use lowtide_core::units::format_bytes;
use lowtide_core::{Effort, Settings};
use serde::{Deserialize, Serialize};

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

/// Something that the user could do, and the figures that it gave.
struct Trial {
    /// As the subject of a sentence.
    what: String,
    /// The flags that do it.
    how: String,
    figures: Figures,
}

/// What would lower the peak, most first. Without a registry, no pass is tried.
///
/// `flags` go before those of each piece of advice.
pub(super) fn savings(analyses: &Analyses, registry: Option<&Registry>, flags: &str) -> Vec<Saving> {
    let graph = analyses.graph();
    let registry = registry.filter(|_| graph.node_count() <= MAX_NODES);
    if registry.is_none() && !analyses.settings().keep_inputs {
        return Vec::new();
    }
    let now = Figures::of(analyses);
    let mut settings = Settings::default();
    settings.target = analyses.settings().target;
    settings.effort = Effort::Low;

    let mut trials = Vec::new();
    if analyses.settings().keep_inputs {
        let figures = Figures::of(&Analyses::new(graph, &settings));
        trials.push(Trial {
            what: "Reusing the inputs' bytes".into(),
            how: "leave out --keep-inputs".into(),
            figures,
        });
        settings.keep_inputs = true;
    }
    if let Some(registry) = registry
        && now.peak > analyses.get::<LowerBound>().bytes()
    {
        trials.extend(try_passes(graph, now, registry, &settings));
    }
    let mut savings: Vec<_> = trials
        .into_iter()
        .filter_map(|trial| trial.saving(now, flags))
        .collect();
    savings.sort_by_key(|saving| std::cmp::Reverse(saving.bytes));
    savings
}

/// Every pass is measured with the sharing that would follow it, and must save more than that does alone.
fn try_passes(graph: &Graph, now: Figures, registry: &Registry, settings: &Settings) -> Vec<Trial> {
    let manager = Manager::new(registry, settings);
    let attempt = |def: &PassDef, pipeline: &str| {
        let figures = manager.estimate(graph, &pipeline.parse().ok()?)?;
        Some(Trial {
            what: subject(def),
            how: format!("-p {pipeline}"),
            figures,
        })
    };
    let (sharers, others): (Vec<_>, Vec<_>) = registry
        .advised_for(settings.target)
        .into_iter()
        .partition(|def| def.decision == Some(Decision::Sharing));
    let sharer = sharers.first();

    let mut trials = Vec::new();
    let mut peak_to_beat = now.peak;
    if let Some(trial) = sharer.and_then(|def| attempt(def, &def.name)) {
        peak_to_beat = trial.figures.peak;
        trials.push(trial);
    }
    for def in others {
        let pipeline = match sharer {
            Some(sharer) => format!("{},{}", def.name, sharer.name),
            None => def.name.clone(),
        };
        if let Some(trial) = attempt(def, &pipeline)
            && trial.figures.peak < peak_to_beat
        {
            trials.push(trial);
        }
    }
    trials
}

impl Trial {
    /// Nothing, if it saves too little to mention.
    fn saving(self, now: Figures, flags: &str) -> Option<Saving> {
        let bytes = now.peak.saturating_sub(self.figures.peak);
        if bytes <= now.peak / 1000 {
            return None;
        }
        let mut advice = format!("{} would save {}", self.what, format_bytes(bytes));
        if let (Some(cost_now), Some(cost_then)) = (now.cost, self.figures.cost) {
            let extra = 100.0 * (cost_then / cost_now - 1.0);
            if extra >= 0.05 {
                advice += &format!(", for {extra:.1}% more cost");
            }
        }
        Some(Saving {
            bytes,
            advice: format!("{advice} ({flags}{}).", self.how),
        })
    }
}

/// What a pass does, as the subject of a sentence.
fn subject(def: &PassDef) -> String {
    def.advice
        .as_deref()
        .map_or_else(|| format!("The pass `{}`", def.name), String::from)
}

/// That chunking is worth a try, if the peak's node can be cut. Trying it would take longer than a report should.
pub(super) fn chunking(analyses: &Analyses, flags: &str) -> Option<String> {
    let graph = analyses.graph();
    let timeline = analyses.get::<Timeline>();
    let id = *analyses.get::<Liveness>().order().get(timeline.peak_step())?;
    let whole: u64 = graph
        .inputs()
        .iter()
        .chain(graph.outputs())
        .map(|&value| graph.bytes(value))
        .sum();
    let site = graph.site(id);
    let can_be_cut =
        !site.axes().is_empty() && analyses.cost(id).is_some() && analyses.settings().target.honours(Decision::Tiling);
    (can_be_cut && timeline.peak() > (2 * whole).max(WORTH_CHUNKING)).then(|| {
        let op = &site.node().op;
        format!("Computing the {op} at the peak piece by piece may save much; it was not tried here ({flags}-p chunk).")
    })
}
