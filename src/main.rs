//! The `fumehood` command.

fn main() -> std::process::ExitCode {
    fumehood::cli::main()
}
