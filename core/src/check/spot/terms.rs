//! The terms of two numbered graphs, with those of the new one that were shown to be old ones.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Known, Sizes, Tensor, Type};
use crate::numbering::{Instance, Key, Number, Numbering};
use crate::op::Site;

pub(super) struct Terms<'a> {
    numbering: &'a Numbering<'a>,
    /// The sizes to plan for.
    pub sizes: &'a Sizes,
    /// The numbers from here on are the new graph's alone.
    first_new: Number,
    /// A node for each step.
    steps: FxHashMap<Number, &'a Instance<'a>>,
    /// The old terms that the new graph reads too, or has been shown to.
    shared: FxHashSet<Number>,
    /// The old term that each of some new ones was shown to be.
    merged: FxHashMap<Number, Number>,
}

impl<'a> Terms<'a> {
    pub fn new(
        numbering: &'a Numbering<'a>,
        first_new: Number,
        old: &'a [Instance<'a>],
        new: &'a [Instance<'a>],
        sizes: &'a Sizes,
    ) -> Self {
        let steps = new
            .iter()
            .chain(old)
            .map(|instance| (instance.step, instance))
            .collect();
        let read = new
            .iter()
            .flat_map(|instance| instance.operands.iter().flatten().copied());
        let shared = read.filter(|&number| number < first_new).collect();
        Self {
            numbering,
            sizes,
            first_new,
            steps,
            shared,
            merged: FxHashMap::default(),
        }
    }

    pub fn key(&self, number: Number) -> &'a Key<'a> {
        self.numbering.key(number)
    }

    /// The old term that this one was shown to be, or else itself.
    pub fn resolve(&self, number: Number) -> Number {
        self.merged.get(&number).copied().unwrap_or(number)
    }

    pub fn is_new(&self, number: Number) -> bool {
        self.resolve(number) >= self.first_new
    }

    pub fn is_shared(&self, number: Number) -> bool {
        self.shared.contains(&number)
    }

    /// Notes that two terms are the same.
    pub fn merge(&mut self, old: Number, new: Number) {
        if self.is_new(new) {
            self.merged.insert(new, old);
            self.shared.insert(old);
        }
    }

    /// The step that computes a value, if one does.
    pub fn producer(&self, number: Number) -> Option<Number> {
        if let Key::Result { step, .. } = self.key(number) {
            Some(*step)
        } else {
            None
        }
    }

    pub fn site(&self, step: Number) -> Site<'a> {
        let instance = self.steps[&step];
        instance.graph.site(instance.id)
    }

    /// The operands of a step, by slot.
    pub fn operands(&self, step: Number) -> impl Iterator<Item = Option<Number>> {
        self.steps[&step]
            .operands
            .iter()
            .map(|operand| operand.map(|number| self.resolve(number)))
    }

    /// The type of a term that is a value.
    pub fn type_of(&self, number: Number) -> Option<&'a Type> {
        match *self.key(number) {
            Key::Input { ty, .. } | Key::Weight { ty, .. } | Key::Result { ty, .. } => Some(ty),
            Key::Known(ty, _) | Key::Empty(ty) => Some(ty),
            Key::Step { .. } | Key::Shaped { .. } | Key::Body { .. } => None,
        }
    }

    /// The contents of a term, if a graph stores them.
    pub fn data(&self, number: Number) -> Option<&'a Tensor> {
        match *self.key(number) {
            Key::Known(_, Known::Data(data)) => Some(data),
            Key::Weight { name, version, .. } => self.numbering.weight_data(name, version),
            Key::Result { step, index, .. } => {
                let site = self.site(step);
                site.fact(site.node().output(index)?).data()
            }
            _ => None,
        }
    }

    pub fn are_of_one_type(&self, old: Number, new: Number) -> bool {
        self.type_of(old)
            .zip(self.type_of(new))
            .is_some_and(|(old, new)| old.agrees_with(new, self.sizes))
    }

    /// Whether two steps differ only in their subgraphs and in the contents of their operands.
    pub fn are_alike(&self, old: Number, new: Number) -> bool {
        let outline = |number| match self.key(number) {
            Key::Step {
                op,
                attrs,
                operands,
                bodies,
                outputs,
                turn,
            } => {
                let slots: Vec<_> = operands.iter().map(Option::is_some).collect();
                Some((op, attrs, slots, bodies.len(), outputs, turn))
            }
            _ => None,
        };
        if outline(old).is_none() || outline(old) != outline(new) {
            return false;
        }
        let mut operands = self.operands(old).flatten().zip(self.operands(new).flatten());
        operands.all(|(old, new)| old == new || self.are_of_one_type(old, new))
    }

    /// What a message calls a term.
    pub fn name(&self, number: Number) -> &'a str {
        let label = |step| self.steps[&step].graph.label(self.steps[&step].id);
        match *self.key(number) {
            Key::Result { step, .. } => label(step),
            Key::Step { .. } | Key::Shaped { .. } => label(number),
            Key::Weight { name, .. } | Key::Body { name, .. } => name,
            Key::Input { .. } => "an input",
            Key::Known(..) | Key::Empty(_) => "a constant",
        }
    }

    /// Says which of the new graph's nodes claims more of its storage than the old one in its place did, if one does.
    pub fn unvouched(&self, new: &[Instance]) -> Option<String> {
        let is_vouched_for = |instance: &Instance| {
            if self.is_new(instance.step) {
                return !instance.claims_storage();
            }
            let own = &instance.node().claims;
            let theirs = &self.site(self.resolve(instance.step)).node().claims;
            own.workspace >= theirs.workspace
                && own.views == theirs.views
                && own.may_overwrite.is_subset(&theirs.may_overwrite)
        };
        // The proof has seen to the others.
        let mut changed = new.iter().filter(|instance| instance.step >= self.first_new);
        let instance = changed.find(|instance| !is_vouched_for(instance))?;
        Some(format!(
            "nothing bears out what `{}` claims of its storage",
            instance.graph.label(instance.id)
        ))
    }
}
