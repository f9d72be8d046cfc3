//! Evaluates expressions, and defines their operators and functions.

use lowtide_core::ir::{Attr, DType, Dim, Type};
use lowtide_core::{Error, Result, ensure};

use super::ast::Expr;
use super::value::{RuleValue, Subst, all, any, not};

impl Expr {
    /// Its value, if it has one that holds at every size.
    pub fn evaluate(&self, subst: &Subst) -> Option<RuleValue> {
        match self {
            Self::Var(var) => subst.get(*var).cloned(),
            Self::Literal(value) => Some(value.clone()),
            Self::List { items, rest } => {
                let mut values = Vec::new();
                for item in items {
                    values.push(item.evaluate(subst)?);
                }
                values.extend_from_slice(subst.rest_items(*rest)?);
                Some(RuleValue::List(values.into()))
            }
            Self::Call(function, arguments) => {
                let argument = |position: usize| arguments[position].evaluate(subst);
                let truth = |position| argument(position)?.truth();
                match function.body {
                    Body::Unary(body) => body(&argument(0)?),
                    Body::Binary(body) => body(&argument(0)?, &argument(1)?),
                    Body::Connective(body) => boolean(body([truth(0), truth(1)])),
                }
            }
        }
    }

    /// Its value, if it has no variables.
    pub fn constant_value(&self) -> Option<RuleValue> {
        if self.is_constant() {
            self.evaluate(&Subst::default())
        } else {
            None
        }
    }
}

#[derive(Debug)]
pub struct Function {
    name: &'static str,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Unary(fn(&RuleValue) -> Option<RuleValue>),
    Binary(fn(&RuleValue, &RuleValue) -> Option<RuleValue>),
    /// `and` and `or`, which may have an answer where an argument has none.
    Connective(fn([Option<bool>; 2]) -> Option<bool>),
}

impl Function {
    /// The function of this name, provided that it takes this many arguments.
    pub fn named(name: &str, arguments: usize) -> Result<&'static Self> {
        let Some(function) = FUNCTIONS.iter().find(|function| function.name == name) else {
            let names = FUNCTIONS.iter().map(|function| function.name);
            return Err(Error::unknown(
                "function",
                name,
                names.filter(|name| name.starts_with(char::is_alphabetic)),
            ));
        };
        match function.body {
            Body::Unary(_) => {
                ensure!(arguments == 1, "`{name}` takes one argument, but has {arguments}");
            }
            Body::Binary(_) | Body::Connective(_) => {
                ensure!(arguments == 2, "`{name}` takes two arguments, but has {arguments}");
            }
        }
        Ok(function)
    }
}

const fn unary(name: &'static str, body: fn(&RuleValue) -> Option<RuleValue>) -> Function {
    Function {
        name,
        body: Body::Unary(body),
    }
}

const fn binary(name: &'static str, body: fn(&RuleValue, &RuleValue) -> Option<RuleValue>) -> Function {
    Function {
        name,
        body: Body::Binary(body),
    }
}

static FUNCTIONS: &[Function] = &[
    // Logic and comparisons.
    Function {
        name: "or",
        body: Body::Connective(any),
    },
    Function {
        name: "and",
        body: Body::Connective(all),
    },
    unary("not", |a| boolean(not(a.truth()))),
    binary("==", |a, b| boolean(a.equals(b))),
    binary("!=", |a, b| boolean(not(a.equals(b)))),
    binary(">=", |a, b| boolean(a.is_at_least(b))),
    binary("<=", |a, b| boolean(b.is_at_least(a))),
    binary(">", |a, b| boolean(not(b.is_at_least(a)))),
    binary("<", |a, b| boolean(not(a.is_at_least(b)))),
    binary("in", is_in),
    // Arithmetic.
    binary("+", add_or_join),
    binary("-", |a, b| arithmetic(a, b, |a, b| a - b, |a, b| a - b)),
    binary("*", |a, b| arithmetic(a, b, |a, b| a * b, |a, b| a * b)),
    binary("/", |a, b| arithmetic(a, b, |a, b| a / b, |a, b| a / b)),
    binary("min", |a, b| arithmetic(a, b, |a, b| a.minimum(&b), f64::min)),
    binary("max", |a, b| arithmetic(a, b, |a, b| a.maximum(&b), f64::max)),
    // Lists.
    binary("[]", index),
    unary("len", |list| Some((list.items()?.len() as i64).into())),
    unary("range", range),
    // Tensors.
    unary("rank", |x| Some((x.ty()?.rank() as i64).into())),
    unary("shape", shape),
    binary("dim", dim),
    unary("elements", |x| Some(RuleValue::Int(x.ty()?.elements()))),
    unary("bytes", |x| {
        i64::try_from(x.class_data()?.fact.bytes()).ok().map(RuleValue::from)
    }),
    unary("value", RuleValue::splat),
    // Element types.
    unary("dtype", |x| Some(dtype(x)?.name().into())),
    unary("is_float", |x| Some(RuleValue::boolean(dtype(x)?.is_float()))),
    unary("is_integer", |x| Some(RuleValue::boolean(dtype(x)?.is_integer()))),
    binary("holds", |wide, narrow| {
        Some(RuleValue::boolean(holds(dtype(wide)?, dtype(narrow)?)))
    }),
    unary("has_headroom", |x| boolean(has_headroom(x))),
    // Ops.
    unary("op", |f| Some(f.head()?.op.as_str().into())),
];

fn boolean(answer: Option<bool>) -> Option<RuleValue> {
    answer.map(RuleValue::boolean)
}

fn is_in(value: &RuleValue, list: &RuleValue) -> Option<RuleValue> {
    boolean(any(list.items()?.iter().map(|item| value.equals(item))))
}

fn arithmetic(
    a: &RuleValue,
    b: &RuleValue,
    on_dims: fn(Dim, Dim) -> Dim,
    on_floats: fn(f64, f64) -> f64,
) -> Option<RuleValue> {
    match (a.dim(), b.dim()) {
        (Some(a), Some(b)) => Some(RuleValue::Int(on_dims(a, b))),
        _ => Some(RuleValue::float(on_floats(a.number()?, b.number()?))),
    }
}

fn add_or_join(a: &RuleValue, b: &RuleValue) -> Option<RuleValue> {
    match (a.items(), b.items()) {
        (Some(a), Some(b)) => Some(RuleValue::List([a, b].concat().into())),
        _ => arithmetic(a, b, |a, b| a + b, |a, b| a + b),
    }
}

/// One item of a list, counted from the back if negative, or those at a list of positions.
fn index(list: &RuleValue, position: &RuleValue) -> Option<RuleValue> {
    if let Some(positions) = position.items() {
        let items = positions
            .iter()
            .map(|position| index(list, position))
            .collect::<Option<_>>()?;
        return Some(RuleValue::List(items));
    }
    let items = list.items()?;
    let position = position.int()?;
    let from_the_front = if position < 0 {
        position + items.len() as i64
    } else {
        position
    };
    items.get(usize::try_from(from_the_front).ok()?).cloned()
}

/// Ranges are for listing axes, so none is longer than a shape.
fn range(end: &RuleValue) -> Option<RuleValue> {
    let end = end.int()?;
    (end <= Type::MAX_RANK as i64).then(|| RuleValue::list(0..end))
}

fn shape(tensor: &RuleValue) -> Option<RuleValue> {
    Some(RuleValue::list(tensor.ty()?.shape.iter()))
}

/// The size of an axis. Before the first axis it is 1, as broadcasting has it.
fn dim(tensor: &RuleValue, axis: &RuleValue) -> Option<RuleValue> {
    let size = index(&shape(tensor)?, axis);
    if axis.int()? < 0 {
        size.or_else(|| Some(1.into()))
    } else {
        size
    }
}

/// The element type of a tensor, or the one that a text names.
fn dtype(value: &RuleValue) -> Option<DType> {
    match value {
        RuleValue::Attr(Attr::Text(name)) => name.parse().ok(),
        _ => Some(value.ty()?.dtype),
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

/// Whether a tensor, or each of a list, can take another grouping of sums and products without overflow.
fn has_headroom(value: &RuleValue) -> Option<bool> {
    match value.class_data() {
        Some(data) => Some(data.magnitude.has_headroom(data.fact.ty().dtype)),
        None => all(value.items()?.iter().map(has_headroom)),
    }
}
