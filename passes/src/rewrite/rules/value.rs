//! What the variables of a rule stand for.
//!
//! Questions about values have three answers. `Some` holds at every size of a symbolic dimension. `None` says that the
//! answer depends on the sizes, or that the question makes no sense; the rule then does not apply.

use std::cmp::Ordering;
use std::rc::Rc;

use lowtide_core::ir::{Attr, Dim, Id, Sizes, Type};

use crate::rewrite::egraph::{ClassData, ClassId, Head};
use crate::rewrite::ids::Var;

/// The value of a variable or of an expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RuleValue {
    /// An integer, which may be a symbolic size.
    Int(Dim),
    List(Rc<[RuleValue]>),
    /// Any attribute but an integer or a list.
    Attr(Attr),
    /// An e-class.
    Tensor(ClassId, ClassData),
    Op(Rc<Head>),
}

/// A substitution: the value of each variable of a rule that is bound so far.
#[derive(Clone, Default)]
pub struct Subst(Vec<Option<RuleValue>>);

impl Subst {
    pub fn unbound(variables: usize) -> Self {
        Self(vec![None; variables])
    }

    pub fn get(&self, var: Var) -> Option<&RuleValue> {
        self.0[var.index()].as_ref()
    }

    pub fn set(&mut self, var: Var, value: RuleValue) {
        self.0[var.index()] = Some(value);
    }

    /// The items that a `?rest..` stands for. Where the pattern has no `?rest..`, the list is empty.
    pub fn rest_items(&self, rest: Option<Var>) -> Option<&[RuleValue]> {
        match rest {
            Some(var) => self.get(var)?.items(),
            None => Some(&[]),
        }
    }
}

impl From<&Attr> for RuleValue {
    fn from(attr: &Attr) -> Self {
        match (attr, attr.as_int()) {
            (Attr::Int(_), Some(number)) => number.into(),
            (Attr::List(items), _) => Self::list(items),
            _ => Self::Attr(attr.clone()),
        }
    }
}

impl From<i64> for RuleValue {
    fn from(number: i64) -> Self {
        Self::Int(number.into())
    }
}

impl From<&Dim> for RuleValue {
    fn from(dim: &Dim) -> Self {
        Self::Int(dim.clone())
    }
}

impl From<&str> for RuleValue {
    fn from(text: &str) -> Self {
        Self::Attr(text.into())
    }
}

/// Conversions.
impl RuleValue {
    pub fn float(number: f64) -> Self {
        Self::Attr(number.into())
    }

    pub fn boolean(truth: bool) -> Self {
        Self::Attr(truth.into())
    }

    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// The attribute that spells it, unless it depends on the sizes.
    pub fn to_attr(&self) -> Option<Attr> {
        match self {
            Self::Int(dim) => dim.fixed().map(Attr::from),
            Self::List(items) => items.iter().map(Self::to_attr).collect::<Option<_>>().map(Attr::List),
            Self::Attr(attr) => Some(attr.clone()),
            Self::Tensor(..) | Self::Op(_) => None,
        }
    }

    pub fn dim(&self) -> Option<Dim> {
        match self {
            Self::Int(dim) if !dim.is_unnamed() => Some(dim.clone()),
            Self::Attr(attr) => attr.as_int().map(Dim::from),
            _ => None,
        }
    }

    pub fn int(&self) -> Option<i64> {
        self.dim()?.fixed()
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Attr(Attr::Float(number)) => Some(*number),
            _ => Some(self.int()? as f64),
        }
    }

    pub fn truth(&self) -> Option<bool> {
        Some(self.int()? != 0)
    }

    pub fn items(&self) -> Option<&[Self]> {
        match self {
            Self::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn ints(&self) -> Option<Vec<i64>> {
        self.items()?.iter().map(Self::int).collect()
    }

    pub fn dims(&self) -> Option<Vec<Dim>> {
        self.items()?.iter().map(Self::dim).collect()
    }

    pub fn head(&self) -> Option<&Head> {
        match self {
            Self::Op(head) => Some(head),
            _ => None,
        }
    }

    pub fn class(&self) -> Option<ClassId> {
        match self {
            Self::Tensor(class, _) => Some(*class),
            _ => None,
        }
    }

    pub fn class_data(&self) -> Option<&ClassData> {
        match self {
            Self::Tensor(_, data) => Some(data),
            _ => None,
        }
    }

    pub fn ty(&self) -> Option<&Type> {
        Some(self.class_data()?.fact.ty())
    }

    /// A number of bytes or a cost, at the sizes to plan for.
    pub fn amount(&self, sizes: &Sizes) -> Option<f64> {
        let number = match self.number() {
            Some(number) => number,
            None => self.dim()?.at(sizes)? as f64,
        };
        (number.is_finite() && number >= 0.0).then_some(number)
    }

    /// The number that every element of a small constant is.
    pub fn splat(&self) -> Option<Self> {
        let data = self.class_data()?.fact.data()?;
        let int = |number| i64::try_from(number).ok().map(Self::from);
        let elements: Vec<_> = match data.floats() {
            Some(floats) => floats.into_iter().map(Self::float).collect(),
            None => data.ints()?.into_iter().map(int).collect::<Option<_>>()?,
        };
        let first = elements.first()?;
        elements.iter().all(|other| other == first).then(|| first.clone())
    }
}

/// Comparisons.
impl RuleValue {
    pub fn is_at_least(&self, other: &Self) -> Option<bool> {
        let (Some(a), Some(b)) = (self.dim(), other.dim()) else {
            return self.number()?.partial_cmp(&other.number()?).map(Ordering::is_ge);
        };
        if a.is_at_least(&b) {
            Some(true)
        } else if b.is_at_least(&(a + 1)) {
            Some(false)
        } else {
            None
        }
    }

    pub fn equals(&self, other: &Self) -> Option<bool> {
        let is_number = |value: &Self| matches!(value, Self::Int(_) | Self::Attr(Attr::Float(_) | Attr::Bool(_)));
        match (self, other) {
            (Self::List(a), Self::List(b)) if a.len() == b.len() => all(a.iter().zip(&**b).map(|(a, b)| a.equals(b))),
            (Self::Op(a), Self::Op(b)) => Some(a.op == b.op && a.attrs == b.attrs),
            // Two e-classes may yet turn out to be one.
            (Self::Tensor(a, _), Self::Tensor(b, _)) => (a == b).then_some(true),
            (a, b) if is_number(a) && is_number(b) => all([a.is_at_least(b), b.is_at_least(a)]),
            (a, b) => Some(a == b),
        }
    }

    pub fn surely_equals(&self, other: &Self) -> bool {
        self.equals(other) == Some(true)
    }
}

/// Three-valued `and`: false if one answer is, and otherwise unknown if one is.
pub fn all(answers: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(true);
    for answer in answers {
        match answer {
            Some(true) => {}
            Some(false) => return Some(false),
            None => result = None,
        }
    }
    result
}

/// Three-valued `or`.
pub fn any(answers: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    not(all(answers.into_iter().map(not)))
}

/// Three-valued `not`.
pub fn not(answer: Option<bool>) -> Option<bool> {
    answer.map(|truth| !truth)
}
