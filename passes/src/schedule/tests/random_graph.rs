//! Seeded graphs with all that bears on live bytes: views, overwrites, constants, workspace, effects and subgraphs.

use lowtide_core::Result;
use lowtide_core::ir::{DType, Graph, Node, Sizes, Type, ValueId, Weight};
use oorandom::Rand32;

const OPSET: u32 = 18;

/// A graph of up to 16 operations on matrices, and the constants that they need.
pub(super) fn random_graph(seed: u64) -> Graph {
    let mut graph = Graph::new("random", OPSET, Sizes::default());
    let mut edit = graph.edit();
    let condition = edit.add_input("condition", Type::new(DType::Bool, [1]));
    let matrices = vec![
        edit.add_weight("w", matrix(4, 4), Weight::default()),
        edit.add_input("x", matrix(4, 4)),
        edit.add_input("y", matrix(8, 4)),
    ];
    let mut generator = Generator {
        graph,
        random: Rand32::new(seed),
        condition,
        matrices,
    };
    for _ in 0..generator.below(17) {
        // Operands whose shapes do not suit the op are refused, which adds no node.
        _ = generator.add_operation();
    }
    generator.finish()
}

fn matrix(rows: i64, columns: i64) -> Type {
    Type::new(DType::F32, [rows, columns])
}

/// A pure node of an op that has no definition.
fn opaque(operands: &[ValueId]) -> Node {
    let mut node = Node::new("test.Opaque", operands.iter().copied());
    node.claims.pure = Some(true);
    node.claims.cost = Some(1.0);
    node
}

struct Generator {
    graph: Graph,
    random: Rand32,
    condition: ValueId,
    matrices: Vec<ValueId>,
}

impl Generator {
    fn below(&mut self, bound: usize) -> usize {
        self.random.rand_range(0..bound as u32) as usize
    }

    /// Mostly a recent matrix, so that there are chains as well as long live ranges.
    fn pick(&mut self) -> ValueId {
        let choices = if self.below(3) == 0 { self.matrices.len() } else { 3 };
        let age = self.below(choices);
        self.matrices[self.matrices.len() - 1 - age]
    }

    fn add_operation(&mut self) -> Result<()> {
        let a = self.pick();
        let b = self.pick();
        let like_a = self.graph.type_of(a).clone();
        match self.below(20) {
            0 | 1 => self.add_standard(Node::new("Relu", [a])),
            2..=4 => self.add_standard(Node::new("Add", [a, b])),
            5 => self.add_standard(Node::new("MatMul", [a, b])),
            6 => self.add_standard(Node::new("Identity", [a])),
            7 => self.add_standard(Node::new("Transpose", [a])),
            8 => self.add_standard(Node::new("Concat", [a, b]).with_attr("axis", 0)),
            9 => {
                let shape = self.add_integers(vec![-1, 4])?;
                self.add_standard(Node::new("Reshape", [a, shape]))
            }
            10 => {
                let starts = self.add_integers(vec![0])?;
                // No rows, one, or perhaps all.
                let rows = [0, 1, 4][self.below(3)];
                let ends = self.add_integers(vec![rows])?;
                self.add_standard(Node::new("Slice", [a, starts, ends]))
            }
            11 => {
                let op = ["Expand", "Reshape"][self.below(2)];
                let shape = self.add_value(Node::new("Shape", [b]))?;
                self.add_standard(Node::new(op, [a, shape]))
            }
            12 => {
                let mut node = Node::new("If", [self.condition]);
                node.captures = vec![a];
                node.bodies
                    .insert("then_branch".into(), self.branch(a, &["Neg"])?.into());
                node.bodies
                    .insert("else_branch".into(), self.branch(a, &["Neg", "Relu"])?.into());
                self.add_standard(node)
            }
            13 => {
                let mut node = opaque(&[a]);
                node.claims.views.insert(0, 0);
                self.add_opaque(node, vec![like_a])
            }
            14 => {
                let mut node = opaque(&[a, b]);
                node.claims.views.insert(1, 0);
                self.add_opaque(node, vec![matrix(4, 4), matrix(1, 4)])
            }
            15 | 16 => {
                let mut node = opaque(&[a, b]);
                node.claims.may_overwrite.extend([0, 1]);
                self.add_opaque(node, vec![like_a])
            }
            17 => {
                let mut node = opaque(&[a]);
                node.claims.pure = Some(false);
                self.add_opaque(node, vec![like_a])
            }
            18 => {
                let mut node = opaque(&[a]);
                node.claims.workspace = 100;
                self.add_opaque(node, vec![like_a, matrix(4, 4)])
            }
            _ => self.add_opaque(opaque(&[a]), vec![matrix(16, 4)]),
        }
    }

    fn add_value(&mut self, node: Node) -> Result<ValueId> {
        let id = self.graph.edit().push(node, ["v"])?;
        Ok(self.graph.node(id).output(0).unwrap())
    }

    fn add_integers(&mut self, integers: Vec<i64>) -> Result<ValueId> {
        self.add_value(Node::new("Constant", [None; 0]).with_attr("value_ints", integers))
    }

    fn add_standard(&mut self, node: Node) -> Result<()> {
        let value = self.add_value(node)?;
        self.matrices.push(value);
        Ok(())
    }

    fn add_opaque(&mut self, node: Node, types: Vec<Type>) -> Result<()> {
        let id = self.graph.edit().push(node, types.into_iter().map(|ty| ("v", ty)))?;
        self.matrices
            .extend(self.graph.node(id).results().map(|(_, value)| value));
        Ok(())
    }

    /// A subgraph that applies `ops` to a captured value, one after the other.
    fn branch(&self, captured: ValueId, ops: &[&str]) -> Result<Graph> {
        let mut body = Graph::new("branch", OPSET, Sizes::default());
        let mut value = body.edit().add_capture("captured", self.graph.fact(captured).clone());
        for &op in ops {
            let id = body.edit().push(Node::new(op, [value]), ["inner"])?;
            value = body.node(id).output(0).unwrap();
        }
        body.edit().add_output(value);
        body.edit().finish()?;
        Ok(body)
    }

    fn finish(mut self) -> Graph {
        if self.below(2) == 0 {
            // Otherwise nearly every graph would have an input that nothing reads.
            let inputs = self.graph.inputs().to_vec();
            self.add_opaque(opaque(&inputs), vec![matrix(1, 4)]).unwrap();
        }
        for _ in 0..=self.below(3) {
            let output = self.pick();
            if !self.graph.is_output(output) {
                self.graph.edit().add_output(output);
            }
        }
        self.graph.edit().finish().unwrap();
        self.graph
    }
}
