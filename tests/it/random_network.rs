//! Seeded networks of the ops that have axes, with the awkward lengths, strides and paddings that chunks must survive.

use lowtide::GraphFile;
use lowtide::ir::Dim;
use oorandom::Rand32;

/// The sizes to plan for, of the dimensions that a network's input may leave open.
pub const SIZES: [(&str, u64); 2] = [("batch", 3), ("rows", 21)];

struct Network {
    random: Rand32,
    input: String,
    weights: Vec<String>,
    nodes: Vec<String>,
    /// Each value's name and shape.
    values: Vec<(String, Vec<Dim>)>,
}

/// The text of a graph that widens its one input, works on it, and narrows it again.
pub fn random_network(seed: u64) -> String {
    let mut network = Network {
        random: Rand32::new(seed),
        input: String::new(),
        weights: Vec::new(),
        nodes: Vec::new(),
        values: Vec::new(),
    };
    let shape = [
        network.one_of(&["1", "1", "5", "batch"]),
        "2",
        network.one_of(&["16", "19", "24", "rows"]),
        network.one_of(&["4", "7", "12"]),
    ];
    network.input = format!("f32[{}]", shape.join(", "));
    let filters = network.weight(&[6, 2, 1, 1]);
    network.node("Conv", &["x", &filters], "");
    for _ in 0..=network.below(9) {
        network.add();
    }
    let (last, shape) = network.values[network.values.len() - 1].clone();
    let axis = if network.below(2) == 0 {
        1
    } else {
        network.below(shape.len() as i64)
    };
    let op = network.one_of(&["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"]);
    let axes = network.ints(&[axis]);
    network.node(op, &[&last, &axes], "");
    let mut outputs = vec![network.values[network.values.len() - 1].0.clone()];
    outputs.extend(
        (network.below(6) == 0)
            .then(|| network.pick().0)
            .filter(|other| *other != outputs[0]),
    );
    network.text(&outputs)
}

impl Network {
    fn text(&self, outputs: &[String]) -> String {
        let dims = SIZES.iter().filter(|(name, _)| self.input.contains(name));
        let dims: Vec<_> = dims.map(|(name, size)| format!("{name:?}: {size}")).collect();
        format!(
            "(opset: 23, dims: {{{}}}, inputs: [(name: \"x\", type: {:?})], weights: [{}], nodes: [{}], outputs: {outputs:?})",
            dims.join(", "),
            self.input,
            self.weights.join(",\n"),
            self.nodes.join(",\n")
        )
    }

    fn below(&mut self, count: i64) -> i64 {
        self.random.rand_range(0..count as u32).into()
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as i64) as usize].clone()
    }

    fn pick(&mut self) -> (String, Vec<Dim>) {
        self.one_of(&self.values.clone())
    }

    fn stored(&mut self, ty: String, data: String) -> String {
        let name = format!("w{}", self.weights.len());
        self.weights
            .push(format!("(name: {name:?}, type: {ty:?}, data: {data})"));
        name
    }

    fn weight(&mut self, shape: &[i64]) -> String {
        let data: Vec<_> = (0..shape.iter().product())
            .map(|_| self.random.rand_float() - 0.5)
            .collect();
        self.stored(format!("f32{shape:?}"), format!("{data:?}"))
    }

    fn ints(&mut self, numbers: &[i64]) -> String {
        self.stored(format!("i64[{}]", numbers.len()), format!("{numbers:?}"))
    }

    /// Adds the node if its shape rule accepts it, and its result is neither empty nor huge.
    fn node(&mut self, op: &str, operands: &[&str], attrs: &str) -> Option<String> {
        let name = format!("v{}", self.values.len());
        self.nodes.push(format!(
            "(op: {op:?}, in: {operands:?}, out: [{name:?}], attrs: {{{attrs}}})"
        ));
        let graph = GraphFile::parse("test", &self.text(std::slice::from_ref(&name)), &Default::default())
            .ok()
            .map(|file| file.graph);
        let graph = graph
            .filter(|graph| graph.require_sizes().is_ok() && (1..200_000).contains(&graph.bytes(graph.outputs()[0])));
        let Some(graph) = graph else {
            return self.nodes.pop().and(None);
        };
        self.values
            .push((name.clone(), graph.type_of(graph.outputs()[0]).shape.to_vec()));
        Some(name)
    }

    /// The attributes of a window that slides along the last two axes, and its length along each.
    fn window(&mut self) -> (String, [i64; 2]) {
        let kernel = [1 + self.below(4), 1 + self.below(2)];
        let stride = 1 + self.below(2);
        let pads = [kernel[0], kernel[1], kernel[0], kernel[1]].map(|length| self.below(length));
        let padding = match self.below(5) {
            0 => r#""auto_pad": "SAME_UPPER""#.to_owned(),
            _ => format!(r#""pads": {pads:?}"#),
        };
        (
            format!(r#""kernel_shape": {kernel:?}, "strides": [{stride}, 1], {padding}"#),
            kernel,
        )
    }

    fn add(&mut self) -> Option<String> {
        let (a, shape) = if self.below(4) == 0 {
            self.pick()
        } else {
            self.values.last()?.clone()
        };
        let axis = self.below(4);
        let other = self.pick().0;
        let along = format!(r#""axis": {axis}"#);
        match self.below(24) {
            0 => self.node("Tanh", &[&a], ""),
            1 | 2 => self.node("Add", &[&a, &other], ""),
            3 | 4 => {
                let (window, [rows, columns]) = self.window();
                let channels = shape[1].fixed()?;
                let groups = self.one_of(&[1, 1, 2, channels]);
                let dilation = self.one_of(&[1, 1, 2]);
                let [filters, bias] = [
                    &[2 * groups.max(3), channels / groups, rows, columns][..],
                    &[2 * groups.max(3)],
                ]
                .map(|shape| self.weight(shape));
                self.node(
                    "Conv",
                    &[&a, &filters, &bias],
                    &format!(r#"{window}, "group": {groups}, "dilations": [{dilation}, 1]"#),
                )
            }
            5 => {
                let (window, [rows, columns]) = self.window();
                let filters = self.weight(&[shape[1].fixed()?, 3, rows, columns]);
                self.node("ConvTranspose", &[&a, &filters], &window)
            }
            6 => {
                let op = self.one_of(&["MaxPool", "AveragePool"]);
                let window = self.window().0;
                let ceil = self.below(2);
                self.node(op, &[&a], &format!(r#"{window}, "ceil_mode": {ceil}"#))
            }
            7 => {
                let scales = self.stored("f32[4]".into(), "[1, 1, 2, 1]".into());
                let mode = self.one_of(&["nearest", "linear", "cubic"]);
                let origin = self.one_of(&["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]);
                self.node(
                    "Resize",
                    &[&a, "", &scales],
                    &format!(r#""mode": {mode:?}, "coordinate_transformation_mode": {origin:?}"#),
                )
            }
            8 => {
                let order = self.one_of(&[[0, 2, 1, 3], [0, 1, 3, 2], [1, 0, 2, 3], [3, 1, 2, 0]]);
                self.node("Transpose", &[&a], &format!(r#""perm": {order:?}"#))
            }
            9 => {
                let to = self.one_of(&[
                    [0, -1, 1, 0],
                    [0, 2, -1, 0],
                    [-1, 1, 0, 0],
                    [0, 0, 1, -1],
                    [0, 0, -1, 2],
                    [1, -1, 0, 0],
                ]);
                // A size that does not divide at every batch would be an error of the graph's own.
                if to[1] == 2 && shape[1].fixed()? % 2 != 0 {
                    return None;
                }
                if to[3] == 2 && shape[3].fixed()? % 2 != 0 {
                    return None;
                }
                let to = self.ints(&to);
                self.node("Reshape", &[&a, &to], "")
            }
            10 => {
                let columns = self.one_of(&[3, 16]);
                let weight = self.weight(&[shape[3].fixed()?, columns]);
                self.node("MatMul", &[&a, &weight], "")
            }
            11 => {
                let keys = self.node("Transpose", &[&a], r#""perm": [0, 1, 3, 2]"#)?;
                let scores = self.node("MatMul", &[&a, &keys], "")?;
                let shares = self.node("Softmax", &[&scores], "")?;
                self.node("MatMul", &[&shares, &a], "")
            }
            12 => self.node("Softmax", &[&a], &along),
            13 => self.node("Concat", &[&a, &other], &along),
            14 => {
                let end = self.one_of(&[99, -1, i64::MAX]);
                let [start, end, axis, step] = [self.below(2), end, axis, 1 + self.below(2)].map(|n| self.ints(&[n]));
                self.node("Slice", &[&a, &start, &end, &axis, &step], "")
            }
            15 => {
                let axes = self.ints(&[axis]);
                let mean = self.node("ReduceMean", &[&a, &axes], "")?;
                self.node("Sub", &[&a, &mean], "")
            }
            16 | 17 => {
                let mut pads = [0; 8];
                pads[axis as usize] = self.below(4) - 1;
                pads[axis as usize + 4] = self.below(3);
                let pads = self.ints(&pads);
                let mode = self.one_of(&["constant", "edge", "reflect"]);
                self.node("Pad", &[&a, &pads], &format!(r#""mode": {mode:?}"#))
            }
            18 => {
                let causal = self.below(2);
                self.node("Attention", &[&a, &a, &a], &format!(r#""is_causal": {causal}"#))
            }
            19 => {
                let scale = self.weight(&[shape[3].fixed()?]);
                let skipped = self.node("Tanh", &[&a], "")?;
                self.node("com.microsoft.SkipLayerNormalization", &[&a, &skipped, &scale], "")
            }
            20 => {
                let mut sizes: Vec<_> = shape.iter().map(Dim::fixed).collect::<Option<_>>()?;
                let length = std::mem::replace(&mut sizes[axis as usize], 1);
                let picks: Vec<_> = (0..sizes.iter().product()).map(|_: i64| self.below(length)).collect();
                let picks = self.stored(format!("i64{sizes:?}"), format!("{picks:?}"));
                let picked = self.node("GatherElements", &[&a, &picks], &along)?;
                self.node(
                    "ScatterElements",
                    &[&a, &picks, &picked],
                    &format!(r#"{along}, "reduction": "add""#),
                )
            }
            21 => {
                let [scale, bias, mean] = [shape[1].fixed()?; 3].map(|channels| self.weight(&[channels]));
                let variance = self.stored(
                    format!("f32[{}]", shape[1]),
                    format!("{:?}", vec![2; shape[1].fixed()? as usize]),
                );
                self.node("BatchNormalization", &[&a, &scale, &bias, &mean, &variance], "")
            }
            22 => {
                let filters = self.weight(&[shape[1].fixed()?, shape[1].fixed()?, 2, 1]);
                let half = self.node("Conv", &[&a, &filters], r#""strides": [2, 1]"#)?;
                let up = self.node("ConvTranspose", &[&half, &filters], r#""strides": [2, 1]"#)?;
                self.node("Add", &[&a, &up], "")
            }
            _ => {
                let [scale, bias] = [shape[1].fixed()?; 2].map(|channels| self.weight(&[channels]));
                self.node("InstanceNormalization", &[&a, &scale, &bias], "")
            }
        }
    }
}
