//! Fuzzes the check that `LOWTIDE_CHECK` names. `CONTRIBUTING.md` has the commands.

#![no_main]

#[path = "../tests/it/mutation.rs"]
mod mutation;

use std::sync::LazyLock;

use lowtide::fuzzing::{CHECKS, Check};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let wanted = std::env::var("LOWTIDE_CHECK").unwrap_or_default();
    let found = CHECKS.into_iter().find(|(name, _)| *name == wanted);
    found.unwrap_or_else(|| panic!("set LOWTIDE_CHECK to one of {:?}", CHECKS.map(|(name, _)| name))).1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(CHECK(bytes)));

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], length: usize, most: usize, seed: u32| {
    if seed.is_multiple_of(2) {
        return libfuzzer_sys::fuzzer_mutate(bytes, length, most);
    }
    let mutant = mutation::mutate(&bytes[..length], seed.into());
    let length = mutant.len().min(most);
    bytes[..length].copy_from_slice(&mutant[..length]);
    length
});
