//! Simulated annealing over plans with repeats.

use lowtide_core::Work;

use super::moves::Mover;
use super::recompute::Goal;
use super::timeline::Timeline;

pub(super) fn anneal(timeline: Timeline, goal: Goal, work: &mut Work, allowance: u64, seed: u64) -> Vec<usize> {
    let mut mover = Mover::new(timeline, seed);
    let ticks = |t: &Timeline| t.extra_ticks + t.repeats;
    let rank = |t: &mut Timeline| goal.rank(t.profile.peak(), t.extra_ticks, t.repeats);
    let mut best = mover.timeline.plan();
    let mut best_rank = rank(&mut mover.timeline);
    let mut limit = mover.timeline.profile.peak().max(goal.budget);
    let graph = mover.timeline.graph;
    let scale = (ticks(&mover.timeline) + graph.ticks.iter().sum::<i64>() / graph.len() as i64) as f64
        / (mover.timeline.repeats + 1) as f64;
    let mut price = (ticks(&mover.timeline) as f64 + scale) / limit as f64;
    let base = price;
    let (hot, cold) = (0.5_f64 * scale, 0.01_f64 * scale);
    let begin = work.left();
    let mut overflow = 0.0;
    let mut temperature = hot;
    let mut saved = 0;
    let mut round = 0u64;
    let mut stats = [[0u64; 3]; 3];
    while mover.timeline.pay(work) && begin - work.left() < allowance {
        let spent = begin - work.left();
        if round % 64 == 0 {
            temperature = hot * libm::pow(cold / hot, spent as f64 / allowance as f64);
            let rate = 0.05_f64;
            price *= if overflow > 0.0 { 1.0 + rate } else { 1.0 - rate * 1.0_f64 };
            price = price.clamp(base * 1e-4, base * 1e9);
        }
        round += 1;
        let before = ticks(&mover.timeline);
        let threshold = before as f64 + price * overflow + temperature * mover.dice.tolerance();
        let kind;
        let moved = if mover.dice.chance(0.3_f64) {
            kind = 0;
            let step = mover.any_step();
            mover.shift(step).is_some()
        } else if mover.dice.chance(if overflow > 0.0 { 0.5_f64 } else { 0.1_f64 }) {
            kind = 1;
            let peak = mover.timeline.profile.peak();
            let (at, usage) = mover.timeline.profile.first_above(peak - 1).unwrap_or_default();
            mover.evict(
                at,
                if usage > limit { usage - limit } else { i64::MAX },
                (threshold - before as f64) as i64,
                f64::INFINITY,
            )
        } else {
            kind = 2;
            let step = mover.drop_repeat(None);
            while step.is_some_and(|s| mover.timeline.is_movable(s)) && mover.dice.chance(0.3_f64) {
                mover.drop_repeat(step);
            }
            step.is_some()
        };
        if !moved {
            continue;
        }
        stats[kind][0] += 1;
        let mut repairs = if kind == 0 && !mover.dice.chance(0.2_f64) { 0 } else { 4.0_f64 as usize };
        let accepted = loop {
            let slack = threshold - ticks(&mover.timeline) as f64;
            if slack < 0.0 {
                break false;
            }
            let now = mover.timeline.profile.overflow(limit, slack / price);
            if now <= slack / price {
                overflow = now;
                break true;
            }
            if repairs == 0 {
                break false;
            }
            repairs -= 1;
            let peak = mover.timeline.profile.peak();
            let (at, usage) = mover.timeline.profile.first_above(peak - 1).unwrap_or_default();
            if !mover.evict(at, usage - limit, slack as i64, 3.0_f64 * slack / (usage - limit) as f64) {
                break false;
            }
        };
        if !accepted {
            mover.timeline.roll_back();
            continue;
        }
        stats[kind][1] += 1;
        stats[kind][2] += u64::from(ticks(&mover.timeline) != before);
        mover.timeline.commit();
        let now = rank(&mut mover.timeline);
        if now < best_rank && saved <= spent {
            saved += 32 * best.len() as u64;
            (best, best_rank) = (mover.timeline.plan(), now);
            if now == goal.rank(goal.budget, 0, 0) {
                break;
            }
        }
        if overflow == 0.0
            && limit > goal.budget
            && mover.timeline.extra_ticks <= goal.max_ticks
            && spent < allowance / 4 * 3
        {
            limit = goal.budget.max(mover.timeline.profile.peak() - 1 - limit / 500);
            overflow = mover.timeline.profile.overflow(limit, f64::INFINITY);
        } else if limit < best_rank.1 && spent >= allowance / 4 * 3 {
            limit = best_rank.1;
            overflow = mover.timeline.profile.overflow(limit, f64::INFINITY);
        }
    }
    if rank(&mut mover.timeline) < best_rank { mover.timeline.plan() } else { best }
}
