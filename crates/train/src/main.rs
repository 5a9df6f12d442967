//! The `lowburn` command.

#[global_allocator]
static ALLOCATOR: lowburn_train::Allocator = lowburn_train::Allocator;

fn main() -> std::process::ExitCode {
    // Older drivers would load all of cuBLAS onto the card, and it could not be used inside a budget.
    if std::env::var_os("CUDA_MODULE_LOADING").is_none() {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var("CUDA_MODULE_LOADING", "LAZY") };
    }
    lowburn_train::cli::main()
}
