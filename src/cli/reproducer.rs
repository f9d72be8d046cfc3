//! Saves the smallest graph found on which a pass fails as it just did.

use std::io::Write;
use std::time::{Duration, Instant};

use lowtide_core::check::check_storage;
use lowtide_core::ir::Graph;
use lowtide_core::pass::{Failure, Manager, Pipeline, Registry};
use lowtide_core::{Budget, Error, Result, Settings};
use lowtide_report::counted;

use super::flags::quoted;
use crate::plugin::Plugins;
use crate::reduce::{Answer, reduce};
use crate::{Format, to_text};

/// How long the error may be kept waiting. A pass can take any time to fail, and a reproducer is no result.
const PATIENCE: Duration = Duration::from_secs(10);

/// Saves the graph under a comment with the command that fails again, and gives the error with a note that says where.
pub fn reproduce(failure: &Failure, registry: &Registry, settings: &Settings, plugins: &Plugins) -> Error {
    // The first panic has been shown, and those that repeat it are no news.
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let (graph, pipeline) = reduced(failure, registry, settings);
    std::panic::set_hook(hook);

    let save = || -> Result<String, Box<dyn std::error::Error>> {
        let (mut file, path) = tempfile::Builder::new()
            .prefix("lowtide-reproducer-")
            .suffix(".ron")
            .tempfile()?
            .keep()?;
        let flags = flags(failure, &pipeline, settings, plugins);
        let command = format!("lowtide opt {} {}", quoted(&path.to_string_lossy()), flags.join(" "));
        let header: String = format!("{}\n{command}", failure.error)
            .lines()
            .map(|line| format!("// {line}\n"))
            .collect();
        file.write_all((header + &to_text(&graph, Format::Ron)?).as_bytes())?;
        Ok(format!("a reproducer is in {}; to run it: {command}", path.display()))
    };
    let mut error = failure.error.clone();
    let [whole, left] = [&failure.graph, &graph].map(Graph::node_count);
    if left < whole {
        error = error.with_note(format!("it fails alike on {left} of the {}", counted(whole, "node")));
    }
    error.with_note(save().unwrap_or_else(|error| format!("no reproducer could be saved: {error}")))
}

/// The graph, and the passes to run on it: without the later ones, unless the fault needs them.
fn reduced(failure: &Failure, registry: &Registry, settings: &Settings) -> (Graph, Pipeline) {
    let started = Instant::now();
    let mut settings = settings.clone();
    settings.budget = failure.goal.bytes.map(Budget::Bytes);
    settings.watcher = None;
    let fails_alike = |graph: &Graph, pipeline: &Pipeline| {
        let is_admitted = graph.require_sizes().is_ok() && check_storage(graph, &settings).is_ok();
        let run = || Manager::new(registry, &settings).run(graph, pipeline);
        is_admitted && run().is_err_and(|other| symptoms(&other.error) == symptoms(&failure.error))
    };
    let mut pipeline: Pipeline = failure.pipeline.iter().take(1).cloned().collect();
    if pipeline.len() < failure.pipeline.len() && !fails_alike(&failure.graph, &pipeline) {
        pipeline = failure.pipeline.clone();
    }
    let reduced = reduce(&failure.graph, |graph| {
        if started.elapsed() > PATIENCE {
            return Ok(Answer::Enough);
        }
        Ok((graph.node_count() > 0 && fails_alike(graph, &pipeline)).into())
    });
    (reduced.unwrap_or_else(|_| failure.graph.clone()), pipeline)
}

/// What tells one failure from another: the cause and a program's last words, without the figures that a smaller graph
/// changes.
fn symptoms(error: &Error) -> String {
    let last_words = error.details().last().map_or("", String::as_str);
    let letters = error.message().chars().chain(last_words.chars());
    letters.filter(|letter| letter.is_alphabetic()).collect()
}

fn flags(failure: &Failure, pipeline: &Pipeline, settings: &Settings, plugins: &Plugins) -> Vec<String> {
    let mut flags = vec![format!("-p {}", quoted(&pipeline.to_string()))];
    flags.extend(failure.goal.bytes.map(|bytes| format!("--budget {bytes}")));
    flags.extend(
        settings
            .max_overhead
            .map(|percent| format!("--max-overhead {percent}%")),
    );
    flags.push(format!(
        "--target {} --align {} --effort {}",
        quoted(&settings.target.to_string()),
        settings.alignment,
        settings.effort
    ));
    if settings.keep_inputs {
        flags.push("--keep-inputs".into());
    }
    if settings.exact {
        flags.push("--exact".into());
    }
    flags.extend(plugins.flags());
    flags
}
