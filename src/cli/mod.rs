//! The command line.

mod completions;
mod debug;
mod diff;
mod flags;
mod measure;
mod next_steps;
mod ops;
mod opt;
mod output;
mod passes;
mod place;
mod pool;
mod progress;
mod reduce;
mod report;
mod reproducer;
mod run;
mod snapshot;
mod sweep;
mod test_rules;
mod values;
mod verify;
mod watch;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Mutex;

use clap::{Parser, Subcommand};
use lowtide_core::Error;
use lowtide_cpu::run::CountingAllocator;

/// Makes tensor graphs need less memory, and checks that they still compute the same.
#[derive(Parser)]
#[command(
    name = "lowtide",
    version,
    after_help = "\
Examples:
  lowtide report model.onnx                             # who holds the memory
  lowtide opt model.ron --budget 50% -o small.ron       # make it fit
  lowtide verify model.ron small.ron --numeric          # check it again, by running both

`lowtide COMMAND --help` has more. Colour is for terminals only, and NO_COLOR turns it off.
Exit status: 0 done, 1 a check said no, 2 bad input or usage, 3 a pass failed."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show how much memory a graph needs, who holds it, and what would help
    Report(report::Report),
    /// Run a pipeline, check the result, and show the memory before and after
    Opt(opt::Opt),
    /// Show the curve of memory against cost, from plans for a range of budgets
    Sweep(sweep::Sweep),
    /// Check that a planned graph is sound and computes the same as its original
    Verify(verify::Verify),
    /// Run a graph on the CPU inside its planned arena, and measure its time and memory
    Run(run::Run),
    /// Run ONNX files in your own ONNX Runtime, and show their real memory, time and difference
    Measure(measure::Measure),
    /// Compare caching pools on a graph, beside its arena, and say which to use
    Pool(pool::Pool),
    /// Give offsets to bare buffers, listed in MiniMalloc's CSV format
    Place(place::Place),
    /// Hold graphs to their stored reports, and to what lowtide.ron expects of them
    Snapshot(snapshot::Snapshots),
    /// Show what grew or shrank between two graphs or two JSON reports, and why
    Diff(diff::Diff),
    /// Shrink a graph while a test program still accepts it
    Reduce(reduce::Reduce),
    /// Run both sides of each rewrite rule on random shapes and data, and compare them
    TestRules(test_rules::TestRules),
    /// List the passes with their options, the analyses and the targets
    Passes(passes::Passes),
    /// List the ops, with the element types that each takes at an opset and on a target
    Ops(ops::Ops),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Completions),
}

/// The answer of a command that ran to its end.
enum Answer {
    Yes,
    /// A check said no.
    No,
}

impl From<bool> for Answer {
    fn from(is_yes: bool) -> Self {
        if is_yes { Self::Yes } else { Self::No }
    }
}

/// Why a command could not run to its end.
enum Stop {
    BadInput(Error),
    PassFailed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::BadInput(error)
    }
}

/// Where the last panic was. The pass manager catches panics, but sees only their messages.
static PANIC_PLACE: Mutex<Option<String>> = Mutex::new(None);

fn run_out_of_memory(bytes: usize) -> ! {
    let refusal = format_args!("error: out of memory: the system refused another {bytes} bytes\n");
    std::io::stderr().write_fmt(refusal).ok();
    std::process::exit(2)
}

/// The whole `lowtide` command line, with every pass, analysis, op, target and format that the calling binary links.
pub fn main() -> ExitCode {
    main_with(std::env::args_os())
}

/// Like [`main`], with these arguments in the place of the process's. The first is the name of the program.
pub fn main_with(args: impl IntoIterator<Item = impl Into<std::ffi::OsString> + Clone>) -> ExitCode {
    let cli = Cli::parse_from(args);
    CountingAllocator::on_exhaustion(run_out_of_memory);
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|setting| setting == "0") {
        std::panic::set_hook(Box::new(|panic| {
            if let (Ok(mut place), Some(location)) = (PANIC_PLACE.lock(), panic.location()) {
                *place = Some(format!("the panic was at {location}"));
            }
        }));
    }
    let run = std::panic::AssertUnwindSafe(|| match cli.command {
        Command::Report(command) => command.run(),
        Command::Opt(command) => command.run(),
        Command::Sweep(command) => command.run(),
        Command::Verify(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Measure(command) => command.run(),
        Command::Pool(command) => command.run(),
        Command::Place(command) => command.run(),
        Command::Snapshot(command) => command.run(),
        Command::Diff(command) => command.run(),
        Command::Reduce(command) => command.run(),
        Command::TestRules(command) => command.run(),
        Command::Passes(command) => command.run(),
        Command::Ops(command) => command.run(),
        Command::Completions(command) => command.run(),
    });
    let (status, error) = match std::panic::catch_unwind(run) {
        Ok(Ok(Answer::Yes)) => return ExitCode::SUCCESS,
        Ok(Ok(Answer::No)) => return ExitCode::from(1),
        Ok(Err(Stop::BadInput(error))) => (2, error),
        Ok(Err(Stop::PassFailed(error))) => (3, error),
        Err(panic) => (3, Error::of_panic(&*panic).within("a bug in lowtide or a plugin")),
    };
    let place = PANIC_PLACE.lock().ok().and_then(|mut place| place.take());
    output::complain(&match place {
        Some(place) => error.with_note(place),
        None => error,
    });

    ExitCode::from(status)
}
