//! Random graphs in the shape of a pattern, for testing its rule.
//!
//! Ranks, sizes and attributes are drawn from small ranges, so that they often agree by chance. Each op's own shape rule
//! says which draws are valid, and the matcher which of those the rule applies to.

use std::collections::BTreeMap;

use lowtide_core::ir::{DType, Graph, Node, Sizes, Type, ValueId};
use lowtide_core::op::OpDef;

use super::attrs::{DTYPES, draw_attrs, draw_size, fit_attr};
use super::dice::Dice;
use crate::rewrite::egraph::Head;
use crate::rewrite::ids::{RuleId, Var};
use crate::rewrite::op_forms;
use crate::rewrite::rules::{NodePattern, OpPattern, Pattern, Rule, RuleValue, Rules, Subst};

/// How often a node is drawn again, with new operands, before the nodes around it are.
const ATTEMPTS: usize = 12;

const MAX_RANK: usize = 4;

/// The most operands that a `?rest..` gets.
const MAX_FURTHER_OPERANDS: usize = 2;

/// A valid graph whose one output has the ops of a rule's `from`, if this draw leads to one.
pub fn sample_graph(rules: &Rules, id: RuleId, dice: &mut Dice) -> Option<Graph> {
    let rule = &rules[id];
    let dtype = dice.one_of(&DTYPES);
    let shape = draw_shape(dice);
    let mut sampler = Sampler {
        rules,
        rule,
        dice,
        dtype,
        shape,
    };
    let mut draft = Draft {
        graph: Graph::new(&rule.name, Graph::DEFAULT_OPSET, Sizes::default()),
        inputs: BTreeMap::new(),
        subst: rules.initial_subst(id),
    };
    let output = sampler.node(&mut draft, &rule.from)?;
    draft.graph.edit().add_output(output);
    Some(draft.graph)
}

struct Sampler<'a> {
    rules: &'a Rules,
    rule: &'a Rule,
    dice: &'a mut Dice,
    /// The element type of the graph's data.
    dtype: DType,
    /// The shape that the graph's inputs mostly take after.
    shape: Vec<i64>,
}

/// What has been drawn so far. Each attempt works on a copy.
#[derive(Clone)]
struct Draft {
    graph: Graph,
    /// What the variables for tensors stand for.
    inputs: BTreeMap<Var, ValueId>,
    /// What the variables for ops and attributes stand for.
    subst: Subst,
}

impl Draft {
    fn push(&mut self, node: Node) -> Option<ValueId> {
        let name = node.op.to_lowercase();
        let id = self.graph.edit().push(node, [name.as_str()]).ok()?;
        self.graph.node(id).output(0)
    }
}

impl Sampler<'_> {
    fn node(&mut self, draft: &mut Draft, pattern: &NodePattern) -> Option<ValueId> {
        for _ in 0..ATTEMPTS {
            let mut attempt = draft.clone();
            let Some(result) = self.attempt_node(&mut attempt, pattern) else {
                continue;
            };
            *draft = attempt;
            return Some(result);
        }
        None
    }

    fn attempt_node(&mut self, draft: &mut Draft, pattern: &NodePattern) -> Option<ValueId> {
        // An op variable that occurs twice stands for one op with the same attributes.
        let earlier_head = pattern.op.var().and_then(|var| draft.subst.get(var)?.head().cloned());
        let mut head = match &earlier_head {
            Some(head) => head.clone(),
            None => Head::new(self.op(&pattern.op)?.name()),
        };
        let operands = self.operands(draft, pattern, &head.op)?;
        let types: Vec<_> = operands.iter().map(|&operand| draft.graph.type_of(operand)).collect();
        if earlier_head.is_none() {
            draw_attrs(&mut head, pattern, types.first()?, self.dice)?;
        }
        if let Some(var) = pattern.op.var()
            && draft.subst.get(var).is_none()
        {
            draft.subst.set(var, RuleValue::Op(head.clone().into()));
        }
        for (name, expr) in &pattern.attrs {
            let value = fit_attr(expr, head.attrs.get(name), &mut draft.subst)?;
            head.attrs.insert(name.clone(), value);
        }
        let mut node = Node::new(&head.op, operands);
        node.attrs = op_forms::spell_attrs(&head, &types, Graph::DEFAULT_OPSET)?;
        draft.push(node)
    }

    fn op(&mut self, pattern: &OpPattern) -> Option<&'static OpDef> {
        let is_admitted = |def: &&OpDef| self.rules.admits(pattern, def.name(), def.is_elementwise());
        let admitted: Vec<_> = OpDef::all().filter(is_admitted).collect();
        let choice = self.dice.below(admitted.len());
        admitted.get(choice).copied()
    }

    fn operands(&mut self, draft: &mut Draft, pattern: &NodePattern, op: &str) -> Option<Vec<ValueId>> {
        let mut operands = Vec::new();
        for (slot, operand) in pattern.operands.iter().enumerate() {
            let value = match operand {
                Pattern::Var(var) => {
                    self.variable(draft, *var, op_forms::operand_dtype(op, slot).unwrap_or(self.dtype))
                }
                Pattern::Number(number) => draft.push(op_forms::scalar_node(number, self.dtype)?)?,
                Pattern::Node(inner) => self.node(draft, inner)?,
            };
            operands.push(value);
        }
        if let Some(rest) = pattern.rest {
            let count = self.dice.below(MAX_FURTHER_OPERANDS + 1);
            for _ in 0..count {
                operands.push(self.new_input(draft, rest, self.dtype));
            }
        }
        Some(operands)
    }

    fn variable(&mut self, draft: &mut Draft, var: Var, dtype: DType) -> ValueId {
        if let Some(&input) = draft.inputs.get(&var) {
            return input;
        }
        let input = self.new_input(draft, var, dtype);
        draft.inputs.insert(var, input);
        input
    }

    fn new_input(&mut self, draft: &mut Draft, var: Var, dtype: DType) -> ValueId {
        let mut shape = match self.dice.below(8) {
            0 => draw_shape(self.dice),
            // One element.
            1 => vec![1; self.dice.below(3)],
            // A shape that broadcasts to the usual one.
            2 | 3 => self.shape[self.dice.below(self.shape.len() + 1)..].to_vec(),
            _ => self.shape.clone(),
        };
        if self.dice.one_in(2) {
            for size in &mut shape {
                if self.dice.one_in(3) {
                    *size = draw_size(self.dice);
                }
            }
        }
        draft
            .graph
            .edit()
            .add_input(self.rule.variables.name(var), Type::new(dtype, shape))
    }
}

fn draw_shape(dice: &mut Dice) -> Vec<i64> {
    let rank = dice.below(MAX_RANK + 1);
    (0..rank).map(|_| draw_size(dice)).collect()
}
