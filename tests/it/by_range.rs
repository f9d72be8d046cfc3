//! Lifetimes by byte range: a result grows into its dying operand.

use lowtide::check::{Results, check_storage};
use lowtide::ir::Graph;
use lowtide::run::{Arrays, Reference};
use lowtide::{Budget, Settings, Target};

use crate::common::{graph, optimize, seeds};
use crate::random_graph::{Ops, random_graph};

const MIB: u64 = 1 << 20;
const LAYER: &str = r#"(
    inputs: [(name: "x", type: "f32[1024, 256]")],
    weights: [(name: "w", type: "f32[256, 256]")],
    nodes: [(op: "MatMul", in: ["x", "w"], out: ["y"])],
    outputs: ["y"],
)"#;

fn by_range() -> Settings {
    Settings::for_target(Target::named("arena-by-range").unwrap())
}

fn grown() -> Graph {
    let mut settings = by_range();
    settings.budget = Some(Budget::Bytes(MIB + MIB / 4));
    let outcome = optimize(&graph(LAYER), "chunk,in-place,place", &settings);
    assert!(outcome.fits() && outcome.after.arena == Some(outcome.after.peak));
    outcome.graph
}

#[test]
fn a_result_grows_into_its_operand_only_where_the_target_allows() {
    check_storage(&grown(), &by_range()).unwrap();
    assert!(check_storage(&grown(), &Settings::default()).is_err());
    let mut keeping = by_range();
    keeping.keep_inputs = true;
    assert!(check_storage(&grown(), &keeping).is_err());
}

#[test]
fn the_checker_refuses_a_result_that_overtakes_its_operand() {
    let mut graph = grown();
    let mut arena = graph.arena().unwrap().clone();
    *arena.offsets.get_mut(&graph.inputs()[0]).unwrap() -= arena.alignment;
    graph.edit().set_arena(Some(arena));
    let error = check_storage(&graph, &by_range()).unwrap_err();
    assert!(
        error.message().contains("needs `x`, but `y` has taken its bytes"),
        "{error}"
    );
}

#[test]
fn a_view_keeps_only_its_own_bytes_alive() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[64, 16]")],
        weights: [(name: "w", type: "f32[16, 96]"), (name: "from", type: "i64[1]", data: [0]), (name: "to", type: "i64[1]", data: [8])],
        nodes: [(op: "Slice", in: ["x", "from", "to"], out: ["top"]), (op: "MatMul", in: ["top", "w"], out: ["y"])],
        outputs: ["y"],
    )"#;
    assert_eq!(
        optimize(&graph(text), "in-place,place", &by_range()).after.arena,
        Some(4096)
    );
    assert_eq!(
        optimize(&graph(text), "in-place,place", &Settings::default())
            .after
            .arena,
        Some(4608)
    );
}

#[test]
fn a_plan_by_range_can_be_checked_by_its_numbers() {
    assert!(check_storage(&grown(), &Settings::default()).is_err());
    let reference = Reference::new(&graph(LAYER), &Arrays::new(), 0).unwrap();
    assert!(matches!(reference.test(&grown()), Ok(Ok(Results::Tested { .. }))));
}

#[test]
fn a_value_in_the_dead_part_of_a_buffer_is_not_poisoned_with_that() {
    let text = |sharing: &str, arena: &str| {
        format!(
            r#"(inputs: [(name: "x", type: "f32[16]")], outputs: ["y"], {arena} nodes: [
                (op: "Exp", in: ["x"], out: ["a"]),
                (op: "Abs", in: ["x"], out: ["b"]),
                (op: "Concat", in: ["a", "b"], out: ["both"], attrs: {{"axis": 0}}, {sharing}),
                (op: "Neg", in: ["x"], out: ["guest"]),
                (op: "Tanh", in: ["b"], out: ["t"]),
                (op: "Add", in: ["guest", "t"], out: ["y"]),
            ])"#
        )
    };
    let arena = r#"arena: (bytes: 256, offsets: {"x": 0, "a": 64, "guest": 64, "t": 192, "y": 0}),"#;
    let planned = graph(&text(r#"assembles: ["a", "b"]"#, arena));
    assert_eq!(check_storage(&planned, &Settings::default()), Ok(()));
    let reference = Reference::new(&graph(&text("", "")), &Arrays::new(), 0).unwrap();
    assert!(matches!(reference.test(&planned), Ok(Ok(Results::Tested { .. }))));
}

/// The manager checks the storage after each pass.
#[test]
fn random_graphs_get_sound_plans() {
    for seed in seeds(60) {
        let mut settings = by_range();
        settings.budget = Some(Budget::Percent(30.0));
        settings.effort = lowtide::Effort::Low;
        let graph = graph(&random_graph(seed, [Ops::Any, Ops::Standard][seed as usize % 2]));
        let after = optimize(&graph, "schedule,chunk,in-place,place", &settings).after;
        assert!(after.arena >= Some(after.peak), "seed {seed}");
    }
}
