//! `disk_limit`: keeping the dumps of all a run's processes within a size. All of it runs in an exclusive task.
//!
//! A file is put on the run's index, and room is made for it, before it gets its name. So processes that dump at the same
//! time count one another's files, and one that is killed leaves none that is not counted. Only a file that the index
//! describes is ever removed.

mod index;
mod record;
mod survey;
mod thinning;

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heapprof_format::file_name::{self, DumpKind};
use heapprof_format::units;
use spin::Once;
use spin::mutex::SpinMutex;

use self::index::{Index, Topic};
pub use self::record::Role;
use self::record::{Record, Writer, keyed_hash};
use self::survey::{Folder, Found, Listed, Survey};
use super::publish::{Existing, c_path, folder_of, publish_after};
use super::stream::Contents;
use crate::base::exclusive;
use crate::process::{Process, tree};
use crate::settings::Settings;
use crate::sys::{self, Errno, Fd, process, procfs, signals};

/// Thinning looks at every file, so it frees this part of the limit more than it must, and then rests for a while.
const HEADROOM_DIVISOR: u64 = 16;

/// One process's part in keeping the limit.
pub struct DiskLimit {
    bytes: u64,
    settings: &'static Settings,
    process: Process,
    /// This is found out at the first dump, since most fork children never get that far.
    writer: Once<Writer>,
    has_failed: AtomicBool,
    notices: SpinMutex<Vec<String>>,
}

/// A file that is about to get its name.
#[derive(Clone, Copy)]
pub struct NewFile<'a> {
    pub suffix: &'a str,
    pub sequence: u32,
    pub role: Role,
}

/// What is left when all that may be removed has been.
struct Shortfall {
    /// The size of the files that are in the folder.
    bytes: u64,
    /// The first file that could not be removed.
    failure: Option<(CString, Errno)>,
}

impl DiskLimit {
    /// Returns `None` if the settings have no limit.
    pub fn new(settings: &'static Settings, process: Process) -> Option<Self> {
        let (writer, has_failed, notices) = (Once::new(), AtomicBool::new(false), SpinMutex::new(Vec::new()));
        Some(Self { bytes: settings.disk_limit?, settings, process, writer, has_failed, notices })
    }

    /// Writes a new file as `publish` does, within the limit.
    pub fn publish(&self, path: &CStr, contents: &Contents, mode: u32, file: NewFile) -> sys::Result<()> {
        let reservation = Cell::new(None);
        let reserve = |written: &Fd| {
            reservation.take().inspect(|earlier| self.cancel(earlier));
            reservation.set(written.status().ok().and_then(|status| self.reserve(file, &status)));
        };
        let published = publish_after(path, contents, mode, Existing::Keep, &reserve);
        if let Some(reservation) = reservation.take() {
            if published.is_ok() { self.confirm() } else { self.cancel(&reservation) }
        }
        published
    }

    /// Counts a file that has its name already, unless the name is a link's or a device's.
    pub fn count_written(&self, file: NewFile) {
        if let Ok(status) = self.folder().status(file.suffix.as_bytes())
            && status.st_mode & libc::S_IFMT == libc::S_IFREG
            && self.reserve(file, &status).is_some()
        {
            self.confirm();
        }
    }

    /// Puts a file on the index, and makes room for it.
    fn reserve(&self, file: NewFile, status: &libc::stat) -> Option<Listed> {
        // Most runs write nothing but this, and should leave no index. One that is made later takes the file in.
        if self.process.is_first && file.role != Role::Numbered && !sys::exists(&self.index_path()) {
            if status.st_size as u64 > self.bytes && !self.has_failed.swap(true, Relaxed) {
                self.notices.lock().push(self.describe(&Shortfall { bytes: status.st_size as u64, failure: None }));
            }
            return None;
        }
        let record = Record::new(self.writer(), file.sequence, file.role, file.suffix, status);
        let slot = self.with_index(|index| index.add(&record))?;
        self.with_index(|index| self.thin(index));
        Some(Listed { slot, record })
    }

    /// Thins again once the file has its name, since the dump before it is then no longer the process's last.
    fn confirm(&self) {
        self.with_index(|index| {
            if let Some(shortfall) = self.thin(index)? {
                let topic = if shortfall.failure.is_some() { Topic::CannotRemove } else { Topic::TooMuchIsKept };
                if index.claim(topic) {
                    self.notices.lock().push(self.describe(&shortfall));
                }
            }
            Ok(())
        });
    }

    fn cancel(&self, Listed { slot, record }: &Listed) {
        _ = Index::open(&self.index_path()).map(|index| index.forget(*slot, record));
    }

    /// Removes the index after the final profile, if there can be no other process that needs it.
    pub fn finish(&self) {
        if !self.process.is_first || process::may_have_had_children() || signals::discards_children() != Ok(false) {
            return;
        }
        let (path, mut is_alone) = (self.index_path(), true);
        let visit = |_, record: &Record| is_alone &= record.writer.pid == self.process.pid;
        if Index::open(&path).and_then(|index| index.each(visit)).is_ok() && is_alone {
            _ = sys::unlink(&path);
        }
    }

    /// The lines that the user has not been told yet.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.notices.lock())
    }

    fn writer(&self) -> Writer {
        let namespace = || procfs::pid_namespace().unwrap_or(0);
        *self.writer.call_once(|| Writer { namespace: namespace(), pid: self.process.pid, since: process::now() })
    }

    fn folder(&self) -> Folder {
        Folder(tree::resolve(&self.settings.prefix))
    }

    fn index_path(&self) -> CString {
        let prefix = self.folder().path(b"");
        let name = format!("/.heapprof-{:016x}.index", keyed_hash(&prefix));
        c_path([folder_of(&prefix).to_bytes(), name.as_bytes()].concat())
    }

    /// Runs `job` on the index, which is made if there is none. The first failure becomes a notice.
    fn with_index<T>(&self, job: impl FnOnce(&Index) -> sys::Result<T>) -> Option<T> {
        let path = self.index_path();
        let index = match Index::open(&path) {
            Err(Errno(libc::ENOENT)) => match Index::create(&path) {
                Ok(()) if !self.process.is_first => {
                    Index::open(&path).inspect(|index| self.take_in_first_profile(index))
                }
                Ok(()) | Err(Errno(libc::EEXIST)) => Index::open(&path),
                Err(error) => Err(error),
            },
            opened => opened,
        };
        let result = index.and_then(|index| exclusive::owning(index, job));
        if let Err(error) = result
            && !self.has_failed.swap(true, Relaxed)
        {
            let (pid, path) = (self.process.pid, tree::shorten(path.to_bytes()));
            self.notices.lock().push(format!("disk_limit may be exceeded: pid {pid} cannot use {path}: {error}"));
        }
        result.ok()
    }

    /// Counts the final profile of a first process that has ended without an index, as when a daemon starts. It is known
    /// only by its name, so it is never removed.
    fn take_in_first_profile(&self, index: &Index) {
        let (pid, folder) = (tree::first_pid(), self.folder());
        let heap_suffix = |extension| file_name::dump_suffix(pid, 0, DumpKind::Final, extension);
        for suffix in [heap_suffix(file_name::PPROF), heap_suffix(file_name::HEAP), file_name::cpu_suffix(pid, 0)] {
            if let Ok(status) = folder.status(suffix.as_bytes()) {
                _ = index.add(&Record::new(Writer { pid, ..self.writer() }, 0, Role::Pinned, &suffix, &status));
            }
        }
    }

    /// Removes dumps if they are over the limit. Returns what is left if those in the folder still are.
    fn thin(&self, index: &Index) -> sys::Result<Option<Shortfall>> {
        let index_bytes = index.own_bytes()?;
        let mut listed_bytes = index_bytes;
        index.each(|_, record| listed_bytes = listed_bytes.saturating_add(record.bytes))?;
        if listed_bytes <= self.bytes {
            return Ok(None);
        }
        let folder = self.folder();
        let Survey { files, series, coming_bytes } = Survey::take(index, &folder, self.writer())?;
        let bytes = index_bytes + files.iter().map(|file| file.record.bytes).sum::<u64>();
        // The user may have made room.
        if bytes + coming_bytes <= self.bytes {
            return Ok(None);
        }
        let mut left = Shortfall { bytes, failure: None };
        let plan = thinning::plan(&series);
        // A recent process's dumps are not given up for headroom, nor for a file that will replace another.
        let goal = (self.bytes - self.bytes / HEADROOM_DIVISOR).saturating_sub(coming_bytes);
        for (dumps, goal) in [(plan.spare, goal), (plan.last_resort, self.bytes)] {
            for dump in dumps {
                if left.bytes <= goal {
                    break;
                }
                files[dump.files.clone()].iter().for_each(|file| remove(file, index, &folder, &mut left));
            }
        }
        Ok((left.bytes > self.bytes).then_some(left))
    }

    fn describe(&self, Shortfall { bytes, failure }: &Shortfall) -> String {
        let cause = match failure {
            Some((path, error)) => format!("cannot remove {}: {error}", tree::shorten(path.to_bytes())),
            None if self.settings.fails_on_leak => {
                "each running process keeps its first and last, and prof_leak_error needs every final one".into()
            }
            None => "each running process keeps its first and last, and those alone are too much".into(),
        };
        let (bytes, limit) = (units::bytes(*bytes as i64), units::bytes(self.bytes as i64));
        format!("The dumps take {bytes}, which is over the disk_limit of {limit}: {cause}")
    }
}

/// Removes a file, unless another process has, or something else has taken its place since the survey.
fn remove(Listed { slot, record }: &Listed, index: &Index, folder: &Folder, left: &mut Shortfall) {
    let path = folder.path(record.suffix());
    let unlink_if_ours = |found| if found == Found::TheFile { sys::unlink(&path) } else { Ok(()) };
    match folder.look_for(record).and_then(unlink_if_ours) {
        Ok(()) | Err(Errno(libc::ENOENT)) => {
            index.forget(*slot, record);
            left.bytes -= record.bytes;
        }
        Err(error) => _ = left.failure.get_or_insert((path, error)),
    }
}
