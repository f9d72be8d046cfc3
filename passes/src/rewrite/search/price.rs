//! The prices of e-nodes that extraction minimizes.
//!
//! A peak is no sum of prices, so no pricing is right. Several [`Policy`]s each propose patches, and a simulation decides.

use lowtide_core::ir::Node;
use lowtide_core::op::Prices;

use crate::rewrite::egraph::Operator;

/// The share of its price that a node pays if it may become a view. Not every reader will take one.
const VIEW_SHARE: f64 = 1.0 / 16.0;

/// What every node pays besides, so that fewer nodes win a tie.
const PRICE_PER_NODE: f64 = 1.0;

/// What a new node pays for each unit that an original does, so that ties leave the graph as it is.
const NEW_NODE_FACTOR: f64 = 1.0001;

/// One way to extract.
#[derive(Clone, Copy)]
pub struct Policy {
    objective: Objective,
    /// Whether values with several readers remain. Otherwise each reader may find its own way round one.
    pub keeps_shared_values: bool,
    /// Whether a later pass turns nodes into views.
    counts_on_views: bool,
}

#[derive(Clone, Copy)]
enum Objective {
    /// A node pays for its result and its workspace.
    Bytes,
    /// A node pays its cost. Where that is unknown, it pays for moving its bytes, which are written and read again.
    Cost { per_byte_moved: f64 },
}

impl Policy {
    /// The policies to try. Where no value has several readers, keeping such values would only repeat the others.
    pub fn all(has_shared_values: bool, counts_on_views: bool, prices: Prices) -> Vec<Self> {
        let mut policies = Vec::new();
        let by_cost = Objective::Cost {
            per_byte_moved: prices.byte,
        };
        for objective in [Objective::Bytes, by_cost] {
            policies.push(Self {
                objective,
                keeps_shared_values: false,
                counts_on_views,
            });
            if has_shared_values {
                policies.push(Self {
                    objective,
                    keeps_shared_values: true,
                    counts_on_views,
                });
            }
        }
        policies
    }

    /// The price of keeping a node of the graph.
    pub fn price_of_original(self, operator: &Operator, node: &Node) -> f64 {
        self.price(
            operator,
            node.claims.workspace,
            operator.traits.cost.or(node.claims.cost),
        )
    }

    /// The price of a new node. What it will inherit is not known yet; the simulation sees that.
    pub fn price_of_new(self, operator: &Operator) -> f64 {
        let overrides = &operator.head.overrides;
        let cost = overrides.cost().or(operator.traits.cost);
        self.price(operator, overrides.workspace.unwrap_or(0), cost) * NEW_NODE_FACTOR
    }

    fn price(self, operator: &Operator, workspace: u64, cost: Option<f64>) -> f64 {
        let bytes = operator.result.bytes() as f64 + workspace as f64;
        let mut price = match self.objective {
            Objective::Bytes => bytes,
            Objective::Cost { per_byte_moved } => cost.unwrap_or(2.0 * per_byte_moved * bytes),
        };
        if operator.traits.may_view && self.counts_on_views {
            price *= VIEW_SHARE;
        }
        price + PRICE_PER_NODE
    }
}
