//! What variables stand for, and the functions over it.
//!
//! An answer holds at every size of a symbolic dimension. Where it would depend on the sizes there is none, and the
//! rule does not apply.

use std::cmp::Ordering;
use std::rc::Rc;

use egg::Id;
use lowtide_core::ir::{Attr, DType, Dim, Sizes, Type};
use lowtide_core::{Error, Result, ensure};

use super::syntax::Expr;
use crate::rewrite::catalog::Kind;
use crate::rewrite::head::Head;
use crate::rewrite::space::ClassData;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Int(Dim),
    List(Rc<[Value]>),
    /// Any attribute but an integer or a list.
    Other(Attr),
    /// A class of the e-graph.
    Tensor(Id, ClassData),
    Op(Rc<Head>),
}

impl From<&Attr> for Value {
    fn from(attr: &Attr) -> Self {
        match (attr, attr.as_int()) {
            (Attr::Int(_), Some(number)) => number.into(),
            (Attr::List(items), _) => Self::list(items),
            _ => Self::Other(attr.clone()),
        }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number.into())
    }
}

impl From<&Dim> for Value {
    fn from(dim: &Dim) -> Self {
        Self::Int(dim.clone())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Other(text.into())
    }
}

impl Value {
    pub fn float(number: f64) -> Self {
        Self::Other(number.into())
    }

    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// The attribute that spells it, unless it depends on the sizes.
    pub fn to_attr(&self) -> Option<Attr> {
        match self {
            Self::Int(dim) => dim.fixed().map(Attr::from),
            Self::List(items) => items.iter().map(Self::to_attr).collect::<Option<_>>().map(Attr::List),
            Self::Other(attr) => Some(attr.clone()),
            Self::Tensor(..) | Self::Op(_) => None,
        }
    }

    pub fn dim(&self) -> Option<Dim> {
        match self {
            Self::Int(dim) => Some(dim.clone()).filter(|dim| !dim.is_unnamed()),
            Self::Other(attr) => attr.as_int().map(Dim::from),
            _ => None,
        }
    }

    pub fn int(&self) -> Option<i64> {
        self.dim()?.fixed()
    }

    pub fn number(&self) -> Option<f64> {
        if let Self::Other(Attr::Float(number)) = self { Some(*number) } else { Some(self.int()? as f64) }
    }

    pub fn truth(&self) -> Option<bool> {
        Some(self.int()? != 0)
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn ints(&self) -> Option<Vec<i64>> {
        self.items()?.iter().map(Self::int).collect()
    }

    pub fn dims(&self) -> Option<Vec<Dim>> {
        self.items()?.iter().map(Self::dim).collect()
    }

    pub fn kind(&self) -> Option<&Kind> {
        if let Self::Tensor(_, data) = self { Some(&data.kind) } else { None }
    }

    pub fn ty(&self) -> Option<&Type> {
        Some(self.kind()?.ty())
    }

    /// The element type of a tensor, or the one that this names.
    fn dtype(&self) -> Option<DType> {
        if let Self::Other(Attr::Text(name)) = self { name.parse().ok() } else { Some(self.ty()?.dtype) }
    }

    /// Whether a tensor, or each of a list, can take another grouping of sums and products without overflow.
    fn has_headroom(&self) -> Option<bool> {
        match self {
            Self::Tensor(_, data) => Some(data.magnitude.has_headroom(data.kind.ty().dtype)),
            _ => all(self.items()?.iter().map(Self::has_headroom)),
        }
    }

    /// A number of bytes or a cost, at the sizes to plan for.
    pub fn amount(&self, sizes: &Sizes) -> Option<f64> {
        let number = self.number().or_else(|| Some(self.dim()?.at(sizes)? as f64))?;
        Some(number).filter(|number| number.is_finite() && *number >= 0.0)
    }

    /// The number that every element of a small constant is.
    pub fn element(&self) -> Option<Self> {
        let data = self.kind()?.fact().data()?;
        let int = |number| i64::try_from(number).ok().map(Self::from);
        let elements: Vec<_> = match data.floats() {
            Some(floats) => floats.into_iter().map(Self::float).collect(),
            None => data.ints()?.into_iter().map(int).collect::<Option<_>>()?,
        };
        elements.first().filter(|first| elements.iter().all(|other| other == *first)).cloned()
    }

    fn is_at_least(&self, other: &Self) -> Option<bool> {
        let Some((a, b)) = self.dim().zip(other.dim()) else {
            return self.number()?.partial_cmp(&other.number()?).map(Ordering::is_ge);
        };
        if a.is_at_least(&b) { Some(true) } else { b.is_at_least(&(a + 1)).then_some(false) }
    }

    pub fn equals(&self, other: &Self) -> Option<bool> {
        let is_number = |value: &Self| matches!(value, Self::Int(_) | Self::Other(Attr::Float(_) | Attr::Bool(_)));
        match (self, other) {
            (Self::List(a), Self::List(b)) if a.len() == b.len() => all(a.iter().zip(&**b).map(|(a, b)| a.equals(b))),
            (Self::Op(a), Self::Op(b)) => Some((&a.op, &a.attrs) == (&b.op, &b.attrs)),
            // Two classes may yet turn out to be one.
            (Self::Tensor(a, _), Self::Tensor(b, _)) => (a == b).then_some(true),
            (a, b) if is_number(a) && is_number(b) => all([a.is_at_least(b), b.is_at_least(a)]),
            (a, b) => Some(a == b),
        }
    }

    /// One item, counted from the back if negative, or those at a list of positions.
    fn at(&self, index: &Self) -> Option<Self> {
        if let Some(indices) = index.items() {
            return indices.iter().map(|index| self.at(index)).collect::<Option<_>>().map(Self::List);
        }
        let (items, index) = (self.items()?, index.int()?);
        items.get(usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok()?).cloned()
    }
}

/// No if one is no, and otherwise open if one is open.
fn all(answers: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let answers: Vec<_> = answers.into_iter().collect();
    if answers.contains(&Some(false)) { Some(false) } else { (!answers.contains(&None)).then_some(true) }
}

fn any(answers: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    not(all(answers.into_iter().map(not)))
}

fn not(answer: Option<bool>) -> Option<bool> {
    answer.map(|truth| !truth)
}

fn truth(answer: Option<bool>) -> Option<Value> {
    answer.map(|truth| Value::Other(truth.into()))
}

fn arithmetic(a: &Value, b: &Value, on_dims: fn(Dim, Dim) -> Dim, on_floats: fn(f64, f64) -> f64) -> Option<Value> {
    match a.dim().zip(b.dim()) {
        Some((a, b)) => Some(Value::Int(on_dims(a, b))),
        None => Some(Value::float(on_floats(a.number()?, b.number()?))),
    }
}

/// Whether every element of `narrow` is also one of `wide`.
fn holds(wide: DType, narrow: DType) -> bool {
    use DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let wider: &[DType] = match narrow {
        Bool => &[I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64],
        U8 => &[I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64],
        I8 => &[I16, I32, I64, F16, BF16, F32, F64],
        U16 => &[I32, U32, I64, U64, F32, F64],
        I16 => &[I32, I64, F32, F64],
        U32 => &[I64, U64, F64],
        I32 => &[I64, F64],
        F16 | BF16 => &[F32, F64],
        F32 => &[F64],
        _ => &[],
    };
    wide == narrow || wider.contains(&wide)
}

/// The size of an axis. Before the first axis it is 1, as broadcasting has it.
fn dim(tensor: &Value, axis: &Value) -> Option<Value> {
    Value::list(tensor.ty()?.shape.iter()).at(axis).or((axis.int()? < 0).then(|| 1.into()))
}

#[derive(Debug)]
pub struct Function(&'static str, Body);

#[derive(Debug)]
enum Body {
    One(fn(&Value) -> Option<Value>),
    Two(fn(&Value, &Value) -> Option<Value>),
    /// It may have an answer where an argument has none.
    Logic(fn([Option<bool>; 2]) -> Option<bool>),
}

use Body::{Logic, One, Two};

static FUNCTIONS: &[Function] = &[
    Function("or", Logic(any)),
    Function("and", Logic(all)),
    Function("not", One(|a| truth(not(a.truth())))),
    Function("==", Two(|a, b| truth(a.equals(b)))),
    Function("!=", Two(|a, b| truth(not(a.equals(b))))),
    Function(">=", Two(|a, b| truth(a.is_at_least(b)))),
    Function("<=", Two(|a, b| truth(b.is_at_least(a)))),
    Function(">", Two(|a, b| truth(not(b.is_at_least(a))))),
    Function("<", Two(|a, b| truth(not(a.is_at_least(b))))),
    Function("in", Two(|a, list| truth(any(list.items()?.iter().map(|item| a.equals(item)))))),
    Function(
        "+",
        Two(|a, b| match a.items().zip(b.items()) {
            Some((a, b)) => Some(Value::List([a, b].concat().into())),
            None => arithmetic(a, b, |a, b| a + b, |a, b| a + b),
        }),
    ),
    Function("-", Two(|a, b| arithmetic(a, b, |a, b| a - b, |a, b| a - b))),
    Function("*", Two(|a, b| arithmetic(a, b, |a, b| a * b, |a, b| a * b))),
    Function("/", Two(|a, b| arithmetic(a, b, |a, b| a / b, |a, b| a / b))),
    Function("min", Two(|a, b| arithmetic(a, b, |a, b| a.minimum(&b), f64::min))),
    Function("max", Two(|a, b| arithmetic(a, b, |a, b| a.maximum(&b), f64::max))),
    Function("[]", Two(Value::at)),
    Function("len", One(|list| Some((list.items()?.len() as i64).into()))),
    Function("range", One(|end| Some(Value::list(0..end.int().filter(|&end| end <= Type::MAX_RANK as i64)?)))),
    Function("rank", One(|x| Some((x.ty()?.rank() as i64).into()))),
    Function("shape", One(|x| Some(Value::list(x.ty()?.shape.iter())))),
    Function("dim", Two(dim)),
    Function("elements", One(|x| Some(Value::Int(x.ty()?.elements())))),
    Function("bytes", One(|x| i64::try_from(x.kind()?.bytes()).ok().map(Value::from))),
    Function("value", One(Value::element)),
    Function("dtype", One(|x| Some(x.dtype()?.name().into()))),
    Function("is_float", One(|x| truth(Some(x.dtype()?.is_float())))),
    Function("is_integer", One(|x| truth(Some(x.dtype()?.is_integer())))),
    Function("holds", Two(|wide, narrow| truth(Some(holds(wide.dtype()?, narrow.dtype()?))))),
    Function("has_headroom", One(|x| truth(x.has_headroom()))),
    Function("op", One(|f| if let Value::Op(head) = f { Some(head.op.as_str().into()) } else { None })),
];

impl Function {
    pub fn named(name: &str, arguments: usize) -> Result<&'static Self> {
        let words = FUNCTIONS.iter().map(|function| function.0).filter(|name| name.starts_with(char::is_alphabetic));
        let found = FUNCTIONS.iter().find(|function| function.0 == name);
        let function = found.ok_or_else(|| Error::unknown("function", name, words))?;
        let (wanted, words) = if let One(_) = function.1 { (1, "one argument") } else { (2, "two arguments") };
        ensure!(arguments == wanted, "`{name}` takes {words}, but has {arguments}");
        Ok(function)
    }
}

impl Expr {
    pub fn evaluate(&self, bound: &[Option<Value>]) -> Option<Value> {
        match self {
            Self::Var(var) => bound[*var].clone(),
            Self::Literal(value) => Some(value.clone()),
            Self::List(items, rest) => {
                let rest = rest.map_or(Some(&[][..]), |var| bound[var].as_ref()?.items())?.iter().cloned().map(Some);
                items.iter().map(|item| item.evaluate(bound)).chain(rest).collect::<Option<_>>().map(Value::List)
            }
            Self::Call(Function(_, body), arguments) => {
                let argument = |position: usize| arguments[position].evaluate(bound);
                match body {
                    One(function) => function(&argument(0)?),
                    Two(function) => function(&argument(0)?, &argument(1)?),
                    Logic(function) => truth(function([0, 1].map(|position| argument(position)?.truth()))),
                }
            }
        }
    }
}
