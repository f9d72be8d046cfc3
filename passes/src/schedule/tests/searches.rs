//! Properties of the searches on seeded random problems, with [`simulate`] and brute force as the judges.

use std::ops::ControlFlow;

use lowtide_core::Work;
use lowtide_core::ir::Id;

use crate::schedule::order::{Precedence, find_order};
use crate::schedule::problem::{
    Dag, Overwrite, Plan, PlanEditor, Problem, Task, TaskId, Variable, VariableId, simulate,
};
use crate::schedule::random::Random;
use crate::schedule::recompute::{Mover, Tradeoff, rematerialize};

fn one_of<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[random.below(choices.len())]
}

fn random_variable(random: &mut Random) -> Variable {
    Variable {
        bytes: one_of(random, &[0, 8, 8, 8, 24, 100]),
        is_kept: random.chance(0.08),
    }
}

/// A problem with every feature: inputs, kept and unread variables, workspace, overwrites, tasks that run only once.
fn random_problem(seed: u64, tasks: usize) -> Problem {
    let mut random = Random::new(seed);
    let mut problem = Problem::default();
    for _ in 0..random.below(3) {
        problem.variables.push(random_variable(&mut random));
    }
    for _ in 0..tasks {
        let mut task = Task::default();
        let known = problem.variables.len();
        for _ in 0..random.below(4).min(known) {
            task.reads.push(VariableId::from_index(random.below(known)));
        }
        task.reads.sort_unstable();
        task.reads.dedup();
        for _ in 0..one_of(&mut random, &[0, 1, 1, 1, 1, 1, 2, 3]) {
            task.writes.push(problem.variables.push(random_variable(&mut random)));
        }
        for &written in &task.writes {
            for &read in &task.reads {
                if problem.bytes(written) == problem.bytes(read) && random.chance(0.6) {
                    task.overwrites.push(Overwrite { written, read });
                }
            }
        }
        task.workspace = one_of(&mut random, &[0, 0, 0, 40]);
        task.cost = random.below(10) as f64;
        task.is_repeatable = random.chance(0.85);
        problem.tasks.push(task);
    }
    problem
}

/// Adds a repeatable task that costs one, and returns its one result.
fn add_task(problem: &mut Problem, reads: &[VariableId], bytes: u64) -> VariableId {
    let result = problem.variables.push(Variable { bytes, is_kept: false });
    let task = Task {
        reads: reads.into(),
        writes: [result][..].into(),
        cost: 1.0,
        is_repeatable: true,
        ..Task::default()
    };
    problem.tasks.push(task);
    result
}

/// A chain of layers and its backward pass, each step of which reads one layer's input. All sizes and costs are one.
fn training_chain(layers: usize) -> Problem {
    let mut problem = Problem::default();
    let mut activations = Vec::new();
    let mut latest = add_task(&mut problem, &[], 1);
    for _ in 1..layers {
        activations.push(latest);
        latest = add_task(&mut problem, &[latest], 1);
    }
    latest = add_task(&mut problem, &[latest], 1);
    for &activation in activations.iter().rev() {
        latest = add_task(&mut problem, &[activation, latest], 1);
    }
    problem
}

fn is_ready(problem: &Problem, done: &[TaskId], task: TaskId) -> bool {
    let is_written = |read| {
        let writer = problem
            .tasks
            .ids()
            .find(|&writer| problem.tasks[writer].writes.contains(read));
        writer.is_none_or(|writer| done.contains(&writer))
    };
    problem.tasks[task].reads.iter().all(is_written)
}

#[track_caller]
fn assert_valid(problem: &Problem, steps: &[TaskId]) {
    for (step, &task) in steps.iter().enumerate() {
        assert!(is_ready(problem, &steps[..step], task), "{steps:?} {problem:?}");
    }
    for (id, task) in problem.tasks.iter() {
        let runs = steps.iter().filter(|&&step| step == id).count();
        assert!(
            runs == 1 || (runs > 1 && task.is_repeatable),
            "{id:?} runs {runs} times in {problem:?}"
        );
    }
}

/// The lowest peak of all orders that begin with `steps`.
fn brute_force(problem: &Problem, steps: &mut Vec<TaskId>) -> u64 {
    if steps.len() == problem.tasks.len() {
        return Plan::new(problem, steps.clone()).peak;
    }
    let mut lowest = u64::MAX;
    for task in problem.tasks.ids() {
        if !steps.contains(&task) && is_ready(problem, steps, task) {
            steps.push(task);
            lowest = lowest.min(brute_force(problem, steps));
            steps.pop();
        }
    }
    lowest
}

/// The live bytes at each step, without the entry's and the exit's.
fn usage(editor: &mut PlanEditor) -> Vec<u64> {
    let mut usage = Vec::new();
    _ = editor.sequence.visit_above(-1, |_, bytes| {
        usage.push(bytes as u64);
        ControlFlow::<()>::Continue(())
    });
    usage[1..usage.len() - 1].to_vec()
}

#[test]
fn the_editor_agrees_with_the_model_through_moves_and_undos() {
    for seed in 0..150 {
        let problem = random_problem(seed, 2 + seed as usize % 40);
        let dag = Dag::new(&problem);
        let mut mover = Mover::new(PlanEditor::new(&dag, &Plan::given(&problem).steps), seed);
        for _ in 0..150 {
            let before = mover.editor.steps();
            match mover.random.below(4) {
                0 => mover.drop_repeats(),
                1 => mover.shift(),
                _ => mover.evict(0, f64::INFINITY),
            };
            let editor = &mut mover.editor;
            if mover.random.chance(0.3) {
                editor.roll_back();
                assert_eq!(editor.steps(), before);
            }
            editor.commit();

            let plan = Plan::new(&problem, editor.steps());
            assert_valid(&problem, &plan.steps);
            assert_eq!(usage(editor), simulate(&problem, &plan.steps), "seed {seed}");
            assert_eq!(editor.sequence.peak() as u64, plan.peak, "seed {seed}");
            assert_eq!(editor.repeats() as usize, plan.steps.len() - problem.tasks.len());
            assert_eq!(editor.extra_ticks(), dag.ticks_within(plan.extra_cost));
        }
    }
}

#[test]
fn the_order_equals_brute_force_without_any_allowance() {
    for seed in 0..1500 {
        let problem = random_problem(seed, seed as usize % 9);
        let plan = find_order(&problem, &mut Work::new(0));
        let lowest = brute_force(&problem, &mut Vec::new());
        assert_valid(&problem, &plan.steps);
        assert_eq!(plan.peak, lowest, "seed {seed}");
        assert!(plan.is_optimal, "seed {seed}");

        let dag = Dag::new(&problem);
        let precedence = Precedence::new(&dag);
        assert!(
            problem
                .tasks
                .ids()
                .all(|task| precedence.least_live_bytes(task) <= lowest),
            "seed {seed}"
        );
    }
}

#[test]
fn the_order_of_twenty_tasks_is_proved() {
    for seed in 0..60 {
        assert!(
            find_order(&random_problem(seed, 20), &mut Work::new(0)).is_optimal,
            "seed {seed}"
        );
    }
}

#[test]
fn an_order_is_called_optimal_only_if_more_work_finds_no_better() {
    for seed in 0..40 {
        let problem = random_problem(seed, 21 + 8 * seed as usize);
        let quick = find_order(&problem, &mut Work::new(200_000));
        let long = find_order(&problem, &mut Work::new(10_000_000));
        for (plan, other) in [(&quick, &long), (&long, &quick)] {
            assert_valid(&problem, &plan.steps);
            assert!(plan.steps.len() == problem.tasks.len() && plan.peak <= Plan::given(&problem).peak);
            assert!(!plan.is_optimal || plan.peak <= other.peak, "seed {seed}");
        }
    }
}

#[test]
fn the_walks_over_a_chain_of_a_million_tasks_need_no_stack() {
    let mut problem = Problem::default();
    let mut latest = add_task(&mut problem, &[], 1);
    for _ in 1..1_000_000 {
        latest = add_task(&mut problem, &[latest], 1);
    }
    let dag = Dag::new(&problem);
    let precedence = Precedence::new(&dag);
    assert!(precedence.depth_first_order().into_iter().eq(problem.tasks.ids()));
    assert_eq!(precedence.least_live_bytes(TaskId::from_index(500_000)), 2);
}

#[test]
fn plans_with_repeats_are_valid_keep_to_their_tradeoff_and_are_reproducible() {
    for seed in 0..200 {
        let problem = random_problem(seed, seed as usize % 50);
        let given = Plan::given(&problem);
        for tradeoff in [
            Tradeoff::Budget(given.peak * (seed % 11) / 10),
            Tradeoff::Overhead((seed % 25) as f64),
        ] {
            let search = || rematerialize(&problem, tradeoff, &mut Work::new(seed % 4 * 500_000));
            let plan = search();
            assert_valid(&problem, &plan.steps);
            assert!(
                (Dag::new(&problem).step_bound()..=given.peak).contains(&plan.peak),
                "seed {seed}"
            );
            match tradeoff {
                Tradeoff::Budget(bytes) => assert!(given.peak > bytes || plan.steps == given.steps, "seed {seed}"),
                Tradeoff::Overhead(cost) => assert!(plan.extra_cost <= cost, "seed {seed}"),
            }
            assert_eq!(plan, search());
        }
    }
}

#[test]
fn a_chain_needs_no_more_than_the_square_root_rule_gives() {
    // Every tenth of 100 layers is kept, and each stretch is run once more: 10 + 10 layers and two gradients.
    let plan = rematerialize(&training_chain(100), Tradeoff::Budget(22), &mut Work::new(50_000_000));
    assert!(plan.peak <= 22 && plan.extra_cost <= 90.0, "{plan:?}");
}
