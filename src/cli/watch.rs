//! Progress on a terminal, and `--time-limit`. This is the only place where a clock can bear on a result.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use clap::Args;
use lowtide_core::{Error, Result, Settings};
use lowtide_report::printable;

use super::progress::Progress;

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
        let watch = Watch {
            limit: self.time_limit,
            state: Arc::default(),
        };
        let started = Instant::now();
        let limit = watch.limit;
        let state = watch.state.clone();
        settings.watcher = Some(Arc::new(move |search, spent| {
            let State { stage, progress, cut } = &mut *lock(&state);
            progress
                .get_or_insert_with(Progress::new)
                .show(&format!("{stage}{}", printable(search)), spent);
            let is_late = limit.is_some_and(|limit| limit <= started.elapsed());
            if is_late {
                cut.insert(search.into());
            }
            !is_late
        }));
        watch
    }
}

/// The searches of one command.
pub struct Watch {
    limit: Option<Duration>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    stage: String,
    progress: Option<Progress>,
    /// The searches that were told to stop.
    cut: BTreeSet<String>,
}

impl Watch {
    /// Sets the words that go before the name of the search.
    pub fn enter(&self, stage: String) {
        lock(&self.state).stage = stage;
    }

    /// Takes the bar away until a search goes on, so that something else can be printed.
    pub fn wipe(&self) {
        lock(&self.state).progress = None;
    }

    /// What the report must say, if the time limit cut a search short since this was last asked.
    pub fn finish(&self) -> Option<String> {
        self.wipe();
        let searches = Vec::from_iter(std::mem::take(&mut lock(&self.state).cut));
        let limit = self.limit.filter(|_| !searches.is_empty())?;
        let searches = searches.join(", ");
        Some(format!(
            "the time limit of {} s cut the search short ({searches}), so this result may not repeat",
            limit.as_secs_f64()
        ))
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
