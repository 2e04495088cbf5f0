//! The `backdrive` command.

fn main() -> std::process::ExitCode {
    backdrive::cli::main()
}
