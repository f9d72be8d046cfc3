//! What files did in a real runtime.

use lowtide_formats::text::VERSION;
use serde::{Deserialize, Serialize};

/// One file, in a process of its own. Memory is resident set, and is `None` on systems other than Linux.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Measured {
    /// The file, as it was given.
    pub file: String,
    /// The most that a run took above the loaded session and its inputs. Outputs count.
    pub peak_bytes: Option<u64>,
    /// The estimate of that.
    pub predicted_bytes: Option<u64>,
    /// What the loaded session holds.
    pub session_bytes: Option<u64>,
    /// The most that the whole process took.
    pub process_bytes: Option<u64>,
    /// The wall time of the fastest run.
    pub seconds: f64,
    /// The largest difference of an output from the first file's, over its largest magnitude; `None` if that is not finite.
    pub max_rel_diff: Option<f64>,
    /// Whether the outputs are free of NaN and infinity.
    pub finite: bool,
}

/// All that `lowtide measure` says.
#[derive(Serialize)]
pub struct Measurements {
    version: u32,
    pub(crate) measured: Vec<Measured>,
}

impl Measurements {
    /// Those of some files, of which the first is the one to compare with.
    pub fn new(measured: Vec<Measured>) -> Self {
        Self {
            version: VERSION,
            measured,
        }
    }
}
