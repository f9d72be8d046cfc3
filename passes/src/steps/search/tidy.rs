//! Lowers the steps below the peak.
//!
//! Annealing cares only for the bytes above its limit, so it leaves steps wherever they last drifted, and most of a
//! plan ends up close to the peak. That is hard to place in an arena, and hard to read. So each step that adds to the
//! live bytes sinks to its first reader, and each that frees more than it writes rises to its last operand's last use.

use super::graph::Graph;
use super::timeline::Timeline;

/// The same runs in an order with no higher peak, and fewer bytes live on the whole.
pub(super) fn tidy(graph: &Graph, steps: &[usize]) -> Vec<usize> {
    let mut timeline = Timeline::new(graph, steps);
    let peak = timeline.profile.peak();
    for is_sinking in [false, true] {
        let mut steps: Vec<_> = timeline.profile.steps().collect();
        if is_sinking {
            steps.reverse();
        }
        for step in steps {
            let gains = |net: i64| if is_sinking { net >= 0 } else { net < 0 };
            if !timeline.is_movable(step) || !gains(timeline.profile.effect(step).net) {
                continue;
            }
            let target = if is_sinking { first_reader(&timeline, step) } else { after_operands(&timeline, step) };
            let Some(target) = target else { continue };
            let moved = timeline.insert(timeline.task(step), target);
            timeline.remove(step);
            timeline.settle();
            if gains(timeline.profile.effect(moved).net) && timeline.profile.peak() <= peak {
                timeline.commit();
            } else {
                timeline.roll_back();
            }
        }
    }
    timeline.plan()
}

fn first_reader(timeline: &Timeline, step: usize) -> Option<usize> {
    let outputs = timeline.graph.task(timeline.task(step)).writes.iter();
    let readers =
        outputs.filter_map(|&tensor| timeline.leading_read(tensor, &timeline.uses_around(tensor, step).1[1..]));
    readers.min_by_key(|&reader| timeline.place(reader))
}

/// The earliest step before which `step` has its operands, and still frees the same ones.
fn after_operands(timeline: &Timeline, step: usize) -> Option<usize> {
    let operands = timeline.graph.task(timeline.task(step)).reads.iter();
    let last_uses = operands.filter_map(|&tensor| timeline.uses_around(tensor, step).0.last().copied());
    let last = last_uses.max_by_key(|&other| timeline.place(other))?;
    timeline.profile.steps_from(last).nth(1).filter(|&next| next != step)
}
