//! Adds the `to` of a rule to the e-graph, under the substitution of a match.

use lowtide_core::ir::{DType, Sizes, Type};
use lowtide_core::op::OpDef;

use super::head::{Head, Overrides};
use super::{TensorEGraph, TermId};
use crate::rewrite::ids::{RuleId, Var};
use crate::rewrite::op_forms;
use crate::rewrite::rules::{Expr, Fields, NodePattern, OpPattern, Pattern, Subst};

/// What the place of a pattern says about its term.
#[derive(Clone, Copy)]
struct Expected<'a> {
    /// The type that the term must have. Only that of the root is known.
    ty: Option<&'a Type>,
    /// The element type that a number gets there.
    dtype: DType,
}

impl TensorEGraph<'_, '_> {
    /// Adds the `to` of a rule, if it is well formed. Its type may yet differ from that of the match.
    pub fn instantiate(&mut self, rule: RuleId, subst: &Subst) -> Option<TermId> {
        let ty = subst.get(Var::OUT)?.ty()?;
        self.add_pattern(
            &self.rules()[rule].to,
            subst,
            Expected {
                ty: Some(ty),
                dtype: ty.dtype,
            },
        )
    }

    fn add_pattern(&mut self, pattern: &Pattern, subst: &Subst, expected: Expected) -> Option<TermId> {
        match pattern {
            Pattern::Var(var) => subst.get(*var)?.class(),
            Pattern::Number(number) => self.add_head(op_forms::scalar_head(number, expected.dtype)?, Vec::new()),
            Pattern::Node(node) => self.add_node_pattern(node, subst, expected),
        }
    }

    fn add_node_pattern(&mut self, pattern: &NodePattern, subst: &Subst, expected: Expected) -> Option<TermId> {
        let mut children = self.add_operands(&pattern.operands, subst, expected.dtype)?;
        for other in subst.rest_items(pattern.rest)? {
            children.push(other.class()?);
        }
        let mut head = evaluate_head(pattern, subst)?;
        if OpDef::named(&head.op).ok()?.is_none() {
            let dtype = children
                .first()
                .map_or(expected.dtype, |&first| self.type_of(first).dtype);
            head.ty = Some(match &pattern.ty {
                Some(expr) => evaluate_type(expr, subst, dtype)?,
                None => expected.ty?.clone(),
            });
        }
        if let Some(fields) = &pattern.fields {
            head.overrides = evaluate_fields(fields, subst, self.operators().sizes())?;
        }
        self.add_head(head, children)
    }

    /// Numbers are added last, since they take the element type of the last operand that is not one.
    fn add_operands(&mut self, operands: &[Pattern], subst: &Subst, mut dtype: DType) -> Option<Vec<TermId>> {
        let mut children = vec![None; operands.len()];
        for (child, operand) in children.iter_mut().zip(operands) {
            if !matches!(operand, Pattern::Number(_)) {
                let term = self.add_pattern(operand, subst, Expected { ty: None, dtype })?;
                dtype = self.type_of(term).dtype;
                *child = Some(term);
            }
        }
        for (child, operand) in children.iter_mut().zip(operands) {
            if matches!(operand, Pattern::Number(_)) {
                *child = Some(self.add_pattern(operand, subst, Expected { ty: None, dtype })?);
            }
        }
        children.into_iter().collect()
    }

    fn add_head(&mut self, head: Head, children: Vec<TermId>) -> Option<TermId> {
        let operator = self.intern_operator(head, &children)?;
        Some(self.add_term(operator, children))
    }
}

fn evaluate_head(pattern: &NodePattern, subst: &Subst) -> Option<Head> {
    let mut head = match &pattern.op {
        OpPattern::Named(name) => Head::new(name),
        OpPattern::Var { var, .. } => subst.get(*var)?.head()?.clone(),
    };
    for (name, expr) in &pattern.attrs {
        head.attrs.insert(name.clone(), expr.evaluate(subst)?);
    }
    Some(head)
}

/// What follows `as`: a tensor, whose type is taken, or a shape, which gets this element type.
fn evaluate_type(expr: &Expr, subst: &Subst, dtype: DType) -> Option<Type> {
    let value = expr.evaluate(subst)?;
    match value.ty() {
        Some(ty) => Some(ty.clone()),
        None => Some(Type::new(dtype, value.dims()?)),
    }
}

fn evaluate_fields(fields: &Fields, subst: &Subst, sizes: &Sizes) -> Option<Overrides> {
    let mut overrides = Overrides {
        workspace: None,
        cost_bits: None,
        may_overwrite: fields.may_overwrite.clone(),
        metadata: fields.metadata.clone(),
    };
    if let Some(workspace) = &fields.workspace {
        overrides.workspace = Some(workspace.evaluate(subst)?.amount(sizes)?.ceil() as u64);
    }
    if let Some(cost) = &fields.cost {
        overrides.cost_bits = Some(cost.evaluate(subst)?.amount(sizes)?.to_bits());
    }
    Some(overrides)
}
