//! Who this process is among those that are profiled together. The first tells the others through HEAPPROF_ROOT.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use spin::Once;

use super::environment;
use crate::sys::{Identity, process};

const VARIABLE: &str = "HEAPPROF_ROOT";

/// What the variable holds, as `pid:device:inode:settings:directory`.
struct Root {
    pid: u32,
    /// Zeros if the first process had no stderr.
    stderr: Identity,
    /// A hash of what it said about its settings, whichever source they came from.
    settings: u64,
    directory: Vec<u8>,
}

pub struct Family {
    root: Root,
    is_announced: bool,
    /// Whatever is wrong with this process's settings has been said by the first one.
    pub has_seen_these_settings: bool,
    command: Vec<u8>,
}

static FAMILY: Once<Family> = Once::new();
static PID: AtomicU32 = AtomicU32::new(0);
static IS_FIRST: AtomicBool = AtomicBool::new(true);

impl Root {
    fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = text.splitn(5, |&byte| byte == b':');
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
        let (pid, stderr, settings) = (number()? as u32, Identity { device: number()?, inode: number()? }, number()?);
        Some(Self { pid, stderr, settings, directory: fields.next()?.to_vec() })
    }

    fn text(&self) -> Vec<u8> {
        let Self { pid, stderr: Identity { device, inode }, settings, directory } = self;
        [format!("{pid}:{device}:{inode}:{settings}:").as_bytes(), directory].concat()
    }
}

/// Finds the first process, or becomes it. One that has called `exec` is still the first.
/// `messages` are what this process has to say about its settings.
pub fn join(messages: &[String]) -> &'static Family {
    let pid = process::id().unwrap_or(0);
    let settings = rustc_hash::FxBuildHasher.hash_one(messages);
    let inherited = environment::variable(VARIABLE).and_then(Root::parse);
    let is_announced = inherited.is_some();
    let root = inherited.unwrap_or_else(|| {
        let mut directory = vec![0; libc::PATH_MAX as usize];
        let length = process::working_directory(&mut directory).unwrap_or(0);
        directory.truncate(length);
        let stderr = Identity::of(libc::STDERR_FILENO).unwrap_or(Identity { device: 0, inode: 0 });
        Root { pid, stderr, settings, directory }
    });
    PID.store(pid, Relaxed);
    IS_FIRST.store(root.pid == pid, Relaxed);
    let has_seen_these_settings = is_announced && root.settings == settings;
    let family = Family { root, is_announced, has_seen_these_settings, command: environment::command_line() };
    FAMILY.call_once(|| family)
}

/// Tells the descendants about this process, if it is the first.
pub fn announce() {
    if let Some(family) = FAMILY.get().filter(|family| !family.is_announced) {
        environment::export(VARIABLE, &family.root.text());
    }
}

pub fn become_descendant() {
    PID.store(process::id().unwrap_or(0), Relaxed);
    IS_FIRST.store(false, Relaxed);
}

/// The process that the profile belongs to. A `vfork` child sees its parent here.
pub fn pid() -> u32 {
    PID.load(Relaxed)
}

pub fn is_first() -> bool {
    IS_FIRST.load(Relaxed)
}

/// Whether this process only started those that did the work, as `make` does. Unlike time, faults hardly vary.
pub fn is_launcher() -> bool {
    let [own, descendants] = [libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN].map(process::page_faults);
    own.is_ok_and(|own| descendants.is_ok_and(|descendants| descendants > 5 * own))
}

pub fn command() -> &'static [u8] {
    FAMILY.get().map_or(&[], |family| &family.command)
}

/// Whether `descriptor` is open on the stderr that the first process began with.
pub fn is_first_stderr(descriptor: i32) -> bool {
    // Before the family is known, so little has run that stderr is the one we began with.
    FAMILY.get().is_none_or(|family| Identity::of(descriptor) == Some(family.root.stderr))
}

/// The first process's starting directory, with a slash at its end. Empty if it had none.
pub fn directory() -> Vec<u8> {
    match FAMILY.get().map_or(&[][..], |family| &family.root.directory) {
        root @ (b"" | b"/") => root.to_vec(),
        directory => [directory, b"/"].concat(),
    }
}

/// `path`, made absolute against the first process's starting directory.
pub fn resolve(path: &[u8]) -> Vec<u8> {
    if path.starts_with(b"/") { path.to_vec() } else { [&directory(), path].concat() }
}

/// `path` as somebody in the starting directory would type it.
pub fn shorten(path: &[u8]) -> String {
    let short = path.strip_prefix(&*directory()).filter(|short| !short.starts_with(b"-"));
    heapprof_format::units::printable(&String::from_utf8_lossy(short.unwrap_or(path))).into_owned()
}
