//! The sentences that a report opens with: whether the graph fits, what was saved, at what price, and what to try next.

use lowtide_core::units::format_bytes;

use crate::document::{Line, Tone};
use crate::words::exact_bytes;
use crate::{NextStep, Report};

impl Report {
    pub(super) fn verdict(&self) -> Line {
        let bytes = self.last().bytes();
        let mut needed = format_bytes(bytes);
        let subject = Line::default().name(self.title());
        let opening = match &self.budget {
            None => subject.words(" needs "),
            Some(budget) if budget.met => subject
                .toned(Tone::Good, " fits")
                .words(format!(" in {}: it needs ", format_bytes(budget.bytes))),
            Some(budget) => {
                let mut limit = format_bytes(budget.bytes);
                if limit == needed {
                    limit = exact_bytes(budget.bytes);
                    needed = exact_bytes(bytes);
                }
                subject
                    .toned(Tone::Bad, " does not fit")
                    .words(format!(" in {limit}: the best plan found needs "))
            }
        };
        opening.words(format!("{needed} while it runs{}.", self.outcome_words()))
    }

    /// What was saved and at what price; or of a graph alone, its weights.
    fn outcome_words(&self) -> String {
        let before = &self.before;
        let Some(after) = &self.after else {
            return match before.weight_bytes {
                0 => String::new(),
                bytes => format!(", besides {} of weights", format_bytes(bytes)),
            };
        };
        let was = format_bytes(before.bytes());
        if after.bytes() < before.bytes() {
            format!(", down from {was}{}", self.price(after.cost))
        } else if after.peak_memory_usage > before.peak_memory_usage {
            format!(", up from {was}")
        } else {
            ". No memory was saved".into()
        }
    }

    /// A plan's cost beside that of the graph as it was given.
    fn price(&self, cost: Option<f64>) -> String {
        let Some((before, after)) = self.before.cost.zip(cost) else {
            return ", at a cost that is not known".into();
        };
        let percent = 100.0 * (after / before - 1.0);
        let is_estimated = self.before.cost_is_estimated;
        if after <= before || percent < 0.05 {
            let amount = if is_estimated {
                "estimated extra time"
            } else {
                "extra cost"
            };
            return format!(", for no {amount}");
        }
        match (before > 0.0, is_estimated) {
            (false, _) => ", for some extra cost".into(),
            (true, true) => format!(", for an estimated {percent:.1}% more time"),
            (true, false) => format!(", for {percent:.1}% more cost"),
        }
    }

    pub(super) fn next_step_words(&self, step: &NextStep) -> String {
        let bytes = step.arena_bytes.unwrap_or(step.peak_memory_usage);
        let fit = match &self.budget {
            Some(budget) if bytes <= budget.bytes => ", which fits",
            Some(_) => ", which is still too much",
            None => "",
        };
        format!(
            "{} would give {}{fit}{}.",
            step.change,
            format_bytes(bytes),
            self.price(step.cost)
        )
    }
}
