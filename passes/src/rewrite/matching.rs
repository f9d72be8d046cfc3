//! Finds the patterns of rules in an e-graph, and builds what replaces them.

use std::rc::Rc;

use egg::Id;
use lowtide_core::ir::{DType, Sizes, Tensor, Type};
use lowtide_core::op::OpDef;

use super::catalog::Operator;
use super::head::{Head, Stated, axis_attr, from_the_back};
use super::rules::OUT;
use super::rules::syntax::{Apply, Expr, Fields, Op, Term, Var};
use super::rules::value::Value;
use super::space::{ENode, Space};

/// The most partial matches of one pattern at one e-node that are followed up.
const MAX_BRANCHES: usize = 64;

#[derive(Clone)]
pub struct Match {
    pub rule: usize,
    /// The e-node of each op in the pattern, outer ones first.
    pub nodes: Vec<ENode>,
    pub bound: Vec<Option<Value>>,
}

/// Why a pattern does not match where its ops do.
pub enum Mismatch<'a> {
    /// This variable stands for something else already.
    Variable(Var),
    Number,
    /// The attribute is missing, or has another value.
    Attribute(&'a str),
    /// An attribute that the rule does not know of could change what the op means.
    Unmentioned(&'a str),
}

impl Mismatch<'_> {
    /// Fails unless the tensor is a constant whose one element is this number.
    pub fn unless_number(number: &Value, tensor: &Value) -> Result<(), Self> {
        let is_single = tensor.ty().is_some_and(|ty| ty.elements() == 1);
        if is_single && tensor.element().is_some_and(|it| is_close(number, &it)) { Ok(()) } else { Err(Self::Number) }
    }
}

impl Match {
    pub fn bind(&mut self, var: Var, value: Value) -> Result<(), Mismatch<'static>> {
        match &self.bound[var] {
            None => self.bound[var] = Some(value),
            Some(earlier) if earlier.equals(&value) == Some(true) => {}
            Some(_) => return Err(Mismatch::Variable(var)),
        }
        Ok(())
    }

    /// `rank` is given where the attribute names axes, which a pattern may count from either end.
    fn bind_attr(&mut self, pattern: &Expr, value: &Value, rank: Option<usize>) -> bool {
        match (pattern, value.items()) {
            (Expr::Var(var), _) if self.bound[*var].is_none() => self.bind(*var, value.clone()).is_ok(),
            (Expr::List(patterns, rest), Some(items)) => {
                items.split_at_checked(patterns.len()).is_some_and(|(first, others)| {
                    patterns.iter().zip(first).all(|(pattern, item)| self.bind_attr(pattern, item, rank))
                        && rest.map_or(others.is_empty(), |var| self.bind(var, Value::List(others.into())).is_ok())
                })
            }
            _ => {
                let wanted = pattern.evaluate(&self.bound);
                let wanted = wanted.and_then(|wanted| rank.map_or(Some(wanted.clone()), |r| from_the_back(&wanted, r)));
                wanted.is_some_and(|wanted| is_close(&wanted, value))
            }
        }
    }

    pub fn bind_head<'a>(&mut self, pattern: &'a Apply, operator: &'a Operator) -> Result<(), Mismatch<'a>> {
        let head = &operator.head;
        for (name, expr) in &pattern.attrs {
            let rank = operator.ranks.first().copied().filter(|_| axis_attr(&head.op) == Some(name));
            if !head.attrs.get(name).is_some_and(|value| self.bind_attr(expr, value, rank)) {
                return Err(Mismatch::Attribute(name));
            }
        }
        let is_mentioned = |name: &str| pattern.attrs.iter().any(|(mentioned, _)| mentioned == name);
        if let Op::Var(var, _) = pattern.op {
            let mut rest = Head { ty: None, ..head.clone() };
            rest.attrs.retain(|name, _| !is_mentioned(name));
            return self.bind(var, Value::Op(Rc::new(rest)));
        }
        match head.attrs.keys().find(|name| !is_mentioned(name) && !operator.implied.contains(&name.as_str())) {
            Some(name) => Err(Mismatch::Unmentioned(name)),
            None => Ok(()),
        }
    }
}

/// Whether a value is the one that a pattern spells, or what that becomes as an `f32`.
fn is_close(spelled: &Value, value: &Value) -> bool {
    let rounded = spelled.number().filter(|_| spelled.int().is_none()).map(|number| f64::from(number as f32));
    spelled.equals(value) == Some(true) || (rounded.is_some() && rounded == value.number())
}

impl Space<'_, '_> {
    /// The places where a rule's pattern and conditions hold, and that are `wanted`.
    ///
    /// It tries about `limit` places for each rule, and stops once it has about `enough` in all.
    pub fn matches(&self, limit: usize, enough: usize, mut wanted: impl FnMut(&Match) -> bool) -> Vec<Match> {
        let rules = self.egraph.analysis.catalog.rules;
        let (mut matches, mut counts) = (Vec::new(), vec![0; rules.rules.len()]);
        for (class, node) in self.egraph.classes().flat_map(|class| class.iter().map(|node| (class.id, node))) {
            if matches.len() >= enough {
                break;
            }
            for &index in self.operator(node).iter().flat_map(|operator| &operator.rules) {
                let rule = &rules.rules[index];
                let Term::Apply(pattern) = &rule.from else { continue };
                if rule.is_forced || counts[index] >= limit || !self.has_outline(pattern, node) {
                    continue;
                }
                for found in self.match_node(pattern, node, self.empty_match(index, class)) {
                    counts[index] += 1;
                    let holds = |condition: &Expr| condition.evaluate(&found.bound).and_then(|value| value.truth());
                    if rule.when.iter().all(|condition| holds(&condition.expr) == Some(true)) && wanted(&found) {
                        matches.push(found);
                    }
                }
            }
        }
        matches
    }

    /// The start of a match of a rule at a class, in which only `?out` and the options are bound.
    pub fn empty_match(&self, rule: usize, class: Id) -> Match {
        let rules = self.egraph.analysis.catalog.rules;
        let mut bound = vec![Some(self.tensor(class))];
        bound.extend(rules.options.iter().cloned().map(Some));
        bound.resize(rules.rules[rule].variables.len(), None);
        Match { rule, nodes: Vec::new(), bound }
    }

    pub fn tensor(&self, class: Id) -> Value {
        Value::Tensor(self.egraph.find(class), self.egraph[class].data.clone())
    }

    fn has_head(&self, pattern: &Apply, node: &ENode) -> bool {
        let rules = self.egraph.analysis.catalog.rules;
        pattern.takes(node.children.len())
            && self.operator(node).is_some_and(|it| rules.admits(&pattern.op, &it.head.op, it.is_elementwise))
    }

    /// Whether the ops are right, two deep. Most patterns fail here, before anything is allocated.
    fn has_outline(&self, pattern: &Apply, node: &ENode) -> bool {
        self.has_head(pattern, node)
            && pattern.operands.iter().zip(&node.children).all(|(operand, &class)| match operand {
                Term::Apply(inner) => self.egraph[class].iter().any(|node| self.has_head(inner, node)),
                _ => true,
            })
    }

    fn match_node(&self, pattern: &Apply, node: &ENode, mut found: Match) -> Vec<Match> {
        let others = || Value::list(node.children[pattern.operands.len()..].iter().map(|&class| self.tensor(class)));
        if self.operator(node).is_none_or(|operator| found.bind_head(pattern, operator).is_err())
            || pattern.rest.is_some_and(|var| found.bind(var, others()).is_err())
        {
            return Vec::new();
        }
        found.nodes.push(node.clone());
        pattern.operands.iter().zip(&node.children).fold(vec![found], |partial, (operand, &class)| {
            partial.into_iter().flat_map(|found| self.match_class(operand, class, found)).take(MAX_BRANCHES).collect()
        })
    }

    fn match_class(&self, pattern: &Term, class: Id, mut found: Match) -> Vec<Match> {
        let is_match = match pattern {
            Term::Var(var) => found.bind(*var, self.tensor(class)).is_ok(),
            Term::Number(number) => Mismatch::unless_number(number, &self.tensor(class)).is_ok(),
            Term::Apply(pattern) => {
                let nodes = self.egraph[class].iter().filter(|node| self.has_outline(pattern, node));
                return nodes
                    .flat_map(|node| self.match_node(pattern, node, found.clone()))
                    .take(MAX_BRANCHES)
                    .collect();
            }
        };
        if is_match { vec![found] } else { Vec::new() }
    }

    /// The term that was matched and the one that replaces it, provided that this is well formed and of the same type.
    pub fn sides(&mut self, found: &Match) -> Option<(Id, Id)> {
        let rule = &self.egraph.analysis.catalog.rules.rules[found.rule];
        let new = self.build_replacement(found)?;
        let old = self.matched_term(&rule.from, &mut found.nodes.iter())?;
        (self.egraph[new].data.kind.ty() == found.bound[OUT].as_ref()?.ty()?).then_some((old, new))
    }

    /// Adds the `to` of a match's rule, if it is well formed.
    pub fn build_replacement(&mut self, found: &Match) -> Option<Id> {
        let rule = &self.egraph.analysis.catalog.rules.rules[found.rule];
        let ty = found.bound[OUT].as_ref()?.ty()?;
        self.build(&rule.to, &found.bound, Some(ty), ty.dtype)
    }

    /// The very term that a pattern stood for, rather than its class, so that explanations name each rule on the way.
    fn matched_term(&mut self, pattern: &Term, nodes: &mut std::slice::Iter<ENode>) -> Option<Id> {
        let Term::Apply(pattern) = pattern else { return None };
        let mut node = nodes.next()?.clone();
        for (operand, child) in pattern.operands.iter().zip(&mut node.children) {
            *child = self.matched_term(operand, nodes).unwrap_or(*child);
        }
        Some(self.egraph.add_uncanonical(node))
    }

    /// `ty` is the type that the term must have, where that is known, and `dtype` that of a number in its place.
    fn build(&mut self, term: &Term, bound: &[Option<Value>], ty: Option<&Type>, dtype: DType) -> Option<Id> {
        let class = |value: &Value| if let Value::Tensor(class, _) = value { Some(*class) } else { None };
        let (head, children) = match term {
            Term::Var(var) => return class(bound[*var].as_ref()?),
            Term::Number(number) => (constant(number, dtype)?, Vec::new()),
            Term::Apply(apply) => {
                let mut children = self.build_operands(&apply.operands, bound, dtype)?;
                for other in apply.rest.map_or(Some(&[][..]), |var| bound[var].as_ref()?.items())? {
                    children.push(class(other)?);
                }
                let dtype = children.first().map_or(dtype, |&first| self.egraph[first].data.kind.ty().dtype);
                let mut head = build_head(apply, bound, ty, dtype)?;
                if let Some(fields) = &apply.fields {
                    head.stated = stated(fields, bound, self.egraph.analysis.catalog.sizes())?;
                }
                (head, children)
            }
        };
        let node = self.node(head, children)?;
        Some(self.egraph.add_uncanonical(node))
    }

    /// Numbers take the element type of the last operand that is not one.
    fn build_operands(&mut self, operands: &[Term], bound: &[Option<Value>], mut dtype: DType) -> Option<Vec<Id>> {
        let mut tensors = Vec::new();
        for operand in operands.iter().filter(|operand| !matches!(operand, Term::Number(_))) {
            tensors.push(self.build(operand, bound, None, dtype)?);
            dtype = self.egraph[*tensors.last()?].data.kind.ty().dtype;
        }
        let mut tensors = tensors.into_iter();
        let child = |operand: &Term| match operand {
            Term::Number(_) => self.build(operand, bound, None, dtype),
            _ => tensors.next(),
        };
        operands.iter().map(child).collect()
    }
}

fn build_head(apply: &Apply, bound: &[Option<Value>], ty: Option<&Type>, dtype: DType) -> Option<Head> {
    let mut head = match &apply.op {
        Op::Named(name) => Head::new(name),
        Op::Var(var, _) => {
            let Some(Value::Op(head)) = &bound[*var] else { return None };
            Head::clone(head)
        }
    };
    for (name, expr) in &apply.attrs {
        head.attrs.insert(name.clone(), expr.evaluate(bound)?);
    }
    if OpDef::named(&head.op).ok()?.is_none() {
        head.ty = Some(match apply.ty.as_ref().map(|expr| expr.evaluate(bound)) {
            Some(given) => {
                given.and_then(|given| given.ty().cloned().or_else(|| Some(Type::new(dtype, given.dims()?))))?
            }
            None => ty?.clone(),
        });
    }
    Some(head)
}

fn stated(fields: &Fields, bound: &[Option<Value>], sizes: &Sizes) -> Option<Stated> {
    let Fields { workspace, cost, may_overwrite, metadata } = fields;
    let mut stated = Stated { may_overwrite: may_overwrite.clone(), metadata: metadata.clone(), ..Stated::default() };
    if let Some(workspace) = workspace {
        stated.workspace = Some(workspace.evaluate(bound)?.amount(sizes)?.ceil() as u64);
    }
    if let Some(cost) = cost {
        stated.cost_bits = Some(cost.evaluate(bound)?.amount(sizes)?.to_bits());
    }
    Some(stated)
}

/// The scalar with this number in it, if the element type has room for it.
pub fn scalar(number: &Value, dtype: DType) -> Option<Tensor> {
    match dtype.is_float() {
        true => Tensor::from_floats(dtype, Vec::new(), [number.number()?]).ok(),
        false => Tensor::from_ints(dtype, Vec::new(), [number.int()?.into()]).ok(),
    }
}

fn constant(number: &Value, dtype: DType) -> Option<Head> {
    Some(Head {
        attrs: [("value".into(), Value::Other(scalar(number, dtype)?.into()))].into(),
        ..Head::new("Constant")
    })
}
