//! Packs buffers whose bytes live for different times, and so are staircases rather than rectangles.
//!
//! Two of them rule out some differences between their offsets. Given an order, each takes the lowest offset that those
//! before it leave. The search starts from the order of a packing of their rectangles, which makes it no worse than
//! that, and moves the buffers around one that lies too high.

use std::ops::Range;

use lowtide_core::Work;
use lowtide_core::analysis::Span;
use oorandom::Rand32;

/// The work of looking at one range of differences.
const WORK_PER_RANGE: u64 = 12;
/// After this many moves without a gain, the search takes one that is a loss.
const PATIENCE: u32 = 200;

pub(super) struct Stairs {
    pub size: u64,
    pub spans: Vec<Span>,
}

struct Problem<'a> {
    buffers: &'a [Stairs],
    alignment: u64,
    /// For each buffer, the others that it meets, each with a range that its offset less theirs must not be in.
    conflicts: Vec<Vec<(usize, Range<i128>)>>,
    /// The height to come down to.
    target: u64,
}

#[derive(Clone)]
struct Attempt {
    order: Vec<usize>,
    offsets: Vec<u64>,
    height: u64,
    /// How far the buffers reach above the target, all together.
    excess: u64,
}

/// The offsets and the height of a packing that is no higher than the one given, and as low as work allows.
pub(super) fn lower(buffers: &[Stairs], given: &[u64], alignment: u64, work: &mut Work) -> (Vec<u64>, u64) {
    let problem = Problem {
        buffers,
        alignment,
        conflicts: conflicts(buffers),
        target: max_load(buffers).next_multiple_of(alignment),
    };
    let effort = WORK_PER_RANGE
        * problem
            .conflicts
            .iter()
            .map(|ranges| 1 + ranges.len() as u64)
            .sum::<u64>();
    let mut by_offset: Vec<_> = (0..buffers.len()).collect();
    by_offset.sort_by_key(|&index| given[index]);
    let mut best = problem.first_fit(by_offset.clone());
    // A result grows upwards into its operand, so it must lie below that: the later a staircase, the lower.
    let mut by_time = by_offset;
    by_time.sort_by_key(|&index| std::cmp::Reverse(if buffers[index].spans.len() > 1 { 1 + index } else { 0 }));
    let mut current = problem.first_fit(by_time);

    let mut random = Rand32::new(0);
    let mut idle = 0;
    loop {
        if current.height < best.height {
            best = current.clone();
        }
        if best.height <= problem.target || !work.spend(effort) {
            return (best.offsets, best.height);
        }
        let next = problem.first_fit(problem.perturbed(&current, &mut random));
        idle = if next.excess < current.excess { 0 } else { idle + 1 };
        if next.excess <= current.excess || idle > PATIENCE {
            idle %= PATIENCE + 1;
            current = next;
        }
    }
}

/// The most bytes that are live at once, or the largest buffer. No packing is lower.
fn max_load(buffers: &[Stairs]) -> u64 {
    let mut changes = Vec::new();
    for span in buffers.iter().flat_map(|buffer| &buffer.spans) {
        let bytes = i128::from(span.bytes.end - span.bytes.start);
        changes.extend([(span.moments.start, bytes), (span.moments.end, -bytes)]);
    }
    changes.sort_unstable();
    let mut load = 0;
    let mut highest = buffers.iter().map(|buffer| buffer.size).max().unwrap_or(0);
    for (_, change) in changes {
        load += change;
        highest = highest.max(load as u64);
    }
    highest
}

fn conflicts(buffers: &[Stairs]) -> Vec<Vec<(usize, Range<i128>)>> {
    let life = |index: usize| {
        let moments = buffers[index].spans.iter().map(|span| span.moments.clone());
        moments
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or_default()
    };
    let mut lives: Vec<_> = (0..buffers.len()).map(|index| (index, life(index))).collect();
    lives.sort_by_key(|(_, life)| life.start);
    let mut conflicts = vec![Vec::new(); buffers.len()];
    for (position, (one, life)) in lives.iter().enumerate() {
        for (other, _) in lives[position + 1..]
            .iter()
            .take_while(|(_, later)| later.start < life.end)
        {
            for range in differences(&buffers[*one].spans, &buffers[*other].spans) {
                conflicts[*other].push((*one, 1 - range.end..1 - range.start));
                conflicts[*one].push((*other, range));
            }
        }
    }
    conflicts
}

/// The offsets of one buffer, less that of another, at which two spans that are live together would overlap.
fn differences(ones: &[Span], others: &[Span]) -> Vec<Range<i128>> {
    let mut ranges: Vec<Range<i128>> = Vec::new();
    for one in ones {
        for other in others {
            if one.moments.start < other.moments.end && other.moments.start < one.moments.end {
                let start = i128::from(other.bytes.start) - i128::from(one.bytes.end) + 1;
                let end = i128::from(other.bytes.end) - i128::from(one.bytes.start);
                match ranges.last_mut() {
                    Some(last) if start <= last.end && last.start <= end => {
                        *last = last.start.min(start)..last.end.max(end)
                    }
                    _ => ranges.push(start..end),
                }
            }
        }
    }
    ranges
}

impl Problem<'_> {
    fn first_fit(&self, order: Vec<usize>) -> Attempt {
        let mut attempt = Attempt {
            order,
            offsets: vec![0; self.buffers.len()],
            height: 0,
            excess: 0,
        };
        let mut is_placed = vec![false; self.buffers.len()];
        let mut barred = Vec::new();
        for &index in &attempt.order {
            barred.clear();
            for (other, range) in self.conflicts[index].iter().filter(|(other, _)| is_placed[*other]) {
                let base = i128::from(attempt.offsets[*other]);
                barred.push((base + range.start, base + range.end));
            }
            barred.sort_unstable();
            let mut offset = 0_u64;
            for &(start, end) in &barred {
                if (start..end).contains(&offset.into()) {
                    offset = (end as u64).next_multiple_of(self.alignment);
                }
            }
            let top = offset + self.buffers[index].size;
            attempt.offsets[index] = offset;
            attempt.height = attempt.height.max(top);
            attempt.excess = attempt.excess.saturating_add(top.saturating_sub(self.target));
            is_placed[index] = true;
        }
        attempt
    }

    /// The order, after one or two buffers near one that is too high have moved to the place of a neighbour.
    fn perturbed(&self, attempt: &Attempt, random: &mut Rand32) -> Vec<usize> {
        let mut below = |count: usize| random.rand_range(0..count.max(1) as u32) as usize;
        let is_high = |&index: &usize| attempt.offsets[index] + self.buffers[index].size > self.target;
        let high: Vec<_> = (0..self.buffers.len()).filter(is_high).collect();
        let mut order = attempt.order.clone();
        let mut mover = high.get(below(high.len())).copied().unwrap_or(0);
        for _ in 0..=below(2) {
            let mut neighbour = |of: usize| {
                let all = &self.conflicts[of];
                all.get(below(all.len())).map_or(of, |&(other, _)| other)
            };
            let near = neighbour(mover);
            let walk = [mover, near, neighbour(near)];
            let hosts = walk.map(&mut neighbour);
            let steps = below(walk.len());
            mover = walk[steps];
            let [from, to] =
                [mover, hosts[steps]].map(|index| order.iter().position(|&other| other == index).unwrap_or(0));
            order.remove(from);
            order.insert(if below(8) == 0 { 0 } else { to }, mover);
        }
        order
    }
}
