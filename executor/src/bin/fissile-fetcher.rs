//! Runs beside the runtime in a function's pod, and loads what the control daemon sends.

fn main() -> std::process::ExitCode {
    fissile_executor::fetcher::run()
}
