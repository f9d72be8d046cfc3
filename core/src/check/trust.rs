//! What a verdict rests on, besides the definitions of the ops.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use crate::ir::Graph;
use crate::op::Site;

/// Something that the checker takes on trust.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Trust {
    /// That this pass of a target's lowering keeps the results. The verdict is that of the graph before it.
    Lowering(String),
    /// That what is said of an op is true.
    #[non_exhaustive]
    Claims {
        /// The op.
        op: String,
        /// The claims, as files spell them.
        claims: BTreeSet<&'static str>,
    },
}

impl Display for Trust {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Lowering(pass) => write!(f, "the lowering `{pass}`"),
            Self::Claims { op, claims } => {
                let claims: Vec<_> = claims.iter().copied().collect();
                write!(f, "the claims of `{op}` ({})", claims.join(", "))
            }
        }
    }
}

/// The claims that a verdict on this graph takes on trust, by op.
#[doc(hidden)]
pub fn trusted_claims(graph: &Graph) -> Vec<Trust> {
    let mut by_op = BTreeMap::new();
    collect(graph, false, &mut by_op);
    by_op
        .into_iter()
        .map(|(op, claims)| Trust::Claims { op: op.into(), claims })
        .collect()
}

fn collect<'a>(graph: &'a Graph, is_tiled: bool, by_op: &mut BTreeMap<&'a str, BTreeSet<&'static str>>) {
    for (id, node) in graph.nodes() {
        let site = graph.site(id);
        let claims = [
            ("pure", node.claims.pure == Some(true)),
            ("views", !node.claims.views.is_empty()),
            ("may_overwrite", !node.claims.may_overwrite.is_empty()),
            ("axes", is_tiled && has_untested_axes(&site)),
        ];
        for (claim, is_made) in claims {
            if is_made {
                by_op.entry(&node.op).or_default().insert(claim);
            }
        }
        for body in node.bodies.values() {
            collect(body, is_tiled || site.tiling().is_some(), by_op);
        }
    }
}

/// Whether a node has axes that no kernel bears out.
fn has_untested_axes(site: &Site) -> bool {
    let has_kernel = site.def().is_some_and(|def| def.has_kernel());
    site.node().claims.axes.is_some() || (!has_kernel && !site.axes().is_empty())
}
