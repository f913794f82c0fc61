//! The server runtime by itself, for its image.

fn main() -> std::process::ExitCode {
    fissile_environments::server::run()
}
