//! The `lowtide` command.

#[global_allocator]
static ALLOCATOR: lowtide::run::CountingAllocator = lowtide::run::CountingAllocator;

fn main() -> std::process::ExitCode {
    lowtide::main()
}
