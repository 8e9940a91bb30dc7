//! Fetches files by build id from the servers in DEBUGINFOD_URLS, into the cache that gdb and perf use too.
//!
//! `curl` does the transfer: it follows the machine's proxy and certificate settings, and spares us a TLS stack.

use std::env;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::elf_file::ElfFile;
use crate::util::output::warn;

/// curl's exit statuses for a file that an HTTP server, or a `file:` folder, does not have.
const NOT_THERE: [i32; 2] = [22, 37];

/// The kinds of file that a server offers for a build id.
#[derive(Clone, Copy)]
pub enum Artifact {
    Executable,
    DebugInfo,
}

pub struct Debuginfod {
    /// The URLs of the servers that have not failed yet.
    servers: Vec<String>,
}

impl Default for Debuginfod {
    fn default() -> Self {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // The variable may also hold words such as `ima:ignore`.
        let servers = urls.split_whitespace().filter(|word| word.contains("://"));
        Self { servers: servers.map(|url| url.trim_end_matches('/').into()).collect() }
    }
}

impl Debuginfod {
    /// Returns the file from the cache, or else from the first server that has it. `build_id` is hexadecimal.
    pub fn fetch(&mut self, build_id: &str, artifact: Artifact) -> Option<ElfFile> {
        if self.servers.is_empty() || build_id.is_empty() {
            return None;
        }
        let kind = match artifact {
            Artifact::Executable => "executable",
            Artifact::DebugInfo => "debuginfo",
        };
        let path = cache_folder()?.join(build_id).join(kind);
        let cached = || ElfFile::open(&path).ok().filter(|file| file.build_id == build_id);
        self.servers.retain(|server| {
            if cached().is_none()
                && let Err(error) = download(&format!("{server}/buildid/{build_id}/{kind}"), &path, build_id)
            {
                warn(format_args!("not asking {server} for symbols again: {error}"));
                return false;
            }
            true
        });
        cached()
    }
}

fn cache_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let general = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(general()?.join("debuginfod_client")))
}

/// Stores the file at `path` if the server has it and it is the right build. An error means the server is of no use.
fn download(url: &str, path: &Path, build_id: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let temporary = tempfile::NamedTempFile::new_in(folder)?;
    let timeout = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|seconds| seconds.parse::<u32>().ok()).unwrap_or(90);
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--globoff", "--connect-timeout", "10"]);
    curl.args(["--speed-limit", "1024", "--speed-time", &timeout.to_string(), "--url", url, "--output"]);
    let outcome = curl.arg(temporary.path()).stdin(Stdio::null()).output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::other("downloads need curl: install the package curl"),
        _ => error,
    })?;
    match outcome.status.code() {
        Some(0) if ElfFile::open(temporary.path()).is_ok_and(|file| file.build_id == build_id) => {
            temporary.persist(path).map(drop).map_err(|failure| failure.error)
        }
        Some(0) => Err(io::Error::other(format!("{url} is not the file that was asked for"))),
        Some(status) if NOT_THERE.contains(&status) => Ok(()),
        _ => Err(io::Error::other(String::from_utf8_lossy(&outcome.stderr).trim().to_owned())),
    }
}
