//! Interns the operators that label e-nodes. An operator is a head together with the facts of its operands.
//!
//! Each is inferred and priced once, by adding a node to a scratch graph and asking its op's definition. A model repeats
//! its layers, so one table serves all the e-graphs of a graph, and few operators are ever new.

use std::hash::{Hash, Hasher};
use std::ops::Index;
use std::rc::Rc;

use lowtide_core::Target;
use lowtide_core::ir::{Fact, Graph, IdMap, Node, Sizes, Tensor, Type, ValueId};
use lowtide_core::op::{OpDef, Repertoire};
use rustc_hash::FxHashMap;

use super::head::Head;
use super::magnitude::{Magnitude, Transfer};
use crate::rewrite::ids::{OperatorId, RuleId};
use crate::rewrite::op_forms;
use crate::rewrite::rules::Rules;

/// A tensor's type and, for a small constant, its data. It is cheap to copy, compare and hash.
#[derive(Clone, Debug)]
pub struct InternedFact(Rc<FactEntry>);

#[derive(Debug)]
struct FactEntry {
    /// The one value of the scratch graph that has this fact.
    placeholder: ValueId,
    fact: Fact,
    bytes: u64,
}

impl InternedFact {
    pub fn ty(&self) -> &Type {
        &self.0.fact.ty
    }

    pub fn data(&self) -> Option<&Tensor> {
        self.0.fact.data()
    }

    /// The tensor's size, at the sizes to plan for.
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    fn placeholder(&self) -> ValueId {
        self.0.placeholder
    }
}

impl PartialEq for InternedFact {
    fn eq(&self, other: &Self) -> bool {
        self.placeholder() == other.placeholder()
    }
}

impl Eq for InternedFact {}

impl Hash for InternedFact {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.placeholder().hash(state);
    }
}

pub struct Operator {
    /// In canonical form.
    pub head: Head,
    /// The attributes that have their default values, and that a pattern therefore need not mention.
    pub default_attrs: Vec<&'static str>,
    pub operand_ranks: Vec<usize>,
    pub result: InternedFact,
    /// The node to write for it, but for its operands. There is none if it would have to compute sizes at run time, or
    /// if the target lacks the op for these types. Such an operator can still be matched.
    pub template: Option<Node>,
    /// Whether its op is registered.
    pub is_defined: bool,
    pub traits: OperatorTraits,
    /// The rules whose patterns may start at it.
    pub rules: Vec<RuleId>,
}

/// What the definition of its op says of an operator.
pub struct OperatorTraits {
    pub cost: Option<f64>,
    pub transfer: Transfer,
    pub is_elementwise: bool,
    pub may_view: bool,
}

/// What is learnt from adding a node to the scratch graph.
struct Inference {
    result: Fact,
    traits: OperatorTraits,
    template: Option<Node>,
}

pub struct OperatorTable<'r> {
    pub rules: &'r Rules,
    target: &'r Target,
    repertoire: Repertoire<'r>,
    scratch: Graph,
    operators: IdMap<OperatorId, Operator>,
    /// Heads in any form, with `None` for those that do not fit the operands.
    ids: FxHashMap<(Head, Vec<InternedFact>), Option<OperatorId>>,
    facts: FxHashMap<Fact, InternedFact>,
}

impl Index<OperatorId> for OperatorTable<'_> {
    type Output = Operator;

    fn index(&self, id: OperatorId) -> &Operator {
        &self.operators[id]
    }
}

impl<'r> OperatorTable<'r> {
    /// An empty table, for rewriting this graph.
    pub fn new(rules: &'r Rules, graph: &Graph, target: &'r Target) -> Self {
        Self {
            rules,
            target,
            repertoire: Repertoire::of(graph, target),
            scratch: Graph::new("", graph.opset(), graph.sizes().clone()),
            operators: IdMap::default(),
            ids: FxHashMap::default(),
            facts: FxHashMap::default(),
        }
    }

    /// The sizes to plan for.
    pub fn sizes(&self) -> &Sizes {
        self.scratch.sizes()
    }

    /// Interns the fact of a tensor, unless it has no size.
    pub fn intern_fact(&mut self, fact: &Fact) -> Option<InternedFact> {
        // Large data is of no use here, and would have to be read to be compared.
        let fact = if fact.settled().is_some() {
            fact.clone()
        } else {
            fact.ty.clone().into()
        };
        if let Some(interned) = self.facts.get(&fact) {
            return Some(interned.clone());
        }
        let bytes = fact.ty.bytes_at(self.scratch.sizes())?;
        let placeholder = self.scratch.edit().add_capture("operand", fact.clone());
        let interned = InternedFact(Rc::new(FactEntry {
            placeholder,
            fact: fact.clone(),
            bytes,
        }));
        self.facts.insert(fact, interned.clone());
        Some(interned)
    }

    /// Interns a head with its operands, unless they do not fit each other or the node would not be pure.
    pub fn intern(&mut self, head: Head, operands: Vec<InternedFact>) -> Option<OperatorId> {
        let key = (head, operands);
        if let Some(&id) = self.ids.get(&key) {
            return id;
        }
        let (head, operands) = &key;
        let id = self.intern_unseen(head, operands);
        self.ids.insert(key, id);
        id
    }

    fn intern_unseen(&mut self, head: &Head, operands: &[InternedFact]) -> Option<OperatorId> {
        let types: Vec<_> = operands.iter().map(InternedFact::ty).collect();
        let canonical = op_forms::canonicalize(head.clone(), &types, self.scratch.opset())?;
        if canonical != *head {
            return self.intern(canonical, operands.to_vec());
        }
        let operator = self.new_operator(canonical, operands)?;
        Some(self.operators.push(operator))
    }

    fn new_operator(&mut self, head: Head, operands: &[InternedFact]) -> Option<Operator> {
        let types: Vec<_> = operands.iter().map(InternedFact::ty).collect();
        let opset = self.scratch.opset();
        let is_defined = OpDef::named(&head.op).ok()?.is_some();
        let inference = match op_forms::spell_attrs(&head, &types, opset) {
            Some(attrs) => {
                let mut node = Node::new(&head.op, operands.iter().map(InternedFact::placeholder));
                node.attrs = attrs;
                if !is_defined {
                    node.claims.pure = Some(true);
                }
                self.infer(node, head.ty.clone())?
            }
            None => infer_symbolic_reshape(&head, types.first()?)?,
        };

        let mut default_attrs = Vec::new();
        for (name, default) in op_forms::default_attrs(&head, &types, opset) {
            if head.has_attr(name, &default) {
                default_attrs.push(name);
            }
        }
        let mut rules = Vec::new();
        for (id, rule) in self.rules.iter() {
            if self
                .rules
                .admits(&rule.from.op, &head.op, inference.traits.is_elementwise)
            {
                rules.push(id);
            }
        }
        let result = self.intern_fact(&inference.result)?;
        Some(Operator {
            head,
            default_attrs,
            operand_ranks: types.iter().map(|ty| ty.rank()).collect(),
            result,
            template: inference.template,
            is_defined,
            traits: inference.traits,
            rules,
        })
    }

    fn infer(&mut self, node: Node, ty: Option<Type>) -> Option<Inference> {
        let id = self.scratch.edit().push(node.clone(), [("result", ty)]).ok()?;
        let site = self.scratch.site(id).on(self.target);
        if !site.is_pure() || site.is_random() {
            return None;
        }
        let result = self.scratch.fact(site.node().output(0)?);
        let traits = OperatorTraits {
            cost: site.cost(),
            transfer: Transfer::of(site, result),
            is_elementwise: site.is_elementwise(),
            may_view: site.may_view(),
        };
        let is_supported = self.repertoire.require(&site).is_ok();
        Some(Inference {
            result: result.clone(),
            traits,
            template: is_supported.then_some(node),
        })
    }
}

/// For a reshape or a broadcast to a symbolic shape that no attribute can spell, so that there is no node to ask.
fn infer_symbolic_reshape(head: &Head, operand: &Type) -> Option<Inference> {
    let result = Type::new(operand.dtype, op_forms::result_shape(head)?);
    let transfer = Transfer::AtLeast(Magnitude::Ordinary);
    let traits = OperatorTraits {
        cost: None,
        transfer,
        is_elementwise: false,
        may_view: true,
    };
    Some(Inference {
        result: result.into(),
        traits,
        template: None,
    })
}
