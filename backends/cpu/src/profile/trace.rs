//! Runs in the Trace Event format, which Perfetto opens.

use std::time::Duration;

use lowtide_core::ir::Graph;
use serde_json::json;

use super::Measurement;

/// These runs of a graph one after another: a slice for each run and each node, and a counter of the live bytes.
pub fn to_trace(graph: &Graph, runs: &[Measurement]) -> String {
    let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
    let mut events = vec![json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": graph.name()}})];
    let mut origin = Duration::ZERO;
    for (number, run) in runs.iter().enumerate() {
        let slice = |name: &str, category: &str, start, time, args| {
            let start = microseconds(origin + start);
            let time = microseconds(time);
            json!({"ph": "X", "name": name, "cat": category, "pid": 1, "tid": 1, "ts": start, "dur": time, "args": args})
        };
        let args = json!({"heap_peak_bytes": run.heap_peak_bytes});
        events.push(slice(
            &format!("run {}", number + 1),
            "run",
            Duration::ZERO,
            run.time,
            args,
        ));
        for ((id, node), step) in graph.nodes().zip(&run.steps) {
            let types: Vec<_> = node
                .results()
                .map(|(_, value)| graph.type_of(value).to_string())
                .collect();
            let args = json!({"op": node.op, "types": types, "allocated_bytes": step.allocated_bytes});
            events.push(slice(graph.label(id), &node.op, step.start, step.time, args));
            let start = microseconds(origin + step.start);
            events.push(json!({"ph": "C", "name": "live", "pid": 1, "ts": start, "args": {"bytes": step.live_bytes}}));
        }
        origin += run.time;
    }
    json!({"displayTimeUnit": "ms", "traceEvents": events}).to_string()
}
