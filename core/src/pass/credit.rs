//! Credits each pass with what it saves once the later passes have run.
//!
//! The peak just after a pass misleads. An edit drops the sharing, so the peak rises until a later pass brings that
//! back; fusing saves nothing until its node runs in place; and a chunked region costs more once it is lowered. So each
//! graph is measured with the sharing that is to come, and a lowering is charged to the pass whose work it spells out.

use super::{Change, Decision, PassDef, Record, Registry, SharingToCome};
use crate::Settings;
use crate::analysis::{Analyses, Timeline};
use crate::ir::{Graph, Layer};

/// On a larger graph the sharing takes too long to foresee after every pass.
const MAX_NODES: usize = 50_000;

/// What is kept from pass to pass, so that the credits add up to the whole saving.
#[derive(Clone, Default)]
pub(super) struct Ledger {
    /// The peak of the graph as it stands, with the sharing that is to come.
    shared_peak: Option<u64>,
    /// What the peak has fallen by, beyond the credits so far. It goes to the pass that decides the sharing.
    unclaimed: i64,
}

impl Ledger {
    /// The bytes to credit a run with, which made `after` of `before`.
    pub fn credit(
        &mut self,
        def: &PassDef,
        record: &Record,
        [before, after]: [&Graph; 2],
        sharing: Option<SharingToCome>,
        settings: &Settings,
    ) -> i64 {
        let at_once = fall(record.before.peak, record.after.peak);
        if def.decision == Some(Decision::Sharing) {
            return at_once + std::mem::take(self).unclaimed;
        }
        if record.changed.is_none_or(|layer| layer == Layer::Offsets) {
            return at_once;
        }
        let known = self.shared_peak.take();
        let Some(sharing) = sharing.filter(|_| before.node_count().max(after.node_count()) <= MAX_NODES) else {
            return at_once;
        };
        let shared_peak = |graph| {
            let mut shared = sharing.applied_to(graph, settings, Change::Nothing);
            settings.target.settle(&mut shared);
            Analyses::new(&shared, settings).get::<Timeline>().peak()
        };
        let old = known.unwrap_or_else(|| shared_peak(before));
        let new = shared_peak(after);
        self.shared_peak = Some(new);
        self.unclaimed += at_once - fall(old, new);
        fall(old, new)
    }
}

/// Moves the credit of a lowering to the last pass that made nodes of the kind that lowerings take apart.
pub(super) fn charge_lowering(planning: &mut [Record], lowering: &mut [Record], registry: &Registry) {
    let makes_groups = |record: &&mut Record| {
        let decision = registry.get(&record.name).ok().and_then(|def| def.decision);
        record.changed.is_some() && matches!(decision, Some(Decision::Tiling | Decision::Fusion))
    };
    if let Some(maker) = planning.iter_mut().rfind(makes_groups) {
        for record in lowering {
            maker.saved_bytes += std::mem::take(&mut record.saved_bytes);
        }
    }
}

/// [`Graph::require_sizes`] leaves room for this in an `i64`.
fn fall(old: u64, new: u64) -> i64 {
    old.wrapping_sub(new) as i64
}
