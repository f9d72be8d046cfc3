//! Dimensions as integer expressions.
//!
//! An expression is kept as a polynomial in normal form over atoms: named sizes, and the quotients, minima and maxima
//! that do not simplify. Two dimensions that compare equal are therefore equal at every size. Named sizes are never
//! negative. Arithmetic on an unknown, or whose result grows unreasonably long, is unknown.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::Arc;

/// The size to plan for, by name of dimension.
pub type Sizes = BTreeMap<String, u64>;

/// The most terms and atoms in an expression, which bounds the time and stack that any operation takes.
const MAX_WEIGHT: usize = 500;

/// A number, a named size, or an expression over them. `/` rounds down.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim(pub(super) Form);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Form {
    Fixed(i64),
    /// Terms by falling degree.
    Sum(Arc<Vec<Term>>),
    Unknown,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term {
    pub factors: Vec<Atom>,
    pub coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Atom {
    Named(Arc<str>),
    /// A size that depends on data. The name is empty until the editor gives it one.
    AtMost(Arc<str>, Dim),
    Quotient(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    /// What two sizes broadcast to: the larger, but 0 if either is.
    Broadcast(Dim, Dim),
}

/// The outermost operation of a [`Dim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// The sum.
    Add,
    /// The product.
    Mul,
    /// The quotient, rounded down.
    Div,
    /// The smaller.
    Min,
    /// The larger.
    Max,
}

impl Dim {
    /// A size that nothing is known of. In a node's result, the editor gives it a name of its own.
    pub const UNKNOWN: Self = Self(Form::Unknown);

    /// A named size.
    pub fn named(name: &str) -> Self {
        Atom::Named(name.into()).into()
    }

    /// A size that depends on data and is planned at `bound`. The editor names it, as it does [`Self::UNKNOWN`].
    pub fn at_most(bound: Self) -> Self {
        Atom::AtMost("".into(), bound).into()
    }

    /// A size that has this name, differs from run to run and is planned at `bound`.
    pub fn bounded(name: &str, bound: Self) -> Self {
        Atom::AtMost(name.into(), bound).into()
    }

    /// The outermost operation with its operands, unless this is a number or a name.
    pub fn operation(&self) -> Option<(Operation, Self, Self)> {
        let Form::Sum(terms) = &self.0 else { return None };
        let Term { factors, coefficient } = terms.first()?;
        let product = |atoms: &[Atom]| {
            Self::normalized(vec![Term {
                factors: atoms.to_vec(),
                coefficient: 1,
            }])
        };
        Some(match &factors[..] {
            _ if terms.len() > 1 => (
                Operation::Add,
                Self::normalized(terms[..1].to_vec()),
                Self::normalized(terms[1..].to_vec()),
            ),
            _ if *coefficient != 1 => (Operation::Mul, product(factors), (*coefficient).into()),
            [Atom::Quotient(a, b)] => (Operation::Div, a.clone(), b.clone()),
            [Atom::Min(a, b)] => (Operation::Min, a.clone(), b.clone()),
            [Atom::Max(a, b)] => (Operation::Max, a.clone(), b.clone()),
            [Atom::Broadcast(a, b)] => (Operation::Mul, a.maximum(b), a.minimum(b).minimum(&1.into())),
            [] | [_] => return None,
            _ => (Operation::Mul, product(&factors[..1]), product(&factors[1..])),
        })
    }

    /// The number, if it is the same at every size.
    #[inline]
    pub fn fixed(&self) -> Option<i64> {
        match self.0 {
            Form::Fixed(number) => Some(number),
            _ => None,
        }
    }

    /// The name, if this is one named size and nothing more.
    pub fn name(&self) -> Option<&str> {
        match self.atom()? {
            Atom::Named(name) | Atom::AtMost(name, _) => Some(name),
            _ => None,
        }
    }

    /// Whether this is [`Self::UNKNOWN`] or [`Self::at_most`], and has no name yet.
    pub fn is_unnamed(&self) -> bool {
        self.0 == Form::Unknown || self.name() == Some("")
    }

    /// Whether a size in it is known only by an upper bound, as those of [`Self::at_most`] are.
    pub fn depends_on_data(&self) -> bool {
        let Form::Sum(terms) = &self.0 else { return false };
        let mut atoms = terms.iter().flat_map(|term| &term.factors);
        atoms.any(|atom| matches!(atom, Atom::AtMost(..)) || atom.parts().any(Self::depends_on_data))
    }

    /// An unnamed size under `name`, with its bound if it has one.
    pub(crate) fn christened(&self, name: &str) -> Self {
        match self.atom() {
            Some(Atom::AtMost(_, bound)) => Atom::AtMost(name.into(), bound.clone()).into(),
            _ => Self::named(name),
        }
    }

    /// The number at these sizes; `None` if a name is unbound, a divisor is zero or 64 bits overflow.
    #[inline]
    pub fn at(&self, sizes: &Sizes) -> Option<i64> {
        match &self.0 {
            Form::Sum(terms) => Self::sum_at(terms, sizes),
            _ => self.fixed(),
        }
    }

    fn sum_at(terms: &[Term], sizes: &Sizes) -> Option<i64> {
        let size = |name: &str| sizes.get(name).map(|&size| i64::try_from(size).ok());
        let atom = |atom: &Atom| match atom {
            Atom::Named(name) => size(name)?,
            Atom::AtMost(name, bound) => size(name).unwrap_or_else(|| bound.at(sizes)),
            Atom::Quotient(a, b) => floor_div(a.at(sizes)?, b.at(sizes)?),
            Atom::Min(a, b) => Some(a.at(sizes)?.min(b.at(sizes)?)),
            Atom::Max(a, b) => Some(a.at(sizes)?.max(b.at(sizes)?)),
            Atom::Broadcast(a, b) => Some(broadcast_numbers(a.at(sizes)?, b.at(sizes)?)),
        };
        terms.iter().try_fold(0_i64, |sum, term| {
            sum.checked_add(
                term.factors
                    .iter()
                    .try_fold(term.coefficient, |product, a| product.checked_mul(atom(a)?))?,
            )
        })
    }

    /// The expression with each name for which `replacement` has an answer replaced by it.
    pub fn substitute(&self, replacement: &dyn Fn(&str) -> Option<Self>) -> Self {
        let Form::Sum(terms) = &self.0 else { return self.clone() };
        let inner = |dim: &Self| dim.substitute(replacement);
        let atom = |atom: &Atom| match atom {
            Atom::Named(name) => replacement(name).unwrap_or_else(|| atom.clone().into()),
            Atom::AtMost(name, bound) => {
                replacement(name).unwrap_or_else(|| Atom::AtMost(name.clone(), inner(bound)).into())
            }
            Atom::Quotient(a, b) => inner(a) / inner(b),
            Atom::Min(a, b) => inner(a).minimum(&inner(b)),
            Atom::Max(a, b) => inner(a).maximum(&inner(b)),
            Atom::Broadcast(a, b) => inner(a).broadcast(&inner(b)),
        };
        terms
            .iter()
            .map(|term| term.factors.iter().map(atom).product::<Self>() * term.coefficient)
            .sum()
    }

    /// The names in the expression that have no upper bound.
    pub fn names(&self) -> BTreeSet<String> {
        let mut plain = BTreeSet::new();
        self.collect_names(&mut plain, &mut BTreeSet::new());
        plain
    }

    /// Adds the names in the expression to `plain`, or to `bounded` where they have an upper bound.
    pub(crate) fn collect_names(&self, plain: &mut BTreeSet<String>, bounded: &mut BTreeSet<String>) {
        let Form::Sum(terms) = &self.0 else { return };
        for atom in terms.iter().flat_map(|term| &term.factors) {
            match atom {
                Atom::Named(name) => _ = plain.insert(name.to_string()),
                Atom::AtMost(name, _) => _ = bounded.insert(name.to_string()),
                _ => {}
            }
            for part in atom.parts() {
                part.collect_names(plain, bounded);
            }
        }
    }

    /// The smaller of the two.
    pub fn minimum(&self, other: &Self) -> Self {
        self.extreme(other, |a, b| b.is_at_least(a), Atom::Min)
    }

    /// The larger of the two.
    pub fn maximum(&self, other: &Self) -> Self {
        self.extreme(other, Self::is_at_least, Atom::Max)
    }

    /// The size that two sizes broadcast to: the larger, but 0 if either is.
    pub fn broadcast(&self, other: &Self) -> Self {
        if let (Some(a), Some(b)) = (self.fixed(), other.fixed()) {
            return broadcast_numbers(a, b).into();
        }
        let one = Self::from(1);
        let absorbs = |a: &Self, b: &Self| {
            let is_larger = || a.is_at_least(b) && b.is_at_least(&a.minimum(&one));
            *b == 1 || a.is_broadcast_from(b) || is_larger()
        };
        if absorbs(self, other) {
            self.clone()
        } else if absorbs(other, self) {
            other.clone()
        } else if self.is_at_least(&one) && other.is_at_least(&one) {
            self.maximum(other)
        } else {
            Atom::Broadcast(self.min(other).clone(), self.max(other).clone()).into()
        }
    }

    /// Whether every size that was broadcast into `other` was also broadcast into this one.
    fn is_broadcast_from(&self, other: &Self) -> bool {
        match (self.atom(), other.atom()) {
            _ if self == other => true,
            (_, Some(Atom::Broadcast(a, b))) => self.is_broadcast_from(a) && self.is_broadcast_from(b),
            (Some(Atom::Broadcast(a, b)), _) => a.is_broadcast_from(other) || b.is_broadcast_from(other),
            _ => false,
        }
    }

    /// Whether the two come to the same at these sizes and at some larger ones.
    ///
    /// That is no proof. It tells two forms of one expression, which inference may both arrive at, from a mistake.
    pub(crate) fn agrees_with(&self, other: &Self, sizes: &Sizes) -> bool {
        let agrees_at = |factor: u64| {
            let larger = |((name, size), position): ((&String, &u64), u64)| {
                (
                    name.clone(),
                    size.saturating_mul(factor + 1).saturating_add(factor * position),
                )
            };
            let sizes = sizes.iter().zip(1..).map(larger).collect();
            self.at(&sizes).is_some_and(|size| other.at(&sizes) == Some(size))
        };
        self == other || (self.depends_on_data() == other.depends_on_data() && [0, 1, 2, 7].into_iter().all(agrees_at))
    }

    /// The expression in the simpler form that it may have where each name is at least its size in `least`.
    pub(crate) fn assuming(&self, least: &Sizes) -> Self {
        self.shifted(least, 1).shifted(least, -1)
    }

    /// The expression with each name moved by `sign` times its entry in `shifts`.
    pub(crate) fn shifted(&self, shifts: &Sizes, sign: i64) -> Self {
        self.substitute(&|name| Some(Self::named(name) + sign * i64::try_from(*shifts.get(name)?).ok()?))
    }

    fn extreme(&self, other: &Self, wins: fn(&Self, &Self) -> bool, atom: fn(Self, Self) -> Atom) -> Self {
        match (self, other) {
            (a, b) if wins(a, b) => a.clone(),
            (a, b) if wins(b, a) => b.clone(),
            (a, b) => atom(a.min(b).clone(), a.max(b).clone()).into(),
        }
    }

    /// Whether this is provably no less than `other`, at every size.
    pub fn is_at_least(&self, other: &Self) -> bool {
        if let (Some(a), Some(b)) = (self.fixed(), other.fixed()) {
            return a >= b;
        }
        let by_own_parts = || match self.atom() {
            Some(Atom::Max(a, b)) => a.is_at_least(other) || b.is_at_least(other),
            Some(Atom::Min(a, b)) => a.is_at_least(other) && b.is_at_least(other),
            _ => false,
        };
        let by_other_parts = || match other.atom() {
            Some(Atom::Min(a, b)) => self.is_at_least(a) || self.is_at_least(b),
            Some(Atom::Max(a, b)) => self.is_at_least(a) && self.is_at_least(b),
            Some(Atom::AtMost(_, bound)) => self.is_at_least(bound),
            _ => false,
        };
        // Splitting both sides takes time exponential in their depth.
        let is_short = self.weight() + other.weight() <= 40;
        (self - other).range().0 >= 0.0 || (is_short && (by_own_parts() || by_other_parts()))
    }

    /// The least and the most that the expression can be.
    fn range(&self) -> (f64, f64) {
        const ANY: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);
        let Some(terms) = self.terms() else { return ANY };
        let atom = |atom: &Atom| match atom {
            Atom::Named(_) => (0.0, f64::INFINITY),
            Atom::AtMost(_, bound) => (0.0, bound.range().1),
            Atom::Quotient(a, b) => match (a.range(), b.range()) {
                (a, (b, most)) if b == most && b > 0.0 => ((a.0 / b).floor(), (a.1 / b).floor()),
                (a, b) if a.0 >= 0.0 && b.0 >= 0.0 => (0.0, a.1),
                _ => ANY,
            },
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let pick = if matches!(atom, Atom::Min(..)) {
                    f64::min
                } else {
                    f64::max
                };
                let a = a.range();
                let b = b.range();
                (pick(a.0, b.0), pick(a.1, b.1))
            }
            Atom::Broadcast(a, b) => {
                let a = a.range();
                let b = b.range();
                (a.0.min(b.0).max(0.0), a.1.max(b.1).max(0.0))
            }
        };
        let times = |a: (f64, f64), b: (f64, f64)| {
            let corners = [a.0 * b.0, a.0 * b.1, a.1 * b.0, a.1 * b.1].map(|x| if x.is_nan() { 0.0 } else { x });
            (
                corners.into_iter().fold(ANY.1, f64::min),
                corners.into_iter().fold(ANY.0, f64::max),
            )
        };
        let term = |t: &Term| {
            t.factors
                .iter()
                .map(atom)
                .fold((t.coefficient as f64, t.coefficient as f64), times)
        };
        terms.iter().map(term).fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1))
    }

    pub(super) fn atom(&self) -> Option<&Atom> {
        let Form::Sum(terms) = &self.0 else { return None };
        match terms.as_slice() {
            [
                Term {
                    factors,
                    coefficient: 1,
                },
            ] if factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    fn terms(&self) -> Option<Cow<'_, [Term]>> {
        match &self.0 {
            Form::Fixed(0) => Some(Vec::new().into()),
            Form::Fixed(number) => {
                let term = Term {
                    factors: Vec::new(),
                    coefficient: *number,
                };
                Some(vec![term].into())
            }
            Form::Sum(terms) if !self.is_unnamed() => Some(terms.as_slice().into()),
            _ => None,
        }
    }

    fn weight(&self) -> usize {
        let Form::Sum(terms) = &self.0 else {
            return if self.fixed().is_some() { 1 } else { MAX_WEIGHT };
        };
        let atoms = terms.iter().flat_map(|term| &term.factors);
        terms.len()
            + atoms
                .map(|atom| 1 + atom.parts().map(Self::weight).sum::<usize>())
                .sum::<usize>()
    }

    fn normalized(mut terms: Vec<Term>) -> Self {
        terms.sort_by(|a, b| {
            b.factors
                .len()
                .cmp(&a.factors.len())
                .then_with(|| a.factors.cmp(&b.factors))
        });
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        match terms.first() {
            None => 0.into(),
            Some(term) if term.factors.is_empty() => term.coefficient.into(),
            _ => Some(Self(Form::Sum(terms.into())))
                .filter(|dim| dim.weight() <= MAX_WEIGHT)
                .unwrap_or(Self::UNKNOWN),
        }
    }

    fn plus(&self, other: &Self) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.fixed(), other.fixed()) {
            return Some(a.saturating_add(b).into());
        }
        if *other == 0 && !self.is_unnamed() {
            return Some(self.clone());
        }
        Some(Self::normalized([self.terms()?, other.terms()?].concat()))
    }

    fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(&-other)
    }

    fn times(&self, other: &Self) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.fixed(), other.fixed()) {
            return Some(a.saturating_mul(b).into());
        }
        for (factor, one) in [(self, other), (other, self)] {
            if *one == 1 && !factor.is_unnamed() {
                return Some(factor.clone());
            }
        }
        let left = self.terms()?;
        let right = other.terms()?;
        Some(Self::normalized(
            left.iter().flat_map(|a| right.iter().map(|b| a.times(b))).collect(),
        ))
    }

    fn over(&self, divisor: &Self) -> Option<Self> {
        match (self.fixed(), divisor.fixed()) {
            (Some(a), Some(b)) => floor_div(a, b).map(Self::from),
            (_, Some(0)) => None,
            (_, Some(1)) if !self.is_unnamed() => Some(self.clone()),
            (_, Some(b @ 1..)) => self.over_number(b),
            _ => self
                .over_exactly(divisor)
                .or_else(|| self.over_product(divisor))
                .or_else(|| Some(Atom::Quotient(self.clone(), divisor.clone()).into())),
        }
    }

    /// Cancels the names in a divisor that is one product, so that the quotient has a value where they are 0.
    fn over_product(&self, divisor: &Self) -> Option<Self> {
        let [
            Term {
                factors,
                coefficient: number @ 1..,
            },
        ] = &divisor.terms()?[..]
        else {
            return None;
        };
        let names = Self::normalized(vec![Term {
            factors: factors.clone(),
            coefficient: 1,
        }]);
        self.over_exactly(&names)?.over(&(*number).into())
    }

    /// Takes whole multiples out of the quotient, reduces what is left and merges a quotient of a quotient.
    fn over_number(&self, divisor: i64) -> Option<Self> {
        let terms = self.terms()?;
        let is_whole = |term: &Term| term.factors.is_empty() || term.coefficient % divisor == 0;
        let part = |terms: &[Term], coefficient: &dyn Fn(&Term) -> i64| {
            Self::normalized(
                terms
                    .iter()
                    .map(|term| Term {
                        coefficient: coefficient(term),
                        ..term.clone()
                    })
                    .collect(),
            )
        };
        let whole = part(&terms, &|term| {
            if is_whole(term) {
                term.coefficient.div_euclid(divisor)
            } else {
                0
            }
        });
        let rest = self - &whole * divisor;
        let rest = rest.terms()?;
        let varying: Vec<&Term> = rest.iter().filter(|term| !term.factors.is_empty()).collect();
        if varying.is_empty() {
            return Some(whole);
        }
        let common = varying
            .iter()
            .fold(divisor, |common, term| num_integer::gcd(common, term.coefficient));
        let rest = part(&rest, &|term| term.coefficient.div_euclid(common));
        let divisor = divisor / common;
        let constant = rest
            .terms()?
            .iter()
            .find(|term| term.factors.is_empty())
            .map_or(0, |term| term.coefficient);
        Some(match (&rest - constant).atom() {
            Some(Atom::Quotient(a, b)) if b.fixed().is_some_and(|b| b > 0) => {
                whole + (a + b * constant) / (b * divisor)
            }
            _ => whole + Self::from(Atom::Quotient(rest, divisor.into())),
        })
    }

    /// Long division, if it leaves no remainder.
    fn over_exactly(&self, divisor: &Self) -> Option<Self> {
        let leading = divisor.terms()?.first()?.clone();
        let mut quotient = Self::from(0);
        let mut rest = self.clone();
        for _ in 0..MAX_WEIGHT {
            let Some(term) = rest.terms()?.first().cloned() else {
                return Some(quotient);
            };
            let step = Self::normalized(vec![term.over(&leading)?]);
            rest = rest - &step * divisor;
            quotient = quotient + step;
        }
        None
    }
}

impl Term {
    fn times(&self, other: &Self) -> Self {
        let mut factors = [self.factors.as_slice(), &other.factors].concat();
        factors.sort();
        Self {
            factors,
            coefficient: self.coefficient.saturating_mul(other.coefficient),
        }
    }

    fn over(mut self, divisor: &Self) -> Option<Self> {
        for factor in &divisor.factors {
            self.factors.remove(self.factors.iter().position(|own| own == factor)?);
        }
        let divides = self.coefficient.checked_rem(divisor.coefficient)? == 0;
        divides.then(|| Self {
            coefficient: self.coefficient / divisor.coefficient,
            ..self
        })
    }
}

impl Atom {
    fn parts(&self) -> impl Iterator<Item = &Dim> {
        match self {
            Self::Named(_) => [None, None],
            Self::AtMost(_, bound) => [Some(bound), None],
            Self::Quotient(a, b) | Self::Min(a, b) | Self::Max(a, b) | Self::Broadcast(a, b) => [Some(a), Some(b)],
        }
        .into_iter()
        .flatten()
    }
}

fn broadcast_numbers(a: i64, b: i64) -> i64 {
    if a.min(b) <= 0 { 0 } else { a.max(b) }
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
    let quotient = a.checked_div(b)?;
    Some(quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

impl From<i64> for Dim {
    fn from(number: i64) -> Self {
        Self(Form::Fixed(number))
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        if atom.parts().any(Self::is_unnamed) {
            return Self::UNKNOWN;
        }
        Self::normalized(vec![Term {
            factors: vec![atom],
            coefficient: 1,
        }])
    }
}

impl PartialEq<i64> for Dim {
    fn eq(&self, number: &i64) -> bool {
        self.fixed() == Some(*number)
    }
}

macro_rules! operator {
    ($operator:ident, $method:ident, $checked:ident) => {
        operator!($operator, $method, $checked, Dim);
        operator!($operator, $method, $checked, &Dim);
    };
    ($operator:ident, $method:ident, $checked:ident, $left:ty) => {
        impl<T: Into<Dim>> $operator<T> for $left {
            type Output = Dim;

            fn $method(self, other: T) -> Dim {
                self.$checked(&other.into()).unwrap_or(Dim::UNKNOWN)
            }
        }
    };
}

operator!(Add, add, plus);
operator!(Sub, sub, minus);
operator!(Mul, mul, times);
operator!(Div, div, over);

impl Neg for &Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * -1
    }
}

impl<T: Into<Dim>> std::iter::Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Self {
        dims.fold(0.into(), Add::add)
    }
}

impl<T: Into<Dim>> std::iter::Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Self {
        dims.fold(1.into(), Mul::mul)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dim(text: &str) -> Dim {
        text.parse().unwrap()
    }

    #[test]
    fn equal_expressions_have_one_form() {
        let cases = [
            ("b*a + a*b", "2*a*b"),
            ("(768*batch*seq)/(12*batch)", "64*seq"),
            ("(batch*past + batch*seq)/(past + seq)", "batch"),
            ("(16*batch*seq)/(32*batch)", "seq/2"),
            ("((h + 1)/2 + 1)/2", "(h + 3)/4"),
            ("(h + 2 - 3)/2 + 1", "(h + 1)/2"),
            ("(4*h + 2)/8", "h/2"),
            ("max(seq, min(512, seq))", "seq"),
            ("min(seq, seq + 1) - max(0, seq)", "0"),
            ("min(n, (found<=n))", "(found<=n)"),
            ("broadcast(broadcast(b, a), b)", "broadcast(a, b)"),
            ("broadcast(seq, min(512, seq))", "seq"),
            ("? - ?", "?"),
        ];
        for (text, normal) in cases {
            assert_eq!(dim(text).to_string(), normal, "{text}");
        }
    }

    /// An expression of `a` and `b`, and its value by plain arithmetic.
    fn random(rng: &mut oorandom::Rand32, depth: u32, sizes: [i64; 2]) -> (Dim, i64) {
        let choice = rng.rand_range(0..if depth == 0 { 3 } else { 10 }) as usize;
        let number = i64::from(rng.rand_range(1..9));
        match choice {
            0 | 1 => return (Dim::named(["a", "b"][choice]), sizes[choice]),
            2 => return (number.into(), number),
            _ => {}
        }
        let (x, m) = random(rng, depth - 1, sizes);
        let (y, n) = random(rng, depth - 1, sizes);
        match choice {
            3 => (x + y, m + n),
            4 => (x - y, m - n),
            5 => (x * y, m * n),
            6 => (x / number, m.div_euclid(number)),
            7 => (x.minimum(&y), m.min(n)),
            8 => (
                x.maximum(&0.into()).broadcast(&y.maximum(&0.into())),
                broadcast_numbers(m, n),
            ),
            _ => (x.maximum(&y), m.max(n)),
        }
    }

    #[test]
    fn simplifying_and_printing_keep_the_value() {
        let mut rng = oorandom::Rand32::new(1);
        for _ in 0..5000 {
            let [a, b] = [rng.rand_range(0..20), rng.rand_range(0..20)];
            let (expression, expected) = random(&mut rng, 3, [a.into(), b.into()]);
            let sizes = Sizes::from([("a".into(), a.into()), ("b".into(), b.into())]);
            assert_eq!(expression.at(&sizes), Some(expected), "{expression} at {sizes:?}");
            assert_eq!(dim(&expression.to_string()), expression);
        }
    }
}
