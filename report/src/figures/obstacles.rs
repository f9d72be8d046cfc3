//! Why a graph takes no less memory than it does.

use std::collections::BTreeMap;

use lowtide_core::analysis::{Aliasing, Analyses, LowerBound, Timeline};
use lowtide_core::ir::{Graph, NodeId, Space, ValueId};
use lowtide_core::units::format_bytes;

use crate::words::{and_more, planned_type_text};
use crate::{Holder, MemoryAnalysis};

/// A last axis this long is taken for a vocabulary, since hidden states are narrower.
const LEAST_VOCABULARY: i64 = 8193;

/// What holds the peak of the graph that `analysis` describes, and what keeps it above a budget that it misses.
pub(super) fn at_peak(analyses: &Analyses, analysis: &MemoryAnalysis, missed: Option<u64>) -> Vec<String> {
    let peak = analysis.peak_memory_usage;
    let mut obstacles = Vec::new();
    if let Some(budget) = missed {
        if let Some(resident) = analysis.budgeted_resident() {
            let own = resident.saturating_sub(analysis.arena_bytes.unwrap_or(peak));
            obstacles.push(format!(
                "The runtime takes {} besides the planned values.",
                format_bytes(own)
            ));
        } else if peak <= budget {
            let waste = format_bytes(analysis.bytes() - peak);
            return vec![format!(
                "The live values fit, but alignment and fragmentation add {waste}; try --align or --effort high."
            )];
        }
        obstacles.extend(bound_above(analyses, budget));
    }
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for value in &analysis.live_at_peak {
        held.entry(value.holder).or_default().push(value);
    }
    for (holder, values) in held {
        let bytes: u64 = values.iter().map(|value| value.bytes).sum();
        let largest = values[0];
        let name = if holder == Holder::Output {
            &largest.name
        } else {
            largest.place()
        };
        if bytes > peak / 100 {
            obstacles.push(format!(
                "At the peak, {} is {} (`{name}`{}).",
                format_bytes(bytes),
                holder.describe(),
                and_more(values.len())
            ));
        }
    }
    obstacles
}

/// Only the inputs and outputs rule out every plan. The bound of a node holds only while it runs whole.
fn bound_above(analyses: &Analyses, budget: u64) -> Option<String> {
    let graph = analyses.graph();
    let bound = analyses.get::<LowerBound>();
    let needed = format_bytes(bound.bytes());
    let mut inputs = graph.inputs().to_vec();
    inputs.retain(|&input| graph.space_of(input) == Space::MAIN);
    let inputs = total_bytes(graph, &inputs);
    if inputs > budget {
        return Some(format!(
            "No plan can fit: the inputs alone take {}.",
            format_bytes(inputs)
        ));
    }
    // Where bytes are freed by range, the peak can be below it.
    if bound.bytes() <= budget || bound.bytes() > analyses.get::<Timeline>().peak() {
        return None;
    }
    Some(match bound.bottleneck() {
        None => format!("No plan can fit: the inputs and outputs alone need {needed}."),
        Some(id) => format!(
            "{} needs {needed} for its operands and results, for as long as they are whole.",
            node_words(graph, id)
        ),
    })
}

/// Such as ``The Conv in `layer1.0` (model.py:15)``.
fn node_words(graph: &Graph, id: NodeId) -> String {
    let node = graph.node(id);
    let subject = if graph.site(id).tiling().is_some() {
        "chunked region"
    } else {
        &node.op
    };
    let mut words = match &node.scope {
        Some(scope) => format!("The {subject} in `{scope}`"),
        None => format!("The {subject} `{}`", graph.label(id)),
    };
    if let Some(location) = &node.location {
        words += &format!(" ({location})");
    }
    words
}

/// The outputs, inputs and weights, where they are so much of the memory that the model is what must change.
pub(super) fn of_the_model(analyses: &Analyses, analysis: &MemoryAnalysis) -> Vec<String> {
    let graph = analyses.graph();
    let aliasing = analyses.get::<Aliasing>();
    let peak = analysis.peak_memory_usage;
    let mut outputs = graph.outputs().to_vec();
    outputs.retain(|&output| {
        let buffer = aliasing.buffer_of(output);
        !buffer.is_apart && buffer.bytes >= graph.bytes(output)
    });
    outputs.sort_by_key(|&output| (aliasing.storage(output).buffer, std::cmp::Reverse(graph.bytes(output))));
    outputs.dedup_by_key(|output| aliasing.storage(*output).buffer);

    let mut inputs = graph.inputs().to_vec();
    inputs.retain(|&input| !aliasing.buffer_of(input).is_apart);

    let mut sentences = Vec::new();
    let logits = outputs.iter().find_map(|&output| {
        let positions = positions_of_logits(graph, output)?;
        (graph.bytes(output) > peak / 4).then_some((output, positions))
    });
    if let Some((output, positions)) = logits {
        sentences.push(format!(
            "{} If these are logits for every position and you need only the last, as generation does, export the \
             model with that one alone: {}.",
            share_words(graph, "output", &[output], peak),
            format_bytes(graph.bytes(output) / positions)
        ));
    } else if total_bytes(graph, &outputs) > peak / 2 {
        sentences.push(share_words(graph, "output", &outputs, peak) + " Return less, or plan for a smaller size.");
    } else if total_bytes(graph, &inputs) > peak / 2 {
        sentences.push(share_words(graph, "input", &inputs, peak) + " Plan for a smaller size.");
    }
    // A runtime that has a budget on all it takes has its weights elsewhere.
    if analysis.weight_bytes > analysis.bytes() && !analysis.resident_is_budgeted {
        sentences.push(format!(
            "The weights take {}, more than all else. lowtide does not shrink them; quantizing does.",
            format_bytes(analysis.weight_bytes)
        ));
    }
    sentences
}

fn total_bytes(graph: &Graph, values: &[ValueId]) -> u64 {
    values.iter().map(|&value| graph.bytes(value)).sum()
}

fn share_words(graph: &Graph, kind: &str, values: &[ValueId], peak: u64) -> String {
    let share = format!(
        "{} of the {}",
        format_bytes(total_bytes(graph, values)),
        format_bytes(peak)
    );
    let largest = values.iter().rev().max_by_key(|&&value| graph.bytes(value));
    let name = largest.map_or("", |&value| graph.name_of(value));
    match values {
        &[only] => format!(
            "The {kind} `{name}`, {}, takes {share}.",
            planned_type_text(graph, only)
        ),
        _ => format!("The {kind}s `{name}`{} take {share}.", and_more(values.len())),
    }
}

/// The length of the sequence, if a value looks like a language model's scores for each of several positions.
fn positions_of_logits(graph: &Graph, value: ValueId) -> Option<u64> {
    let ty = graph.type_of(value);
    let [_, positions, vocabulary] = &ty.shape[..] else {
        return None;
    };
    let is_named = graph.name_of(value).to_lowercase().contains("logit");
    let is_wide = vocabulary.at(graph.sizes())? >= LEAST_VOCABULARY;
    let positions = positions.at(graph.sizes())?;
    (ty.dtype.is_float() && (is_named || is_wide) && positions > 1).then_some(positions as u64)
}
