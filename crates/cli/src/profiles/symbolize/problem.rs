//! Why addresses go without names or lines, and what the user can do about it.

use heapprof_symbols::Unusable;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Problem {
    NoMappings,
    /// No file was found at any of the paths that were tried.
    Missing,
    /// A file is at the mapping's path, but this user may not read it.
    Denied,
    /// A file was found, but its build id is not the profile's.
    OtherBuildId,
    /// The profile has no build id, and the file does not fit its return addresses or the process's memory.
    OtherCode,
    /// The profile has no build id, and the file was written after it.
    Newer,
    /// The right file was found, but no symbol in it covers the address.
    Stripped,
    /// The right file was found, but not the files that hold the rest of its DWARF.
    DwarfIsElsewhere,
}

impl Problem {
    pub fn describe(self, files: &str) -> String {
        const REMEDY: &str = "pass the build that ran with --exe, or its folder with --debug-dir";
        match self {
            Self::NoMappings => "the profile lists no files, so addresses have no names: pass --exe PROGRAM".into(),
            Self::Missing => format!("cannot find {files}, so addresses show as module+offset: {REMEDY}"),
            Self::Denied => format!("no permission to read {files}, so addresses show as module+offset: {REMEDY}"),
            Self::OtherBuildId => {
                format!("the build id of {files} differs from the profile's, so nothing is taken from there: {REMEDY}")
            }
            Self::OtherCode => format!("the profile's addresses do not fit this build of {files}: {REMEDY}"),
            Self::Newer => format!(
                "{files} changed after the profile was written, so addresses show as module+offset: {REMEDY} \
                 (also if it is the same build)"
            ),
            Self::Stripped => format!(
                "no symbol covers some addresses in {files}, which show as module+offset: install the debug symbols \
                 (Debian's -dbgsym packages), set DEBUGINFOD_URLS or pass --debug-dir"
            ),
            Self::DwarfIsElsewhere => format!(
                "cannot find the .dwo, .dwp or dwz files of this build of {files}, so lines and inlined frames are \
                 missing: pass their folder with --debug-dir"
            ),
        }
    }

    /// The problem in the summary's terms, or `None` if the file itself could be used.
    pub fn for_summary(self) -> Option<Unusable> {
        match self {
            Self::Missing => Some(Unusable::Gone),
            Self::Denied => Some(Unusable::Unreadable("Permission denied".into())),
            Self::OtherBuildId | Self::OtherCode | Self::Newer => Some(Unusable::AnotherBuild),
            Self::NoMappings | Self::Stripped | Self::DwarfIsElsewhere => None,
        }
    }
}
