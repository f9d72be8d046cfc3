//! The `lowtide` command.

fn main() -> std::process::ExitCode {
    lowtide::main()
}
