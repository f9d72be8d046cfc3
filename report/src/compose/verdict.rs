//! The sentences that a report opens with: whether the graph fits, what was saved, at what price, and what to try next.

use lowtide_core::units::format_bytes;

use crate::document::{Line, Tone};
use crate::figures::report::ProcessVerdict;
use crate::words::exact_bytes;
use crate::{NextStep, Report};

impl Report {
    pub(super) fn verdict(&self) -> Line {
        let bytes = self.last().bytes();
        let mut needed = format_bytes(bytes);
        let subject = Line::default().name(self.title());
        if let Some(budget) = &self.process_budget {
            return self.process_verdict(subject, budget);
        }
        if self.misfit.is_some() && self.budget.as_ref().is_none_or(|budget| budget.met) {
            return subject
                .toned(Tone::Bad, " cannot run")
                .words(" in its memories as it is planned.");
        }
        let opening = match &self.budget {
            None => {
                needed = self.amount(bytes, self.last().resident_bytes);
                subject.words(" needs ")
            }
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
        let real = match (&self.budget, self.last().resident_bytes) {
            (Some(_), Some(resident)) if resident != bytes => format!(
                " Those are live bytes: the runtime takes about {} for them, which `--process-budget` limits.",
                format_bytes(resident)
            ),
            _ => String::new(),
        };
        opening.words(format!("{needed} while it runs{}.{real}", self.outcome_words()))
    }

    fn process_verdict(&self, subject: Line, budget: &ProcessVerdict) -> Line {
        let subject = if budget.met {
            subject.toned(Tone::Good, " fits")
        } else {
            subject.toned(Tone::Bad, " does not fit")
        };
        let amount = match (
            self.measured.last().and_then(|plan| plan.process_bytes),
            self.last().process_bytes,
        ) {
            (Some(bytes), _) => format!("was measured at {}", format_bytes(bytes)),
            (_, Some(bytes)) => format!("takes up to an estimated {}", format_bytes(bytes)),
            _ => "has no estimate".into(),
        };
        let limit = format_bytes(budget.bytes);
        let weights = format_bytes(self.last().weight_bytes);
        let price = self.price(self.last().cost);
        subject.words(format!(
            " in {limit}: its whole process {amount}, with {weights} of weights{price}."
        ))
    }

    /// The figure that counts: what the runtime is predicted to take, unless a budget is on the plan's own bytes.
    fn leading(&self, bytes: u64, resident: Option<u64>) -> u64 {
        resident.filter(|_| self.budget.is_none()).unwrap_or(bytes)
    }

    fn amount(&self, bytes: u64, resident: Option<u64>) -> String {
        let about = if self.budget.is_none() && resident.is_some() {
            "about "
        } else {
            ""
        };
        format!("{about}{}", format_bytes(self.leading(bytes, resident)))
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
        let [old, new] = [before, after].map(|side| self.leading(side.bytes(), side.resident_bytes));
        let was = format_bytes(old);
        if new < old {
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
        // A count of products says little of the time that copies take.
        let unit = self.graphs.as_ref().map(|graphs| graphs.settings.target.prices().unit);
        let measure = unit.filter(|&unit| unit == "MACs").unwrap_or("time");
        if after <= before || percent < 0.05 {
            let amount = if is_estimated {
                format!("estimated extra {measure}")
            } else {
                "extra cost".into()
            };
            return format!(", for no {amount}");
        }
        match (before > 0.0, is_estimated) {
            (false, _) => ", for some extra cost".into(),
            (true, true) => format!(", for an estimated {percent:.1}% more {measure}"),
            (true, false) => format!(", for {percent:.1}% more cost"),
        }
    }

    pub(super) fn next_step_words(&self, step: &NextStep) -> String {
        let resident = step.resident_bytes.filter(|_| self.before.resident_is_budgeted);
        let bytes = resident.or(step.arena_bytes).unwrap_or(step.peak_memory_usage);
        let fit = match &self.budget {
            Some(budget) if bytes <= budget.bytes => ", which fits",
            Some(_) => ", which is still too much",
            None => "",
        };
        format!(
            "{} would give {}{fit}{}.",
            step.change,
            self.amount(bytes, step.resident_bytes),
            self.price(step.cost)
        )
    }
}
