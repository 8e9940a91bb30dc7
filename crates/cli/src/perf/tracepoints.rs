//! Looks tracepoints up in tracefs.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use regex::Regex;

/// Returns the name and id of each tracepoint that matches `group:member`. If none does, the result is that name
/// itself, without an id.
pub fn matching(group: &str, member: &str) -> Result<Vec<(String, Option<u64>)>> {
    let name = format!("{group}:{member}");
    let Some(tracefs) = mount_point() else {
        bail!("{name} needs tracefs, which is not mounted: as root, run `mount -t tracefs nodev /sys/kernel/tracing`");
    };
    let mut found = search(&tracefs.join("events"), &glob(group)?, &glob(member)?).with_context(|| {
        format!("{name} needs tracefs, which usually takes root: cannot read {}", tracefs.display())
    })?;
    if found.is_empty() {
        found.push((name, None));
    }
    found.sort();
    Ok(found)
}

fn mount_point() -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let mount_point_of = |file_system: &str| {
        mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_device, path, kind, ..] if kind == file_system => Some(PathBuf::from(path)),
            _ => None,
        })
    };
    mount_point_of("tracefs").or_else(|| Some(mount_point_of("debugfs")?.join("tracing")))
}

fn glob(pattern: &str) -> Result<Regex> {
    Ok(Regex::new(&format!("^{}$", regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")))?)
}

fn search(events: &Path, group: &Regex, member: &Regex) -> io::Result<Vec<(String, Option<u64>)>> {
    let mut found = Vec::new();
    for group in folders(events, group)? {
        for member in folders(&events.join(&group), member)? {
            match fs::read_to_string(events.join(&group).join(&member).join("id")) {
                Ok(id) => found.push((format!("{group}:{member}"), id.trim().parse().ok())),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(found)
}

fn folders(parent: &Path, pattern: &Regex) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(parent)?.map_while(Result::ok);
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| pattern.is_match(name)).collect())
}
