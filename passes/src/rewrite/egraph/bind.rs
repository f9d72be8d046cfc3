//! Matches the parts of a pattern that need no search, and binds their variables: tensors, numbers, ops and attributes.

use std::rc::Rc;

use super::head::Head;
use super::operators::Operator;
use crate::rewrite::ids::Var;
use crate::rewrite::op_forms;
use crate::rewrite::rules::{Expr, NodePattern, RuleValue, Subst};

/// Why a pattern does not match where its ops do.
pub enum Mismatch<'a> {
    /// This variable stands for something else already.
    Variable(Var),
    /// The tensor is not the constant that the pattern has.
    Number,
    /// The attribute is missing, or has another value.
    Attribute(&'a str),
    /// An attribute that the rule does not know of could change what the op means.
    Unmentioned(&'a str),
}

/// After a mismatch, a substitution may be half extended and is of no more use.
impl Subst {
    /// Binds a variable, or checks that it stands for this value already.
    pub fn bind(&mut self, var: Var, value: RuleValue) -> Result<(), Mismatch<'static>> {
        match self.get(var) {
            None => self.set(var, value),
            Some(earlier) if earlier.surely_equals(&value) => {}
            Some(_) => return Err(Mismatch::Variable(var)),
        }
        Ok(())
    }

    /// Matches the attributes of an operator whose op is the pattern's, and binds the pattern's op variable.
    pub fn bind_head<'a>(&mut self, pattern: &'a NodePattern, operator: &'a Operator) -> Result<(), Mismatch<'a>> {
        let head = &operator.head;
        for (name, expr) in &pattern.attrs {
            let Some(value) = head.attrs.get(name) else {
                return Err(Mismatch::Attribute(name));
            };
            let names_axes = op_forms::axis_attr(&head.op) == Some(name);
            let rank = if names_axes {
                operator.operand_ranks.first().copied()
            } else {
                None
            };
            self.bind_attr(expr, value, rank).ok_or(Mismatch::Attribute(name))?;
        }
        if let Some(var) = pattern.op.var() {
            let mut unmentioned = Head {
                ty: None,
                ..head.clone()
            };
            unmentioned.attrs.retain(|name, _| !pattern.mentions_attr(name));
            return self.bind(var, RuleValue::Op(Rc::new(unmentioned)));
        }
        for name in head.attrs.keys() {
            if !pattern.mentions_attr(name) && !operator.default_attrs.contains(&name.as_str()) {
                return Err(Mismatch::Unmentioned(name));
            }
        }
        Ok(())
    }

    /// `rank` is given where the attribute names axes, which a pattern may count from either end.
    fn bind_attr(&mut self, pattern: &Expr, value: &RuleValue, rank: Option<usize>) -> Option<()> {
        match (pattern, value) {
            (Expr::Var(var), _) if self.get(*var).is_none() => self.set(*var, value.clone()),
            (Expr::List { items: patterns, rest }, RuleValue::List(items)) => {
                let (first, others) = items.split_at_checked(patterns.len())?;
                for (pattern, item) in patterns.iter().zip(first) {
                    self.bind_attr(pattern, item, rank)?;
                }
                match rest {
                    Some(var) => self.bind(*var, RuleValue::List(others.into())).ok()?,
                    None if others.is_empty() => {}
                    None => return None,
                }
            }
            _ => {
                let mut wanted = pattern.evaluate(self)?;
                if let Some(rank) = rank {
                    wanted = op_forms::axes_from_the_back(&wanted, rank)?;
                }
                if !is_spelled_as(value, &wanted) {
                    return None;
                }
            }
        }
        Some(())
    }
}

impl RuleValue {
    /// Fails unless this tensor is a constant whose one element is the number in a pattern.
    pub fn match_number(&self, number: &Self) -> Result<(), Mismatch<'static>> {
        let has_one_element = self.ty().is_some_and(|ty| ty.elements() == 1);
        if has_one_element && self.splat().is_some_and(|element| is_spelled_as(&element, number)) {
            Ok(())
        } else {
            Err(Mismatch::Number)
        }
    }
}

/// Whether a value is the one that a pattern spells, or what that becomes as an `f32`.
fn is_spelled_as(value: &RuleValue, spelled: &RuleValue) -> bool {
    if spelled.surely_equals(value) {
        return true;
    }
    match spelled.number() {
        Some(float) if spelled.int().is_none() => value.number() == Some(f64::from(float as f32)),
        _ => false,
    }
}
