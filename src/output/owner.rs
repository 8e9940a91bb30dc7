//! The output of one process, as one value.

use super::dump_files::DumpFiles;
use super::log::Log;
use crate::process::Process;
use crate::settings::Settings;

pub struct Output {
    pub process: Process,
    pub log: Log,
    pub files: DumpFiles,
}

impl Output {
    pub fn new(settings: &'static Settings, process: Process) -> Self {
        Self { process, log: Log::new(settings, process), files: DumpFiles::new(settings, process) }
    }

    /// Says what writing files has left to be said about `disk_limit`.
    pub fn say_disk_notices(&self) {
        self.log.say_lines(&self.files.take_notices());
    }
}
