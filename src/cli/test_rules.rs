//! `lowtide test-rules`.

use std::path::PathBuf;

use clap::Args;
use lowtide_core::Result;
use lowtide_passes::{RuleVerdict, Rules};
use lowtide_report::printable;

use super::output::print;
use super::{Answer, Stop, colour};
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
        let rules = self.file.as_deref().map_or_else(Rules::built_in, |path| Ok(RuleFile::read(path)?.rules))?;
        let (mut agree, mut differ, mut untested) = (0, 0, 0);
        for (name, verdict) in rules.test(self.cases as usize, self.seed) {
            let (count, text) = match verdict {
                RuleVerdict::Agrees(cases) => (&mut agree, format!("ok: {name}, in {cases} cases")),
                RuleVerdict::Differs(sides, difference) => {
                    let [old, new] = sides.map(|graph| to_text(&graph, Format::Ron));
                    (&mut differ, format!("WRONG: {name}: {difference}\n// before\n{}// after\n{}", old?, new?))
                }
                RuleVerdict::Untested(reason) => (&mut untested, format!("not tested: {name}: {reason}")),
            };
            *count += 1;
            print(&colour::for_stdout(text.lines().map(|line| printable(line) + "\n").collect()))?;
        }
        print(&format!("Rules: {agree} ok, {differ} wrong, {untested} not tested.\n"))?;
        if agree + differ == 0 {
            print(&colour::for_stdout("failed: no rule was tested\n".into()))?;
        }
        Ok((differ == 0 && agree > 0).into())
    }
}
