//! What a graph's own nodes say of its sizes: how small they can be, and what those are that no expression gives.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Dim, Editor, Fact, Graph, Known, NodeId, Origin, Output, Sizes, Type};
use crate::op::infer;

/// How far above the last one a least size is looked for.
const MAX_RAISE: u64 = 4096;

impl Graph {
    /// The names of the dimensions, here and in subgraphs: those that need a size, and those with an upper bound.
    pub fn dimension_names(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        let mut plain = BTreeSet::new();
        let mut bounded = BTreeSet::new();
        for graph in self.with_bodies() {
            for dim in graph.values().flat_map(|value| graph.type_of(value).shape.iter()) {
                dim.collect_names(&mut plain, &mut bounded);
            }
        }
        (plain, bounded)
    }

    /// The [sizes](Self::sizes) without those that were [derived](Editor::derive_sizes) from the others.
    pub fn given_sizes(&self) -> Sizes {
        let mut given = self.sizes.clone();
        given.retain(|name, _| !self.derived.contains(name));
        given
    }

    fn store_sizes(&mut self, sizes: &Sizes) {
        if self.sizes == *sizes {
            return;
        }
        self.sizes.clone_from(sizes);
        for id in self.order() {
            if !self.node(id).bodies.is_empty() {
                for body in Arc::make_mut(&mut self.steps[id].node).bodies.values_mut() {
                    Arc::make_mut(body).store_sizes(sizes);
                }
            }
        }
    }

    /// The names in the types of the inputs and weights, whose sizes the caller chooses.
    pub fn free_dimensions(&self) -> BTreeSet<String> {
        let sources = self.inputs.iter().chain(&self.weights);
        sources
            .flat_map(|&value| self.type_of(value).shape.iter())
            .flat_map(Dim::names)
            .collect()
    }

    /// The sizes below which some node cannot run, if inferring the graph anew with them would give simpler shapes.
    ///
    /// Exporters guard their arithmetic against inputs so short that a later convolution refuses them anyway.
    #[doc(hidden)]
    pub fn simplifying_least_sizes(&self) -> Option<&Sizes> {
        if self.least_sizes.is_empty() {
            return None;
        }
        // They may also rule out a branch, and so settle a rank, or give an expression to a size that has only a name.
        let has_own_names = !self.dimension_names().0.is_subset(&self.free_dimensions());
        if has_own_names || self.values().any(|value| self.fact(value).is_provisional) {
            return Some(&self.least_sizes);
        }
        let dims: BTreeSet<&Dim> = self
            .values()
            .flat_map(|value| self.type_of(value).shape.iter())
            .collect();
        dims.into_iter()
            .any(|dim| dim.assuming(&self.least_sizes) != *dim)
            .then_some(&self.least_sizes)
    }

    /// For some names, a size below which a node cannot run.
    pub(crate) fn least_sizes(&self) -> &Sizes {
        &self.least_sizes
    }

    /// Takes note of the sizes that a new node rules out.
    pub(super) fn raise_least_sizes(&mut self, id: NodeId) {
        for requirement in self.site(id).requirements() {
            let names = Vec::from_iter(requirement.names());
            let ([name], false) = (&names[..], requirement.depends_on_data()) else {
                continue;
            };
            let old = self.least_sizes.get(name).copied().unwrap_or(0);
            let is_met = |size: &u64| {
                requirement
                    .at(&[(name.clone(), *size)].into())
                    .is_none_or(|slack| slack >= 0)
            };
            if let Some(least @ 1..) = (old..old + MAX_RAISE).find(is_met) {
                self.least_sizes.insert(name.clone(), least);
            }
        }
    }

    /// Infers the graph again with numbers for its dimensions, and adds what its unbound ones come to to `sizes`.
    fn pin(&mut self, sizes: &mut Sizes) {
        for &value in self.inputs.iter().chain(&self.weights) {
            let fact = &mut self.facts[value];
            fact.ty = pinned(&fact.ty, sizes);
            if let Origin::Weight(weight) = &self.values[value].origin
                && weight.overridable
            {
                fact.known = weight.data.clone().map(Known::Data);
            }
        }
        for id in self.order() {
            self.pin_bodies(id, sizes);
            let node = self.steps[id].node.clone();
            let declare = |output: &Option<_>| match *output {
                Some(value) => Output::from((self.name_of(value), pinned(self.type_of(value), sizes))),
                None => Output::from(""),
            };
            let declared: Vec<_> = node.outputs().iter().map(declare).collect();
            let mut inferred = match self.site(id).group() {
                Some(body) => body
                    .outputs
                    .iter()
                    .map(|&output| Some(body.facts[output].clone()))
                    .collect(),
                None => infer(self.site(id), &declared).unwrap_or_default(),
            };
            for (index, value) in node.results() {
                let old = self.facts[value].ty.clone();
                let fact = inferred
                    .get_mut(index)
                    .and_then(Option::take)
                    .unwrap_or_else(|| old.clone().into());
                for (dim, found) in old.shape.iter().zip(fact.ty.shape.iter()) {
                    if let (Some(name), None) = (dim.name(), dim.at(sizes))
                        && let Some(size @ 0..) = found.at(sizes)
                    {
                        sizes.insert(name.into(), size as u64);
                    }
                }
                self.facts[value] = Fact {
                    ty: pinned(&fact.ty, sizes),
                    ..fact
                };
            }
        }
    }

    fn pin_bodies(&mut self, id: NodeId, sizes: &mut Sizes) {
        let node = self.steps[id].node.clone();
        for (name, body) in &node.bodies {
            let mut body = Graph::clone(body);
            for (&inner, &outer) in body.captures.iter().zip(&node.captures) {
                body.facts[inner] = self.facts[outer].clone();
            }
            if self.site(id).group().is_some() {
                for (&inner, &outer) in body.inputs.iter().zip(node.inputs.iter().flatten()) {
                    body.facts[inner] = self.facts[outer].clone();
                }
            }
            let guesses = self.guess_input_sizes(id, name, sizes);
            body.pin(sizes);
            Arc::make_mut(&mut self.steps[id].node)
                .bodies
                .insert(name.clone(), body.clone().into());
            self.retract_wrong_guesses(id, name, &guesses, sizes);
            if !self.site(id).runs_body(name) {
                let outer: BTreeSet<_> = body
                    .captures
                    .iter()
                    .flat_map(|&value| body.type_of(value).shape.iter())
                    .flat_map(Dim::names)
                    .collect();
                for own in &body.dimension_names().0 - &outer {
                    sizes.entry(own).or_insert(0);
                }
            }
        }
    }

    /// Gives the unbound dimensions of a subgraph's inputs the sizes that they have on the first trip.
    fn guess_input_sizes(&self, id: NodeId, name: &str, sizes: &mut Sizes) -> Vec<Guess> {
        let mut node = self.node(id).clone();
        let Some(body) = std::mem::take(&mut node.bodies).remove(name) else {
            return Vec::new();
        };
        let first_trip = self.body_inputs(&node, name).ok().flatten().unwrap_or_default();
        let mut guesses = Vec::new();
        for (input, (&value, first)) in body.inputs.iter().zip(&first_trip).enumerate() {
            for (axis, (dim, found)) in body.type_of(value).shape.iter().zip(first.shape.iter()).enumerate() {
                if let (Some(name), None) = (dim.name(), dim.at(sizes))
                    && let Some(size @ 0..) = found.at(sizes)
                {
                    sizes.insert(name.into(), size as u64);
                    guesses.push(Guess {
                        name: name.into(),
                        input,
                        axis,
                    });
                }
            }
        }
        guesses
    }

    /// Leaves a dimension unbound again if a trip changes it.
    fn retract_wrong_guesses(&self, id: NodeId, name: &str, guesses: &[Guess], sizes: &mut Sizes) {
        let every_trip = self.body_inputs(self.node(id), name).ok().flatten().unwrap_or_default();
        for guess in guesses {
            let dim = every_trip.get(guess.input).and_then(|ty| ty.shape.get(guess.axis));
            if dim.is_none_or(Dim::is_unnamed) {
                sizes.remove(&guess.name);
            }
        }
    }
}

/// A dimension of a subgraph's input that is taken to keep its size from trip to trip.
struct Guess {
    name: String,
    input: usize,
    axis: usize,
}

fn pinned(ty: &Type, sizes: &Sizes) -> Type {
    let number = |name: &str| Some(Dim::from(i64::try_from(*sizes.get(name)?).ok()?));
    Type::new(ty.dtype, ty.shape.iter().map(|dim| dim.substitute(&number)))
}

impl Editor<'_> {
    /// Gives a size to plan for to each dimension that was given none, but follows from those that were.
    ///
    /// Such a dimension has a name of its own since no expression was found for it, or since it hangs on a weight that a
    /// caller may override. It keeps the name, so nothing is folded that is true at these sizes alone.
    pub fn derive_sizes(&mut self) {
        let given = self.graph.given_sizes();
        if self
            .graph
            .dimension_names()
            .0
            .iter()
            .all(|name| given.contains_key(name))
        {
            return;
        }
        let mut sizes = given.clone();
        let mut pinned = self.graph.clone();
        pinned.store_sizes(&given);
        pinned.pin(&mut sizes);
        self.graph.derived = sizes
            .keys()
            .filter(|name| !given.contains_key(*name))
            .cloned()
            .collect();
        // A size that is only added cannot outdate a plan, which was made at the same given sizes.
        if self
            .graph
            .sizes
            .iter()
            .all(|(name, size)| sizes.get(name).is_none_or(|new| new == size))
        {
            self.graph.store_sizes(&sizes);
        } else {
            self.replace_sizes(&sizes);
        }
    }

    /// Says that the graph is never run below these sizes, so that the nodes that are added later may count on it.
    #[doc(hidden)]
    pub fn set_least_sizes(&mut self, least: Sizes) {
        self.graph.least_sizes = least;
    }
}
