fn main() -> std::process::ExitCode {
    krule::main()
}
