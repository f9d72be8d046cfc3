//! Proves that two graphs compute the same, by value numbering.
//!
//! Values get the same number when they are the same op applied to the same numbers. An impure node's number also
//! holds its turn among the impure nodes. Groups are numbered as their members, copies as their operands, and small
//! known values by their contents, so none of fusing, repeating, merging or reordering changes a number. Nor
//! does folding: stored data gets the number of the old value of its name, once that has been computed and found equal.

use rustc_hash::FxHashMap;

use crate::ir::{Attrs, DType, Graph, IdMap, Known, Node, NodeId, Origin, Tensor, Type, ValueId};
use crate::op::Site;
use crate::{Result, bail, ensure};

type Number = u32;

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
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
        operands: Vec<Option<Number>>,
        bodies: Vec<Number>,
        outputs: usize,
        turn: usize,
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
struct Trace {
    outputs: Vec<Number>,
    effects: Vec<Number>,
}

/// A node as one of the graphs has it, with the numbers of its operands.
struct Instance<'a> {
    graph: &'a Graph,
    id: NodeId,
    step: Number,
    operands: Vec<Option<Number>>,
}

#[derive(Default)]
struct Numbering<'a> {
    numbers: FxHashMap<Key<'a>, Number>,
    /// The different data seen under each weight's name.
    weights: FxHashMap<&'a str, Vec<Option<&'a Tensor>>>,
    /// The number of each result of a step with a definition, for each type that it was seen with.
    results: FxHashMap<(Number, usize), Vec<(&'a Type, Number)>>,
    instances: Vec<Instance<'a>>,
    /// The graphs and subgraphs numbered so far, and how many of them belong to the old graph.
    graphs: Vec<(&'a Graph, IdMap<ValueId, Number>)>,
    old_graphs: usize,
}

impl<'a> Numbering<'a> {
    fn number(&mut self, key: Key<'a>) -> Number {
        let next = self.numbers.len() as Number;
        *self.numbers.entry(key).or_insert(next)
    }

    fn known(&mut self, graph: &'a Graph, value: ValueId) -> Option<Number> {
        let ty = graph.type_of(value);
        if ty.elements() == 0 && ty.dtype != DType::Opaque {
            return Some(self.number(Key::Empty(ty)));
        }
        let folded = graph.fact(value).data().and_then(|data| {
            self.graphs[..self.old_graphs].iter().find_map(|(old, numbers)| {
                let namesake = old.find(graph.name_of(value)).filter(|&other| old.fact(other).data().is_none())?;
                (old.constant(namesake)? == *data).then_some(numbers[namesake])
            })
        });
        folded.or_else(|| graph.fact(value).settled().map(|known| self.number(Key::Known(ty, known))))
    }

    fn weight(&mut self, graph: &'a Graph, value: ValueId) -> Number {
        let name = graph.name_of(value);
        let data = if let Origin::Weight(weight) = graph.origin(value) { weight.data.as_ref() } else { None };
        let versions = self.weights.entry(name).or_default();
        let version = versions.iter().position(|&seen| seen == data).unwrap_or_else(|| {
            versions.push(data);
            versions.len() - 1
        });
        self.number(Key::Weight { name, ty: graph.type_of(value), version })
    }

    /// Numbers a graph whose inputs are its own, and whose captures have these numbers.
    fn graph(&mut self, graph: &'a Graph, captures: &[Number], depth: usize) -> (IdMap<ValueId, Number>, Trace) {
        let inputs = graph.inputs().iter().enumerate();
        let inputs: Vec<_> = inputs
            .map(|(position, &input)| self.number(Key::Input { depth, position, ty: graph.type_of(input) }))
            .collect();
        let mut effects = Vec::new();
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
        graph.inputs().iter().chain(graph.captures()).zip(given).for_each(|(&value, &number)| numbers[value] = number);
        for &weight in graph.weights() {
            numbers[weight] = self.known(graph, weight).unwrap_or_else(|| self.weight(graph, weight));
        }
        for (id, node) in graph.nodes() {
            let site = graph.site(id);
            let read: Vec<_> = node.reads().map(|(_, value)| numbers[value]).collect();
            let mut operands: Vec<_> = node.inputs.iter().map(|input| input.map(|value| numbers[value])).collect();
            while operands.last() == Some(&None) {
                operands.pop();
            }
            let (step, members) = match site.group() {
                Some(body) => {
                    let inner = self.values(body, &read, depth, effects);
                    (Number::MAX, body.outputs().iter().map(|&output| inner[output]).collect())
                }
                None => {
                    let turn = if site.is_pure() { 0 } else { effects.len() + 1 };
                    let step =
                        self.step(node, operands.clone(), &read[read.len() - node.captures.len()..], turn, depth);
                    effects.extend((turn > 0).then_some(step));
                    (step, if site.is_copy() { read[..1].to_vec() } else { Vec::new() })
                }
            };
            for (index, value) in node.results() {
                numbers[value] = self.result(graph, value, (step, index), members.get(index).copied());
            }

            self.instances.push(Instance { graph, id, step, operands });
        }
        numbers
    }

    /// The number of a step's result. `member` is that of the value which it stands for, if it only stands for one.
    ///
    /// How much is known of a result, and the form of its type, can differ between two graphs that compute it alike. So
    /// it keeps the number that it got first.
    fn result(&mut self, graph: &'a Graph, value: ValueId, result: (Number, usize), member: Option<Number>) -> Number {
        let ty = graph.type_of(value);
        let (step, index) = result;
        let is_group = step == Number::MAX;
        let mut earlier = self.results.get(&result).into_iter().flatten();
        if let Some(&(_, number)) = earlier.find(|(other, _)| other.agrees_with(ty, graph.sizes())) {
            return number;
        }
        let number = self.known(graph, value).or(member);
        let number = number.unwrap_or_else(|| self.number(Key::Result { step, index, ty }));
        if !is_group && graph.producer(value).is_some_and(|id| is_computed(&graph.site(id))) {
            self.results.entry(result).or_default().push((ty, number));
        }
        number
    }

    fn step(
        &mut self,
        node: &'a Node,
        operands: Vec<Option<Number>>,
        captures: &[Number],
        turn: usize,
        depth: usize,
    ) -> Number {
        let body = |(name, body): (&'a String, &'a std::sync::Arc<Graph>)| {
            let (_, trace) = self.graph(body, captures, depth + 1);
            self.number(Key::Body { name, inputs: body.inputs().len(), trace })
        };
        let bodies = node.bodies.iter().map(body).collect();
        self.number(Key::Step {
            op: &node.op,
            attrs: &node.attrs,
            operands,
            bodies,
            outputs: node.outputs().len(),
            turn,
        })
    }
}

impl Instance<'_> {
    fn node(&self) -> &Node {
        self.graph.node(self.id)
    }

    fn claims_storage(&self) -> bool {
        !self.node().claims.views.is_empty() || !self.node().claims.may_overwrite.is_empty()
    }

    /// Whether it claims no more than `original` does.
    fn is_vouched_for_by(&self, original: &Self) -> bool {
        let (own, theirs) = (&self.node().claims, &original.node().claims);
        let sources = |instance: &Self| -> Vec<_> {
            let views = instance.node().claims.views.iter();
            views.map(|(&output, &slot)| (output, instance.operands.get(slot).copied())).collect()
        };
        own.workspace >= theirs.workspace
            && own.may_overwrite.is_subset(&theirs.may_overwrite)
            && sources(self) == sources(original)
    }
}

/// Whether the op settles what a node gives. A constant may stand for a folded value, which its name tells.
fn is_computed(site: &Site) -> bool {
    site.node().def().is_some() && !site.is_constant()
}

/// Numbers that two values share only if they are always equal.
pub(crate) fn number_values(graph: &Graph) -> IdMap<ValueId, Number> {
    let mut numbering = Numbering::default();
    let captures: Vec<_> = graph.captures().iter().map(|&capture| numbering.weight(graph, capture)).collect();
    numbering.graph(graph, &captures, 0).0
}

/// Checks that the inputs and outputs have the same names, types and order, and that the same state is updated.
pub fn same_interface(before: &Graph, after: &Graph) -> Result<()> {
    for (kind, old, new) in [("input", before.inputs(), after.inputs()), ("output", before.outputs(), after.outputs())]
    {
        ensure!(old.len() == new.len(), "the number of {kind}s went from {} to {}", old.len(), new.len());
        for (&old, &new) in old.iter().zip(new) {
            let is_same = before.name_of(old) == after.name_of(new)
                && before.type_of(old).agrees_with(after.type_of(new), after.sizes())
                && updated_state(before, old) == updated_state(after, new);
            ensure!(is_same, "the {kind} {} became {}", describe(before, old), describe(after, new));
        }
    }
    Ok(())
}

fn updated_state(graph: &Graph, output: ValueId) -> Option<&str> {
    graph.updates().get(&output).map(|&state| graph.name_of(state))
}

fn describe(graph: &Graph, value: ValueId) -> String {
    let state = updated_state(graph, value).map(|state| format!(", updating `{state}`"));
    format!("`{}`: {}{}", graph.name_of(value), graph.type_of(value), state.unwrap_or_default())
}

/// Proves that two graphs with the [same interface](same_interface) compute the same, or says where the proof fails.
///
/// It also holds the new nodes' claims on storage to the old ones', since [`check_storage`](super::check_storage)
/// takes claims on trust.
pub fn prove_same(before: &Graph, after: &Graph) -> Result<()> {
    ensure!(before.opset() == after.opset(), "the opset went from {} to {}", before.opset(), after.opset());
    let mut numbering = Numbering::default();
    let (_, old) = numbering.graph(before, &[], 0);
    let originals = std::mem::take(&mut numbering.instances);
    numbering.old_graphs = numbering.graphs.len();
    let (_, new) = numbering.graph(after, &[], 0);
    let mut by_step = FxHashMap::<_, Vec<_>>::default();
    originals.iter().for_each(|original| by_step.entry(original.step).or_default().push(original));
    for instance in &numbering.instances {
        let is_vouched_for = match by_step.get(&instance.step).filter(|_| instance.step != Number::MAX) {
            Some(originals) => originals.iter().any(|original| instance.is_vouched_for_by(original)),
            None => !instance.claims_storage() || old != new,
        };
        let label = instance.graph.label(instance.id);
        ensure!(is_vouched_for, "the `views`, `may_overwrite` or `workspace` of `{label}` are not its original's");
    }
    if let Some(position) =
        (0..old.outputs.len()).find(|&position| new.outputs.get(position) != old.outputs.get(position))
    {
        bail!("the output `{}` is computed differently", before.name_of(before.outputs()[position]));
    }
    ensure!(
        old.effects == new.effects,
        "the impure nodes do not run as they did: once each, in order, on the same values"
    );
    Ok(())
}
