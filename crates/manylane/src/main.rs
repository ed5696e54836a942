fn main() -> std::process::ExitCode {
    manylane::cli::main(std::env::args_os(), None).into()
}
