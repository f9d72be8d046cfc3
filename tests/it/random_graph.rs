//! Seeded graphs full of aliasing hazards: views of views, repeated operands, state, effects and captures.

use std::fmt::Write;

use oorandom::Rand32;

/// The passes of the default pipeline.
pub const PASSES: [&str; 10] = [
    "dce",
    "cse",
    "fold",
    "rewrite",
    "chunk",
    "fuse",
    "schedule",
    "recompute",
    "in-place",
    "place",
];
/// Those whose results can be proved.
pub const PROVABLE: [&str; 7] = ["dce", "cse", "fuse", "schedule", "recompute", "in-place", "place"];

/// What a graph may hold besides the standard ops.
#[derive(Clone, Copy, PartialEq)]
pub enum Ops {
    /// Ops that are described by their nodes alone, and so have no kernels.
    Any,
    Standard,
}

#[derive(Clone)]
struct Value {
    name: String,
    shape: [u32; 2],
}

struct Generator {
    random: Rand32,
    values: Vec<Value>,
    nodes: String,
}

/// The text of a graph of matrices.
pub fn random_graph(seed: u64, ops: Ops) -> String {
    let value = |name: &str, shape| Value {
        name: name.into(),
        shape,
    };
    let sources = [
        value("x", [4, 4]),
        value("z", [8, 4]),
        value("s", [4, 4]),
        value("w", [4, 4]),
    ];
    let mut generator = Generator {
        random: Rand32::new(seed),
        values: sources.to_vec(),
        nodes: String::new(),
    };
    for _ in 0..generator.below(24) {
        let kind = generator.below(if ops == Ops::Any { 18 } else { 13 });
        generator.add(kind);
    }

    let mut outputs = vec![generator.values[generator.values.len() - 1].clone()];
    outputs.extend((0..generator.below(3)).map(|_| generator.pick()).collect::<Vec<_>>());
    let update = outputs
        .iter()
        .find(|output| output.shape == [4, 4] && output.name.starts_with('v'));
    let state = generator.one_of(&["s", "w", "", ""]);
    let updates = update
        .filter(|_| !state.is_empty())
        .map(|output| format!("{:?}: {state:?}", output.name));
    let outputs: std::collections::BTreeSet<_> = outputs.iter().map(|output| &output.name).collect();
    format!(
        r#"Graph(
    inputs: [
        (name: "x", type: "f32[4, 4]"), (name: "z", type: "f32[8, 4]"), (name: "s", type: "f32[4, 4]"),
        (name: "c", type: "bool[]"),
    ],
    weights: [(name: "w", type: "f32[4, 4]")],
    nodes: [
{}    ],
    outputs: {:?},
    updates: {{{}}},
)"#,
        generator.nodes,
        Vec::from_iter(outputs),
        updates.unwrap_or_default(),
    )
}

/// One to six passes in any order, some of them within a group.
pub fn random_pipeline(seed: u64, passes: &[&str]) -> String {
    let mut random = Rand32::new_inc(seed, 7);
    let mut below = |count: usize| random.rand_range(0..count as u32) as usize;
    let mut steps: Vec<_> = (0..=below(5)).map(|_| passes[below(passes.len())].to_owned()).collect();
    let grouped = steps.split_off(below(steps.len())).join(",");
    steps.push(match below(6) {
        0 | 1 => format!("fit({grouped})"),
        2 => format!("fixpoint({grouped})"),
        _ => grouped,
    });
    steps.join(",")
}

impl Generator {
    fn below(&mut self, count: u32) -> u32 {
        self.random.rand_range(0..count)
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize].clone()
    }

    /// Mostly a recent value, so that there are chains as well as long lifetimes.
    fn pick(&mut self) -> Value {
        let skipped = if self.below(3) == 0 { 0 } else { self.values.len() - 3 };
        self.one_of(&self.values.clone()[skipped..])
    }

    fn pick_where(&mut self, fits: impl Fn([u32; 2]) -> bool) -> Option<Value> {
        let fitting: Vec<_> = self.values.iter().filter(|value| fits(value.shape)).cloned().collect();
        (!fitting.is_empty()).then(|| self.one_of(&fitting))
    }

    fn ints(&mut self, numbers: &[i64]) -> String {
        let name = format!("k{}", self.nodes.len());
        _ = writeln!(
            self.nodes,
            r#"        (op: "Constant", out: [{name:?}], attrs: {{"value_ints": {numbers:?}}}),"#
        );
        name
    }

    /// `OUT` in `fields` stands for the first output.
    fn node(&mut self, op: &str, operands: &[&str], shapes: &[[u32; 2]], fields: &str) {
        let names: Vec<_> = (0..shapes.len())
            .map(|index| format!("v{}", self.values.len() + index))
            .collect();
        let types: Vec<_> = shapes.iter().map(|shape| format!("f32{shape:?}")).collect();
        let fields = fields.replace("OUT", &names[0]);
        _ = writeln!(
            self.nodes,
            "        (op: {op:?}, in: {operands:?}, out: {names:?}, types: {types:?}, {fields}),"
        );
        self.values.extend(
            names
                .into_iter()
                .zip(shapes)
                .map(|(name, &shape)| Value { name, shape }),
        );
    }

    fn add(&mut self, kind: u32) -> Option<()> {
        let Value {
            name: a,
            shape: shape @ [rows, columns],
        } = self.pick();
        match kind {
            0..=2 => {
                let op = self.one_of(&["Relu", "Neg", "Tanh", "Identity", "Softmax"]);
                self.node(op, &[&a], &[shape], "");
            }
            3..=5 => {
                let b = self.pick_where(|other| other == shape || other == [1, columns])?;
                let op = self.one_of(&["Add", "Mul", "Sub"]);
                self.node(op, &[&a, &b.name], &[shape], "");
            }
            6 => {
                let b = self.pick_where(|[inner, _]| inner == columns)?;
                self.node("MatMul", &[&a, &b.name], &[[rows, b.shape[1]]], "");
            }
            7 => self.node("Transpose", &[&a], &[[columns, rows]], ""),
            8 => {
                let to = self.one_of(&[[columns, rows], [1, rows * columns], shape]);
                let sizes = self.ints(&to.map(i64::from));
                self.node("Reshape", &[&a, &sizes], &[to], "");
            }
            9 => {
                let axis = self.below(2) as usize;
                let step = self.one_of(&[1, 1, 2]);
                let start = self.below(shape[axis]);
                let end = start + 1 + self.below(shape[axis] - start);
                let [starts, ends, axes, steps] = [start, end, axis as u32, step].map(|n| self.ints(&[n.into()]));
                let mut to = shape;
                to[axis] = (end - start).div_ceil(step);
                self.node("Slice", &[&a, &starts, &ends, &axes, &steps], &[to], "");
            }
            10 => {
                let b = self.pick_where(|other| other[1] == columns && other[0] + rows <= 16)?;
                self.node(
                    "Concat",
                    &[&a, &b.name],
                    &[[rows + b.shape[0], columns]],
                    r#"attrs: {"axis": 0}"#,
                );
            }
            11 => {
                let row = self.pick_where(|[rows, _]| rows == 1)?;
                let sizes = self.ints(&[4, 1]);
                self.node("Expand", &[&row.name, &sizes], &[[4, row.shape[1]]], "");
            }
            12 => {
                let b = self.pick_where(|other| other == shape)?.name;
                let branch = |op, x| format!(r#"(nodes: [(op: {op:?}, in: [{x:?}], out: ["r"])], outputs: ["r"])"#);
                let then = branch("Neg", a);
                let otherwise = branch("Relu", b);
                self.node(
                    "If",
                    &["c"],
                    &[shape],
                    &format!(r#"bodies: {{"then_branch": {then}, "else_branch": {otherwise}}}"#),
                );
            }
            13 => self.node(
                "test.View",
                &[&a],
                &[shape],
                &format!(r#"pure: true, cost: 0, views: {{"OUT": {a:?}}}"#),
            ),
            14 => {
                let b = self.pick().name;
                self.node(
                    "test.Update",
                    &[&a, &b],
                    &[shape],
                    &format!("pure: true, cost: 9, may_overwrite: [{a:?}]"),
                );
            }
            15 => self.node("test.Effect", &[&a], &[shape], "cost: 1"),
            16 => self.node(
                "test.Pair",
                &[&a],
                &[shape, [4, 4]],
                "pure: true, cost: 5, workspace: 100",
            ),
            _ => self.node("test.Grow", &[&a], &[[16, 16]], "pure: true, cost: 3"),
        }
        Some(())
    }
}
