//! Demands a size of every value, and explains in the model's terms which are missing.

use std::collections::BTreeSet;

use super::{DType, Dim, Graph, Origin, ValueId};
use crate::{Error, Result};

/// The most bytes that all values together may take, which leaves sums and differences of sizes room in an `i64`.
const MAX_TOTAL_BYTES: u64 = 1 << 61;
/// The most unbound dimensions that an error explains.
const MAX_EXPLAINED: usize = 10;

impl Graph {
    /// Checks that every value has a size, and that all of them together fit in 64 bits with room to spare.
    ///
    /// The error comes with the value at fault, which may belong to a subgraph.
    pub fn require_sizes(&self) -> Result<(), (String, Error)> {
        let mut total = 0_u64;
        for graph in self.with_bodies() {
            for value in graph.values() {
                let workspace = graph
                    .producer(value)
                    .map_or(0, |node| graph.node(node).claims.workspace);
                let bytes = graph.type_of(value).bytes_at(&graph.sizes).unwrap_or(u64::MAX);
                total = total.saturating_add(bytes).saturating_add(workspace);
                if total > MAX_TOTAL_BYTES {
                    let error = self
                        .unbound_dimensions()
                        .unwrap_or_else(|| graph.why_uncountable(value));
                    return Err((graph.name_of(value).into(), error));
                }
            }
        }
        Ok(())
    }

    fn why_uncountable(&self, value: ValueId) -> Error {
        let name = self.name_of(value);
        let ty = self.type_of(value);
        match ty
            .shape
            .iter()
            .find(|dim| dim.at(&self.sizes).is_some_and(|size| size < 0))
        {
            Some(dim) => Error::new(format!("`{name}` is {ty}, and {dim} is negative at these sizes")),
            None => Error::new(format!(
                "`{name}` is {ty}, which takes the graph's size past what 64 bits can count"
            ))
            .with_help("all values and workspaces together may take 2^61 bytes"),
        }
    }

    /// The error that asks for the missing sizes, if there are any.
    fn unbound_dimensions(&self) -> Option<Error> {
        let asked = self.dimensions_to_ask_for();
        if asked.is_empty() {
            return None;
        }
        let mut names: Vec<_> = asked.iter().take(MAX_EXPLAINED).map(|dim| format!("`{dim}`")).collect();
        if asked.len() > MAX_EXPLAINED {
            names.push(format!("and {} more", asked.len() - MAX_EXPLAINED));
        }
        let noun = if asked.len() == 1 { "dimension" } else { "dimensions" };
        let mut error = Error::new(format!(
            "unbound {noun} {}: there is no size to plan for",
            names.join(", ")
        ))
        .with_help(self.how_to_bind(&asked));
        for meaning in self.explain_dimensions(asked).into_iter().take(MAX_EXPLAINED) {
            error = error.with_note(meaning);
        }
        Some(error)
    }

    fn how_to_bind(&self, names: &BTreeSet<String>) -> String {
        let size = if names.contains("N") { "SIZE" } else { "N" };
        let flags: Vec<_> = names.iter().map(|name| dim_flag(name, size)).collect();
        let advice = format!("add {}", flags.join(" "));
        let used = self.dimension_names().0;
        let unused = || self.sizes.keys().filter(|bound| !used.contains(*bound));
        for name in names {
            let near_miss = Error::new("").suggesting(name, unused().map(String::as_str));
            let other_case = self.sizes.keys().find(|bound| bound.eq_ignore_ascii_case(name));
            if let Some(bound) = other_case.map(String::as_str).or(near_miss.suggestion()) {
                return format!("did you mean `{bound}` for `{name}`? If not, {advice}");
            }
        }
        advice
    }

    /// The unbound dimensions, without those that may well follow from the others.
    fn dimensions_to_ask_for(&self) -> BTreeSet<String> {
        let mut unbound = self.dimension_names().0;
        unbound.retain(|dim| !self.sizes.contains_key(dim));
        // Exporters name dimensions by formulas, such as `past + 1`.
        let is_formula = |name: &String| {
            let parts = name.parse().map(|dim: Dim| dim.names()).unwrap_or_default();
            parts
                .iter()
                .any(|part| part.len() < name.len() && unbound.contains(part))
        };
        let open: BTreeSet<_> = unbound.iter().filter(|name| !is_formula(name)).cloned().collect();
        let of_inputs = &open & &self.free_dimensions();
        if of_inputs.is_empty() { open } else { of_inputs }
    }

    /// A line on each of these dimensions whose name does not say what it is, in the order in which they arise.
    fn explain_dimensions(&self, mut open: BTreeSet<String>) -> Vec<String> {
        let mut lines = Vec::new();
        for graph in self.with_bodies() {
            for value in graph.values() {
                for (axis, dim) in graph.type_of(value).shape.iter().enumerate() {
                    if let Some(dim) = dim.name()
                        && open.remove(dim)
                        && let Some(meaning) = graph.meaning(value, axis, !std::ptr::eq(graph, self))
                    {
                        lines.push(format!("`{dim}` is {meaning}"));
                    }
                }
            }
        }
        lines
    }

    fn meaning(&self, value: ValueId, axis: usize, is_nested: bool) -> Option<String> {
        let name = self.name_of(value);
        let ty = self.type_of(value);
        let op = self.producer(value).map(|id| &self.node(id).op);
        if ty.dtype == DType::Opaque {
            let from = op.map(|op| format!(" (from {op})")).unwrap_or_default();
            return Some(format!(
                "the size in bytes of `{name}`{from}, which holds strings or a map, or has no type in the file"
            ));
        }
        let cause = match (op, self.deciding_input(value)) {
            (Some(op), Some(input)) => format!(" (from {op}), which the values in `{}` decide", self.name_of(input)),
            (Some(op), None) => format!(" (from {op}), known only when the graph runs"),
            (None, _) if is_nested => ", which changes from one trip of a loop to the next".into(),
            (None, _) => {
                let is_made_up = ty.shape[axis].name() == Some(&format!("{name}.{axis}"));
                return is_made_up.then(|| format!("axis {axis} of `{name}`, which has no name"));
            }
        };
        Some(format!("axis {axis} of `{name}`{cause}: give its upper bound"))
    }

    /// An input on whose values, and not just on whose shape, the shape of a result depends.
    fn deciding_input(&self, mut value: ValueId) -> Option<ValueId> {
        let is_open =
            |&value: &ValueId| self.fact(value).settled().is_none() && !matches!(self.origin(value), Origin::Weight(_));
        while let Some(id) = self.producer(value) {
            let operands = self.node(id).reads().map(|(_, operand)| operand).filter(is_open);
            // A list of sizes is small, and comes after the data that it applies to.
            value = operands.max_by_key(|&operand| self.fact(operand).is_small())?;
        }
        Some(value)
    }
}

/// The flag that gives a dimension its size, as a shell takes it.
fn dim_flag(name: &str, size: &str) -> String {
    if Dim::named(name).to_string() == name {
        format!("--dim {name}={size}")
    } else {
        format!("--dim '{}={size}'", name.replace('\'', r"'\''"))
    }
}
