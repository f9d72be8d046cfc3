//! The memory that this machine has left, which bounds what may be read or run.

use lowtide_core::units::format_bytes;
use lowtide_core::{Error, Result};

/// Refuses what the machine does not have. The system would often grant it, and kill the process that touches it.
pub fn require_available(bytes: u64, what: &str) -> Result<()> {
    let Some(available) = available().filter(|&available| available < bytes) else {
        return Ok(());
    };
    let message = format!(
        "{what} would take {}, but this machine has {}",
        format_bytes(bytes),
        format_bytes(available)
    );
    Err(Error::new(message).with_help("plan for less with `lowtide opt --budget`, or run at smaller sizes"))
}

/// The memory that can still be had, where Linux says.
pub(crate) fn available() -> Option<u64> {
    let number = |file: &str, key: &str| {
        let text = std::fs::read_to_string(file).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    let free = (number("/proc/meminfo", "MemAvailable:")? + number("/proc/meminfo", "SwapFree:")?) * 1024;
    let containers = [
        "/sys/fs/cgroup/memory.max",
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
    ]
    .map(|file| number(file, ""));
    let ulimits = [("Max address space", "VmSize:"), ("Max data size", "VmData:")].map(|(limit, used)| {
        Some(number("/proc/self/limits", limit)?.saturating_sub(number("/proc/self/status", used)? * 1024))
    });
    containers.into_iter().chain(ulimits).flatten().chain([free]).min()
}
