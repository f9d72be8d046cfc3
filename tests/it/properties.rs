//! What must hold for every graph and pipeline. `LOWTIDE_SEEDS=100000` tries more of them.

use lowtide::analysis::{Analyses, Liveness, LowerBound, Owner};
use lowtide::check::{Results, check_storage, prove_same};
use lowtide::ir::{Graph, Share, Space};
use lowtide::pass::Decision;
use lowtide::run::{Arrays, Reference};
use lowtide::{Budget, Effort, Format, Settings, Target, to_text};

use crate::common::{graph, optimize, seeds};
use crate::random_graph::{Ops, PASSES, PROVABLE, random_graph, random_pipeline};

/// All but `tflite-micro`, which takes only ops of its own.
const TARGETS: [&str; 6] = [
    "arena",
    "cpu",
    "onnxruntime",
    "arena-by-range",
    "torch",
    "onnxruntime{loops=false}",
];

fn cases() -> impl Iterator<Item = (u64, Graph, Settings)> {
    cases_of(Ops::Any)
}

fn cases_of(ops: Ops) -> impl Iterator<Item = (u64, Graph, Settings)> {
    let cases = seeds(300).map(move |seed| {
        let mut settings = Settings::default();
        settings.effort = Effort::Low;
        settings.keep_inputs = seed % 3 == 0;
        settings.alignment = [1, 16, 64, 64][seed as usize % 4];
        settings.budget = [None, Some(0.0), Some(50.0), Some(75.0), None][seed as usize % 5].map(Budget::Percent);
        (seed, graph(&random_graph(seed, ops)), settings)
    });
    // A few return state that they also update, which no plan can do.
    cases.filter(|(_, graph, settings)| check_storage(graph, settings).is_ok())
}

fn ron(graph: &Graph) -> String {
    to_text(graph, Format::Ron).unwrap()
}

#[test]
fn any_pipeline_gives_a_sound_plan_that_reads_back_the_same() {
    for (seed, before, settings) in cases() {
        let pipeline = random_pipeline(seed, &PROVABLE);
        let outcome = optimize(&before, &pipeline, &settings);
        assert_eq!(outcome.results, Results::Proved);
        for format in [Format::Ron, Format::Json] {
            let text = to_text(&outcome.graph, format).unwrap();
            let after = graph(&text);
            assert_eq!(to_text(&after, format).unwrap(), text, "seed {seed}");
            let verdict = check_storage(&after, &settings).and_then(|()| prove_same(&before, &after));
            assert_eq!(verdict, Ok(()), "seed {seed}, {pipeline}\n{text}");
            assert_eq!(
                optimize(&after, "", &settings).before,
                outcome.after,
                "seed {seed}, {pipeline}\n{text}"
            );
        }
    }
}

/// The manager checks the storage and tries a proof after each pass. The run is bit for bit where the proof holds.
#[test]
fn any_pipeline_for_any_target_computes_the_same_numbers() {
    let mut tested = 0;
    for (seed, before, mut settings) in cases_of(Ops::Standard) {
        let mut pipeline = random_pipeline(seed, &PASSES);
        settings.target = Target::named(TARGETS[seed as usize / 5 % TARGETS.len()]).unwrap();
        if seed % 7 < 2 && settings.target.honours(Decision::Spilling) {
            settings.spaces.push(Space::new("dram"));
            pipeline += ",spill,place";
        }
        let after = optimize(&before, &pipeline, &settings).graph;
        let verdict = Reference::new(&before, &Arrays::new(), seed).and_then(|reference| reference.test(&after)?);
        assert!(
            verdict.is_ok(),
            "seed {seed}, {pipeline}: {verdict:?}\n{}{}",
            ron(&before),
            ron(&after)
        );
        tested += usize::from(matches!(verdict, Ok(Results::Tested { .. })));
    }
    // The others give nothing but NaN, which any graph might.
    assert!(
        tested >= seeds(300).count() * 4 / 5,
        "only {tested} graphs were compared"
    );
}

#[test]
fn the_default_pipeline_repeats_and_makes_nothing_worse() {
    for (seed, before, mut settings) in cases() {
        settings.budget = None;
        let [outcome, again] = [(); 2].map(|()| lowtide::optimize(&before, &settings).unwrap());
        assert_eq!(ron(&outcome.graph), ron(&again.graph), "seed {seed}");
        assert!(
            outcome.after.peak <= outcome.before.peak,
            "seed {seed}\n{}",
            ron(&before)
        );
        let [old, new] = [outcome.before, outcome.after].map(|figures| figures.cost.unwrap_or(0.0));
        assert!(
            new <= old * 1.05 + 1e-9,
            "seed {seed}: the cost went from {old} to {new}"
        );
    }
}

#[test]
fn no_plan_goes_below_the_lower_bound() {
    for (seed, before, mut settings) in cases() {
        settings.budget = Some(Budget::Bytes(0));
        let bound = Analyses::new(&before, &settings).get::<LowerBound>().bytes();
        let outcome = optimize(&before, "dce,cse,fuse,schedule,recompute,in-place", &settings);
        assert!(
            bound <= outcome.after.peak,
            "seed {seed}: {bound}\n{}{}",
            ron(&before),
            ron(&outcome.graph)
        );
    }
}

#[test]
fn the_source_of_a_copy_may_live_in_the_state_that_the_copy_updates() {
    let text = r#"(
        inputs: [(name: "s", type: "f32[256]")],
        nodes: [(op: "acme.Make", out: ["a"], types: ["f32[256]"]), (op: "Identity", in: ["a"], out: ["y"])],
        outputs: ["y"],
        updates: {"y": "s"},
    )"#;
    assert_eq!(
        Analyses::new(&graph(text), &Settings::default())
            .get::<LowerBound>()
            .bytes(),
        1024
    );
}

#[test]
fn captures_that_merge_are_read_once() {
    let branch = |x| format!(r#"(nodes: [(op: "Neg", in: ["{x}"], out: ["r"])], outputs: ["r"])"#);
    let text = |other| {
        let bodies = format!(
            r#"{{"then_branch": {}, "else_branch": {}}}"#,
            branch("x"),
            branch(other)
        );
        format!(
            r#"(inputs: [(name: "x", type: "f32[4]"), (name: "c", type: "bool[]")], outputs: ["y"], nodes: [
                (op: "Identity", in: ["x"], out: ["copy"]),
                (op: "If", in: ["c"], out: ["y"], bodies: {bodies}),
            ])"#
        )
    };
    let [merged, plain] = ["copy", "x"].map(|other| optimize(&graph(&text(other)), "cse", &Settings::default()).after);
    assert_eq!(merged, plain);
}

#[test]
fn a_recomputed_copy_is_neither_merged_nor_moved_ahead() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[1, 16]")],
        weights: [(name: "up", type: "f32[16, 256]"), (name: "down", type: "f32[256, 16]")],
        nodes: [
            (op: "Exp", in: ["x"], out: ["a"]),
            (op: "MatMul", in: ["a", "up"], out: ["wide"]),
            (op: "MatMul", in: ["wide", "down"], out: ["b"]),
            (op: "Exp", in: ["x"], out: ["a2"], recomputed: true),
            (op: "Mul", in: ["a2", "b"], out: ["y"]),
        ],
        outputs: ["y"],
    )"#;
    let after = optimize(&graph(text), "cse{always=true},schedule", &Settings::default()).graph;
    let order: Vec<_> = after
        .nodes()
        .map(|(_, node)| after.name_of(node.output(0).unwrap()))
        .collect();
    assert_eq!(order, ["a", "wide", "b", "a2", "y"]);
}

#[test]
fn the_planners_never_raise_the_peak_that_they_count_on() {
    for (seed, before, settings) in cases() {
        let peak = |pipeline| optimize(&before, pipeline, &settings).after.peak;
        let [given, scheduled, recomputed] = ["", "schedule", "schedule,recompute"].map(peak);
        assert!(
            recomputed <= scheduled && scheduled <= given,
            "seed {seed}\n{}",
            ron(&before)
        );
        assert!(peak("in-place") <= given, "seed {seed}\n{}", ron(&before));
    }
}

/// The checker and `Liveness` share no code, so each is a test of the other.
#[test]
fn the_checker_refuses_exactly_the_offsets_that_collide() {
    let mut refused = 0;
    let mut accepted = 0;
    for (seed, before, settings) in cases() {
        let placed = optimize(&before, "place", &settings).graph;
        let liveness = Analyses::new(&placed, &settings).get::<Liveness>();
        let buffers = liveness.buffers();
        let moved = seed as usize % buffers.len();
        let other = seed as usize / 3 % buffers.len();
        let mut arena = placed.arena().unwrap().clone();
        let mut offsets: Vec<_> = (buffers.iter())
            .map(|buffer| match buffer.owner {
                Owner::Value(value) => arena.offsets[&value],
                Owner::Workspace(node) => arena.workspaces[&node],
            })
            .collect();
        let (Owner::Value(value), true) = (buffers[moved].owner, placed.with_bodies().len() == 1) else {
            continue;
        };
        offsets[moved] = offsets[other];
        arena.offsets.insert(value, offsets[moved]);
        arena.bytes = arena.bytes.max(offsets[moved] + buffers[moved].bytes);
        let colliding = (0..buffers.len()).filter(|&index| index != moved).filter(|&index| {
            let [(a, at), (b, to)] = [moved, index].map(|index| (&buffers[index], offsets[index]));
            a.first <= b.last && b.first <= a.last && at < to + b.bytes && to < at + a.bytes
        });
        let colliding: Vec<_> = colliding.collect();
        let collides = !colliding.is_empty();

        let mut corrupted = placed.clone();
        corrupted.edit().set_arena(Some(arena));
        // The model holds state to the end and unread inputs for a step, where a replay sees that nobody minds.
        let is_read = |index: &usize| buffers[*index].last > 0;
        if placed.updates().is_empty() && colliding.iter().chain([&moved]).all(is_read) {
            assert_eq!(
                check_storage(&corrupted, &settings).is_err(),
                collides,
                "seed {seed}\n{}",
                ron(&corrupted)
            );
            *(if collides { &mut refused } else { &mut accepted }) += 1;
        }
    }
    assert!(
        refused > 10 && accepted > 10,
        "{refused} refused and {accepted} accepted"
    );
}

#[test]
fn the_checker_refuses_to_overwrite_what_is_still_needed() {
    let mut refused = 0;
    for (seed, before, settings) in cases() {
        let liveness = Analyses::new(&before, &settings).get::<Liveness>();
        for (id, node) in before.nodes().filter(|&(id, _)| before.site(id).is_elementwise()) {
            let operand = node.operand(0).filter(|&value| !before.is_state(value));
            if operand.is_some_and(|value| liveness.last_use(value) > liveness.step(id)) {
                let mut corrupted = before.clone();
                corrupted.edit().set_sharing(id, [(0, Share::Overwrite(0))].into(), []);
                assert!(
                    check_storage(&corrupted, &settings).is_err(),
                    "seed {seed}\n{}",
                    ron(&corrupted)
                );
                refused += 1;
            }
        }
    }
    assert!(refused > 100, "{refused}");
}

#[test]
fn no_proof_survives_a_changed_op() {
    let mut refused = 0;
    for (seed, before, settings) in cases() {
        let planned = optimize(&before, "dce,cse,fuse,in-place,dce", &settings).graph;
        for (old, new) in [
            ("\"Tanh\"", "\"Exp\""),
            ("\"Sub\"", "\"Add\""),
            ("test.Effect", "test.Other"),
        ] {
            let text = ron(&planned);
            // Every such node changes, since one that feeds only an unread result of a group may.
            if text.contains(old) && !text.contains("Fused") {
                assert!(
                    prove_same(&before, &graph(&text.replace(old, new))).is_err(),
                    "seed {seed}: {old}\n{text}"
                );
                refused += 1;
            }
        }
    }
    assert!(refused > 50, "{refused}");
}
