//! Random attributes for the nodes of a sampled graph, in canonical form. Their ranges go by the attributes' ONNX names.

use lowtide_core::ir::{DType, Type};
use lowtide_core::op::{AttrKind, OpDef};

use super::dice::Dice;
use crate::rewrite::egraph::Head;
use crate::rewrite::op_forms;
use crate::rewrite::rules::{Expr, NodePattern, RuleValue, Subst};

/// The element types of data, each as often as it is to be drawn.
pub const DTYPES: [DType; 12] = {
    use DType::{BF16, Bool, F16, F32, F64, I32, I64, U8};
    [F32, F32, F32, F32, F64, F16, F16, BF16, I32, I64, U8, Bool]
};

pub fn draw_size(dice: &mut Dice) -> i64 {
    dice.one_of(&[1, 2, 2, 3, 3, 4])
}

/// Draws the attributes that the pattern mentions or the op needs, and some of those that an op variable may hide.
pub fn draw_attrs(head: &mut Head, pattern: &NodePattern, operand: &Type, dice: &mut Dice) -> Option<()> {
    let def = OpDef::named(&head.op).ok()??;
    let shape: Vec<_> = operand.fixed_shape()?.into_iter().map(|size| size as i64).collect();
    let rank = shape.len() as i64;
    // Lists such as `axes` and `starts` must be equally long.
    let drawn_length = 1 + dice.below(shape.len());
    let length = length_of_lists(pattern).unwrap_or(drawn_length);
    for name in def.attr_names() {
        let is_required = matches!(name, "starts" | "ends" | "shape" | "to");
        let is_optional = matches!(name, "perm" | "axes" | "axis" | "steps" | "keepdims" | "alpha");
        let is_hidden = pattern.op.var().is_some() && is_optional && !dice.one_in(4);
        if !is_required && !is_hidden && !pattern.mentions_attr(name) {
            continue;
        }
        let value = match (name, def.attr_kind(name)?) {
            ("perm", _) => RuleValue::list(dice.shuffled(0..rank)),
            ("axis", _) => dice.between(-rank, 0).into(),
            ("axes", _) => RuleValue::list(dice.shuffled(-rank..0).into_iter().take(length)),
            ("starts", _) => RuleValue::list((0..length).map(|_| dice.between(-1, 4))),
            ("ends", _) => RuleValue::list((0..length).map(|_| dice.between(-1, 6))),
            ("steps", _) => RuleValue::list((0..length).map(|_| dice.one_of(&[1, 1, 2, -1]))),
            ("shape", _) if op_forms::is_broadcast(&head.op) => RuleValue::list(draw_broadcast(&shape, dice)),
            ("shape", _) => RuleValue::list(draw_reshape(&shape, dice)),
            // A cast goes to `f32` less often than data has it.
            ("to", _) => dice.one_of(&DTYPES[2..]).name().into(),
            (_, AttrKind::Int) => dice.between(0, 2).into(),
            (_, AttrKind::Float) => RuleValue::float(dice.one_of(&[0.25, 0.5, 1.0, 2.0])),
            // One for each spatial axis, as `strides` has.
            (_, AttrKind::Ints) => RuleValue::list((2..rank).map(|_| dice.between(1, 3))),
            _ => continue,
        };
        head.attrs.insert(name.into(), value);
    }
    Some(())
}

/// The length of the first list that a pattern spells out in full.
fn length_of_lists(pattern: &NodePattern) -> Option<usize> {
    pattern.attrs.iter().find_map(|(_, expr)| match expr {
        Expr::List { items, rest: None } => Some(items.len()),
        _ => None,
    })
}

/// A shape that `from` broadcasts to.
fn draw_broadcast(from: &[i64], dice: &mut Dice) -> Vec<i64> {
    let mut shape = vec![1; dice.below(2)];
    shape.extend(from);
    for size in &mut shape {
        if *size == 1 {
            *size = draw_size(dice);
        }
    }
    shape
}

/// A shape with as many elements as `from`.
fn draw_reshape(from: &[i64], dice: &mut Dice) -> Vec<i64> {
    let rank = 1 + dice.below(4);
    let mut shape = vec![1; rank];
    for size in from {
        shape[dice.below(rank)] *= size;
    }
    shape
}

/// The value of an attribute: what its pattern and the variables so far dictate, and otherwise what was drawn.
pub fn fit_attr(pattern: &Expr, drawn: Option<&RuleValue>, subst: &mut Subst) -> Option<RuleValue> {
    match pattern {
        Expr::Var(var) => {
            if subst.get(*var).is_none() {
                subst.set(*var, drawn?.clone());
            }
            subst.get(*var).cloned()
        }
        Expr::List { items: patterns, rest } => {
            let drawn = drawn.and_then(RuleValue::items).unwrap_or_default();
            let mut items = Vec::new();
            for (position, pattern) in patterns.iter().enumerate() {
                items.push(fit_attr(pattern, drawn.get(position), subst)?);
            }
            if let Some(var) = *rest
                && subst.get(var).is_none()
            {
                subst.set(var, RuleValue::list(drawn.iter().skip(patterns.len()).cloned()));
            }
            items.extend_from_slice(subst.rest_items(*rest)?);
            Some(RuleValue::list(items))
        }
        Expr::Literal(_) | Expr::Call(..) => pattern.evaluate(subst),
    }
}
