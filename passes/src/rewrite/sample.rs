//! Random graphs in the shape of a pattern, for testing its rule.
//!
//! Ranks, sizes and attributes are drawn from small ranges, so that they often agree by chance. Each op's own shape rule
//! says which draws are valid, and the matcher which of those the rule applies to.

use lowtide_core::ir::{Attr, DType, Graph, Node, Type, ValueId};
use lowtide_core::op::{AttrKind, OpDef};
use oorandom::Rand32;

use super::head::Head;
use super::matching::scalar;
use super::rules::syntax::{Apply, Expr, Op, Term};
use super::rules::value::Value;
use super::rules::{Rule, Rules};

/// How often an op is drawn again, with new operands, before the ops around it are.
const ATTEMPTS: usize = 12;

const DTYPES: [DType; 12] = {
    use DType::{BF16, Bool, F16, F32, F64, I32, I64, U8};
    [F32, F32, F32, F32, F64, F16, F16, BF16, I32, I64, U8, Bool]
};

/// What has been drawn so far. An attempt that fails goes back to a copy.
#[derive(Clone)]
struct Draft {
    graph: Graph,
    tensors: Vec<Option<ValueId>>,
    bound: Vec<Option<Value>>,
}

pub struct Sampler<'a> {
    rules: &'a Rules,
    rule: &'a Rule,
    pub random: Rand32,
    /// The type that the inputs of one graph mostly take after.
    theme: (DType, Vec<i64>),
}

impl<'a> Sampler<'a> {
    pub fn new(rules: &'a Rules, rule: &'a Rule, seed: u64) -> Self {
        Self { rules, rule, random: Rand32::new(seed), theme: (DType::F32, Vec::new()) }
    }

    /// A valid graph whose one output has the ops of the pattern, if this draw leads to one.
    pub fn graph(&mut self) -> Option<Graph> {
        self.theme = (self.one_of(&DTYPES)?, (0..self.below(5)).map(|_| self.size()).collect());
        let count = self.rule.variables.len();
        let graph = Graph::new(&self.rule.name, Graph::DEFAULT_OPSET, Default::default());
        let mut draft = Draft { graph, tensors: vec![None; count], bound: vec![None; count] };
        draft.bound[1..].iter_mut().zip(&self.rules.options).for_each(|(slot, value)| *slot = Some(value.clone()));
        let output = self.term(&mut draft, &self.rule.from)?;
        draft.graph.edit().add_output(output);
        Some(draft.graph)
    }

    fn below(&mut self, end: usize) -> i64 {
        self.random.rand_range(0..end.max(1) as u32).into()
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        choices.get(self.below(choices.len()) as usize).cloned()
    }

    fn size(&mut self) -> i64 {
        [1, 2, 2, 3, 3, 4][self.below(6) as usize]
    }

    fn shuffled(&mut self, items: impl IntoIterator<Item = i64>) -> Vec<i64> {
        let mut items: Vec<_> = items.into_iter().collect();
        (1..items.len()).for_each(|last| items.swap(last, self.below(last + 1) as usize));
        items
    }

    fn input(&mut self, draft: &mut Draft, name: &str, dtype: DType) -> ValueId {
        let mut shape = self.theme.1.clone();
        match self.below(8) {
            0 => shape = (0..self.below(5)).map(|_| self.size()).collect(),
            1 => shape = vec![1; self.below(3) as usize],
            2 | 3 => _ = shape.drain(..self.below(shape.len() + 1) as usize),
            _ => {}
        }
        if self.below(2) == 0 {
            shape.iter_mut().for_each(|size| *size = if self.below(3) == 0 { self.size() } else { *size });
        }
        draft.graph.edit().add_input(name, Type::new(dtype, shape))
    }

    fn term(&mut self, draft: &mut Draft, term: &Term) -> Option<ValueId> {
        match term {
            Term::Var(var) => self.variable(draft, *var, self.theme.0),
            Term::Number(number) => {
                let node = Node::new("Constant", None::<ValueId>).with_attr("value", scalar(number, self.theme.0)?);
                let id = draft.graph.edit().push(node, ["constant"]).ok()?;
                draft.graph.node(id).output(0)
            }
            Term::Apply(apply) => (0..ATTEMPTS).find_map(|_| {
                let mut attempt = draft.clone();
                self.apply(&mut attempt, apply).inspect(|_| *draft = attempt)
            }),
        }
    }

    fn variable(&mut self, draft: &mut Draft, var: usize, dtype: DType) -> Option<ValueId> {
        if draft.tensors[var].is_none() {
            draft.tensors[var] = Some(self.input(draft, &self.rule.variables[var], dtype));
        }
        draft.tensors[var]
    }

    fn apply(&mut self, draft: &mut Draft, apply: &Apply) -> Option<ValueId> {
        let known = if let Op::Var(var, _) = apply.op { draft.bound[var].clone() } else { None };
        let mut head = match &known {
            Some(Value::Op(head)) => Head::clone(head),
            _ => Head::new(self.op(&apply.op)?.name()),
        };
        let mut operands = Vec::new();
        for (slot, operand) in apply.operands.iter().enumerate() {
            operands.push(match (operand, head.op.as_str(), slot) {
                (Term::Var(var), "Gather", 1) => self.variable(draft, *var, DType::I64)?,
                (Term::Var(var), "Where", 0) => self.variable(draft, *var, DType::Bool)?,
                _ => self.term(draft, operand)?,
            });
        }
        for var in apply.rest.iter().flat_map(|&var| vec![var; self.below(3) as usize]).collect::<Vec<_>>() {
            operands.push(self.input(draft, &self.rule.variables[var], self.theme.0));
        }
        let types: Vec<_> = operands.iter().map(|&operand| draft.graph.type_of(operand).clone()).collect();
        if known.is_none() {
            self.draw_attrs(&mut head, apply, types.first()?)?;
        }
        if let Op::Var(var, _) = apply.op {
            draft.bound[var].get_or_insert(Value::Op(head.clone().into()));
        }
        for (name, pattern) in &apply.attrs {
            let drawn = head.attrs.get(name).cloned();
            head.attrs.insert(name.clone(), fit(pattern, drawn, &mut draft.bound)?);
        }
        let mut node = Node::new(&head.op, operands);
        node.attrs = head.spell(&types.iter().collect::<Vec<_>>(), Graph::DEFAULT_OPSET)?;
        let id = draft.graph.edit().push(node, [head.op.to_lowercase().as_str()]).ok()?;
        draft.graph.node(id).output(0)
    }

    fn op(&mut self, pattern: &Op) -> Option<&'static OpDef> {
        let admitted = |def: &&OpDef| self.rules.admits(pattern, def.name(), def.is_elementwise());
        self.one_of(&OpDef::all().filter(admitted).collect::<Vec<_>>())
    }

    /// Draws the attributes that the pattern mentions or the op needs, and some of those that an op variable may hide.
    fn draw_attrs(&mut self, head: &mut Head, apply: &Apply, first: &Type) -> Option<()> {
        let (def, shape) = (OpDef::named(&head.op).ok()??, first.fixed_shape()?);
        let rank = shape.len() as i64;
        let listed =
            |(_, pattern): &(_, Expr)| if let Expr::List(items, None) = pattern { Some(items.len()) } else { None };
        let cuts = apply.attrs.iter().find_map(listed).unwrap_or(1 + self.below(shape.len()) as usize);
        for name in def.attr_names() {
            let is_required = matches!(name, "starts" | "ends" | "shape" | "to");
            let is_optional = matches!(name, "perm" | "axes" | "axis" | "steps" | "keepdims" | "alpha");
            let is_hidden = matches!(apply.op, Op::Var(..)) && is_optional && self.below(4) > 0;
            if !is_required && !is_hidden && apply.attrs.iter().all(|(mentioned, _)| mentioned != name) {
                continue;
            }
            let value = match (name, def.attr_kind(name)?) {
                ("perm", _) => Value::list(self.shuffled(0..rank)),
                ("axis", _) => (self.below(shape.len()) - rank).into(),
                ("axes", _) => Value::list(self.shuffled(-rank..0).into_iter().take(cuts)),
                ("starts", _) => Value::list((0..cuts).map(|_| self.below(5) - 1)),
                ("ends", _) => Value::list((0..cuts).map(|_| self.below(7) - 1)),
                ("steps", _) => Value::list((0..cuts).map(|_| [1, 1, 2, -1][self.below(4) as usize])),
                ("shape", _) => Value::list(self.shape(&head.op, shape.iter().map(|&size| size as i64).collect())),
                ("to", _) => self.one_of(&DTYPES[2..])?.name().into(),
                (_, AttrKind::Int) => self.below(2).into(),
                (_, AttrKind::Float) => Value::Other(Attr::Float(self.one_of(&[0.25, 0.5, 1.0, 2.0])?)),
                (_, AttrKind::Ints) => Value::list((2..rank).map(|_| 1 + self.below(2))),
                _ => continue,
            };
            head.attrs.insert(name.into(), value);
        }
        Some(())
    }

    /// A shape that `from` broadcasts to, or one with as many elements.
    fn shape(&mut self, op: &str, from: Vec<i64>) -> Vec<i64> {
        if op == "Expand" {
            let padded = std::iter::repeat_n(1, self.below(2) as usize).chain(from);
            return padded.map(|size| if size == 1 { self.size() } else { size }).collect();
        }
        let mut shape = vec![1; 1 + self.below(4) as usize];
        let rank = shape.len();
        from.into_iter().for_each(|size| shape[self.below(rank) as usize] *= size);
        shape
    }
}

/// The value of an attribute: what its pattern and the variables so far dictate, and otherwise what was drawn.
fn fit(pattern: &Expr, drawn: Option<Value>, bound: &mut [Option<Value>]) -> Option<Value> {
    match pattern {
        Expr::Var(var) => {
            bound[*var] = bound[*var].take().or(drawn);
            bound[*var].clone()
        }
        Expr::List(patterns, rest) => {
            let mut drawn = drawn.iter().flat_map(|list| list.items().unwrap_or_default()).cloned();
            let mut items = patterns.iter().map(|item| fit(item, drawn.next(), bound)).collect::<Option<Vec<_>>>()?;
            if let Some(var) = *rest {
                items.extend_from_slice(bound[var].get_or_insert(Value::list(drawn)).items()?);
            }
            Some(Value::list(items))
        }
        _ => pattern.evaluate(bound),
    }
}
