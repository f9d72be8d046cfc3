//! The proof of tilings, on files written by hand: each is right as it stands, and is then spoiled in one place.

use lowtide::check::{FindingId, Proof, prove, prove_same};
use lowtide::{ErrorKind, Format, GraphFile, to_text};

use crate::common::{Folder, graph, repo};

/// A graph, and the same with one region chunked.
pub struct Pair {
    pub whole: String,
    pub tiled: String,
}

impl Pair {
    /// `nodes` lead from `x` to `y`. In the body they go by `piece` and `part`, and `piece` has the type `window`.
    pub fn new(sources: &str, nodes: &str, attrs: &str, window: &str) -> Self {
        let inner = nodes.replace(r#""x""#, r#""piece""#).replace(r#""y""#, r#""part""#);
        let chunked = format!(
            r#"(op: "lowtide.Chunked", in: ["x"], out: ["y"], attrs: {{"dim": "n", {attrs}}}, bodies: {{"body": (
                inputs: [(name: "piece", type: "{window}")], nodes: [{inner}], outputs: ["part"])}})"#
        );
        let text = |nodes: &str| format!(r#"({sources}, nodes: [{nodes}], outputs: ["y"])"#);
        Self {
            whole: text(nodes),
            tiled: text(&chunked),
        }
    }

    /// Changes the chunked graph alone.
    #[track_caller]
    pub fn with(mut self, old: &str, new: &str) -> Self {
        assert!(self.tiled.contains(old), "`{old}` is not in {}", self.tiled);
        self.tiled = self.tiled.replace(old, new);
        self
    }

    #[track_caller]
    pub fn proof(&self) -> Proof {
        prove(&graph(&self.whole), &graph(&self.tiled)).unwrap()
    }

    #[track_caller]
    pub fn is_refused(&self, id: FindingId, words: &str) {
        let error = prove(&graph(&self.whole), &graph(&self.tiled)).unwrap_err();
        assert!(
            matches!(error.kind(), ErrorKind::Finding(finding) if finding.id == id),
            "{error}"
        );
        assert!(error.message().contains(words), "{error}");
    }

    #[track_caller]
    pub fn is_bad(&self, words: &str) {
        self.is_refused(FindingId::BadTiling, words);
    }
}

pub const MATRIX: &str = r#"inputs: [(name: "x", type: "f32[10, 10]")]"#;
pub const JOINED: &str = r#""length": 10, "size": 4, "combine": ["concat"]"#;
pub const ROWS: &str = "f32[(n<=4), 10]";

/// Two convolutions over 63 elements, the second with a stride of 2.
fn convolutions([before, after]: [u64; 2]) -> Pair {
    Pair::new(
        r#"inputs: [(name: "x", type: "f32[1, 1, 63]")], weights: [(name: "w", type: "f32[1, 1, 5]")]"#,
        r#"(op: "Conv", in: ["x", "w"], out: ["a"], attrs: {"pads": [2, 2]}),
           (op: "Conv", in: ["a", "w"], out: ["y"], attrs: {"pads": [2, 2], "strides": [2]})"#,
        &format!(r#""length": 32, "size": 4, "halo": [{before}, {after}], "combine": ["concat"]"#),
        &format!("f32[1, 1, 2*(n<={}) - 1]", 4 + before + after),
    )
}

fn reduction(op: &str, way: &str) -> Pair {
    let nodes = format!(r#"(op: "Exp", in: ["x"], out: ["e"]), (op: "{op}", in: ["e"], out: ["y"])"#);
    Pair::new(MATRIX, &nodes, &JOINED.replace("concat", way), ROWS)
}

#[test]
fn a_halo_must_take_in_every_wrong_element() {
    assert_eq!(convolutions([2, 2]).proof(), Proof::Retiled);
    assert_eq!(convolutions([3, 5]).proof(), Proof::Retiled);
    convolutions([1, 2]).is_bad("must be [2, 2]");
    convolutions([2, 1]).is_bad("must be [2, 2]");
}

#[test]
fn a_last_unit_that_is_not_full_needs_a_halo_too() {
    let odd = |attrs: &str, window: &str| {
        let attrs = format!(r#""length": 5, "size": 2, "combine": ["concat"], {attrs}"#);
        Pair::new(
            r#"inputs: [(name: "x", type: "f32[9]")]"#,
            r#"(op: "Exp", in: ["x"], out: ["y"])"#,
            &attrs,
            window,
        )
    };
    assert_eq!(odd(r#""halo": [0, 1]"#, "f32[2*(n<=3) - 1]").proof(), Proof::Retiled);
    odd("", "f32[2*(n<=2) - 1]").is_bad("must be [0, 1]");
    odd("", "f32[(n<=2) + 4]").is_bad("do not cover 9 elements");
}

#[test]
fn windows_must_start_on_a_stride() {
    Pair::new(
        r#"inputs: [(name: "x", type: "f32[1, 1, 32]")]"#,
        r#"(op: "MaxPool", in: ["x"], out: ["y"], attrs: {"kernel_shape": [2], "strides": [2]})"#,
        r#""length": 10, "size": 3, "combine": ["concat"]"#,
        "f32[1, 1, 3*(n<=3) + 2]",
    )
    .is_bad("no window on");
}

#[test]
fn a_node_is_cut_only_along_an_axis_that_its_op_has() {
    let softmax = |window| Pair::new(MATRIX, r#"(op: "Softmax", in: ["x"], out: ["y"])"#, JOINED, window);
    assert_eq!(softmax(ROWS).proof(), Proof::Retiled);
    softmax("f32[10, (n<=4)]").is_bad("not cut along an axis that Softmax has");
    softmax(ROWS)
        .with("Softmax", "LogSoftmax")
        .is_refused(FindingId::ResultsChanged, "`y`");
}

#[test]
fn an_operand_that_runs_along_the_axis_may_not_stay_whole() {
    let sum = Pair::new(MATRIX, r#"(op: "Add", in: ["x", "x"], out: ["y"])"#, JOINED, ROWS);
    assert_eq!(sum.proof(), Proof::Retiled);
    let product = Pair::new(MATRIX, r#"(op: "MatMul", in: ["x", "x"], out: ["y"])"#, JOINED, ROWS);
    product.is_bad("not cut along");
    assert_eq!(
        product.with(r#"["piece", "piece"]"#, r#"["piece", "x"]"#).proof(),
        Proof::Retiled
    );
    let inner = Pair::new(
        MATRIX,
        r#"(op: "MatMul", in: ["x", "x"], out: ["y"])"#,
        &JOINED.replace("concat", "sum"),
        "f32[10, (n<=4)]",
    );
    inner
        .with(r#"["piece", "piece"]"#, r#"["piece", "x"]"#)
        .is_bad("not cut along");
}

#[test]
fn a_total_is_combined_as_its_op_says() {
    let ways = [
        ("ReduceSum", "sum"),
        ("ReduceMean", "mean"),
        ("ReduceMax", "max"),
        ("ReduceMin", "min"),
    ];
    for (op, right) in ways {
        let proof = if ["sum", "mean"].contains(&right) {
            Proof::Reordered
        } else {
            Proof::Retiled
        };
        assert_eq!(reduction(op, right).proof(), proof);
        for (_, wrong) in ways.into_iter().filter(|&(_, way)| way != right) {
            reduction(op, wrong).is_bad("not combined as its op says");
        }
    }
    let Pair { whole, tiled } = reduction("ReduceSum", "sum");
    assert!(prove_same(&graph(&whole), &graph(&tiled)).is_err());
}

#[test]
fn a_mean_of_means_over_windows_that_overlap_is_refused() {
    let overlapping = reduction("ReduceMean", "mean").with(r#""length": 10"#, r#""length": 8"#);
    overlapping
        .with("(n<=4)", "(n<=4) + 2")
        .is_bad("do not count each term once");
}

#[test]
fn a_total_is_not_read_before_it_is_added_up() {
    let nodes = r#"(op: "ReduceMean", in: ["x"], out: ["m"]), (op: "Sub", in: ["x", "m"], out: ["y"])"#;
    Pair::new(MATRIX, nodes, JOINED, ROWS).is_bad("reads `m` before it is added up");
    let nodes = r#"(op: "ReduceMean", in: ["x"], out: ["m"]), (op: "ReduceMean", in: ["m"], out: ["y"])"#;
    Pair::new(MATRIX, nodes, &JOINED.replace("concat", "mean"), ROWS).is_bad("reads `m` before it is added up");
}

#[test]
fn a_list_of_a_shape_counts_by_the_type_that_it_gives() {
    let sources =
        format!(r#"{MATRIX}, weights: [(name: "open", type: "i64[3]"), (name: "w", type: "i64[3]", data: [0, 2, 5])]"#);
    let reshape = || {
        Pair::new(
            &sources,
            r#"(op: "Reshape", in: ["x"], out: ["y"], attrs: {"shape": [-1, 2, 5]})"#,
            JOINED,
            ROWS,
        )
    };
    let listed = |list: &str, rest: &str| {
        let old = r#"in: ["piece"], out: ["part"], attrs: {"shape": [-1, 2, 5]}"#;
        reshape().with(old, &format!(r#"in: ["piece", "{list}"], out: ["part"], {rest}"#))
    };
    assert_eq!(listed("w", "").proof(), Proof::Retiled);
    listed("w", "")
        .with("[0, 2, 5]", "[0, 5, 2]")
        .is_refused(FindingId::ResultsChanged, "`y`");
    listed("open", r#"types: ["f32[(n<=4), 2, 5]"]"#).is_bad("not cut along");
    // It has the right type, but deals the rows out to the wrong places.
    let nodes = r#"(op: "Reshape", in: ["x"], out: ["y"], attrs: {"shape": [10, -1, 1]})"#;
    Pair::new(MATRIX, nodes, JOINED, ROWS).is_bad("not cut along");
}

#[test]
fn the_length_of_a_window_is_no_part_of_the_arithmetic() {
    let scaled = |middle: &str| {
        let nodes = format!(
            r#"(op: "Size", in: ["x"], out: ["count"]), {middle},
               (op: "Cast", in: ["number"], out: ["factor"], attrs: {{"to": 1}}), (op: "Mul", in: ["x", "factor"], out: ["y"])"#
        );
        Pair::new(
            &format!(r#"{MATRIX}, weights: [(name: "fifty", type: "i64[]", data: [50])]"#),
            &nodes,
            JOINED,
            ROWS,
        )
    };
    scaled(r#"(op: "Identity", in: ["count"], out: ["number"])"#).is_bad("not cut along");
    // This is 50 in every window, and 100 on the whole.
    scaled(r#"(op: "Max", in: ["count", "fifty"], out: ["number"])"#).is_bad("is another in a window");
}

#[test]
fn a_type_that_holds_only_at_the_planned_sizes_is_refused() {
    let sources = r#"dims: {"rows": 10}, inputs: [(name: "x", type: "f32[rows, 10]")]"#;
    let nodes = r#"(op: "Exp", in: ["x"], out: ["y"])"#;
    Pair::new(sources, nodes, JOINED, ROWS).is_bad("no window on f32[rows, 10]");
    Pair::new(MATRIX, nodes, JOINED, "f32[(n<=2), 10]").is_bad("no window on");
}

#[test]
fn a_custom_op_is_cut_only_on_the_original_s_word() {
    let claimed = |axes: &str| {
        let nodes = format!(
            r#"(op: "acme.Rows", in: ["x"], out: ["y"], types: ["f32[10, 10]"], pure: true, workspace: 100, axes: "{axes}")"#
        );
        Pair::new(MATRIX, &nodes, JOINED, ROWS).with(r#"types: ["f32[10, 10]"]"#, &format!(r#"types: ["{ROWS}"]"#))
    };
    let rows = || claimed("r _ -> r _");
    assert_eq!(rows().with("100", "40").proof(), Proof::Retiled);
    rows()
        .with("100", "39")
        .is_refused(FindingId::ClaimsChanged, "`workspace`");
    rows().with("pure: true", "pure: false").is_bad("not pure");
    rows()
        .with(r#"types: ["f32[(n<=4)"#, r#"types: ["f32[2*(n<=4) - 10"#)
        .is_bad("paces");
    claimed("_ c -> _ c").is_bad("not cut along");
    claimed("_ c -> _ c")
        .with("_ c -> _ c", "r _ -> r _")
        .is_refused(FindingId::ClaimsChanged, "`axes`");

    let folder = Folder::new();
    folder.write("a.ron", rows().whole).write("b.ron", rows().tiled);
    let check = &folder
        .run(&["verify", "a.ron", "b.ron", "--format=json"])
        .exits(0)
        .json()["check"];
    assert_eq!(
        check["trusted"],
        serde_json::json!(["the claims of `acme.Rows` (axes, pure)"])
    );
}

#[test]
fn tilings_are_proved_within_each_other_and_within_branches() {
    let softmax = r#"(op: "Softmax", in: ["x"], out: ["y"], attrs: {"axis": 2})"#;
    let sources = r#"inputs: [(name: "x", type: "f32[10, 10, 10]"), (name: "c", type: "bool[]")]"#;
    let nested = |window: &str| {
        let inner = format!(
            r#"(op: "lowtide.Chunked", in: ["piece"], out: ["part"], attrs: {{"dim": "m", {JOINED}}}, bodies: {{"body": (
                inputs: [(name: "tile", type: "{window}")], outputs: ["done"],
                nodes: [(op: "Softmax", in: ["tile"], out: ["done"], attrs: {{"axis": 2}})])}})"#
        );
        let outer = Pair::new(sources, softmax, JOINED, "f32[(n<=4), 10, 10]");
        outer.with(
            r#"(op: "Softmax", in: ["piece"], out: ["part"], attrs: {"axis": 2})"#,
            &inner,
        )
    };
    let in_a_branch = |pair: Pair| {
        let wrap = |text: String| {
            let body = text.replace(&format!("{sources},"), "");
            format!(
                r#"({sources}, outputs: ["z"], nodes: [(op: "If", in: ["c"], out: ["z"], bodies: {{"then_branch": {body},
                    "else_branch": (nodes: [(op: "Neg", in: ["x"], out: ["other"])], outputs: ["other"])}})])"#
            )
        };
        Pair {
            whole: wrap(pair.whole),
            tiled: wrap(pair.tiled),
        }
    };
    let right = "f32[(n<=4), (m<=4), 10]";
    let wrong = "f32[(n<=4), 10, (m<=4)]";
    assert_eq!(nested(right).proof(), Proof::Retiled);
    assert_eq!(in_a_branch(nested(right)).proof(), Proof::Retiled);
    nested(wrong).is_bad("not cut along");
    in_a_branch(nested(wrong)).is_bad("not cut along");
}

#[test]
fn a_file_states_its_cuts_and_is_held_to_them() {
    let read = graph(&convolutions([2, 2]).tiled);
    let written = to_text(&read, Format::Ron).unwrap();
    assert!(
        written.contains(r#""operand_cuts": [[2, 2]], "result_cuts": [[2, 1]]"#),
        "{written}"
    );
    assert_eq!(prove(&read, &graph(&written)), Ok(Proof::Identical));
    for lie in ["[[1, 2]]", "[[2, 3]]", "[[]]", "[]", "7"] {
        let error = GraphFile::parse("test", &written.replace("[[2, 2]]", lie), &Default::default())
            .err()
            .unwrap();
        assert!(error.message().contains("`operand_cuts`"), "{error}");
    }
}

#[test]
fn verify_proves_a_plan_from_the_two_files_alone() {
    let folder = Folder::new();
    let verdict = |pair: Pair, status| {
        folder.write("a.ron", pair.whole).write("b.ron", pair.tiled);
        folder
            .run(&["verify", "a.ron", "b.ron", "--format=json"])
            .exits(status)
            .json()
    };
    assert_eq!(
        verdict(reduction("ReduceSum", "sum"), 0)["check"]["results"],
        "reordered"
    );
    assert_eq!(verdict(convolutions([1, 1]), 1)["findings"][0], "bad-tiling");

    let model = repo("tests/graphs/chunk/acts_on_attention.ron");
    folder
        .run(&["opt", &model, "--budget=30%", "-o", "small.ron"])
        .exits(0)
        .says("chunked")
        .says("are proved");
    folder.run(&["verify", &model, "small.ron"]).exits(0).says("are proved");
    let lowered = folder
        .run(&["opt", &model, "--budget=30%", "-o", "small.onnx", "--format=json"])
        .exits(0)
        .json();
    assert_eq!(lowered["check"]["results"], "proved");
    assert_eq!(
        lowered["check"]["trusted"],
        serde_json::json!(["the lowering `unplan`"])
    );
}
