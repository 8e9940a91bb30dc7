//! The `heapprof` command.

use clap::Parser;

/// Profiles the heap and CPU use of unmodified Linux programs, and reads the profiles.
#[derive(Parser)]
#[command(name = "heapprof", version, arg_required_else_help = true)]
struct Arguments {}

fn main() {
    Arguments::parse();
}
