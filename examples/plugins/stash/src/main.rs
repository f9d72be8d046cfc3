// A crate that is only listed in Cargo.toml is not linked, and its passes are silently missing.
use stash as _;

fn main() -> std::process::ExitCode {
    lowtide::main()
}
