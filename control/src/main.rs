//! The control daemon as a program of its own.

fn main() -> std::process::ExitCode {
    fissile_control::main()
}
