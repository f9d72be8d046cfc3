//! A graph for Graphviz, in which values that share a buffer share a colour, and the nodes of a layer a frame.

use std::collections::BTreeMap;

use lowtide_core::analysis::{Aliasing, Analyses, Liveness, Timeline};
use lowtide_core::ir::{Graph, Id, NodeId, Share, ValueId};
use lowtide_core::units::format_bytes;

use crate::figures::layers::block_of;
use crate::words::{escape_xml, planned_type_text, printable, title_of};

const APART: &str = "0.000 0.00 0.93";
const PEAK: &str = "#d1242f";
const INK: &str = "#57606a";

/// One box for each step, input and weight, with a row for each value that it makes.
pub fn to_dot(analyses: &Analyses) -> String {
    let graph = analyses.graph();
    let timeline = analyses.get::<Timeline>();
    let drawing = Drawing {
        graph,
        aliasing: &analyses.get::<Aliasing>(),
        liveness: &analyses.get::<Liveness>(),
    };
    let mut lines = vec![
        format!(
            r#"graph [label=<{}: peak {}>, labelloc=t, fontname="Helvetica", ranksep=0.35]"#,
            text(title_of(graph.name())),
            format_bytes(timeline.peak())
        ),
        r#"node [shape=plain, fontname="Helvetica", fontsize=11]"#.into(),
        format!(r#"edge [color="{INK}", arrowsize=0.6]"#),
    ];
    for (kind, values) in [("input", graph.inputs()), ("weight", graph.weights())] {
        lines.extend(
            values
                .iter()
                .map(|&value| drawing.boxed(&drawing.source(value), kind, INK, [value])),
        );
    }
    let mut layers = BTreeMap::<_, Vec<_>>::new();
    for (step, (id, node)) in graph.nodes().enumerate() {
        let peak = (step == timeline.peak_step()).then_some(timeline.peak());
        let name = format!("n{step}");
        if let Some(scope) = &node.scope {
            layers.entry(block_of(scope)).or_default().push(name.clone());
        }
        let results = node.results().map(|(_, value)| value);
        lines.push(drawing.boxed(&name, &drawing.heading(id, peak), peak.map_or(INK, |_| PEAK), results));
        for (slot, value) in node.reads() {
            let style = if slot < node.inputs.len() {
                ""
            } else {
                " [style=dashed]"
            };
            let port = if graph
                .producer(value)
                .is_some_and(|id| graph.node(id).results().count() > 1)
            {
                format!(":v{}", value.index())
            } else {
                String::new()
            };
            lines.push(format!("{}{port} -> {name}{style}", drawing.source(value)));
        }
    }
    for (index, (layer, members)) in layers.into_iter().enumerate() {
        lines.push(format!(
            r#"subgraph cluster{index} {{ label=<{}>; labeljust=l; style=rounded; color="{INK}"; {} }}"#,
            text(layer),
            members.join("; ")
        ));
    }
    format!(
        "digraph {{\n{}}}\n",
        lines.iter().map(|line| format!("  {line};\n")).collect::<String>()
    )
}

/// Graphviz expands sequences such as `\N` even in labels that are markup.
fn text(text: &str) -> String {
    escape_xml(&printable(text)).replace('\\', r"\\")
}

fn small(markup: &str) -> String {
    format!(r#"<br/><font point-size="9">{markup}</font>"#)
}

struct Drawing<'a> {
    graph: &'a Graph,
    aliasing: &'a Aliasing,
    liveness: &'a Liveness,
}

impl Drawing<'_> {
    /// The box that a value comes from.
    fn source(&self, value: ValueId) -> String {
        match self.graph.producer(value) {
            Some(node) => format!("n{}", self.liveness.step(node)),
            None => format!("v{}", value.index()),
        }
    }

    fn boxed(&self, name: &str, heading: &str, ink: &str, values: impl IntoIterator<Item = ValueId>) -> String {
        let rows: String = values.into_iter().map(|value| self.row(value)).collect();
        let table = format!(r#"<table border="0" cellborder="1" cellspacing="0" cellpadding="4" color="{ink}">"#);
        format!(r#"{name} [label=<{table}<tr><td><font color="{ink}">{heading}</font></td></tr>{rows}</table>>]"#)
    }

    fn heading(&self, id: NodeId, peak: Option<u64>) -> String {
        let node = self.graph.node(id);
        let workspace = self.liveness.workspace(id);
        let mut notes = Vec::from_iter(node.label.clone());
        notes.extend(node.scope.iter().chain(&node.location).map(ToString::to_string));
        for (name, body) in &node.bodies {
            let ops: Vec<_> = body.nodes().map(|(_, node)| node.op.as_str()).collect();
            notes.push(format!(
                "{name}: {}",
                if ops.len() > 6 {
                    format!("{} nodes", ops.len())
                } else {
                    ops.join(", ")
                }
            ));
        }
        if node.recomputed {
            notes.push("recomputed".into());
        }
        if workspace > 0 {
            notes.push(format!("workspace {}", format_bytes(workspace)));
        }
        if let Some(bytes) = peak {
            notes.push(format!("the peak, {}", format_bytes(bytes)));
        }
        let notes: String = notes
            .iter()
            .filter(|note| !note.is_empty())
            .map(|note| small(&text(note)))
            .collect();
        format!("<b>{}</b>{notes}", text(&node.op))
    }

    fn row(&self, value: ValueId) -> String {
        let Self { graph, aliasing, .. } = self;
        let buffer = aliasing.buffer_of(value);
        // Steps of the golden ratio round the hues keep buffers that are close in time far apart in colour.
        let hue = aliasing.storage(value).buffer.index() % 1000 * 618 % 1000;
        let colour = if buffer.is_apart {
            APART.into()
        } else {
            format!("0.{hue:03} 0.30 0.98")
        };
        let storage = if buffer.opener == value {
            let offset = graph
                .arena_in(graph.space_of(value))
                .and_then(|arena| arena.offsets.get(&value));
            format_bytes(buffer.bytes) + &offset.map(|offset| format!(" at offset {offset}")).unwrap_or_default()
        } else {
            let share = graph.producer(value).map(|id| graph.node(id)).and_then(|node| {
                node.results()
                    .find(|&(_, result)| result == value)
                    .and_then(|(index, _)| node.share(index))
            });
            let how = if matches!(share, Some(Share::View(_))) {
                "a view in"
            } else {
                "written in"
            };
            format!("{how} {}", graph.name_of(buffer.opener))
        };
        format!(
            r#"<tr><td port="v{}" bgcolor="{colour}">{}{}{}{}</td></tr>"#,
            value.index(),
            text(graph.name_of(value)),
            if graph.is_output(value) { " <b>(output)</b>" } else { "" },
            small(&text(&planned_type_text(graph, value))),
            small(&text(&storage))
        )
    }
}
