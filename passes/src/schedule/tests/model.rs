//! Holds the searches' memory model to core's, on seeded graphs and random plans.

use lowtide_core::analysis::{Analyses, Liveness, Timeline};
use lowtide_core::ir::Graph;
use lowtide_core::pass::{Change, Registry, SharingToCome};
use lowtide_core::{Settings, Target};

use super::random_graph::random_graph;
use crate::schedule::emit::emit;
use crate::schedule::problem::{Plan, TaskId, simulate};
use crate::schedule::random::Random;
use crate::schedule::translate::{Translation, Views};

const SEEDS: u64 = 2000;

static RESERVING: Target = Target::new("reserving", "sets outputs apart, and honours the plan").reserving_outputs();

/// A seeded graph and its problem, with all that decides how it is counted.
struct Case {
    graph: Graph,
    settings: Settings,
    sharing: Option<SharingToCome>,
    translation: Translation,
    random: Random,
}

impl Case {
    fn new(seed: u64, will_share: bool, views: Views) -> Self {
        let mut settings = Settings::default();
        settings.keep_inputs = seed.is_multiple_of(3);
        settings.target = match seed % 8 {
            0 => Target::named("onnxruntime").unwrap(),
            1 => Target::named("cpu").unwrap(),
            2 => &RESERVING,
            _ => Target::arena(),
        };
        let mut graph = random_graph(seed);
        settings.target.settle(&mut graph);
        let sharing = will_share
            .then(|| SharingToCome::of(&Registry::linked().unwrap(), "in-place", &Default::default()).unwrap());
        let translation = Translation::new(&Analyses::new(&graph, &settings), sharing.as_ref(), views);
        Self {
            graph,
            settings,
            sharing,
            translation,
            random: Random::new(seed),
        }
    }

    /// Valid steps that run every task. Before each, an earlier task is repeated with the given probability.
    fn random_steps(&mut self, repeat_probability: f64) -> Vec<TaskId> {
        let tasks = &self.translation.problem.tasks;
        let mut waiting: Vec<_> = tasks.ids().collect();
        let mut steps: Vec<TaskId> = Vec::new();
        while !waiting.is_empty() {
            let index = self.random.below(waiting.len());
            let is_unwritten = |read| waiting.iter().any(|&task| tasks[task].writes.contains(read));
            if tasks[waiting[index]].reads.iter().any(is_unwritten) {
                continue;
            }
            if !steps.is_empty() && self.random.chance(repeat_probability) {
                let earlier = steps[self.random.below(steps.len())];
                if tasks[earlier].is_repeatable {
                    steps.push(earlier);
                }
            }
            steps.push(waiting.swap_remove(index));
        }
        steps
    }

    /// The graph that follows `steps`, with the sharing that `in-place` and the target then give it.
    fn realize(&self, steps: &[TaskId]) -> Graph {
        let mut graph = self.graph.clone();
        emit(&mut graph.edit(), &self.translation, steps).unwrap();
        if let Some(sharing) = &self.sharing {
            graph = sharing.applied_to(&graph, &self.settings, Change::Nothing);
        }
        self.settings.target.settle(&mut graph);
        graph
    }
}

#[test]
fn an_exact_model_gives_the_live_bytes_of_every_step_in_any_order() {
    for (will_share, views) in [
        (false, Views::AsTasks),
        (false, Views::Floating),
        (true, Views::AsTasks),
        (true, Views::Floating),
    ] {
        let mut compared_steps = 0;
        for seed in 0..SEEDS {
            let mut case = Case::new(seed, will_share, views);
            if !case.translation.is_exact {
                continue;
            }
            let steps = case.random_steps(0.0);
            let realized = case.realize(&steps);
            let analyses = Analyses::new(&realized, &case.settings);
            let timeline = analyses.get::<Timeline>();
            let liveness = analyses.get::<Liveness>();

            let label = format!("seed {seed}, will_share {will_share}, {views:?}");
            let live_at = |&task: &TaskId| timeline.live()[liveness.step(case.translation.nodes[task])];
            let expected: Vec<_> = steps.iter().map(live_at).collect();
            assert_eq!(simulate(&case.translation.problem, &steps), expected, "{label}");
            compared_steps += steps.len();
            assert_eq!(
                Plan::new(&case.translation.problem, steps).peak,
                timeline.peak(),
                "{label}"
            );
        }
        assert!(compared_steps > 1000, "only {compared_steps} steps were compared");
    }
}

#[test]
fn without_sharing_the_model_is_never_under_the_peak_of_a_plan_with_repeats() {
    let mut exact_with_repeats = 0;
    let mut inexact = 0;
    for seed in 0..SEEDS {
        let mut case = Case::new(seed, false, Views::Floating);
        let steps = case.random_steps(0.4);
        let peak = Analyses::new(&case.realize(&steps), &case.settings)
            .get::<Timeline>()
            .peak();
        let plan = Plan::new(&case.translation.problem, steps);
        if case.translation.is_exact {
            assert_eq!(plan.peak, peak, "seed {seed}");
            exact_with_repeats += usize::from(plan.steps.len() > case.translation.nodes.len());
        } else {
            assert!(plan.peak >= peak, "seed {seed}: {} is under {peak}", plan.peak);
            inexact += 1;
        }
    }
    assert!(
        exact_with_repeats > 200 && inexact > 200,
        "{exact_with_repeats} exact and {inexact} inexact plans"
    );
}
