//! The frontier: the plans that no other beats in both memory and cost, by their estimates. No goal goes into it.
//!
//! Plans come from a few [variants](Variant) of the graph: as it is, with its large nodes expanded, with the largest idle
//! values of either [rebuilt](Rebuild) one after another, and with an outer axis already cut, so that the regions' bodies can be cut along another.

use lowtide_core::ir::Graph;
use lowtide_core::op::Site;
use lowtide_core::pass::{Change, SharingToCome};
use lowtide_core::{Result, Settings, Work};
use lowtide_ops::CHUNKED;
use rustc_hash::FxHashSet;

use super::cover::Cover;
use super::rebuild::Rebuild;
use super::shapes::with_shapes_from_inputs;
use super::survey::{Counting, Survey};
use super::variant::{Action, Variant};

/// Up to this many sizes of idle value are rebuilt, for as long as each lowers the smallest plan by one part in so many.
const REBUILDS: usize = 4;
const LEAST_PROGRESS: u64 = 50;
/// A node is expanded if its largest value is at least one part in this many of the smallest plan without that.
const EXPANDED_SHARE: u64 = 4;
/// Where regions have an upkeep, covers are also sought as if all of the peak in upkeep cost these shares of the graph.
const UPKEEP_SHARES: [f64; 3] = [1.0, 8.0, 100.0];
/// The work of surveying a graph and sweeping its levels, for each of its nodes.
const WORK_PER_NODE: u64 = 20_000;

/// A plan is left out if a smaller one costs hardly more: this share of the graph's cost, or of its own extra cost.
const SLIGHT_SHARE_OF_TOTAL: f64 = 0.001;
const SLIGHT_SHARE_OF_EXTRA: f64 = 0.03;
/// Unless that one is smaller by more than one part in this many. A loose budget then gets no more regions than it needs.
const WIDEST_GAP: u64 = 4;

/// What a search needs to know of its surroundings.
pub(super) struct Search<'a> {
    pub settings: Settings,
    pub sharing: Option<&'a SharingToCome>,
    pub counting: Counting,
    pub work: &'a mut Work,
    /// The name for the length of a window.
    pub dim: String,
    /// Whether the graph is the body of a region. Regions nest only once.
    pub is_in_region: bool,
}

impl Search<'_> {
    pub fn survey(&mut self, graph: &Graph) -> Survey {
        let planned = if let Some(sharing) = self.sharing {
            sharing.applied_to(graph, &self.settings, Change::Peak)
        } else {
            let mut settled = graph.clone();
            settled.edit().clear_storage();
            self.settings.target.settle(&mut settled);
            settled
        };
        self.work.spend(WORK_PER_NODE * graph.nodes().count() as u64);
        Survey::new(planned, &self.settings, self.counting)
    }

    pub fn for_body(&mut self, owner: &Site) -> Search<'_> {
        Search {
            settings: self.settings.for_body(),
            sharing: self.sharing,
            counting: Counting::All,
            work: self.work,
            dim: format!("{}_", self.dim),
            is_in_region: self.is_in_region || owner.node().op == CHUNKED,
        }
    }
}

pub(super) struct Plan {
    /// Its estimated peak, with the upkeep of its regions.
    pub level: u64,
    pub extra_cost: f64,
    variant: usize,
    actions: Vec<Action>,
}

impl Plan {
    pub fn changes_graph(&self) -> bool {
        self.variant > 0 || !self.actions.is_empty()
    }
}

pub(super) struct Frontier {
    /// From the largest, which changes nothing, to the smallest.
    pub plans: Vec<Plan>,
    pub given_peak: u64,
    pub given_cost: f64,
    /// The node at which the smallest plan goes no lower, and whether that has any axis.
    pub obstacle: Option<(String, bool)>,
    variants: Vec<Variant>,
}

impl Frontier {
    pub fn new(search: &mut Search, graph: &Graph) -> Self {
        let given = Variant::new(search, with_shapes_from_inputs(graph), FxHashSet::default());
        let mut frontier = Self {
            plans: Vec::new(),
            given_peak: given.survey.peak(),
            given_cost: given.survey.costs.iter().sum(),
            obstacle: None,
            variants: Vec::new(),
        };
        frontier.add(given);
        frontier.add_rebuilds(search, 0);
        if !search.settings.exact {
            frontier.add_expansions(search);
        }
        if !search.is_in_region {
            frontier.add_nested(search);
        }
        if search.settings.target.budgets_resident() {
            frontier.sort();
        } else {
            frontier.prune();
        }
        frontier
    }

    pub fn cheapest_within(&self, level: u64) -> Option<&Plan> {
        self.plans.iter().find(|plan| plan.level <= level)
    }

    pub fn graph_of(&self, plan: &Plan) -> Result<Graph> {
        self.variants[plan.variant].apply(&plan.actions)
    }

    fn lowest_level(&self) -> u64 {
        self.plans.iter().map(|plan| plan.level).min().unwrap_or(u64::MAX)
    }

    fn lowest_level_of(&self, variant: usize) -> u64 {
        let plans = self.plans.iter().filter(|plan| plan.variant == variant);
        plans.map(|plan| plan.level).min().unwrap_or(u64::MAX)
    }

    /// Adds a variant, if it has any plan.
    fn add(&mut self, mut variant: Variant) {
        let (covers, obstacle) = variant.covers(false);
        let Some(smallest) = covers.last() else { return };
        let survey = &variant.survey;
        if smallest.level < self.lowest_level() {
            let describe = |step| {
                (
                    survey.graph.label(survey.id(step)).into(),
                    !survey.ways(step).is_empty(),
                )
            };
            self.obstacle = obstacle.map(describe);
        }
        let outlay = (survey.costs.iter().sum::<f64>() - self.given_cost).max(0.0);
        let has_upkeep = variant.upkeep(&smallest.means) > 0;
        self.add_plans(&variant, covers, outlay);
        // The cheapest cover of a level may have so many regions that it takes more in the end than one of a higher level.
        if has_upkeep {
            for share in UPKEEP_SHARES {
                variant.price_of_upkeep = share * self.given_cost / self.given_peak as f64;
                let (covers, _) = variant.covers(false);
                self.add_plans(&variant, covers, outlay);
            }
            variant.price_of_upkeep = 0.0;
        }
        self.variants.push(variant);
    }

    /// Adds the covers of the variant that is about to be added itself, whose graph costs `outlay` more than the given.
    fn add_plans(&mut self, variant: &Variant, covers: Vec<Cover<Action>>, outlay: f64) {
        for cover in covers {
            let upkeep = variant.upkeep(&cover.means);
            self.plans.push(Plan {
                level: cover.level + upkeep,
                extra_cost: outlay + (cover.cost - variant.price_of_upkeep * upkeep as f64).max(0.0),
                variant: self.variants.len(),
                actions: cover.means,
            });
        }
    }

    fn add_expansions(&mut self, search: &mut Search) {
        let Some(Variant { graph, survey, .. }) = self.variants.first() else {
            return;
        };
        let least_bytes = self.lowest_level().saturating_sub(survey.reserved) / EXPANDED_SHARE;
        let mut graph = graph.clone();
        let mut has_expanded = false;
        for step in survey.steps() {
            if survey
                .largest_value(step)
                .max(survey.liveness.workspace(survey.id(step)))
                >= least_bytes
            {
                has_expanded |= graph.edit().expand(survey.id(step));
            }
        }
        graph.edit().remove_dead_nodes();
        if has_expanded && !search.work.is_spent() {
            let position = self.variants.len();
            self.add(Variant::new(search, graph, FxHashSet::default()));
            self.add_rebuilds(search, position);
        }
    }

    fn add_rebuilds(&mut self, search: &mut Search, mut base: usize) {
        for _ in 0..REBUILDS {
            let before = self.lowest_level_of(base);
            let Some(variant) = self.variants.get(base) else { return };
            let rebuilds = Rebuild::find(variant, before);
            // Where layers are alike, only all of them together help. Elsewhere most of them may only add cost.
            let mut choices = vec![&rebuilds[..rebuilds.len().min(1)], &rebuilds[..]];
            choices.dedup_by_key(|choice| choice.len());
            let mut next = base;
            for choice in choices {
                if choice.is_empty() || search.work.is_spent() {
                    return;
                }
                let Ok(variant) = self.rebuilt(search, base, choice) else {
                    continue;
                };
                let lowest = self.lowest_level_of(next);
                let position = self.variants.len();
                self.add(variant);
                if self.lowest_level_of(position) < lowest - lowest / LEAST_PROGRESS {
                    next = position;
                }
            }
            if next == base {
                return;
            }
            base = next;
        }
    }

    fn rebuilt(&self, search: &mut Search, base: usize, rebuilds: &[Rebuild]) -> Result<Variant> {
        let base = &self.variants[base];
        let mut graph = base.graph.clone();
        let mut must_be_cut = base.must_be_cut.clone();
        for rebuild in rebuilds {
            must_be_cut.extend(rebuild.apply(&base.survey, &mut graph.edit())?);
        }
        graph.edit().remove_dead_nodes();
        Ok(Variant::new(search, graph, must_be_cut))
    }

    /// Opens the regions that the cheapest and the smallest hope would open.
    fn add_nested(&mut self, search: &mut Search) {
        let Some(given) = self.variants.first_mut() else { return };
        let mut openings = Vec::new();
        for mut cover in given.covers(true).0 {
            cover.means.retain(|action| matches!(action, Action::Open { .. }));
            if !cover.means.is_empty() {
                openings.push(cover.means);
            }
        }
        let mut chosen: Vec<_> = openings.last().into_iter().chain(openings.first()).collect();
        chosen.dedup();
        for actions in chosen {
            if !search.work.is_spent()
                && let Ok(graph) = self.variants[0].apply(actions)
            {
                self.add(Variant::new(search, graph, FxHashSet::default()));
            }
        }
    }

    /// Keeps every plan, from the largest to the smallest. Where a lowering adds much, the estimates cannot rule one out.
    fn sort(&mut self) {
        self.plans
            .sort_by(|a, b| b.level.cmp(&a.level).then(b.extra_cost.total_cmp(&a.extra_cost)));
        self.plans
            .dedup_by(|a, b| (a.variant, &a.actions) == (b.variant, &b.actions));
    }

    /// Keeps the plans that no other beats, and of those that are much alike the smallest.
    fn prune(&mut self) {
        let mut plans = std::mem::take(&mut self.plans);
        plans.sort_by(|a, b| a.level.cmp(&b.level).then(a.extra_cost.total_cmp(&b.extra_cost)));
        for plan in plans {
            let is_worth_keeping = self.plans.last().is_none_or(|smaller| {
                let saving = smaller.extra_cost - plan.extra_cost;
                let slight = (SLIGHT_SHARE_OF_TOTAL * self.given_cost).max(SLIGHT_SHARE_OF_EXTRA * plan.extra_cost);
                let is_far = plan.level - smaller.level > plan.level / WIDEST_GAP;
                saving > slight || (saving > 0.0 && is_far) || !plan.changes_graph()
            });
            if is_worth_keeping {
                self.plans.push(plan);
            }
        }
        self.plans.reverse();
    }
}
