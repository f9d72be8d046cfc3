//! The flags that several commands share: how they are parsed, and how they are spelled again for a shell.

use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use lowtide_core::ir::Space;
use lowtide_core::pass::Pipeline;
use lowtide_core::units::{parse_bytes, parse_percent};
use lowtide_core::{Budget, Effort, Error, Result, Target};

use crate::job::{Aims, Assumptions, parse_alignment};
use crate::plugin::Plugins;

/// What memory is counted under.
#[derive(Args)]
#[command(next_help_heading = "Assumptions")]
struct AssumptionFlags {
    /// The size to plan for, for a named dimension; repeat it for others
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, u64)>,
    /// Pin the inputs to those sizes, so that the graph is no longer dynamic and more of it folds
    #[arg(long)]
    freeze: bool,
    /// The runtime whose rules apply, as NAME or "NAME{key=value}"; `lowtide passes` lists them [default: arena, or that of -o's format, such as onnxruntime]
    #[arg(long, value_name = "NAME", value_parser = Target::named)]
    target: Option<&'static Target>,
    /// Keep the inputs intact, rather than reuse their bytes after their last reader
    #[arg(long)]
    keep_inputs: bool,
    /// What offsets are multiples of [default: 64, or the target's]
    #[arg(long, value_name = "N", value_parser = parse_alignment)]
    align: Option<u64>,
    /// A further, slower memory, which `spill` may use; repeat it for others. Properties may follow, as in dram=64MiB,cost=40,latency=500,align=128,inputs,outputs,direct. `--space weights` has the weights staged
    #[arg(long = "space", value_name = "NAME[=SIZE]")]
    spaces: Vec<Space>,
}

/// What to run, and to what end.
#[derive(Args)]
#[command(next_help_heading = "Planning")]
struct AimFlags {
    /// The pipeline, such as "a,b{key=value},fixpoint(c,d)"; "" only converts
    #[arg(short, long, value_name = "PIPELINE")]
    passes: Option<Pipeline>,
    /// Leave a pass out of the pipeline
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    skip: Vec<String>,
    /// Find the cheapest plan that fits: 512MiB, 1048576, or 60% of the peak before
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    budget: Option<Budget>,
    /// Find the cheapest plan with which a whole process in the target's runtime fits, weights and loading included
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    process_budget: Option<u64>,
    /// Find the smallest plan within this much extra cost [default without a budget: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, allow_hyphen_values = true)]
    max_overhead: Option<f64>,
    /// Make no change that reorders floating-point arithmetic
    #[arg(long)]
    exact: bool,
    /// How long to search, counted in work so that results repeat: low, default or high
    #[arg(long)]
    effort: Option<Effort>,
}

#[derive(Args)]
#[command(next_help_heading = "Plugins")]
struct PluginFlags {
    /// Register a rule file (.ron) or an executable as a pass, named by its file stem
    #[arg(long = "plugin", value_name = "PATH")]
    paths: Vec<PathBuf>,
}

/// Lets commands flatten a struct of the library, which knows nothing of clap, by way of flags with the same fields.
macro_rules! parsed_from {
    ($flags:ident => $plain:ident { $($field:ident),+ }) => {
        impl Args for $plain {
            fn augment_args(command: Command) -> Command {
                $flags::augment_args(command)
            }

            fn augment_args_for_update(command: Command) -> Command {
                $flags::augment_args_for_update(command)
            }
        }

        impl FromArgMatches for $plain {
            fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
                let $flags { $($field),+ } = $flags::from_arg_matches(matches)?;
                Ok(Self { $($field),+ })
            }

            fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
                *self = Self::from_arg_matches(matches)?;
                Ok(())
            }
        }
    };
}

parsed_from!(AssumptionFlags => Assumptions { dims, freeze, target, keep_inputs, align, spaces });
parsed_from!(AimFlags => Aims { passes, skip, budget, process_budget, max_overhead, exact, effort });
parsed_from!(PluginFlags => Plugins { paths });

impl Assumptions {
    /// The flags that say all this.
    pub fn flags(&self) -> Vec<String> {
        let mut flags: Vec<_> = self
            .dims
            .iter()
            .map(|(name, size)| flag("--dim", format!("{name}={size}")))
            .collect();
        if self.freeze {
            flags.push("--freeze".into());
        }
        flags.extend(self.target.map(|target| flag("--target", target)));
        if self.keep_inputs {
            flags.push("--keep-inputs".into());
        }
        flags.extend(self.align.map(|alignment| flag("--align", alignment)));
        flags.extend(self.spaces.iter().map(|space| flag("--space", space)));
        flags
    }
}

impl Aims {
    /// The flags that say all this.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        flags.extend(
            self.passes
                .as_ref()
                .map(|pipeline| format!("--passes={}", quoted(&pipeline.to_string()))),
        );
        flags.extend(self.skip.iter().map(|name| flag("--skip", name)));
        flags.extend(self.budget.map(|budget| flag("--budget", budget)));
        flags.extend(self.process_budget.map(|bytes| flag("--process-budget", bytes)));
        flags.extend(self.max_overhead.map(|percent| format!("--max-overhead {percent}%")));
        if self.exact {
            flags.push("--exact".into());
        }
        flags.extend(self.effort.map(|effort| flag("--effort", effort)));
        flags
    }
}

impl Plugins {
    /// The flags that load them.
    pub fn flags(&self) -> Vec<String> {
        self.paths.iter().map(|path| flag("--plugin", path.display())).collect()
    }
}

/// A flag with its value, as a shell takes it.
fn flag(name: &str, value: impl ToString) -> String {
    format!("{name} {}", quoted(&value.to_string()))
}

/// One word for a shell.
pub fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./,=%".contains(c));
    if is_plain {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

pub fn parse_dim(text: &str) -> Result<(String, u64)> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(name, size)| Some((name.trim().into(), size.trim().parse().ok()?)));
    parsed.ok_or_else(|| Error::new("expected a name and a whole number, as in batch=8"))
}
