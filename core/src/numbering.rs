//! Value numbering, on which the proof of equal results and the lower bound both rest.
//!
//! Values get the same number when they are the same op applied to the same numbers. An impure node's number also
//! holds its turn among the impure nodes. Groups are numbered as their members, copies as their operands, and small
//! known values by their contents, so none of fusing, repeating, merging or reordering changes a number. Nor
//! does folding: stored data gets the number of the old value of its name, once that has been computed and found equal.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::ir::{Attr, Attrs, DType, Graph, IdMap, Known, NodeId, Origin, Tensor, Type, ValueId};
use crate::op::Site;

pub(crate) type Number = u32;
/// The numbers of a node's operands, without the omitted ones at the end.
pub(crate) type Operands = SmallVec<[Option<Number>; 2]>;

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Key<'a> {
    Input {
        depth: usize,
        position: usize,
        ty: &'a Type,
    },
    Weight {
        name: &'a str,
        ty: &'a Type,
        version: usize,
    },
    Known(&'a Type, &'a Known),
    /// A value without elements, however it was computed.
    Empty(&'a Type),
    Step {
        op: &'a str,
        attrs: &'a Attrs,
        operands: Operands,
        bodies: Box<[Number]>,
        outputs: u32,
        turn: u32,
    },
    /// A step whose list of a shape is left out, in favour of the type that comes of it.
    Shaped {
        op: &'a str,
        attrs: Box<[(&'a String, &'a Attr)]>,
        operands: Box<[Option<Number>]>,
        results: Box<[Option<&'a Type>]>,
    },
    Result {
        step: Number,
        index: usize,
        ty: &'a Type,
    },
    Body {
        name: &'a str,
        inputs: usize,
        trace: Trace,
    },
}

/// All that can be seen of a graph from outside.
#[derive(Default, PartialEq, Eq, Hash)]
pub(crate) struct Trace {
    pub outputs: Vec<Number>,
    pub effects: Vec<Number>,
}

/// A node as one of the graphs has it, with the numbers of its operands.
pub(crate) struct Instance<'a> {
    pub graph: &'a Graph,
    pub id: NodeId,
    pub step: Number,
    pub operands: Operands,
}

#[derive(Default)]
pub(crate) struct Numbering<'a> {
    /// A key's number is its position, unless it spells an earlier one.
    numbers: IndexMap<Key<'a>, Number, FxBuildHasher>,
    /// The different data seen under each weight's name.
    weights: FxHashMap<&'a str, Vec<Option<&'a Tensor>>>,
    /// The number of each result of a step with a definition, for each type that it was seen with, in turn.
    results: FxHashMap<(Number, u32, u32), (&'a Type, Number)>,
    /// The nodes of the graph that is being [added](Self::add).
    instances: Option<Vec<Instance<'a>>>,
    /// The graphs and subgraphs numbered so far, and how many of them belong to the old graph.
    graphs: Vec<(&'a Graph, IdMap<ValueId, Number>)>,
    old_graphs: usize,
    is_untiled: bool,
}

impl<'a> Numbering<'a> {
    /// A numbering for graphs whose tilings were taken out, which has left them with other lists for the same shapes.
    pub fn of_untiled() -> Self {
        Self {
            is_untiled: true,
            ..Self::default()
        }
    }

    pub fn is_untiled(&self) -> bool {
        self.is_untiled
    }

    /// Numbers a whole graph, and gives all its nodes. A later graph's stored data is compared with this one's values.
    pub fn add(&mut self, graph: &'a Graph) -> (Trace, Vec<Instance<'a>>) {
        self.instances = Some(Vec::new());
        let (_, trace) = self.graph(graph, &[], 0);
        self.old_graphs = self.graphs.len();
        (trace, self.instances.take().unwrap_or_default())
    }

    /// The number that the next new key will get. A key comes after those that it names.
    pub fn next_number(&self) -> Number {
        self.numbers.len() as Number
    }

    /// What a number stands for.
    pub fn key(&self, number: Number) -> &Key<'a> {
        let (key, _) = self
            .numbers
            .get_index(number as usize)
            .expect("the number is of this numbering");
        key
    }

    /// The graphs and subgraphs so far, each with the numbers of its values. Groups are not among them.
    pub fn graphs(&self) -> &[(&'a Graph, IdMap<ValueId, Number>)] {
        &self.graphs
    }

    /// The data of a [`Key::Weight`].
    pub fn weight_data(&self, name: &str, version: usize) -> Option<&'a Tensor> {
        self.weights[name][version]
    }

    fn number(&mut self, key: Key<'a>) -> Number {
        let next = self.next_number();
        *self.numbers.entry(key).or_insert(next)
    }

    fn known(&mut self, graph: &'a Graph, value: ValueId) -> Option<Number> {
        let ty = graph.type_of(value);
        if ty.shape.iter().any(|dim| *dim == 0) && ty.dtype != DType::Opaque {
            return Some(self.number(Key::Empty(ty)));
        }
        let folded = graph.fact(value).data().and_then(|data| {
            self.graphs[..self.old_graphs].iter().find_map(|(old, numbers)| {
                let namesake = old
                    .find(graph.name_of(value))
                    .filter(|&other| old.fact(other).data().is_none())?;
                (old.constant(namesake)? == *data).then_some(numbers[namesake])
            })
        });
        folded.or_else(|| {
            graph
                .fact(value)
                .settled()
                .map(|known| self.number(Key::Known(ty, known)))
        })
    }

    fn weight(&mut self, graph: &'a Graph, value: ValueId) -> Number {
        let name = graph.name_of(value);
        let data = if let Origin::Weight(weight) = graph.origin(value) {
            weight.data.as_ref()
        } else {
            None
        };
        let versions = self.weights.entry(name).or_default();
        let version = versions.iter().position(|&seen| seen == data).unwrap_or_else(|| {
            versions.push(data);
            versions.len() - 1
        });
        self.number(Key::Weight {
            name,
            ty: graph.type_of(value),
            version,
        })
    }

    /// Numbers a graph whose inputs are its own, and whose captures have these numbers.
    fn graph(&mut self, graph: &'a Graph, captures: &[Number], depth: usize) -> (IdMap<ValueId, Number>, Trace) {
        let inputs = graph.inputs().iter().enumerate();
        let inputs: Vec<_> = inputs
            .map(|(position, &input)| {
                self.number(Key::Input {
                    depth,
                    position,
                    ty: graph.type_of(input),
                })
            })
            .collect();
        let mut effects = Vec::new();
        if self.numbers.is_empty() {
            // A key for each step and one for each result.
            self.numbers.reserve(2 * graph.value_map(()).len());
        }
        let numbers = self.values(graph, &[&inputs, captures].concat(), depth, &mut effects);
        let outputs = graph.outputs().iter().map(|&output| numbers[output]).collect();
        self.graphs.push((graph, numbers.clone()));
        (numbers, Trace { outputs, effects })
    }

    fn values(
        &mut self,
        graph: &'a Graph,
        given: &[Number],
        depth: usize,
        effects: &mut Vec<Number>,
    ) -> IdMap<ValueId, Number> {
        let mut numbers = graph.value_map(Number::MAX);
        for (&value, &number) in graph.inputs().iter().chain(graph.captures()).zip(given) {
            numbers[value] = number;
        }
        for &weight in graph.weights() {
            numbers[weight] = self.known(graph, weight).unwrap_or_else(|| self.weight(graph, weight));
        }
        for (id, node) in graph.nodes() {
            let site = graph.site(id);
            let read: SmallVec<[_; 4]> = node.reads().map(|(_, value)| numbers[value]).collect();
            let mut operands: Operands = node
                .inputs
                .iter()
                .map(|input| input.map(|value| numbers[value]))
                .collect();
            while operands.last() == Some(&None) {
                operands.pop();
            }
            let (step, members) = match site.group() {
                Some(body) => {
                    let inner = self.values(body, &read, depth, effects);
                    (
                        Number::MAX,
                        body.outputs().iter().map(|&output| inner[output]).collect(),
                    )
                }
                None => {
                    let turn = if site.is_pure() { 0 } else { effects.len() as u32 + 1 };
                    let step = self.step(
                        graph,
                        id,
                        operands.clone(),
                        &read[read.len() - node.captures.len()..],
                        turn,
                        depth,
                    );
                    if turn > 0 {
                        effects.push(step);
                    }
                    (
                        step,
                        if self.is_copy(graph, id) {
                            read[..1].to_vec()
                        } else {
                            Vec::new()
                        },
                    )
                }
            };
            for (index, value) in node.results() {
                numbers[value] = self.result(graph, value, (step, index), members.get(index).copied());
            }

            if let Some(instances) = &mut self.instances {
                instances.push(Instance {
                    graph,
                    id,
                    step,
                    operands,
                });
            }
        }
        numbers
    }

    fn is_copy(&self, graph: &Graph, id: NodeId) -> bool {
        graph.site(id).is_copy() && self.believes_types(graph, id)
    }

    /// A type that is only declared is a premise in the old graph, and mere words in the new one.
    fn believes_types(&self, graph: &Graph, id: NodeId) -> bool {
        self.old_graphs == 0 || graph.infers_types(id)
    }

    /// The number of a step's result. `member` is that of the value which it stands for, if it only stands for one.
    ///
    /// How much is known of a result, and the form of its type, can differ between two graphs that compute it alike. So
    /// it keeps the number that it got first.
    fn result(&mut self, graph: &'a Graph, value: ValueId, result: (Number, usize), member: Option<Number>) -> Number {
        let ty = graph.type_of(value);
        let (step, index) = result;
        let is_group = step == Number::MAX;
        let mut turn = 0;
        while let Some(&(other, number)) = self.results.get(&(step, index as u32, turn)) {
            if other.agrees_with(ty, graph.sizes()) {
                return number;
            }
            turn += 1;
        }
        let number = self.known(graph, value).or(member);
        let number = number.unwrap_or_else(|| self.number(Key::Result { step, index, ty }));
        if !is_group && graph.producer(value).is_some_and(|id| is_computed(&graph.site(id))) {
            self.results.insert((step, index as u32, turn), (ty, number));
        }
        number
    }

    fn step(
        &mut self,
        graph: &'a Graph,
        id: NodeId,
        operands: Operands,
        captures: &[Number],
        turn: u32,
        depth: usize,
    ) -> Number {
        let body = |(name, body): (&'a String, &'a std::sync::Arc<Graph>)| {
            let (_, trace) = self.graph(body, captures, depth + 1);
            self.number(Key::Body {
                name,
                inputs: body.inputs().len(),
                trace,
            })
        };
        let node = graph.node(id);
        let bodies = node.bodies.iter().map(body).collect();
        let shaped = self.shaped(graph, id, &operands);
        let outputs = node.outputs().len() as u32;
        let spelled = Key::Step {
            op: &node.op,
            attrs: &node.attrs,
            operands,
            bodies,
            outputs,
            turn,
        };
        let Some(shaped) = shaped else {
            return self.number(spelled);
        };
        // Two steps that are spelled alike are one, even where their types have come out in two forms.
        let number = self.number(shaped);
        *self.numbers.entry(spelled).or_insert(number)
    }

    /// The key of a node that lists its result's shape, whichever way it does.
    fn shaped(&self, graph: &'a Graph, id: NodeId, operands: &[Option<Number>]) -> Option<Key<'a>> {
        if !self.is_untiled {
            return None;
        }
        let site = graph.site(id);
        let (slot, list) = site.axes().into_iter().find_map(|axis| axis.shape_list)?;
        if !self.believes_types(graph, id) {
            return None;
        }
        let list_attrs = site.def()?.list_attrs;
        let node = site.node();
        let attrs = node
            .attrs
            .iter()
            .filter(|(name, _)| *name != list && !list_attrs.contains(&name.as_str()));
        let mut operands = operands.to_vec();
        operands.resize(operands.len().max(slot + 1), None);
        operands[slot] = None;
        let results = (0..node.outputs().len()).map(|index| site.output(index)).collect();
        Some(Key::Shaped {
            op: &node.op,
            attrs: attrs.collect(),
            operands: operands.into(),
            results,
        })
    }
}

/// Whether the op settles what a node gives. A constant may stand for a folded value, which its name tells.
fn is_computed(site: &Site) -> bool {
    site.node().def().is_some() && !site.is_constant()
}

/// Numbers that two values share only if they are always equal.
pub(crate) fn number_values(graph: &Graph) -> IdMap<ValueId, Number> {
    let mut numbering = Numbering::default();
    let captures: Vec<_> = graph
        .captures()
        .iter()
        .map(|&capture| numbering.weight(graph, capture))
        .collect();
    numbering.graph(graph, &captures, 0).0
}
