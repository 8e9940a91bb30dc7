//! Puts the library inside the command, because `cargo install` installs nothing but executables.
//!
//! `HEAPPROF_EMBED` names the library to embed, or is empty for none. Without it, a release build compiles the library
//! through a nested cargo call, and a debug build embeds nothing.

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What the library is built from, under the workspace's root, apart from the crates.
const SOURCES: [&str; 5] = ["Cargo.toml", "Cargo.lock", "build.rs", "src", "csrc"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=HEAPPROF_EMBED");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    let library = match env::var_os("HEAPPROF_EMBED") {
        Some(path) if path.is_empty() => Vec::new(),
        Some(path) => {
            println!("cargo::rerun-if-changed={}", path.display());
            fs::read(&path).map_err(|error| format!("HEAPPROF_EMBED: cannot read {}: {error}", path.display()))?
        }
        None if env::var("PROFILE")? == "release" => build_library(&out.join("library"))?,
        None => Vec::new(),
    };
    Ok(fs::write(out.join("libheapprof.so"), library)?)
}

/// Every crate but this one counts as a source, so that a new crate cannot be forgotten.
fn library_sources(root: &Path) -> Result<Vec<PathBuf>, Box<dyn Error>> {
    let mut sources = SOURCES.map(|source| root.join(source)).to_vec();
    for entry in fs::read_dir(root.join("crates"))? {
        let folder = entry?.path();
        if !folder.ends_with("cli") {
            sources.push(folder);
        }
    }
    Ok(sources)
}

/// `target_folder` must not be the outer build's, whose lock the nested call would wait for.
fn build_library(target_folder: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let root = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").ok_or("cargo sets CARGO_MANIFEST_DIR")?).join("../..");
    for source in library_sources(&root)? {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    let target = env::var("TARGET")?;
    let mut cargo = Command::new(env::var_os("CARGO").ok_or("cargo sets CARGO")?);
    cargo.args(["build", "--release", "--locked", "--package", "heapprof", "--target", &target]);
    cargo.arg("--manifest-path").arg(root.join("Cargo.toml")).arg("--target-dir").arg(target_folder);
    cargo.env("CARGO_BUILD_BUILD_DIR", target_folder).env_remove("RUSTC_WORKSPACE_WRAPPER");
    if !cargo.status()?.success() {
        return Err("the library did not build".into());
    }
    Ok(fs::read(target_folder.join(target).join("release/libheapprof.so"))?)
}
