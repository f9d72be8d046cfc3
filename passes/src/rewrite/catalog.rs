//! The operators that e-graphs are made of: a head applied to operands of certain types.
//!
//! Each is inferred and priced once, by its op's own definition. A model repeats its layers, so few are ever new.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use lowtide_core::ir::{Fact, Graph, Node, Sizes, Type, ValueId};
use lowtide_core::op::{OpDef, Repertoire};
use rustc_hash::FxHashMap;

use super::head::Head;
use super::magnitude::{Magnitude, Transfer};
use super::rules::Rules;
use super::rules::syntax::Term;

/// What is known of a tensor, shared by all the tensors of which the same is known.
#[derive(Clone, Debug)]
pub struct Kind(Rc<(ValueId, Fact, u64)>);

impl Kind {
    /// The value that stands for it where nodes are tried out.
    fn stand_in(&self) -> ValueId {
        self.0.0
    }

    pub fn fact(&self) -> &Fact {
        &self.0.1
    }

    pub fn ty(&self) -> &Type {
        &self.fact().ty
    }

    /// Its size, at the sizes to plan for.
    pub fn bytes(&self) -> u64 {
        self.0.2
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.stand_in() == other.stand_in()
    }
}

impl Eq for Kind {}

impl Hash for Kind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.stand_in().hash(state);
    }
}

pub struct Operator {
    pub head: Head,
    /// The attributes that have their default values, and that a pattern therefore need not mention.
    pub implied: Vec<&'static str>,
    /// The rank of each operand.
    pub ranks: Vec<usize>,
    pub result: Kind,
    /// A node that does it, unless that would compute sizes at run time, or does not exist for these types.
    pub node: Option<Node>,
    /// Whether its op is registered.
    pub is_defined: bool,
    /// As its op estimates it.
    pub cost: Option<f64>,
    pub transfer: Transfer,
    pub is_elementwise: bool,
    pub may_view: bool,
    /// The rules whose patterns may start at it.
    pub rules: Vec<usize>,
}

/// An operator's position in the catalog.
pub type OperatorId = usize;

pub struct Catalog<'a> {
    pub rules: &'a Rules,
    pub operators: Vec<Rc<Operator>>,
    repertoire: Repertoire<'a>,
    /// Where nodes are tried out.
    scratch: Graph,
    kinds: FxHashMap<Fact, Kind>,
    known: FxHashMap<(Head, Vec<Kind>), Option<OperatorId>>,
}

impl<'a> Catalog<'a> {
    pub fn new(rules: &'a Rules, graph: &Graph, repertoire: Repertoire<'a>) -> Self {
        let scratch = Graph::new("", graph.opset(), graph.sizes().clone());
        let (kinds, known) = Default::default();
        Self { rules, operators: Vec::new(), repertoire, scratch, kinds, known }
    }

    /// The sizes to plan for.
    pub fn sizes(&self) -> &Sizes {
        self.scratch.sizes()
    }

    /// The kind of a tensor, unless it has no size.
    pub fn kind(&mut self, fact: &Fact) -> Option<Kind> {
        // Large data is of no use here, and would have to be read to be compared.
        let fact = if fact.settled().is_some() { fact.clone() } else { fact.ty.clone().into() };
        if let Some(kind) = self.kinds.get(&fact) {
            return Some(kind.clone());
        }
        let bytes = fact.ty.bytes_at(self.scratch.sizes())?;
        let stand_in = self.scratch.edit().add_capture("operand", fact.clone());
        Some(self.kinds.entry(fact.clone()).or_insert(Kind((stand_in, fact, bytes).into())).clone())
    }

    /// The operator for a head and its operands, unless they do not fit each other or it would not be pure.
    pub fn operator(&mut self, head: Head, operands: Vec<Kind>) -> Option<OperatorId> {
        let key = (head, operands);
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let types: Vec<_> = key.1.iter().map(Kind::ty).collect();
        let id = match key.0.clone().canonical(&types, self.scratch.opset()) {
            Some(canonical) if canonical != key.0 => self.operator(canonical, key.1.clone()),
            canonical => canonical.and_then(|head| self.try_out(head, &key.1)).map(|operator| {
                self.operators.push(operator.into());
                self.operators.len() - 1
            }),
        };
        *self.known.entry(key).or_insert(id)
    }

    fn try_out(&mut self, head: Head, operands: &[Kind]) -> Option<Operator> {
        let (types, opset) = (operands.iter().map(Kind::ty).collect::<Vec<_>>(), self.scratch.opset());
        let is_defined = OpDef::named(&head.op).ok()?.is_some();
        let node = head.spell(&types, opset).map(|attrs| {
            let mut node = Node::new(&head.op, operands.iter().map(Kind::stand_in));
            node.attrs = attrs;
            if !is_defined {
                node.claims.pure = Some(true);
            }
            node
        });
        let mut exists = true;
        let (fact, transfer, cost, is_elementwise, may_view) = match &node {
            Some(node) => {
                let id = self.scratch.edit().push(node.clone(), [("result", head.ty.clone())]).ok()?;
                let site = Some(self.scratch.site(id)).filter(|site| site.is_pure() && !site.is_random())?;
                exists = self.repertoire.require(&site).is_ok();
                let fact = self.scratch.fact(site.node().output(0)?);
                (fact.clone(), Transfer::of(site, fact), site.cost(), site.is_elementwise(), site.may_view())
            }
            None => {
                let ty = Type::new(types.first()?.dtype, head.result_shape()?);
                (ty.into(), Transfer::AtLeast(Magnitude::Ordinary), None, false, true)
            }
        };
        let mut implied = head.defaults(&types, opset);
        implied.retain(|(name, default)| head.attrs.get(*name).and_then(|value| value.equals(default)) == Some(true));
        let starts_here = |&rule: &usize| matches!(&self.rules.rules[rule].from, Term::Apply(root) if self.rules.admits(&root.op, &head.op, is_elementwise));
        Some(Operator {
            rules: (0..self.rules.rules.len()).filter(starts_here).collect(),
            implied: implied.into_iter().map(|(name, _)| name).collect(),
            ranks: types.iter().map(|ty| ty.rank()).collect(),
            result: self.kind(&fact)?,
            head,
            node: node.filter(|_| exists),
            is_defined,
            cost,
            transfer,
            is_elementwise,
            may_view,
        })
    }
}
