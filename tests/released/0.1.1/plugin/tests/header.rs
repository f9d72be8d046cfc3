use std::process::ExitCode;

use plugin_of_0_1_1 as _;

#[test]
fn a_model_is_planned_for_the_target_and_written_as_a_header() {
    let header = concat!(env!("CARGO_TARGET_TMPDIR"), "/plugin-of-0-1-1.h");
    let status = lowtide::main_with(["wren", "opt", "model.wren", "-o", header]);
    assert_eq!(status, ExitCode::SUCCESS);
    assert!(std::fs::read_to_string(header).unwrap().contains("#define WREN_DRAM_BYTES"));
}
