//! A bar on standard error, for work that turns out to be long. Only a terminal gets it.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Work that ends sooner than this shows no bar.
const PATIENCE: Duration = Duration::from_millis(500);
const TICKS: u64 = 10_000;

/// The bar goes away when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg} [{bar:40}] {percent}%  {elapsed}");
        let style = style
            .unwrap_or_else(|_| ProgressStyle::default_bar())
            .progress_chars("=> ");
        Self(
            ProgressBar::new(TICKS)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear),
        )
    }

    /// Says that this share of the named work is done.
    pub fn show(&self, name: &str, share: f64) {
        if !self.0.is_hidden() && self.0.elapsed() > PATIENCE {
            self.0.set_message(name.to_owned());
            self.0.set_position((share * TICKS as f64) as u64);
        }
    }
}
