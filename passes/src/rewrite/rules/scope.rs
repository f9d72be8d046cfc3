//! Checks that a rule uses only the variables that its `from` binds, and each for one sort of thing.

use std::collections::BTreeMap;
use std::fmt;

use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, bail, ensure};

use super::ast::{Expr, Occurrence, OpPattern, Pattern, Variables};
use crate::rewrite::ids::Var;

/// What a variable stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    Tensor,
    Operands,
    Op,
    Attribute,
}

impl fmt::Display for Sort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Tensor => "a tensor",
            Self::Operands => "further operands",
            Self::Op => "an op",
            Self::Attribute => "an attribute",
        })
    }
}

/// The variables that are bound once a rule's `from` has matched.
pub struct RuleScope<'a> {
    variables: &'a Variables,
    /// Those that the pattern has.
    sorts: BTreeMap<Var, Sort>,
}

impl<'a> RuleScope<'a> {
    /// The scope that a `from` opens, unless it could not be matched.
    pub fn of(from: &Pattern, variables: &'a Variables) -> Result<Self> {
        let mut bound = structural_vars(from);
        for (_, expr) in from.nodes().into_iter().flat_map(|node| &node.attrs) {
            for Occurrence { var, is_in_call } in expr.occurrences() {
                if is_in_call && !variables.is_predefined(var) {
                    let error = Error::new(format!("a pattern cannot compute with ?{}", variables.name(var)));
                    return Err(error.with_help("give the attribute a variable of its own, and compare that in `when`"));
                }
                bound.push((var, Sort::Attribute));
            }
        }
        let mut scope = Self {
            variables,
            sorts: BTreeMap::new(),
        };
        for (var, sort) in bound {
            ensure!(
                var != Var::OUT,
                "?out stands for the whole match, and cannot be a part of it"
            );
            scope.sorts.entry(var).or_insert(sort);
            scope.check_sort(var, sort)?;
        }
        Ok(scope)
    }

    pub fn check_expr(&self, expr: &Expr) -> Result<()> {
        for occurrence in expr.occurrences() {
            self.sort_of(occurrence.var)?;
        }
        Ok(())
    }

    /// Checks that a `to` can be instantiated.
    pub fn check_replacement(&self, to: &Pattern) -> Result<()> {
        for (var, sort) in structural_vars(to) {
            ensure!(var != Var::OUT, "?out cannot be an operand of its own replacement");
            self.check_sort(var, sort)?;
        }
        for (position, node) in to.nodes().into_iter().enumerate() {
            for expr in node.exprs() {
                self.check_expr(expr)?;
            }
            // The outermost node has the type of what it replaces.
            let has_type = position == 0 || node.ty.is_some();
            if !has_type
                && let OpPattern::Named(name) = &node.op
                && OpDef::named(name)?.is_none()
            {
                let error = Error::new(format!("`{name}` has no definition, so its type cannot be inferred"));
                return Err(error.with_help(format!("write `{name}(...) as ?x` if it has the type of ?x")));
            }
        }
        Ok(())
    }

    fn sort_of(&self, var: Var) -> Result<Sort> {
        if var == Var::OUT {
            Ok(Sort::Tensor)
        } else if self.variables.is_predefined(var) {
            Ok(Sort::Attribute)
        } else if let Some(&sort) = self.sorts.get(&var) {
            Ok(sort)
        } else {
            bail!("?{} is not bound by the pattern", self.variables.name(var))
        }
    }

    fn check_sort(&self, var: Var, wanted: Sort) -> Result<()> {
        let sort = self.sort_of(var)?;
        ensure!(
            sort == wanted,
            "?{} stands for {sort}, and here for {wanted}",
            self.variables.name(var)
        );
        Ok(())
    }
}

/// The variables of a pattern, apart from those in its expressions.
fn structural_vars(pattern: &Pattern) -> Vec<(Var, Sort)> {
    let mut vars = Vec::new();
    for var in pattern.tensor_vars() {
        vars.push((var, Sort::Tensor));
    }
    let nodes = pattern.nodes();
    for var in nodes.iter().filter_map(|node| node.op.var()) {
        vars.push((var, Sort::Op));
    }
    for var in nodes.iter().filter_map(|node| node.rest) {
        vars.push((var, Sort::Operands));
    }
    vars
}
