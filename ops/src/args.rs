//! Reads a node's settings, whether it gives them as attributes or as operands.

use crate::dtype_from_onnx;
use crate::prelude::*;

/// The longest list of settings that is read from an operand.
const MAX_LIST: usize = 1 << 16;

/// A list of integers that a node may give.
pub(crate) enum List {
    Absent,
    /// Single entries may be unknown.
    Given(Vec<Dim>),
    /// Not even its length is known.
    Unknown,
}

impl List {
    /// The entries, with `default` for an absent list.
    pub fn or(self, default: impl IntoIterator<Item = i64>) -> Option<Vec<Dim>> {
        match self {
            Self::Absent => Some(default.into_iter().map(Dim::from).collect()),
            Self::Given(entries) => Some(entries),
            Self::Unknown => None,
        }
    }
}

/// What the standard ops ask of a [`Site`].
pub(crate) trait Args<'a> {
    /// The list in the attribute `name`, or else in an operand.
    fn list(&self, name: &str, slot: usize) -> Result<List>;

    /// Likewise for a list that must be given; `None` if its length is unknown.
    fn required_list(&self, name: &str, slot: usize) -> Result<Option<Vec<Dim>>>;

    /// Likewise for a single integer, which may be unknown.
    fn scalar(&self, name: &str, slot: usize) -> Result<Option<Dim>>;

    /// The numbers in a small operand, if they are known.
    fn numbers(&self, slot: usize) -> Option<Vec<f64>>;

    /// The attribute `axis`, counted from the front.
    fn axis(&self, default: i64, rank: usize) -> Result<usize>;

    /// An integer attribute as a truth value.
    fn flag(&self, name: &str, default: bool) -> bool;

    /// An integer attribute that must be positive, and must be given if it has no default.
    fn positive(&self, name: &str, default: Option<i64>) -> Result<i64>;

    /// A string attribute that must be one of `choices`, of which the first is the default.
    fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str>;

    /// An attribute that gives an element type, by ONNX's number or by name.
    fn dtype(&self, name: &str) -> Result<Option<DType>>;

    /// The type of an operand that must have `RANK` axes, and its dimensions.
    fn ranked<const RANK: usize>(&self, slot: usize) -> Result<&'a [Dim; RANK]>;

    /// The type of an operand that must have at least `rank` axes.
    fn at_least(&self, slot: usize, rank: usize) -> Result<&'a Type>;

    /// The types of the operands that are not omitted.
    fn inputs(&self) -> Vec<&'a Type>;
}

impl<'a> Args<'a> for Site<'a> {
    fn list(&self, name: &str, slot: usize) -> Result<List> {
        if let Some(numbers) = self.ints(name).or_else(|| Some(vec![self.int(name)?])) {
            ensure!(
                self.operand(slot).is_none(),
                "`{name}` is given both as an attribute and as an operand"
            );
            return Ok(List::Given(numbers.into_iter().map(Dim::from).collect()));
        }
        let Some(fact) = self.operand(slot) else {
            return Ok(List::Absent);
        };
        ensure!(
            fact.ty.dtype.is_integer(),
            "type mismatch: `{name}` must hold integers, but is {}",
            fact.ty
        );
        let Some(length) = fact.ty.elements().fixed() else {
            return Ok(List::Unknown);
        };
        ensure!(
            (0..=MAX_LIST as i64).contains(&length),
            "`{name}` is too long: it is {}",
            fact.ty
        );
        Ok(List::Given(fact.dims().unwrap_or_else(|| unknown(length as usize))))
    }

    fn required_list(&self, name: &str, slot: usize) -> Result<Option<Vec<Dim>>> {
        match self.list(name, slot)? {
            List::Absent => bail!("it needs `{name}`, as operand {} or as an attribute", slot + 1),
            list => Ok(list.or([])),
        }
    }

    fn scalar(&self, name: &str, slot: usize) -> Result<Option<Dim>> {
        match self.list(name, slot)? {
            List::Absent => Ok(None),
            List::Given(mut entries) if entries.len() == 1 => Ok(entries.pop()),
            List::Given(entries) => bail!("`{name}` must be one number, but has {}", entries.len()),
            List::Unknown => Ok(Some(Dim::UNKNOWN)),
        }
    }

    fn numbers(&self, slot: usize) -> Option<Vec<f64>> {
        let data = self.operand(slot).filter(|fact| fact.is_small())?.data()?;
        data.floats()
            .or_else(|| Some(data.ints()?.into_iter().map(|number| number as f64).collect()))
    }

    fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis(self.int("axis").unwrap_or(default), rank)
    }

    fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name).map_or(default, |number| number != 0)
    }

    fn positive(&self, name: &str, default: Option<i64>) -> Result<i64> {
        let Some(number) = self.int(name).or(default) else {
            bail!("it needs the attribute `{name}`")
        };
        ensure!(
            (1..=i32::MAX.into()).contains(&number),
            "`{name}` must be from 1 to 2^31 - 1, but is {number}"
        );
        Ok(number)
    }

    fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let given = self.text(name).unwrap_or(choices[0]);
        let found = choices.iter().copied().find(|choice| *choice == given);
        found.ok_or_else(|| Error::unknown(name, given, choices.iter().copied()))
    }

    fn dtype(&self, name: &str) -> Result<Option<DType>> {
        let Some(attr) = self.attr(name) else { return Ok(None) };
        match (attr.as_text(), attr.as_int()) {
            (Some(text), _) => text.parse().map(Some),
            (_, Some(0)) => Ok(None),
            (_, Some(number)) => dtype_from_onnx(number)
                .map(Some)
                .ok_or_else(|| Error::new(format!("unknown element type {number}"))),
            _ => bail!("`{name}` must be an element type, such as \"f16\", or ONNX's number for one"),
        }
    }

    fn ranked<const RANK: usize>(&self, slot: usize) -> Result<&'a [Dim; RANK]> {
        let ty = self.input(slot)?;
        let mismatch = |_| {
            Error::new(format!(
                "shape mismatch: operand {} is {ty}, but needs rank {RANK}",
                slot + 1
            ))
        };
        ty.shape[..].try_into().map_err(mismatch)
    }

    fn at_least(&self, slot: usize, rank: usize) -> Result<&'a Type> {
        let ty = self.input(slot)?;
        ensure!(
            ty.rank() >= rank,
            "shape mismatch: operand {} is {ty}, but needs rank {rank} or more",
            slot + 1
        );
        Ok(ty)
    }

    fn inputs(&self) -> Vec<&'a Type> {
        (0..self.node().inputs.len())
            .filter_map(|slot| self.input(slot).ok())
            .collect()
    }
}

/// An axis that may count from the back, counted from the front.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let signed = rank as i64;
    ensure!(
        (-signed..signed).contains(&axis),
        "axis {axis} is out of range for rank {rank}"
    );
    Ok(axis.rem_euclid(signed) as usize)
}

/// Distinct axes counted from the front, or `None` if some are unknown.
pub(crate) fn axes(list: Option<Vec<Dim>>, rank: usize) -> Result<Option<Vec<usize>>> {
    let Some(numbers) = list.as_deref().and_then(fixed) else {
        return Ok(None);
    };
    let mut axes = Vec::new();
    for number in numbers {
        let axis = axis(number, rank)?;
        ensure!(!axes.contains(&axis), "axis {axis} is listed twice");
        axes.push(axis);
    }
    Ok(Some(axes))
}
