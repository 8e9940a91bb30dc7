//! What the end-to-end tests share: the built products, scratch folders, compilers and time limits.

pub mod hazards;
mod outside;
mod process;
mod profiles;
mod scratch;

use std::path::{Path, PathBuf};

pub use outside::has_program;
pub use process::{Outcome, Run, Running, wait_until};
pub use profiles::{function_names, held_under, read_profile, total_under};
pub use scratch::Scratch;

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the workspace root").join(path)
}

/// `libheapprof.so` as `make` built it. `cargo test` builds no shared library.
pub fn library() -> PathBuf {
    product("libheapprof.so")
}

/// The `heapprof` command as `make` built it.
pub fn command() -> PathBuf {
    product("heapprof")
}

fn product(name: &str) -> PathBuf {
    let path = repository("target/release").join(name);
    assert!(path.exists(), "{} is missing: run `make`, or `make test`", path.display());
    path
}

/// Settings for a property test that tries the same `cases` on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1056), failure_persistence: None, ..Config::default() }
}
