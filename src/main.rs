//! The `ovn-reconciler` program.

fn main() -> std::process::ExitCode {
    ovn_reconciler::cli::main(std::env::args_os().collect())
}
