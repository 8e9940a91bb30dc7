//! Puts the library that `HEAPPROF_EMBED` names inside the command.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=HEAPPROF_EMBED");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    let library = env::var_os("HEAPPROF_EMBED").filter(|path| !path.is_empty()).map(fs::read).transpose()?;
    Ok(fs::write(out.join("libheapprof.so"), library.unwrap_or_default())?)
}
