//! The entry point of `pennant-agent`.

fn main() -> std::process::ExitCode {
    pennant_agent::main()
}
