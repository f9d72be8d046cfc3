//! Graphs with several memories: what the passes make of them, and what the checker refuses.

use lowtide::analysis::{Analyses, Flights, Liveness, Owner, Traffic};
use lowtide::check::{Results, check_access, check_storage, prove};
use lowtide::ir::{Graph, Space};
use lowtide::run::{Arrays, Reference};
use lowtide::{Budget, Effort, Format, Settings, Target, to_text};

use crate::chunk::assert_same_numbers;
use crate::common::{Folder, graph, optimize, repo, seeds};
use crate::random_graph::{Ops, PASSES, random_graph, random_pipeline};
use crate::random_network::random_network;

pub fn settings(budget: &str, spaces: &[&str]) -> Settings {
    let mut settings = Settings::default();
    settings.budget = Some(budget.parse().unwrap());
    settings.spaces = spaces.iter().map(|space| space.parse().unwrap()).collect();
    settings
}

fn ron(graph: &Graph) -> String {
    to_text(graph, Format::Ron).unwrap()
}

fn names(graph: &Graph) -> Vec<&str> {
    graph.nodes().map(|(id, _)| graph.label(id)).collect()
}

fn moves(graph: &Graph) -> usize {
    graph.nodes().filter(|&(id, _)| graph.site(id).is_move()).count()
}

fn random_settings(seed: u64) -> Settings {
    let spaces: [&[&str]; 7] = [
        &["dram"],
        &["dram,align=32,latency=100", "weights"],
        &["dram,inputs,outputs"],
        &["dram,inputs,outputs,cost=1", "weights"],
        &["l2=200,cost=1", "dram"],
        &["dram,direct,inputs"],
        &["weights"],
    ];
    let mut settings = settings(
        ["0", "40%", "60%", "80%", "100%"][seed as usize % 5],
        spaces[seed as usize % 7],
    );
    settings.effort = Effort::Low;
    settings.keep_inputs = seed.is_multiple_of(11);
    settings.alignment = [4, 16, 64][seed as usize % 3];
    settings.budget = settings.budget.filter(|_| !seed.is_multiple_of(13));
    settings
}

/// A random graph, unless it returns state that it also updates, which no plan can do.
fn plannable(seed: u64, ops: Ops) -> Option<Graph> {
    let graph = graph(&random_graph(seed, ops));
    let returns_state = graph.outputs().iter().any(|&output| graph.is_state(output));
    (!returns_state && check_storage(&graph, &Settings::default()).is_ok()).then_some(graph)
}

/// Random graphs, each through a random pipeline that spills at least once, with its settings.
fn random_plans(ops: Ops) -> impl Iterator<Item = (u64, Graph, Graph, Settings)> {
    seeds(200).filter_map(move |seed| {
        let settings = random_settings(seed);
        let before = plannable(seed, ops)?;
        let passes = [&PASSES[..], &["spill"; 3]].concat();
        let [first, second] = [seed, !seed].map(|seed| random_pipeline(seed, &passes));
        let tail = ["spill", "spill,place", "spill,in-place,place"][seed as usize / 2 % 3];
        let after = optimize(&before, &format!("{first},spill,{second},{tail}"), &settings).graph;
        Some((seed, before, after, settings))
    })
}

#[test]
fn any_pipeline_with_several_spaces_gives_a_sound_plan_that_reads_back_the_same() {
    let mut spilled = 0;
    for (seed, before, after, settings) in random_plans(Ops::Any) {
        let text = ron(&after);
        let read = graph(&text);
        assert_eq!(ron(&read), text, "seed {seed}");
        let verdict = check_storage(&read, &settings).and_then(|()| check_access(&read));
        assert_eq!(verdict, Ok(()), "seed {seed}\n{}{text}", ron(&before));
        spilled += usize::from(moves(&after) > 0);
    }
    assert!(spilled > seeds(200).count() / 2, "{spilled}");
}

#[test]
fn any_pipeline_with_several_spaces_computes_the_same_numbers() {
    let mut tested = 0;
    for (seed, before, after, _) in random_plans(Ops::Standard) {
        let verdict = Reference::new(&before, &Arrays::new(), seed).and_then(|reference| reference.test(&after)?);
        assert!(
            verdict.is_ok(),
            "seed {seed}: {verdict:?}\n{}{}",
            ron(&before),
            ron(&after)
        );
        tested += usize::from(matches!(verdict, Ok(Results::Tested { .. })));
    }
    assert!(tested > seeds(200).count() * 3 / 4, "{tested}");
}

#[test]
fn spilling_meets_every_budget_that_it_meets_when_asked_for_less() {
    for seed in seeds(200) {
        let Some(before) = plannable(seed, Ops::Any) else {
            continue;
        };
        let mut settings = settings("0", &["dram,inputs,outputs", "weights"]);
        let least = optimize(&before, "spill", &settings).after.peak;
        settings.budget = Some(Budget::Bytes(least + seed % 3 * 64));
        for pipeline in ["spill", "spill,in-place"] {
            let outcome = optimize(&before, pipeline, &settings);
            assert!(
                outcome.fits(),
                "seed {seed}, {pipeline}, {least}\n{}",
                ron(&outcome.graph)
            );
        }
    }
}

#[test]
fn networks_stream_through_a_fraction_of_their_peak_with_the_same_numbers() {
    let mut met = 0;
    let mut streamed = 0;
    for seed in seeds(40) {
        let before = graph(&random_network(seed));
        let mut settings = settings(["10%", "25%", "50%"][seed as usize % 3], &["dram", "weights"]);
        settings.alignment = 8;
        settings.effort = Effort::Low;
        let outcome = optimize(
            &before,
            "cse,fit(schedule,chunk,fuse,recompute,spill,in-place,place)",
            &settings,
        );
        let after = graph(&ron(&outcome.graph));
        assert_eq!(check_access(&after), Ok(()), "seed {seed}");
        let verdict = Reference::new(&before, &Arrays::new(), seed).and_then(|reference| reference.test(&after)?);
        assert!(verdict.is_ok(), "seed {seed}: {verdict:?}\n{}", ron(&after));
        met += usize::from(outcome.fits());
        let is_streamed = |&(id, _): &_| after.site(id).tiling().is_some() && !after.site(id).transfers().is_empty();
        streamed += usize::from(after.nodes().any(|node| is_streamed(&node)));
    }
    let count = seeds(40).count();
    assert!(
        met > count / 3 && streamed > count / 2,
        "{met} met and {streamed} streamed"
    );
}

/// The checker and `Liveness` share no code, so each is a test of the other.
#[test]
fn the_checker_refuses_exactly_the_offsets_that_collide_in_the_slow_space() {
    let mut refused = 0;
    let mut accepted = 0;
    for seed in seeds(300) {
        let settings = settings("30%", &["dram"]);
        let before = graph(&random_graph(seed, Ops::Standard));
        if !before.updates().is_empty() {
            continue;
        }
        let placed = optimize(&before, "dce,spill,place", &settings).graph;
        let liveness = Analyses::new(&placed, &settings.in_space("dram")).get::<Liveness>();
        let mut arena = placed.arena_in("dram").unwrap().clone();
        let mut buffers = Vec::new();
        for buffer in liveness.buffers() {
            if let Owner::Value(value) = buffer.owner {
                buffers.push((value, buffer, arena.offsets[&value]));
            }
        }
        // A replay sees that nobody minds what becomes of an input that is never read.
        if buffers.len() < 2 || buffers.iter().any(|(_, buffer, _)| buffer.last == 0) {
            continue;
        }
        let (value, moved, _) = buffers.swap_remove(seed as usize % buffers.len());
        let (.., offset) = buffers[seed as usize / 3 % buffers.len()];
        let collides = buffers.iter().any(|&(_, other, at)| {
            moved.first <= other.last
                && other.first <= moved.last
                && offset < at + other.bytes
                && at < offset + moved.bytes
        });
        arena.offsets.insert(value, offset);
        arena.bytes = arena.bytes.max(offset + moved.bytes);
        let mut corrupted = placed.clone();
        corrupted.edit().set_arena_in("dram", Some(arena));
        let is_refused = check_storage(&corrupted, &settings).is_err();
        assert_eq!(is_refused, collides, "seed {seed}\n{}", ron(&corrupted));
        *(if collides { &mut refused } else { &mut accepted }) += 1;
    }
    assert!(
        refused > 10 && accepted > 0,
        "{refused} refused and {accepted} accepted"
    );
}

#[test]
fn no_plan_survives_a_load_of_the_wrong_buffer_or_a_load_that_is_left_out() {
    let mut wrong = 0;
    let mut skipped = 0;
    for seed in seeds(200) {
        let settings = settings("30%", &["dram"]);
        let Some(before) = plannable(seed, Ops::Standard) else {
            continue;
        };
        let after = optimize(&before, "dce,spill", &settings).graph;
        let flights = Analyses::new(&after, &settings).get::<Flights>();
        let loads: Vec<_> = flights.all().iter().filter(|flight| flight.is_load).collect();
        for pair in loads.windows(2) {
            let other = pair[0].source;
            let load = pair[1];
            let result = after.node(load.id).output(0).unwrap();
            let mut corrupted = after.clone();
            corrupted.edit().replace_uses(result, load.source);
            skipped += usize::from(check_access(&corrupted).is_err());

            if other == load.source || after.type_of(other) != after.type_of(load.source) {
                continue;
            }
            corrupted = after.clone();
            corrupted.edit().set_operand(load.id, 0, other);
            // The two may hold the same, or the result may not matter.
            let tested = Reference::new(&before, &Arrays::new(), seed).unwrap().test(&corrupted);
            if !matches!(tested, Ok(Ok(_))) {
                assert!(prove(&before, &corrupted).is_err(), "seed {seed}\n{}", ron(&corrupted));
                wrong += 1;
            }
        }
    }
    assert!(wrong > 20 && skipped > 20, "{wrong} wrong and {skipped} left out");
}

/// `b` is fetched while `c` and `d` are computed.
const PREFETCH: &str = r#"Graph(
    inputs: [(name: "a", type: "f32[64]"), (name: "b", type: "f32[1024]", space: "dram")],
    nodes: [
        (op: "lowtide.Move", in: ["b"], out: ["near"]),
        (op: "acme.Grow", in: ["a"], out: ["c"], types: ["f32[4096]"], pure: true, cost: 100000),
        (op: "acme.Shrink", in: ["c"], out: ["d"], types: ["f32[1]"], pure: true, cost: 20000),
        (op: "Add", in: ["near", "d"], out: ["e"]),
        (op: "lowtide.Move", in: ["e"], out: ["y"], space: "dram"),
    ],
    outputs: ["y"],
)"#;

#[test]
fn passes_keep_moves_and_prefetches_unless_the_budget_leaves_no_room() {
    let before = graph(PREFETCH);
    let kept = optimize(
        &before,
        "cse{always=true},fold,rewrite,schedule,recompute",
        &Settings::default(),
    );
    assert_eq!(names(&kept.graph), ["near", "c", "d", "e", "y"]);
    assert_eq!(kept.after.peak, 256 + 4096 + 16384);
    let sunk = optimize(&before, "schedule", &settings("17KiB", &[]));
    assert_eq!(names(&sunk.graph), ["c", "d", "near", "e", "y"]);

    // The load takes 4096 * 40, of which the two steps hide 120,000. Nothing hides the store.
    let stall = |graph: &Graph| Analyses::new(graph, &Settings::default()).get::<Traffic>().stall();
    assert_eq!(stall(&before), 2.0 * 163_840.0 - 120_000.0);
    assert_eq!(stall(&sunk.graph), 2.0 * 163_840.0);
    let early = |budget| optimize(&sunk.graph, "spill", &settings(budget, &[])).graph;
    assert_eq!(names(&early("1MiB")), ["near", "c", "d", "e", "y"]);
    assert_eq!(names(&early("20500")), ["c", "near", "d", "e", "y"]);
    assert_eq!(names(&early("17KiB")), ["c", "d", "near", "e", "y"]);
}

#[test]
fn the_source_of_a_load_stays_reserved_until_the_load_is_due() {
    let text = |offset: u64| {
        format!(
            r#"Graph(
                inputs: [(name: "a", type: "f32[16]"), (name: "b", type: "f32[16]", space: "dram")],
                nodes: [
                    (op: "lowtide.Move", in: ["b"], out: ["near"]),
                    (op: "lowtide.Move", in: ["a"], out: ["far"], space: "dram"),
                    (op: "Neg", in: ["near"], out: ["y"]),
                ],
                outputs: ["y", "far"],
                arenas: {{"dram": (bytes: 128, offsets: {{"b": 0, "far": {offset}}})}},
            )"#
        )
    };
    assert_eq!(check_storage(&graph(&text(64)), &Settings::default()), Ok(()));
    let error = check_storage(&graph(&text(0)), &Settings::default()).unwrap_err();
    assert_eq!(error.message(), "`near` needs `b`, but `far` has taken its bytes");
}

#[test]
fn spilling_and_recomputing_compete_by_their_costs() {
    let before = graph(&std::fs::read_to_string(repo("tests/graphs/recompute/acts_on_an_idle_value.ron")).unwrap());
    let counts = |space| {
        let outcome = lowtide::optimize(&before, &settings("75%", &[space])).unwrap();
        assert!(outcome.fits());
        let repeats = outcome.graph.nodes().filter(|(_, node)| node.recomputed).count();
        (repeats, moves(&outcome.graph))
    };
    assert_eq!(counts("dram,cost=1"), (1, 0));
    assert_eq!(counts("dram,cost=0.01"), (0, 2));
}

#[test]
fn a_value_goes_to_the_cheapest_space_that_has_room() {
    let before = graph(&std::fs::read_to_string(repo("tests/graphs/spill/within_budget.ron")).unwrap());
    for (l2, wanted) in [("l2=8KiB,cost=1", "a@l2"), ("l2=4KiB,cost=1", "a@dram")] {
        let outcome = optimize(&before, "spill", &settings("75%", &[l2, "dram"]));
        assert!(outcome.fits() && outcome.graph.find(wanted).is_some(), "{l2}");
    }
}

#[test]
fn pins_and_weights_in_an_arena_hold_through_the_default_pipeline() {
    let before = graph(
        r#"Graph(
            inputs: [(name: "x", type: "f32[64]")],
            weights: [(name: "near", type: "f32[64]", space: "main"), (name: "far", type: "f32[64]", space: "dram")],
            nodes: [(op: "Add", in: ["x", "near"], out: ["a"]), (op: "Mul", in: ["a", "far"], out: ["y"])],
            outputs: ["y"],
            pins: {"x": (offset: 1024), "y": (alignment: 4096), "far": (offset: 64)},
        )"#,
    );
    let settings = Settings::for_target(Target::named("cpu").unwrap());
    let after = lowtide::optimize(&before, &settings).unwrap().graph;
    let address = |name| {
        Analyses::new(&after, &settings)
            .address(after.find(name).unwrap())
            .unwrap()
    };
    assert_eq!((address("x").offset, address("y").offset % 4096), (1024, 0));
    assert_eq!((&*address("far").space, address("far").offset), ("dram", 64));
    assert_eq!(&*address("near").space, Space::MAIN);
    let verdict = Reference::new(&before, &Arrays::new(), 0).unwrap().test(&after);
    assert!(
        matches!(verdict, Ok(Ok(Results::Tested { error: 0.0, .. }))),
        "{verdict:?}"
    );

    let moved = graph(&ron(&after).replace("(offset: 1024)", "(offset: 2048)"));
    let error = check_storage(&moved, &settings).unwrap_err();
    assert_eq!(error.message(), "`x` is at 1024, which its pin does not allow");
}

#[test]
fn a_chunk_is_written_into_its_slice_only_where_that_is_one_run_of_bytes() {
    let text = |shape: &str, window: &str, slices: &str| {
        format!(
            r#"Graph(
                inputs: [(name: "x", type: "f32[{shape}]")],
                nodes: [(op: "lowtide.Chunked", in: ["x"], out: ["y"], attrs: {{"dim": "n", "length": 10, "size": 4, "combine": ["concat"]}},
                    bodies: {{"body": (
                        inputs: [(name: "piece", type: "f32[{window}]")],
                        nodes: [(op: "Softmax", in: ["piece"], out: ["soft"], attrs: {{"axis": -1}})],
                        outputs: ["soft"], slices: [{slices}],
                    )}})],
                outputs: ["y"],
            )"#
        )
    };
    let settings = Settings::default();
    let rows = graph(&text("10, 16", "(n<=4), 16", ""));
    let outcome = optimize(&rows, "place", &settings);
    assert_eq!(outcome.after.peak, 2 * 640 + 2 * 256);
    let sliced = optimize(&graph(&text("10, 16", "(n<=4), 16", "\"soft\"")), "place", &settings);
    assert_eq!(sliced.after.arena, Some(2 * 640 + 256));
    let verdict = Reference::new(&rows, &Arrays::new(), 0).unwrap().test(&sliced.graph);
    assert!(
        matches!(verdict, Ok(Ok(Results::Tested { error: 0.0, .. }))),
        "{verdict:?}"
    );
    assert!(ron(&optimize(&rows, "in-place", &settings).graph).contains("slices: [\"soft\"]"));

    let columns = |slices| graph(&text("2, 10, 8", "2, (n<=4), 8", slices));
    assert!(!ron(&optimize(&columns(""), "in-place", &settings).graph).contains("slices"));
    let error = check_storage(&columns("\"soft\""), &settings).unwrap_err();
    assert!(
        error
            .message()
            .ends_with("`soft` cannot be written into a slice of the result")
    );
}

#[test]
fn each_space_has_its_figures_in_every_form() {
    let folder = Folder::new();
    let idle = repo("tests/graphs/spill/within_budget.ron");
    let opt = |form| {
        folder
            .run(&["opt", &idle, "--space", "dram", "--budget", "75%", "--format", form])
            .exits(0)
    };
    let report = opt("json").json();
    let dram = &report["after"]["spaces"]["dram"];
    let figures = ["peak_bytes", "arena_bytes", "traffic_bytes"].map(|key| dram[key].as_u64());
    assert_eq!(figures, [8192, 8192, 2 * 8192].map(Some));
    // The load hides behind `f`. The store must be complete before `b`, the last reader of its source.
    assert_eq!(report["after"]["stall"].as_f64(), Some(8192.0 * 40.0));
    opt("text").says("with estimated traffic").says("16 KiB");
    opt("html").says(r#""space":"dram""#).says("a@dram");
}

#[test]
fn what_cannot_run_in_its_spaces_is_named() {
    let folder = Folder::new();
    let idle = repo("tests/graphs/spill/within_budget.ron");
    let opt = |flags: &[&str]| folder.run(&[&["opt", &idle], flags].concat());
    opt(&["--space", "dram", "--budget", "12KiB"])
        .exits(1)
        .says("`main` has 12 KiB, but the step `d` (acme.Mix) needs 16 KiB");
    opt(&["--space", "dram=4KiB", "--budget", "75%"])
        .exits(1)
        .says("`dram` has 4 KiB, but must hold 8 KiB");
    opt(&["--space", "dram,inputs", "-p", "place"])
        .exits(1)
        .says("`a` reads `x` in `dram`, which only a move can reach");
    opt(&["--space", "dram,kost=1"]).exits(2).says("did you mean `cost`?");
    opt(&["--space", "dram,cost=-1"])
        .exits(2)
        .says("must be numbers from 0");
    opt(&["--space", "dram", "-o", "out.onnx"])
        .exits(2)
        .says("has one memory");

    let pinned = |pins: &str| PREFETCH.replace("outputs:", &format!("pins: {{{pins}}}, outputs:"));
    folder.write("clash.ron", pinned(r#""a": (offset: 0), "c": (offset: 192)"#));
    folder
        .run(&["opt", "clash.ron"])
        .exits(2)
        .says("`a` and `c` are live together");
    folder.write("odd.ron", pinned(r#""a": (offset: 8)"#));
    folder.run(&["opt", "odd.ron"]).exits(2).says("multiples of 64");

    folder.write("good.ron", PREFETCH);
    folder.write("direct.ron", PREFETCH.replace(r#"["near", "d"]"#, r#"["b", "d"]"#));
    let verify = |after| folder.run(&["verify", "good.ron", after, "--format", "json"]);
    assert_eq!(verify("direct.ron").exits(1).json()["findings"][0], "wrong-space");
    folder
        .run(&["run", "direct.ron"])
        .exits(2)
        .says("only a move can reach");
    folder.write("kept.ron", PREFETCH.replace(r#"["y"], space: "dram""#, r#"["y"]"#));
    assert_eq!(verify("kept.ron").exits(1).json()["findings"][0], "interface-changed");
    folder.write(
        "typo.ron",
        PREFETCH.replace("inputs:", r#"spaces: {"dran": ()}, inputs:"#),
    );
    folder
        .run(&["report", "typo.ron"])
        .exits(2)
        .says("did you mean `dran`?");
}

#[test]
fn an_input_that_must_leave_goes_to_a_space_that_has_room() {
    let before = graph(
        r#"(spaces: {"dram": (cost: 8), "l2": (cost: 2, capacity: "8KiB")}, inputs: [(name: "x", type: "f32[64, 64]")],
        nodes: [(op: "Tanh", in: ["x"], out: ["y"])], outputs: ["y"])"#,
    );
    let outcome = lowtide::optimize(&before, &settings("6000", &[])).unwrap();
    assert!(outcome.fits());
    assert_eq!(outcome.graph.space_of(outcome.graph.inputs()[0]), "dram");
}

#[test]
fn the_results_of_a_region_go_to_a_space_that_has_room_for_them_all() {
    let before = graph(
        r#"(spaces: {"dram": (cost: 8), "l2": (cost: 2, capacity: "12KiB")},
        inputs: [(name: "x", type: "f32[2048]", space: "dram")], outputs: ["y"], nodes: [
            (op: "lowtide.Chunked", in: ["x"], out: ["a", "b"],
             attrs: {"dim": "n", "length": 2048, "size": 16, "combine": ["concat", "concat"]},
             bodies: {"body": (inputs: [(name: "piece", type: "f32[(n<=16)]")], outputs: ["p", "q"],
                 nodes: [(op: "Neg", in: ["piece"], out: ["p"]), (op: "Abs", in: ["piece"], out: ["q"])])}),
            (op: "ReduceMax", in: ["b"], out: ["top"]), (op: "ReduceMin", in: ["a"], out: ["low"]),
            (op: "Sub", in: ["top", "low"], out: ["y"])])"#,
    );
    let after = optimize(&before, "spill", &settings("9KiB", &[])).graph;
    assert_eq!(after.space_of(after.find("b").unwrap()), "dram");
}

#[test]
fn new_state_that_is_read_again_streams_to_where_the_old_lies() {
    let before = graph(
        r#"(spaces: {"dram": (outputs: true)},
        inputs: [(name: "x", type: "f32[128, 128]", space: "dram"), (name: "s", type: "f32[128, 128]", space: "dram")],
        nodes: [(op: "Add", in: ["s", "x"], out: ["next"]), (op: "Tanh", in: ["next"], out: ["y"])],
        outputs: ["y", "next"], updates: {"next": "s"})"#,
    );
    let outcome = lowtide::optimize(&before, &settings("8KiB", &[])).unwrap();
    assert!(outcome.fits());
    assert!(assert_same_numbers(&before, &outcome.graph, before.sizes(), "state"));
}
