//! `lowtide test-rules`.

use std::path::PathBuf;

use clap::Args;
use lowtide_core::Result;
use lowtide_passes::{RuleVerdict, Rules};
use lowtide_report::document::{Line, Tone};

use super::output::{print, print_lines};
use super::{Answer, Stop};
use crate::plugin::RuleFile;
use crate::{Format, to_text};

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide test-rules rules.ron --cases 20")]
pub struct TestRules {
    /// The rule file [default: the built-in rules]
    file: Option<PathBuf>,
    /// The random graphs to run each rule on, in each of its directions
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    cases: u32,
    /// Selects other random graphs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl TestRules {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        let rules = self
            .file
            .as_deref()
            .map_or_else(Rules::built_in, |path| Ok(RuleFile::read(path)?.rules))?;
        let mut agree = 0;
        let mut differ = 0;
        let mut untested = 0;
        for (name, verdict) in rules.test(self.cases as usize, self.seed) {
            match verdict {
                RuleVerdict::Agrees(cases) => {
                    agree += 1;
                    print_verdict(Tone::Good, "ok", &format!("{name}, in {cases} cases"))?;
                }
                RuleVerdict::Differs(sides, difference) => {
                    differ += 1;
                    let [old, new] = sides.map(|graph| to_text(&graph, Format::Ron));
                    let text = format!("{name}: {difference}\n// before\n{}// after\n{}", old?, new?);
                    print_verdict(Tone::Bad, "WRONG", &text)?;
                }
                RuleVerdict::Untested(reason) => {
                    untested += 1;
                    print_verdict(Tone::Plain, "not tested", &format!("{name}: {reason}"))?;
                }
            }
        }
        print(&format!("Rules: {agree} ok, {differ} wrong, {untested} not tested.\n"))?;
        if agree + differ == 0 {
            print_verdict(Tone::Bad, "failed", "no rule was tested")?;
        }
        Ok((differ == 0 && agree > 0).into())
    }
}

/// Prints lines of text, with a label before the first.
fn print_verdict(tone: Tone, label: &str, text: &str) -> Result<()> {
    let mut rest = text.lines();
    let mut lines = vec![Line::labelled(tone, label, rest.next().unwrap_or_default())];
    lines.extend(rest.map(Line::from));
    print_lines(&lines)
}
