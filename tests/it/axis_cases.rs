//! Seeded nodes with their operands, for every op that has axes and a kernel. Not every one of them can run.

use std::fmt;
use std::ops::Range;

use lowtide::ir::{Attr, Attrs, DType, Graph, Node, Sizes, Tensor, Weight};
use lowtide::op::OpDef;
use oorandom::Rand32;

const OPSET: u32 = 29;

pub struct Dice(Rand32);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rand32::new(seed))
    }

    pub fn within(&mut self, range: Range<usize>) -> usize {
        self.0.rand_range(range.start as u32..range.end as u32) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.within(0..count) == 0
    }

    fn int(&mut self, range: Range<i64>) -> i64 {
        range.start + self.within(0..(range.end - range.start) as usize) as i64
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..choices.len())].clone()
    }

    fn sizes<const RANK: usize>(&mut self) -> [usize; RANK] {
        [0; RANK].map(|_| self.within(1..6))
    }

    fn shape(&mut self, ranks: Range<usize>) -> Vec<usize> {
        (0..self.within(ranks)).map(|_| self.within(1..6)).collect()
    }

    /// The shape with some lengths made 1.
    fn thinned(&mut self, shape: &[usize]) -> Vec<usize> {
        shape
            .iter()
            .map(|&size| if self.one_in(3) { 1 } else { size })
            .collect()
    }

    /// A shape that broadcasts to this one.
    fn repeatable(&mut self, shape: &[usize]) -> Vec<usize> {
        let dropped = if self.one_in(3) {
            self.within(0..shape.len() + 1)
        } else {
            0
        };
        self.thinned(&shape[dropped..])
    }
}

pub struct Case {
    op: &'static str,
    opset: u32,
    pub operands: Vec<Option<Tensor>>,
    attrs: Attrs,
    outputs: usize,
    dice: Dice,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let describe = |tensor: &Tensor| match tensor.ints().filter(|list| list.len() <= 8) {
            Some(list) => format!("{}{list:?}", tensor.ty()),
            None => tensor.ty().to_string(),
        };
        let operands: Vec<_> = self
            .operands
            .iter()
            .map(|slot| slot.as_ref().map_or("_".into(), describe))
            .collect();
        write!(f, "{}({}) {:?}", self.op, operands.join(", "), self.attrs)
    }
}

/// Building a case. Each method that makes an operand appends it.
impl Case {
    pub fn graph(&self) -> lowtide::Result<Graph> {
        let mut graph = Graph::new("case", self.opset, Sizes::new());
        let mut edit = graph.edit();
        let mut stored = |(slot, operand): (usize, &Option<Tensor>)| {
            let mut weight = Weight::default();
            weight.data = operand.clone();
            Some(edit.add_weight(&format!("x{slot}"), operand.as_ref()?.ty(), weight))
        };
        let mut node = Node::new(
            self.op,
            self.operands.iter().enumerate().map(&mut stored).collect::<Vec<_>>(),
        );
        node.attrs = self.attrs.clone();
        edit.push(node, ["a", "b", "c", "d"].into_iter().take(self.outputs))?;
        Ok(graph)
    }

    fn attr(&mut self, name: &str, value: impl Into<Attr>) {
        self.attrs.insert(name.into(), value.into());
    }

    fn one_of<T: Clone + Into<Attr>>(&mut self, name: &str, choices: &[T]) -> T {
        let value = self.dice.one_of(choices);
        self.attr(name, value.clone());
        value
    }

    fn flag(&mut self, name: &str) -> bool {
        self.one_of(name, &[0_i64, 1]) == 1
    }

    fn axis(&mut self, rank: usize) -> usize {
        let axis = self.dice.int(-(rank as i64)..rank as i64);
        self.attr("axis", axis);
        axis.rem_euclid(rank as i64) as usize
    }

    fn ints(&mut self, dtype: DType, shape: &[usize], range: Range<i64>) {
        let numbers: Vec<_> = (0..shape.iter().product())
            .map(|_: usize| self.dice.int(range.clone()).into())
            .collect();
        self.operands
            .push(Some(Tensor::from_ints(dtype, shape.to_vec(), numbers).unwrap()));
    }

    fn reals(&mut self, shape: &[usize], range: Range<f64>) {
        let mut draw = || range.start + f64::from(self.dice.0.rand_float()) * (range.end - range.start);
        let numbers: Vec<_> = (0..shape.iter().product()).map(|_: usize| draw()).collect();
        self.operands
            .push(Some(Tensor::from_floats(DType::F32, shape.to_vec(), numbers).unwrap()));
    }

    fn floats(&mut self, shape: &[usize]) {
        self.reals(shape, -1.0..1.0);
    }

    fn scales(&mut self, shape: &[usize]) {
        self.reals(shape, 0.02..0.1);
    }

    fn levels(&mut self, shape: &[usize]) {
        self.ints(DType::U8, shape, 100..150);
    }

    fn indices(&mut self, shape: &[usize], below: usize) {
        self.ints(DType::I64, shape, 0..below as i64);
    }

    fn list<T: Copy + TryInto<i128, Error: fmt::Debug>>(&mut self, numbers: &[T]) {
        let wide = numbers.iter().map(|&number| number.try_into().unwrap());
        self.operands
            .push(Some(Tensor::from_ints(DType::I64, vec![numbers.len()], wide).unwrap()));
    }

    fn omit(&mut self, count: usize) {
        self.operands.extend(vec![None; count]);
    }

    /// Makes one operand, or omits it.
    fn perhaps(&mut self, make: impl FnOnce(&mut Self)) {
        if self.dice.one_in(2) { make(self) } else { self.omit(1) }
    }

    /// An operand of any shape with one of these ranks.
    fn any(&mut self, ranks: Range<usize>) -> Vec<usize> {
        let shape = self.dice.shape(ranks);
        self.floats(&shape);
        shape
    }

    fn repeated(&mut self, to: &[usize]) {
        let shape = self.dice.repeatable(to);
        self.floats(&shape);
    }
}

/// The cases, by family.
impl Case {
    /// `None` if the op has no case.
    pub fn of(def: &'static OpDef, dice: &mut Dice) -> Option<Self> {
        let dice = Dice::new(dice.0.rand_u32().into());
        let mut case = Self {
            op: def.name(),
            opset: OPSET,
            operands: Vec::new(),
            attrs: Attrs::new(),
            outputs: 1,
            dice,
        };
        let name = def.name().trim_start_matches("com.microsoft.");
        match name {
            "QLinearSigmoid" | "QLinearLeakyRelu" => case.quantized_elementwise(1),
            "QLinearAdd" | "QLinearMul" => case.quantized_elementwise(2),
            _ if def.is_elementwise() => case.elementwise(def, name),
            _ if name.starts_with("Reduce") => case.reduction(),
            "Identity" | "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool" | "Trilu" | "CastLike" | "LRN"
            | "Softmax" | "LogSoftmax" | "Hardmax" | "LpNormalization" | "ArgMax" | "ArgMin" | "TopK" | "CumSum"
            | "CumProd" | "LogCumSumExp" | "Flatten" | "Split" => case.along_axis(name),
            "Reshape" | "Squeeze" | "Unsqueeze" | "Transpose" | "Expand" | "ConstantOfShape" | "Tile" | "Concat"
            | "DepthToSpace" | "SpaceToDepth" => case.movement(name),
            "Pad" => case.pad(),
            "Slice" => case.slice(),
            "Resize" | "Upsample" => case.resize(name),
            "MaxPool" | "AveragePool" | "LpPool" => case.pool(name),
            "Conv" | "ConvTranspose" | "FusedConv" | "ConvInteger" | "QLinearConv" => case.convolution(name),
            "MatMul" | "FusedMatMul" | "Gemm" | "FusedGemm" => case.product(name),
            "MatMulInteger" | "QLinearMatMul" | "MatMulIntegerToFloat" | "QGemm" => {
                case.quantized_product(name);
            }
            "Einsum" => case.einsum(),
            "QuantizeLinear" | "DequantizeLinear" => case.quantization(name),
            "MatMulNBits" | "GatherBlockQuantized" | "QLinearGlobalAveragePool" => case.on_levels(name),
            "Gather" | "GatherElements" | "ScatterElements" | "Scatter" | "GatherND" | "ScatterND"
            | "TensorScatter" | "OneHot" | "GridSample" => case.indexing(name),
            "LayerNormalization"
            | "RMSNormalization"
            | "SimplifiedLayerNormalization"
            | "InstanceNormalization"
            | "GroupNormalization"
            | "BatchNormalization"
            | "SkipLayerNormalization"
            | "SkipSimplifiedLayerNormalization" => case.norm(name),
            "EmbedLayerNormalization" => case.embedding(),
            "RotaryEmbedding" => case.rotary(name == def.name()),
            "Attention" if name == def.name() => case.attention(),
            "Attention" | "MultiHeadAttention" => case.multi_head(name),
            "GroupQueryAttention" => case.grouped_queries(),
            _ => return None,
        }
        Some(case)
    }

    fn elementwise(&mut self, def: &OpDef, name: &str) {
        let to = self.dice.shape(2..5);
        match name {
            "Cast" => self.attr("to", "f64"),
            "BitShift" => self.attr("direction", "LEFT"),
            _ => {}
        }
        // It takes as many operands as the op does, up to three.
        let mut accepted = 0;
        for slot in 0..3 {
            let shape = if slot == 0 {
                self.dice.thinned(&to)
            } else {
                self.dice.repeatable(&to)
            };
            let takes = |dtype| def.operand_types(slot).has(dtype, OPSET);
            if takes(DType::F32) {
                self.reals(&shape, 0.1..1.5);
            } else if takes(DType::U8) {
                self.ints(DType::U8, &shape, 0..4);
            } else {
                self.ints(DType::Bool, &shape, 0..2);
            }
            if self.graph().is_ok() {
                accepted = slot + 1;
            }
        }
        self.operands.truncate(accepted);
    }

    fn quantized_elementwise(&mut self, operands: usize) {
        let to = self.dice.shape(2..5);
        for _ in 0..operands {
            let shape = self.dice.thinned(&to);
            self.quantized(&shape, &[]);
        }
        self.scales(&[]);
        self.levels(&[]);
    }

    fn reduction(&mut self) {
        let rank = self.any(1..5).len();
        let axes: Vec<_> = (0..rank).filter(|_| self.dice.one_in(2)).collect();
        self.list(&axes);
        self.flag("keepdims");
        self.flag("noop_with_empty_axes");
    }

    fn along_axis(&mut self, name: &str) {
        let shape = self.any(2..5);
        match name {
            "Identity" | "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool" => return,
            "Trilu" => return self.attr("k", 1_i64),
            "CastLike" => return self.ints(DType::Bool, &[3], 0..2),
            "LRN" => return self.attr("size", 3_i64),
            _ => {}
        }
        let length = shape[self.axis(shape.len())];
        match name {
            "Softmax" | "LogSoftmax" | "Hardmax" => self.opset = self.dice.one_of(&[11, OPSET]),
            "ArgMax" | "ArgMin" => _ = self.flag("keepdims"),
            "TopK" => {
                self.list(&[length.div_ceil(2)]);
                self.outputs = 2;
            }
            "Split" => {
                self.list(&[length / 2, length.div_ceil(2)]);
                self.outputs = 2;
            }
            _ => {}
        }
    }

    fn movement(&mut self, name: &str) {
        let mut shape = self.dice.shape(2..5);
        let rank = shape.len();
        match name {
            "Reshape" => {
                // Both shapes group the same factors, each in its own way.
                let factors = [0; 5].map(|_| self.dice.within(1..4));
                let [from, to] = [0; 2].map(|_| {
                    let groups = factors.chunk_by(|_, _| self.dice.one_in(2));
                    groups.map(|group| group.iter().product()).collect::<Vec<usize>>()
                });
                self.floats(&from);
                self.list(&to);
            }
            "Squeeze" | "Unsqueeze" => {
                let axis = self.dice.within(0..rank);
                shape[axis] = 1;
                self.floats(&shape);
                self.list(&[axis]);
            }
            "Transpose" => {
                let mut order = Vec::from_iter(0..rank as i64);
                order.rotate_left(self.dice.within(0..rank));
                order.swap(0, self.dice.within(0..rank));
                self.floats(&shape);
                self.attr("perm", order);
            }
            "Expand" => {
                self.repeated(&shape);
                let asked = self.dice.thinned(&shape);
                self.list(&asked);
            }
            "ConstantOfShape" => self.list(&shape),
            "Tile" => {
                let repeats: Vec<_> = shape.iter().map(|_| self.dice.within(1..3)).collect();
                self.floats(&shape);
                self.list(&repeats);
            }
            "Concat" => {
                let axis = self.axis(rank);
                for length in self.dice.shape(1..4) {
                    shape[axis] = length;
                    self.floats(&shape);
                }
            }
            _ => {
                let [batch, rows, columns] = self.dice.sizes();
                self.floats(&[batch, 8, 2 * rows, 2 * columns]);
                self.attr("blocksize", 2_i64);
                self.one_of("mode", &["DCR", "CRD"]);
            }
        }
    }

    fn pad(&mut self) {
        let shape = [self.dice.within(2..24), self.dice.within(2..12)];
        self.floats(&shape);
        let pads = [0; 4].map(|_| self.dice.one_of(&[0, 0, 0, 1, 1, 2, 3, -1, -2]));
        self.list(&pads);
        self.perhaps(|case| case.floats(&[]));
        self.one_of("mode", &["constant", "edge", "reflect", "reflect", "wrap"]);
    }

    fn slice(&mut self) {
        let length = self.dice.within(6..20);
        self.floats(&[3, length]);
        let far = length as i64;
        let start = self.dice.one_of(&[0, 0, 1, 3, -4, -far]);
        let end = self.dice.one_of(&[i64::MAX, far, far + 1, far - 1, -1, -3, i64::MIN]);
        let step = self.dice.one_of(&[1, 1, 2, 3, -1]);
        for bound in [start, end, 1, step] {
            self.list(&[bound]);
        }
    }

    fn resize(&mut self, name: &str) {
        let shape = [self.dice.within(1..4), self.dice.within(4..12), self.dice.within(2..8)];
        self.floats(&shape);
        let mut scales = vec![
            1.0,
            self.dice.one_of(&[2.0, 3.0, 4.0, 0.5]),
            self.dice.one_of(&[1.0, 2.0, 1.5]),
        ];
        let mut sizes: Vec<_> = shape
            .iter()
            .zip(&scales)
            .map(|(&size, scale)| (size as f64 * scale) as i64)
            .collect();
        self.one_of("mode", &["nearest", "linear", "cubic"]);
        if name == "Upsample" {
            return self.attr("scales", scales);
        }
        let origins = [
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
            "asymmetric",
        ];
        self.one_of("coordinate_transformation_mode", &origins);
        self.one_of(
            "nearest_mode",
            &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
        );
        self.one_of(
            "keep_aspect_ratio_policy",
            &["stretch", "stretch", "not_larger", "not_smaller"],
        );
        self.flag("antialias");
        self.flag("exclude_outside");
        if self.dice.one_in(3) {
            self.attr("axes", vec![1_i64, 2]);
            scales.remove(0);
            sizes.remove(0);
        }
        if self.dice.one_in(2) {
            return self.attr("scales", scales);
        }
        self.omit(2);
        self.list(&sizes);
    }

    /// The attributes of a window that slides along two axes. It gives the window's lengths.
    fn window(&mut self) -> [usize; 2] {
        let taps = [self.dice.within(1..5), self.dice.within(1..3)];
        let strides = vec![self.dice.int(1..4), self.dice.int(1..3)];
        let dilations = vec![self.dice.one_of(&[1_i64, 1, 2]), 1];
        self.attr("kernel_shape", taps.map(|taps| taps as i64).to_vec());
        self.attr("strides", strides);
        self.attr("dilations", dilations);
        if self.one_of(
            "auto_pad",
            &["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
        ) == "NOTSET"
        {
            let pads = [taps, taps]
                .concat()
                .into_iter()
                .map(|taps| self.dice.int(0..taps as i64))
                .collect::<Vec<_>>();
            self.attr("pads", pads);
        }
        taps
    }

    fn image(&mut self, channels: usize) -> [usize; 4] {
        [
            self.dice.within(1..3),
            channels,
            self.dice.within(6..22),
            self.dice.within(2..6),
        ]
    }

    fn pool(&mut self, name: &str) {
        let image = self.image(2);
        self.floats(&image);
        self.window();
        self.flag("ceil_mode");
        match name {
            "AveragePool" => _ = self.flag("count_include_pad"),
            "MaxPool" if self.dice.one_in(5) => self.outputs = 2,
            _ => {}
        }
    }

    fn convolution(&mut self, name: &str) {
        let groups = self.one_of("group", &[1_i64, 1, 2]) as usize;
        let [inputs, outputs] = [0; 2].map(|_| groups * self.dice.within(1..4));
        let image = self.image(inputs);
        let [rows, columns] = self.window();
        let filters = [outputs, inputs / groups, rows, columns];
        let by_channel = self.dice.one_of(&[vec![], vec![outputs]]);
        match name {
            "ConvInteger" => {
                for shape in [&image[..], &filters, &[], &by_channel] {
                    self.levels(shape);
                }
            }
            "QLinearConv" => {
                self.quantized(&image, &[]);
                self.quantized(&filters, &by_channel);
                self.scales(&[]);
                self.levels(&[]);
                self.perhaps(|case| case.ints(DType::I32, &[outputs], -99..99));
            }
            "ConvTranspose" => {
                self.floats(&image);
                self.floats(&[inputs, outputs / groups, rows, columns]);
                self.perhaps(|case| case.floats(&[outputs]));
                self.one_of("output_padding", &[vec![0_i64, 0], vec![0, 0], vec![1, 0]]);
            }
            _ => {
                self.floats(&image);
                self.floats(&filters);
                self.perhaps(|case| case.floats(&[outputs]));
            }
        }
        if name == "FusedConv" {
            self.attr("activation", "Relu");
            let Ok(graph) = self.graph() else { return };
            let shape = graph.type_of(graph.find("a").unwrap()).fixed_shape().unwrap();
            self.perhaps(|case| case.repeated(&shape));
        }
    }

    /// Levels, followed by their scales and zero points.
    fn quantized(&mut self, shape: &[usize], scales: &[usize]) {
        self.levels(shape);
        self.scales(scales);
        self.levels(scales);
    }

    /// The shapes of two factors, and the rows and columns of their product.
    fn factors(&mut self, is_stacked: bool, can_transpose: bool) -> ([Vec<usize>; 2], [usize; 2]) {
        let [rows, inner, columns] = self.dice.sizes();
        let stack = if is_stacked { self.dice.shape(0..3) } else { Vec::new() };
        let factors = [("transA", [rows, inner]), ("transB", [inner, columns])].map(|(attr, mut matrix)| {
            if can_transpose && self.flag(attr) {
                matrix.reverse();
            }
            if is_stacked && self.dice.one_in(8) {
                return vec![inner];
            }
            [self.dice.repeatable(&stack), matrix.to_vec()].concat()
        });
        (factors, [rows, columns])
    }

    fn product(&mut self, name: &str) {
        let (factors, result) = self.factors(name.ends_with("MatMul"), name != "MatMul");
        for (mut shape, attr) in factors.into_iter().zip(["transBatchA", "transBatchB"]) {
            if name == "FusedMatMul" && shape.len() > 2 && self.flag(attr) {
                shape.split_last_mut().unwrap().1.rotate_right(1);
            }
            self.floats(&shape);
        }
        if name.ends_with("Gemm") {
            self.attr("alpha", 0.5);
            self.perhaps(|case| case.repeated(&result));
        }
        if name == "FusedGemm" {
            self.attr("activation", "Relu");
        }
    }

    fn quantized_product(&mut self, name: &str) {
        let ([a, b], [rows, columns]) = self.factors(name != "QGemm", name == "QGemm");
        let of_a = self.dice.one_of(&[vec![], vec![], vec![rows]]);
        let of_b = self.dice.one_of(&[vec![], vec![columns]]);
        match name {
            "MatMulInteger" => {
                for shape in [a, b, of_a, of_b] {
                    self.levels(&shape);
                }
            }
            "MatMulIntegerToFloat" => {
                self.levels(&a);
                self.levels(&b);
                self.scales(&of_a);
                self.scales(&of_b);
                self.omit(2);
                self.perhaps(|case| case.floats(&[columns]));
            }
            _ => {
                self.quantized(&a, &of_a);
                self.quantized(&b, &of_b);
                if name == "QGemm" {
                    let bias = self.dice.repeatable(&[rows, columns]);
                    self.ints(DType::I32, &bias, -99..99);
                }
                self.scales(&[]);
                self.levels(&[]);
            }
        }
    }

    fn einsum(&mut self) {
        let equations = [
            "ab,bc->ac",
            "abc,adc->abd",
            "aab,bc->ac",
            "abc->ca",
            "ab,ab,bc->c",
            "a,b->ba",
            "ab,cb",
        ];
        let equation = self.one_of("equation", &equations);
        let sizes = self.dice.sizes::<4>();
        for word in equation.split("->").next().unwrap().split(',') {
            let shape: Vec<_> = word.bytes().map(|letter| sizes[usize::from(letter - b'a')]).collect();
            let shape = if word == "aab" {
                shape
            } else {
                self.dice.thinned(&shape)
            };
            self.floats(&shape);
        }
    }

    fn quantization(&mut self, name: &str) {
        let mut shape = self.dice.shape(1..4);
        let axis = self.axis(shape.len());
        shape[axis] = self.dice.within(2..10);
        let mut scales = self.dice.one_of(&[vec![], vec![shape[axis]], shape.clone()]);
        if scales == shape && self.dice.within(0..4) > 0 {
            scales[axis] = shape[axis].div_ceil(self.one_of("block_size", &[2_i64, 3]) as usize);
        }
        if name == "QuantizeLinear" {
            self.floats(&shape)
        } else {
            self.levels(&shape)
        }
        self.scales(&scales);
        self.perhaps(|case| case.levels(&scales));
    }

    fn on_levels(&mut self, name: &str) {
        let shape = self.dice.shape(1..3);
        match name {
            "MatMulNBits" => {
                self.floats(&[&shape[..], &[32]].concat());
                self.levels(&[3, 2, 8]);
                self.scales(&[3, 2]);
                for (attr, size) in [("K", 32_i64), ("N", 3), ("block_size", 16)] {
                    self.attr(attr, size);
                }
            }
            "GatherBlockQuantized" => {
                self.levels(&[5, 16]);
                self.indices(&shape, 5);
                self.scales(&[5, 2]);
                self.attr("block_size", 16_i64);
            }
            _ => {
                let image = self.dice.sizes::<4>();
                self.quantized(&image, &[]);
                self.scales(&[]);
                self.levels(&[]);
                self.flag("channels_last");
            }
        }
    }

    fn indexing(&mut self, name: &str) {
        if name == "OneHot" {
            let shape = self.dice.shape(1..3);
            self.indices(&shape, 4);
            self.list(&[4]);
            self.floats(&[2]);
            self.axis(shape.len() + 1);
            return;
        }
        let shape = self.any(if name == "GridSample" { 4..5 } else { 2..5 });
        let rows = self.dice.shape(0..3);
        match name {
            "GridSample" => {
                let [rows, columns] = self.dice.sizes();
                self.floats(&[shape[0], rows, columns, 2]);
            }
            "Gather" => {
                let axis = self.axis(shape.len());
                self.indices(&rows, shape[axis]);
            }
            "GatherND" | "ScatterND" => {
                let batch = usize::from(name == "GatherND" && self.flag("batch_dims"));
                let depth = self.dice.within(1..shape.len() - batch + 1);
                let shortest = *shape[batch..batch + depth].iter().min().unwrap();
                self.indices(&[&shape[..batch], &rows, &[depth]].concat(), shortest);
                if name == "ScatterND" {
                    self.floats(&[&rows, &shape[depth..]].concat());
                    self.one_of("reduction", &["none", "add", "max"]);
                }
            }
            "TensorScatter" => {
                let axis = self.axis(shape.len());
                let mut update = shape.clone();
                update[axis] = 1;
                self.floats(&update);
                self.perhaps(|case| case.indices(&shape[..1], shape[axis]));
            }
            _ => {
                let axis = self.axis(shape.len());
                let mut picks: Vec<_> = shape
                    .iter()
                    .map(|&size| self.dice.one_of(&[size, size.div_ceil(2)]))
                    .collect();
                picks[axis] = self.dice.within(1..6);
                self.indices(&picks, shape[axis]);
                if name != "GatherElements" {
                    self.floats(&picks);
                    self.one_of("reduction", &["none", "add", "mean"]);
                }
            }
        }
    }

    fn norm(&mut self, name: &str) {
        let shape = self.any(3..5);
        match name {
            "InstanceNormalization" | "GroupNormalization" => {
                self.floats(&shape[1..2]);
                self.floats(&shape[1..2]);
                if name == "GroupNormalization" {
                    self.one_of("num_groups", &[1, 2, shape[1] as i64]);
                }
            }
            "BatchNormalization" => {
                let features = if self.flag("spatial") {
                    &shape[1..2]
                } else {
                    &shape[1..]
                };
                for _ in 0..4 {
                    self.scales(features);
                }
                self.one_of("training_mode", &[0_i64, 0, 1]);
            }
            "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => {
                let (outer, row) = shape.split_at(shape.len() - 1);
                let skipped = self.dice.repeatable(outer);
                self.floats(&[&skipped, row].concat());
                self.floats(row);
                self.perhaps(|case| case.floats(row));
                self.outputs = self.dice.one_of(&[1, 4]);
            }
            _ => {
                self.axis(shape.len());
                self.repeated(&shape);
                if name == "LayerNormalization" {
                    self.perhaps(|case| case.repeated(&shape));
                }
                self.outputs = self.dice.within(1..4);
            }
        }
    }

    fn embedding(&mut self) {
        let ids = self.dice.sizes::<2>();
        self.ints(DType::I32, &ids, 0..6);
        self.ints(DType::I32, &ids, 0..6);
        for shape in [&[6, 4][..], &[6, 4], &[6, 4], &[4], &[4]] {
            self.floats(shape);
        }
        self.perhaps(|case| case.ints(DType::I32, &ids, 0..2));
        let batch = self.dice.one_of(&[1, ids[0]]);
        self.perhaps(|case| case.ints(DType::I32, &[batch, ids[1]], 0..6));
        self.outputs = self.dice.within(1..4);
    }

    /// Queries, keys or values, with their heads on an axis of their own or side by side.
    fn heads(&mut self, has_head_axis: bool, [batch, heads, length]: [usize; 3]) {
        if has_head_axis {
            self.floats(&[batch, heads, length, 4])
        } else {
            self.floats(&[batch, length, heads * 4])
        }
    }

    fn rotary(&mut self, is_standard: bool) {
        let [batch, heads, length] = self.dice.sizes();
        let has_head_axis = self.dice.one_in(2);
        self.heads(has_head_axis, [batch, heads, length]);
        if !has_head_axis || self.dice.one_in(3) {
            self.attr("num_heads", heads as i64);
        }
        self.flag("interleaved");
        let tokens = [self.dice.one_of(&[1, batch, batch]), length];
        if !is_standard {
            let positions = self.dice.one_of(&[&tokens[..], &tokens, &[1]]);
            self.indices(positions, 4);
        }
        let has_angles_by_token = is_standard && self.dice.one_in(2);
        let angles = if has_angles_by_token {
            vec![tokens[0], length, 2]
        } else {
            vec![9, 2]
        };
        self.floats(&angles);
        self.floats(&angles);
        if is_standard && !has_angles_by_token {
            self.indices(&tokens, 9);
        }
    }

    fn attention(&mut self) {
        let [batch, queries, keys] = self.dice.sizes();
        let shared = self.dice.within(1..4);
        let heads = shared * self.dice.within(1..3);
        let has_head_axis = !self.dice.one_in(3);
        for (heads, length) in [(heads, queries), (shared, keys), (shared, keys)] {
            self.heads(has_head_axis, [batch, heads, length]);
        }
        if !has_head_axis {
            self.attr("q_num_heads", heads as i64);
            self.attr("kv_num_heads", shared as i64);
        }
        let past = self.dice.one_of(&[0, 0, 0, 2]);
        let mask = [self.dice.repeatable(&[batch, heads, queries]), vec![past + keys]].concat();
        self.perhaps(|case| {
            if case.dice.one_in(2) {
                case.floats(&mask)
            } else {
                case.ints(DType::Bool, &mask, 0..2)
            }
        });
        if past > 0 {
            self.heads(true, [batch, shared, past]);
            self.heads(true, [batch, shared, past]);
            self.outputs = self.dice.within(3..5);
        } else {
            self.omit(2);
            self.perhaps(|case| case.indices(&[batch], keys + 1));
        }
        self.one_of("is_causal", &[0_i64, 0, 1]);
        self.one_of("left_window_size", &[-1_i64, -1, -1, 1]);
        self.one_of("right_window_size", &[-1_i64, -1, -1, 1]);
    }

    fn multi_head(&mut self, name: &str) {
        let [batch, heads, queries, mut keys] = self.dice.sizes();
        self.attr("num_heads", heads as i64);
        self.one_of("unidirectional", &[0_i64, 0, 1]);
        self.heads(false, [batch, heads, queries]);
        if name == "Attention" {
            keys = queries;
            self.floats(&[4 * heads, 12 * heads]);
        } else {
            self.heads(false, [batch, heads, keys]);
            self.heads(false, [batch, heads, keys]);
        }
        self.perhaps(|case| case.floats(&[12 * heads]));
        let past = if name == "Attention" {
            0
        } else {
            self.dice.one_of(&[0, 0, 2])
        };
        let mask = self
            .dice
            .one_of(&[vec![batch], vec![batch, past + keys], vec![batch, queries, past + keys]]);
        self.perhaps(|case| {
            case.ints(
                DType::I32,
                &mask,
                if mask.len() == 1 { 1..keys as i64 + 1 } else { 0..2 },
            )
        });
        self.omit(usize::from(name == "Attention"));
        let bias = [self.dice.thinned(&[batch, heads, queries]), vec![past + keys]].concat();
        self.perhaps(|case| case.floats(&bias));
        if past > 0 {
            self.heads(true, [batch, heads, past]);
            self.heads(true, [batch, heads, past]);
            self.outputs = 3;
        }
    }

    fn grouped_queries(&mut self) {
        let [batch, shared, queries] = self.dice.sizes();
        let past = self.dice.within(0..4);
        self.attr("num_heads", 2 * shared as i64);
        self.attr("kv_num_heads", shared as i64);
        for heads in [2 * shared, shared, shared] {
            self.heads(false, [batch, heads, queries]);
        }
        if past > 0 {
            self.heads(true, [batch, shared, past]);
            self.heads(true, [batch, shared, past]);
        } else {
            self.omit(2);
        }
        let total = (past + queries) as i64;
        self.ints(DType::I32, &[batch], queries as i64 - 1..total);
        self.ints(DType::I32, &[], total..total + 1);
        self.flag("do_rotary");
        self.floats(&[12, 2]);
        self.floats(&[12, 2]);
        self.perhaps(|case| case.indices(&[batch, queries], 12));
        let bias = [self.dice.thinned(&[batch, 2 * shared]), vec![queries, past + queries]].concat();
        self.perhaps(|case| case.floats(&bias));
        self.outputs = 3;
    }
}
