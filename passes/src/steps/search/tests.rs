//! Properties of the searches on seeded random problems, with [`simulate`] and brute force as the judges.

use lowtide_core::Work;

use super::bounds::{order_bound, step_bound};
use super::graph::Graph;
use super::moves::{Dice, Mover};
use super::timeline::Timeline;
use super::{Aim, Plan, Problem, Task, Tensor, recompute, schedule, simulate};

/// A problem with every feature: inputs, kept and unread tensors, workspace, overwrites, tasks that run only once.
fn random_problem(seed: u64, tasks: usize) -> Problem {
    let mut dice = Dice::new(seed);
    let tensor = |dice: &mut Dice| Tensor { bytes: [0, 8, 8, 8, 24, 100][dice.below(6)], kept: dice.chance(0.08) };
    let mut problem = Problem { tensors: (0..dice.below(3)).map(|_| tensor(&mut dice)).collect(), tasks: Vec::new() };
    for _ in 0..tasks {
        let known = problem.tensors.len();
        let mut reads: Vec<_> = (0..dice.below(4).min(known)).map(|_| dice.below(known)).collect();
        reads.sort_unstable();
        reads.dedup();
        problem.tensors.extend((0..[0, 1, 1, 1, 1, 1, 2, 3][dice.below(8)]).map(|_| tensor(&mut dice)));
        let writes: Vec<_> = (known..problem.tensors.len()).collect();
        let pairs = writes.iter().flat_map(|&written| reads.iter().map(move |&read| (written, read)));
        let overwrites =
            pairs.filter(|&(a, b)| problem.tensors[a].bytes == problem.tensors[b].bytes && dice.chance(0.6)).collect();
        let (workspace, cost) = ([0, 0, 0, 40][dice.below(4)], dice.below(10) as f64);
        problem.tasks.push(Task { reads, writes, workspace, cost, repeatable: dice.chance(0.85), overwrites });
    }
    problem
}

/// A chain of layers and its backward pass, each step of which reads one layer's input. All sizes and costs are one.
fn training_chain(layers: usize) -> Problem {
    let reads = |task: usize| match task {
        0 => Vec::new(),
        _ if task <= layers => vec![task - 1],
        _ => vec![2 * layers - 1 - task, task - 1],
    };
    let task = |task| Task { reads: reads(task), writes: vec![task], cost: 1.0, repeatable: true, ..Task::default() };
    Problem { tensors: vec![Tensor { bytes: 1, kept: false }; 2 * layers], tasks: (0..2 * layers).map(task).collect() }
}

fn is_ready(problem: &Problem, done: &[usize], task: usize) -> bool {
    let is_written = |read| {
        let writer = problem.tasks.iter().position(|task| task.writes.contains(read));
        writer.is_none_or(|writer| done.contains(&writer))
    };
    problem.tasks[task].reads.iter().all(is_written)
}

#[track_caller]
fn assert_valid(problem: &Problem, steps: &[usize]) {
    assert!((0..steps.len()).all(|step| is_ready(problem, &steps[..step], steps[step])), "{steps:?} {problem:?}");
    for (index, task) in problem.tasks.iter().enumerate() {
        let runs = steps.iter().filter(|&&step| step == index).count();
        assert!(runs == 1 || runs > 1 && task.repeatable, "task {index} runs {runs} times in {problem:?}");
    }
}

/// The lowest peak of all orders that begin with `steps`.
fn brute_force(problem: &Problem, steps: &mut Vec<usize>) -> u64 {
    let mut lowest = None;
    for task in 0..problem.tasks.len() {
        if !steps.contains(&task) && is_ready(problem, steps, task) {
            steps.push(task);
            lowest = Some(brute_force(problem, steps).min(lowest.unwrap_or(u64::MAX)));
            steps.pop();
        }
    }
    lowest.unwrap_or_else(|| Plan::new(problem, steps.clone()).peak)
}

#[test]
fn the_timeline_agrees_with_the_model_through_moves_and_undos() {
    for seed in 0..150 {
        let problem = random_problem(seed, 2 + seed as usize % 40);
        let graph = Graph::new(&problem);
        let mut mover = Mover::new(Timeline::new(&graph, &Plan::given(&problem).steps), seed);
        for _ in 0..150 {
            let before = mover.timeline.plan();
            match mover.dice.below(4) {
                0 => mover.drop_repeats(),
                1 => mover.shift(),
                _ => mover.evict(0, f64::INFINITY, false),
            };
            if mover.dice.chance(0.3) {
                mover.timeline.roll_back();
                assert_eq!(mover.timeline.plan(), before);
            }
            mover.timeline.commit();

            let timeline = &mut mover.timeline;
            let mut usage = Vec::new();
            timeline.profile.visit_above(-1, |_, bytes| {
                usage.push(bytes as u64);
                true
            });
            let plan = Plan::new(&problem, timeline.plan());
            assert_valid(&problem, &plan.steps);
            assert_eq!(usage[1..usage.len() - 1], simulate(&problem, &plan.steps), "seed {seed}");
            assert_eq!(timeline.profile.peak() as u64, plan.peak, "seed {seed}");
            assert_eq!(timeline.repeats as usize, plan.steps.len() - problem.tasks.len());
            assert_eq!(timeline.extra_ticks, graph.ticks_within(plan.extra_cost));
        }
    }
}

#[test]
fn schedule_equals_brute_force_without_any_allowance() {
    for seed in 0..1500 {
        let problem = random_problem(seed, seed as usize % 9);
        let (plan, lowest) = (schedule(&problem, &mut Work::new(0)), brute_force(&problem, &mut Vec::new()));
        assert_valid(&problem, &plan.steps);
        assert_eq!((plan.peak, plan.proved_optimal), (lowest, true), "seed {seed}");
        let graph = Graph::new(&problem);
        assert!((0..graph.len()).all(|task| order_bound(&graph, task) <= lowest), "seed {seed}");
    }
}

#[test]
fn schedule_proves_its_order_for_twenty_tasks() {
    for seed in 0..60 {
        assert!(schedule(&random_problem(seed, 20), &mut Work::new(0)).proved_optimal, "seed {seed}");
    }
}

#[test]
fn schedule_calls_an_order_optimal_only_if_more_work_finds_no_better() {
    for seed in 0..40 {
        let problem = random_problem(seed, 21 + 8 * seed as usize);
        let [quick, long] = [200_000, 10_000_000].map(|units| schedule(&problem, &mut Work::new(units)));
        for (plan, other) in [(&quick, &long), (&long, &quick)] {
            assert_valid(&problem, &plan.steps);
            assert!(plan.steps.len() == problem.tasks.len() && plan.peak <= Plan::given(&problem).peak);
            assert!(!plan.proved_optimal || plan.peak <= other.peak, "seed {seed}");
        }
    }
}

#[test]
fn recompute_makes_valid_plans_that_keep_to_their_aim_and_repeat() {
    for seed in 0..200 {
        let problem = random_problem(seed, seed as usize % 50);
        let given = Plan::given(&problem);
        for aim in [Aim::Budget(given.peak * (seed % 11) / 10), Aim::Overhead((seed % 25) as f64)] {
            let search = || recompute(&problem, aim, &mut Work::new(seed % 4 * 500_000));
            let plan = search();
            assert_valid(&problem, &plan.steps);
            assert!((step_bound(&Graph::new(&problem))..=given.peak).contains(&plan.peak), "seed {seed}");
            match aim {
                Aim::Budget(bytes) => assert!(given.peak > bytes || plan.steps == given.steps, "seed {seed}"),
                Aim::Overhead(cost) => assert!(plan.extra_cost <= cost, "seed {seed}"),
            }
            assert_eq!(plan, search());
        }
    }
}

#[test]
fn a_chain_needs_no_more_than_the_square_root_rule_gives() {
    // Every tenth of 100 layers is kept, and each stretch is run once more: 10 + 10 layers and two gradients.
    let plan = recompute(&training_chain(100), Aim::Budget(22), &mut Work::new(50_000_000));
    assert!(plan.peak <= 22 && plan.extra_cost <= 90.0, "{plan:?}");
}
