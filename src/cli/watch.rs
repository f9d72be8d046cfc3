//! Progress on a terminal, and `--time-limit`. This is the only place where a clock can bear on a result.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use clap::Args;
use lowtide_core::{Error, Result, Settings};

use crate::report::printable;

/// A command that ends sooner than this shows no progress.
const QUIET: Duration = Duration::from_secs(1);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const BAR_WIDTH: usize = 20;

/// How long the user will wait.
#[derive(Args)]
pub struct Patience {
    /// Cut searches short after this long, such as 500ms, 10s or 2m. The result may then not repeat
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    time_limit: Option<Duration>,
}

fn parse_duration(text: &str) -> Result<Duration> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let seconds = match &text.trim()[number.len()..] {
        "ms" => Some(1e-3),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let amount = number.trim().parse::<f64>().ok().zip(seconds);
    amount
        .and_then(|(count, seconds)| Duration::try_from_secs_f64(count * seconds).ok())
        .ok_or_else(|| Error::new(format!("`{text}` is not a length of time")).with_help("write 500ms, 10s or 2m"))
}

impl Patience {
    /// Starts the clock, and follows every search that runs under `settings`.
    pub fn watch(&self, settings: &mut Settings) -> Watch {
        let has_terminal =
            std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let watch = Watch(Arc::new(Mutex::new(State {
            started: Instant::now(),
            limit: self.time_limit,
            cut: BTreeSet::new(),
            next_draw: has_terminal.then_some(QUIET),
            stage: String::new(),
            is_drawn: false,
        })));
        let state = watch.0.clone();
        settings.watcher = Some(Arc::new(move |search, spent| lock(&state).hear(search, spent)));
        watch
    }
}

/// The searches of one command. Dropping it wipes the progress line.
pub struct Watch(Arc<Mutex<State>>);

impl Watch {
    /// Sets the words that the progress line starts with.
    pub fn enter(&self, stage: String) {
        lock(&self.0).stage = stage;
    }

    /// Wipes the progress line, so that something else can be printed.
    pub fn wipe(&self) {
        if std::mem::take(&mut lock(&self.0).is_drawn) {
            draw("");
        }
    }

    /// What the report must say, if the time limit cut a search short.
    pub fn finish(self) -> Option<String> {
        let state = lock(&self.0);
        let limit = state.limit.filter(|_| !state.cut.is_empty())?;
        let searches = state.cut.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        Some(format!("the time limit of {limit:?} cut the search short ({searches}), so this result may not repeat"))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.wipe();
    }
}

struct State {
    started: Instant,
    limit: Option<Duration>,
    /// The searches that were told to stop.
    cut: BTreeSet<String>,
    /// Since the start. `None` without a terminal.
    next_draw: Option<Duration>,
    stage: String,
    is_drawn: bool,
}

impl State {
    /// Says whether the search may go on.
    fn hear(&mut self, search: &str, spent: f64) -> bool {
        let elapsed = self.started.elapsed();
        if self.next_draw.is_some_and(|due| due <= elapsed) {
            let done = ((spent * BAR_WIDTH as f64) as usize).min(BAR_WIDTH);
            let bar = "█".repeat(done) + &"░".repeat(BAR_WIDTH - done);
            draw(&format!("{bar} {:>3} s  {}{}", elapsed.as_secs(), self.stage, printable(search)));
            (self.next_draw, self.is_drawn) = (Some(elapsed + REDRAW_INTERVAL), true);
        }
        let is_late = self.limit.is_some_and(|limit| limit <= elapsed);
        self.cut.extend(is_late.then(|| search.into()));
        !is_late
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Replaces the terminal's current line.
fn draw(line: &str) {
    _ = write!(std::io::stderr(), "\r{line}\x1b[K");
}
