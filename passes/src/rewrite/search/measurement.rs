//! What a simulation says of a graph, and when one graph counts as better or worse than another.

use std::fmt;

use lowtide_core::units::format_bytes;

/// The share by which sums of costs may differ with the order of their terms.
const ROUNDING: f64 = 1e-12;

#[derive(Clone, Copy)]
pub struct Measurement {
    /// With the sharing that a later pass will add.
    pub peak: u64,
    /// As this pass leaves it.
    pub peak_before_sharing: u64,
    /// The sum of the costs that are known.
    pub cost: f64,
    pub nodes_of_unknown_cost: usize,
    /// Constants do not count.
    pub nodes: usize,
}

/// What counts as a gain. Any one of the three will do.
#[derive(Clone, Copy)]
pub struct MinGain {
    /// The share by which the peak must fall.
    pub peak: f64,
    /// The share by which the cost must fall.
    pub cost: f64,
    /// Whether fewer nodes will do, as they do anyway where costs do not compare.
    pub accepts_fewer_nodes: bool,
}

/// Why a patch is refused.
#[derive(Clone, Copy)]
pub enum Objection {
    /// The peak would rise by this many bytes.
    HigherPeak(u64),
    HigherCost,
    /// It pays on its excerpt, but not with the others on the whole graph, or no work was left to find out.
    WholeGraphWorse,
    /// All patches together fall short of the [`MinGain`].
    TooLittleGain,
}

impl Measurement {
    /// How it is worse than `old`, if it is.
    pub fn objection_against(&self, old: &Self) -> Option<Objection> {
        if self.peak > old.peak {
            Some(Objection::HigherPeak(self.peak - old.peak))
        } else if self.cost_compares_with(old) && self.cost > old.cost * (1.0 + ROUNDING) {
            Some(Objection::HigherCost)
        } else {
            None
        }
    }

    pub fn gains_over(&self, old: &Self, min_gain: MinGain) -> bool {
        let falls = |new: f64, old: f64, share: f64| new < old * (1.0 - share.max(ROUNDING));
        let costs_compare = self.cost_compares_with(old);
        let peak_falls = falls(self.peak as f64, old.peak as f64, min_gain.peak);
        let cost_falls = costs_compare && falls(self.cost, old.cost, min_gain.cost);
        let fewer_nodes_will_do = min_gain.accepts_fewer_nodes || !costs_compare;
        peak_falls || cost_falls || (fewer_nodes_will_do && self.nodes < old.nodes)
    }

    /// Otherwise an op of unknown cost has come or gone, and the sums say nothing.
    fn cost_compares_with(&self, other: &Self) -> bool {
        self.nodes_of_unknown_cost == other.nodes_of_unknown_cost
    }
}

impl MinGain {
    pub const ANY: Self = Self {
        peak: 0.0,
        cost: 0.0,
        accepts_fewer_nodes: true,
    };

    /// The same kinds of gain, however small.
    pub fn however_small(self) -> Self {
        Self {
            peak: 0.0,
            cost: 0.0,
            ..self
        }
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::HigherPeak(bytes) => write!(f, "it would need {} more", format_bytes(*bytes)),
            Self::HigherCost => f.write_str("the cost would rise"),
            Self::WholeGraphWorse => f.write_str("the whole graph might come out worse"),
            Self::TooLittleGain => f.write_str("the whole graph would gain too little"),
        }
    }
}
