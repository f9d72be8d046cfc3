//! The memory stage of a compiler for Wren, an imaginary accelerator.

mod header;
mod listing;
mod ops;
mod preempt;
mod target;

fn main() -> std::process::ExitCode {
    lowtide::main()
}
