//! The document of `pool`.

use lowtide_core::Target;
use lowtide_core::units::format_bytes;
use lowtide_cpu::pool::{AdaptiveStrategy, MemoryEvictionPolicy, MemoryPoolStats};

use crate::Comparison;
use crate::document::{Cell, Column, Document, Section, Table};
use crate::figures::pool::ENOUGH_REUSE;
use crate::words::title_of;

impl Comparison {
    /// The document, for the graph of this name.
    pub fn to_document(&self, name: &str, target: &Target) -> Document {
        let tags = vec![
            format!("target {}", target.name()),
            format!("{} runs", self.runs),
            "with each pool at its best cap".into(),
        ];
        let mut document = Document::about(title_of(name), "pools compared", tags);
        document.add(Section::table("", self.table()));
        document.add(Section::list(
            format!("{} Use:", self.recommendation()),
            [flags(&self.recommended)],
        ));
        document
    }

    fn table(&self) -> Table {
        let names = ["policy", "strategy"].map(Column::text);
        let figures = ["cap", "footprint", "hits", "bytes reused", "evictions"].map(Column::figures);
        let mut table = Table::new(names.into_iter().chain(figures));
        if let Some(bytes) = self.arena_bytes {
            table.row(["(arena)", "", "", &format_bytes(bytes)]);
        }
        table.row(row("(no cap)", "", "".into(), &self.uncapped));
        for &(policy, policy_name) in MemoryEvictionPolicy::NAMED {
            for &(strategy, strategy_name) in AdaptiveStrategy::NAMED {
                if let Some(pool) =
                    self.best(|pool| pool.eviction_policy == policy && pool.adaptive_strategy == strategy)
                {
                    table.row(row(
                        policy_name,
                        strategy_name,
                        Cell::Bytes(pool.max_size_bytes as u64),
                        pool,
                    ));
                }
            }
        }
        table
    }

    fn recommendation(&self) -> String {
        let pool = &self.recommended;
        let mut text = match self.budget_bytes.map(format_bytes) {
            Some(budget) if self.fits => format!("The pool that reuses most within {budget}"),
            Some(budget) => format!("No pool fits in {budget}. The smallest"),
            None if pool.reused_bytes < self.enough_reuse() => "The pool that reuses most".into(),
            None => format!(
                "The smallest pool with {}% of the reuse that is possible",
                ENOUGH_REUSE * 100.0
            ),
        };
        text += &format!(" holds {}", format_bytes(pool.peak_footprint_bytes as u64));
        if let Some(arena) = self.arena_bytes.filter(|&arena| arena > 0) {
            text += &format!(
                ", {:.2} times the arena",
                pool.peak_footprint_bytes as f64 / arena as f64
            );
        }
        text + "."
    }
}

fn row(policy: &str, strategy: &str, cap: Cell, pool: &MemoryPoolStats) -> [Cell; 7] {
    let reused = pool.reused_bytes as f64 / (pool.reused_bytes as f64 + pool.allocated_bytes as f64).max(1.0);
    [
        policy.into(),
        strategy.into(),
        cap,
        Cell::Bytes(pool.peak_footprint_bytes as u64),
        Cell::Percent(Some(100.0 * pool.hit_rate), 1),
        Cell::Percent(Some(100.0 * reused), 1),
        Cell::Count(pool.total_evictions as u64),
    ]
}

/// Those with which `run` uses this pool.
fn flags(pool: &MemoryPoolStats) -> String {
    let policy = name_of(pool.eviction_policy, MemoryEvictionPolicy::NAMED);
    let strategy = name_of(pool.adaptive_strategy, AdaptiveStrategy::NAMED);
    format!(
        "--allocator pool --cap {} --policy {policy} --strategy {strategy}",
        pool.max_size_bytes
    )
}

fn name_of<T: PartialEq>(choice: T, named: &[(T, &'static str)]) -> &'static str {
    named
        .iter()
        .find(|(other, _)| *other == choice)
        .map_or("", |(_, name)| name)
}
