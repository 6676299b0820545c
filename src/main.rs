/// A pass makes and drops thousands of small values.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Otherwise a page that a burst has filled is reused for a few values, and stays resident as a whole.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    krule::main()
}
