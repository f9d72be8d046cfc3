//! The syntax trees of patterns and expressions.

use std::collections::BTreeSet;

use lowtide_core::ir::{Id, Metadata};

use super::eval::Function;
use super::value::RuleValue;
use crate::rewrite::ids::Var;

/// Stands for a tensor, on either side of a rule.
#[derive(Clone, Debug)]
pub enum Pattern {
    /// `?x`
    Var(Var),
    /// `0.5`: a constant of one element.
    Number(RuleValue),
    Node(Box<NodePattern>),
}

/// `Op(operands, ?rest.., attrs) as ty {fields}`
#[derive(Clone, Debug)]
pub struct NodePattern {
    pub op: OpPattern,
    pub operands: Vec<Pattern>,
    /// Stands for any further operands.
    pub rest: Option<Var>,
    pub attrs: Vec<(String, Expr)>,
    /// The result's type, for an op that has no definition to infer it.
    pub ty: Option<Expr>,
    pub fields: Option<Fields>,
}

#[derive(Clone, Debug)]
pub enum OpPattern {
    /// `Relu`
    Named(String),
    /// `?f` or `?f:among`: an op, with the attributes that the pattern does not mention. `among` is an op or a group.
    Var { var: Var, among: Option<String> },
}

/// What is written in braces after an op, for its new node to declare.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub workspace: Option<Expr>,
    pub cost: Option<Expr>,
    pub may_overwrite: Option<BTreeSet<usize>>,
    pub metadata: Metadata,
}

/// Stands for an attribute, a size or a truth.
#[derive(Clone, Debug)]
pub enum Expr {
    Var(Var),
    Literal(RuleValue),
    /// `[items, ?rest..]`
    List {
        items: Vec<Expr>,
        rest: Option<Var>,
    },
    /// Operators are functions too.
    Call(&'static Function, Vec<Expr>),
}

/// One place where an expression has a variable.
pub struct Occurrence {
    pub var: Var,
    /// Whether it is an argument of a function, where matching cannot bind it.
    pub is_in_call: bool,
}

/// The names of a rule's variables.
#[derive(Clone, Default)]
pub struct Variables {
    names: Vec<String>,
    /// How many have their values from outside the pattern. They come first.
    predefined: usize,
}

impl Pattern {
    /// The node patterns in it, outer ones first.
    pub fn nodes(&self) -> Vec<&NodePattern> {
        match self {
            Self::Node(node) => node.nodes(),
            Self::Var(_) | Self::Number(_) => Vec::new(),
        }
    }

    /// The variables that stand for one tensor each, from left to right.
    pub fn tensor_vars(&self) -> Vec<Var> {
        match self {
            Self::Var(var) => vec![*var],
            Self::Number(_) => Vec::new(),
            Self::Node(node) => node.operands.iter().flat_map(Self::tensor_vars).collect(),
        }
    }
}

impl NodePattern {
    pub fn new(op: OpPattern) -> Self {
        Self {
            op,
            operands: Vec::new(),
            rest: None,
            attrs: Vec::new(),
            ty: None,
            fields: None,
        }
    }

    /// This node pattern and those within it, outer ones first.
    pub fn nodes(&self) -> Vec<&Self> {
        let mut nodes = vec![self];
        for operand in &self.operands {
            nodes.extend(operand.nodes());
        }
        nodes
    }

    /// Whether it has a place for exactly this many operands.
    pub fn takes(&self, operands: usize) -> bool {
        operands == self.operands.len() || (operands > self.operands.len() && self.rest.is_some())
    }

    pub fn mentions_attr(&self, name: &str) -> bool {
        self.attrs.iter().any(|(mentioned, _)| mentioned == name)
    }

    /// All the expressions that instantiating it evaluates.
    pub fn exprs(&self) -> Vec<&Expr> {
        let mut exprs: Vec<_> = self.attrs.iter().map(|(_, expr)| expr).collect();
        exprs.extend(&self.ty);
        if let Some(fields) = &self.fields {
            exprs.extend(&fields.workspace);
            exprs.extend(&fields.cost);
        }
        exprs
    }
}

impl OpPattern {
    pub fn var(&self) -> Option<Var> {
        match self {
            Self::Named(_) => None,
            Self::Var { var, .. } => Some(*var),
        }
    }
}

impl Expr {
    /// Its variables, from left to right.
    pub fn occurrences(&self) -> Vec<Occurrence> {
        match self {
            Self::Var(var) => vec![Occurrence {
                var: *var,
                is_in_call: false,
            }],
            Self::Literal(_) => Vec::new(),
            Self::List { items, rest } => {
                let mut occurrences: Vec<_> = items.iter().flat_map(Self::occurrences).collect();
                if let Some(var) = *rest {
                    occurrences.push(Occurrence { var, is_in_call: false });
                }
                occurrences
            }
            Self::Call(_, arguments) => {
                let inner = arguments.iter().flat_map(Self::occurrences);
                inner
                    .map(|occurrence| Occurrence {
                        is_in_call: true,
                        ..occurrence
                    })
                    .collect()
            }
        }
    }

    pub fn is_constant(&self) -> bool {
        self.occurrences().is_empty()
    }
}

impl Variables {
    /// The variables that every rule of a file has: [`Var::OUT`], and one for each option.
    pub fn predefined<'a>(options: impl Iterator<Item = &'a String>) -> Self {
        let mut names = vec!["out".to_owned()];
        names.extend(options.map(|name| name.replace('-', "_")));
        Self {
            predefined: names.len(),
            names,
        }
    }

    /// The variable of this name, which is added if it is new.
    pub fn intern(&mut self, name: &str) -> Var {
        if let Some(index) = self.names.iter().position(|known| known == name) {
            return Var::from_index(index);
        }
        self.names.push(name.into());
        Var::from_index(self.names.len() - 1)
    }

    pub fn name(&self, var: Var) -> &str {
        &self.names[var.index()]
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn is_predefined(&self, var: Var) -> bool {
        var.index() < self.predefined
    }
}
