// Reading replies makes many small strings, and the system's allocator spends a fifth of a run on those.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    warmcheck::cli_main()
}
