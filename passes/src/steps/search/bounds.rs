//! Lower bounds on the peak, which tell a search when to stop.

use super::graph::Graph;

/// The bytes that `task` itself needs, if it works in place wherever it may.
fn footprint(graph: &Graph, task: usize) -> u64 {
    let (problem, task) = (graph.problem, graph.task(task));
    let shared = task.shared_bytes(&problem.tensors, |_| true);
    problem.bytes_of(&task.reads) + problem.bytes_of(&task.writes) + task.workspace - shared
}

/// Holds for every plan, even with repeats: each step needs its own tensors.
pub(super) fn step_bound(graph: &Graph) -> u64 {
    let inputs = footprint(graph, graph.start()) + graph.unread_bytes;
    (0..=graph.end()).map(|task| footprint(graph, task)).fold(inputs, u64::max)
}

/// Holds for every plan without repeats: what an ancestor of `task` writes and a descendant reads is live at it.
pub(super) fn order_bound(graph: &Graph, task: usize) -> u64 {
    let mut is_ancestor = vec![false; graph.len() + 1];
    let mut is_descendant = vec![false; graph.len()];
    (is_ancestor[graph.start()], is_ancestor[task], is_descendant[task]) = (true, true, true);
    for earlier in (0..=task).rev() {
        if is_ancestor[earlier] {
            graph.predecessors(earlier).for_each(|writer| is_ancestor[writer] = true);
        }
    }
    for later in task + 1..graph.len() {
        is_descendant[later] = graph.predecessors(later).any(|writer| is_descendant[writer]);
    }
    let (problem, own) = (graph.problem, graph.task(task));
    let outlives = |tensor: usize| {
        problem.tensors[tensor].kept || graph.readers[tensor].iter().any(|&other| other != task && is_descendant[other])
    };
    let mut is_live: Vec<bool> =
        (0..problem.tensors.len()).map(|tensor| is_ancestor[graph.writer[tensor]] && outlives(tensor)).collect();
    let shared = own.shared_bytes(&problem.tensors, |read| !is_live[read]);
    own.reads.iter().chain(&own.writes).for_each(|&tensor| is_live[tensor] = true);
    let live = problem.tensors.iter().zip(is_live).filter(|(_, is_live)| *is_live);
    live.map(|(tensor, _)| tensor.bytes).sum::<u64>() + own.workspace - shared
}
