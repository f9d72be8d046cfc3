//! Proves that two graphs compute the same: their outputs and effects get the same [numbers](crate::numbering).
//!
//! Where they do not as they stand, their tilings are [taken out](super::untile) first. Failing that, both get
//! their nodes [expanded](crate::op::OpDef::expands).

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::FindingId::{ClaimsChanged, EffectsChanged, InterfaceChanged, ResultsChanged};
use super::Results;
use super::finding::demand;
use super::untile::{Untiler, has_tilings};
use crate::ir::{Attrs, Graph, Node, Space, ValueId};
use crate::numbering::{Instance, Number, Numbering};
use crate::{ErrorKind, Result};

/// Checks that the inputs and outputs have the same names, types and order, and that the same state is updated.
pub fn same_interface(before: &Graph, after: &Graph) -> Result<()> {
    for (kind, old, new) in [
        ("input", before.inputs(), after.inputs()),
        ("output", before.outputs(), after.outputs()),
    ] {
        demand!(
            old.len() == new.len(),
            InterfaceChanged.at(None, []),
            "the number of {kind}s went from {} to {}",
            old.len(),
            new.len()
        );
        for (&old, &new) in old.iter().zip(new) {
            let is_same = before.name_of(old) == after.name_of(new)
                && before.type_of(old).agrees_with(after.type_of(new), after.sizes())
                && updated_state(before, old) == updated_state(after, new);
            demand!(
                is_same,
                InterfaceChanged.at(None, [new]),
                "the {kind} {} became {}",
                describe(before, old),
                describe(after, new)
            );
            let [old_space, new_space] = [before.space_of(old), after.space_of(new)];
            // Where a graph says nothing, the space is the plan's to choose, as the offset is.
            let is_free = old_space == Space::WEIGHTS
                || (old_space == Space::MAIN && before.stated_space(old).is_none())
                || before.updates().contains_key(&old);
            demand!(
                old_space == new_space || is_free || (kind == "output" && after.output_space() == Some(new_space)),
                InterfaceChanged.at(None, [new]),
                "the {kind} `{}` went from `{old_space}` to `{new_space}`",
                before.name_of(old)
            );
            demand!(
                before.pin_of(old).is_none_or(|pin| after.pin_of(new) == Some(pin)),
                InterfaceChanged.at(None, [new]),
                "the {kind} `{}` lost its pin",
                before.name_of(old)
            );
        }
    }
    Ok(())
}

fn updated_state(graph: &Graph, output: ValueId) -> Option<&str> {
    graph.updates().get(&output).map(|&state| graph.name_of(state))
}

fn describe(graph: &Graph, value: ValueId) -> String {
    let state = updated_state(graph, value).map(|state| format!(", updating `{state}`"));
    format!(
        "`{}`: {}{}",
        graph.name_of(value),
        graph.type_of(value),
        state.unwrap_or_default()
    )
}

/// How two graphs are proved to compute the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Proof {
    /// They run the same kernels on the same values, and so agree bit for bit.
    Identical,
    /// They apply the same ops, but to other pieces. A kernel may round otherwise on another shape.
    Retiled,
    /// They also take sums in other pieces, or spell a node out in others.
    Reordered,
}

impl From<Proof> for Results {
    fn from(proof: Proof) -> Self {
        if proof == Proof::Reordered {
            Self::Reordered
        } else {
            Self::Proved
        }
    }
}

/// Proves that two graphs with the [same interface](same_interface) compute the same over the real numbers, or says
/// where the proof fails.
///
/// It also holds the new nodes' claims on storage to the old ones', since [`check_storage`](super::check_storage)
/// takes claims on trust.
pub fn prove(before: &Graph, after: &Graph) -> Result<Proof> {
    let Err(gap) = compare(before, after, Numbering::default()) else {
        return Ok(Proof::Identical);
    };
    let is_tiled = has_tilings(before) || has_tilings(after);
    if !is_tiled && expandable_nodes(before) == expandable_nodes(after) {
        return Err(gap);
    }
    let least = before.least_sizes();
    let mut old = Untiler::default();
    let mut new = Untiler::default();
    let Ok(mut before) = old.untile(before, least) else {
        return Err(gap);
    };
    let Ok(mut after) = new.untile(after, least) else {
        return Err(gap);
    };
    let Err(mut error) = compare(&before, &after, Numbering::of_untiled()) else {
        return Ok(if old.reorders || new.reorders {
            Proof::Reordered
        } else {
            Proof::Retiled
        });
    };
    let expansions = [before.edit().expand_all(), after.edit().expand_all()];
    if expansions.contains(&true) && compare(&before, &after, Numbering::of_untiled()).is_ok() {
        return Ok(Proof::Reordered);
    }
    if !is_tiled {
        return Err(gap);
    }
    // Its ids are those of a graph that the caller never sees.
    if let ErrorKind::Finding(finding) = error.kind() {
        error = finding.id.at(None, []).saying(error.message());
    }
    Err(new.refusal.unwrap_or(error))
}

/// The ops and attributes of the nodes that may have an expansion.
fn expandable_nodes(graph: &Graph) -> Vec<(&str, &Attrs)> {
    let mut found = Vec::new();
    for graph in graph.with_bodies() {
        for (_, node) in graph.nodes().filter(|&(id, _)| graph.site(id).may_expand()) {
            found.push((node.op.as_str(), &node.attrs));
        }
    }
    found
}

/// Like [`prove`], but sums must be taken in the same order.
pub fn prove_same(before: &Graph, after: &Graph) -> Result<()> {
    demand!(
        prove(before, after)? != Proof::Reordered,
        ResultsChanged.at(None, []),
        "sums are taken in another order"
    );
    Ok(())
}

fn compare<'a>(before: &'a Graph, after: &'a Graph, mut numbering: Numbering<'a>) -> Result<()> {
    demand!(
        before.opset() == after.opset(),
        ResultsChanged.at(None, []),
        "the opset went from {} to {}",
        before.opset(),
        after.opset()
    );
    let (old, originals) = numbering.add(before);
    let (new, instances) = numbering.add(after);
    let mut by_step = FxHashMap::<_, SmallVec<[_; 1]>>::with_capacity_and_hasher(originals.len(), FxBuildHasher);
    for original in &originals {
        by_step.entry(original.step).or_default().push(original);
    }
    for instance in &instances {
        let originals = by_step.get(&instance.step).filter(|_| instance.step != Number::MAX);
        let is_vouched_for = match originals {
            Some(originals) => originals.iter().any(|original| instance.is_vouched_for_by(original)),
            None => !instance.claims_storage() || old != new,
        };
        let label = instance.graph.label(instance.id);
        demand!(
            is_vouched_for,
            ClaimsChanged.at(instance.id, []),
            "the `views`, `may_overwrite` or `workspace` of `{label}` are not its original's"
        );
        // The proof of a tiling took them on trust.
        if let Some(originals) = originals.filter(|_| numbering.is_untiled()) {
            let axes = &instance.node().claims.axes;
            demand!(
                axes.is_none() || originals.iter().any(|original| original.node().claims.axes == *axes),
                ClaimsChanged.at(instance.id, []),
                "the `axes` of `{label}` are not its original's"
            );
        }
    }
    for (position, number) in old.outputs.iter().enumerate() {
        demand!(
            new.outputs.get(position) == Some(number),
            ResultsChanged.at(None, after.outputs().get(position).copied()),
            "the output `{}` is computed differently",
            before.name_of(before.outputs()[position])
        );
    }
    demand!(
        old.effects == new.effects,
        EffectsChanged.at(None, []),
        "the impure nodes do not run as they did: once each, in order, on the same values"
    );
    Ok(())
}

impl Instance<'_> {
    pub(super) fn node(&self) -> &Node {
        self.graph.node(self.id)
    }

    pub(super) fn claims_storage(&self) -> bool {
        !self.node().claims.views.is_empty() || !self.node().claims.may_overwrite.is_empty()
    }

    /// Whether it claims no more than `original` does.
    fn is_vouched_for_by(&self, original: &Self) -> bool {
        let own = &self.node().claims;
        let theirs = &original.node().claims;
        let sources = |instance: &Self| -> Vec<_> {
            let views = instance.node().claims.views.iter();
            views
                .map(|(&output, &slot)| (output, instance.operands.get(slot).copied()))
                .collect()
        };
        own.workspace >= theirs.workspace
            && own.may_overwrite.is_subset(&theirs.may_overwrite)
            && sources(self) == sources(original)
    }
}
