fn main() -> std::process::ExitCode {
    warmcheck::cli_main()
}
