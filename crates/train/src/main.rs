//! The `lowburn` command.

#[global_allocator]
static ALLOCATOR: lowburn_train::Allocator = lowburn_train::Allocator;

fn main() -> std::process::ExitCode {
    lowburn_train::cli::main()
}
