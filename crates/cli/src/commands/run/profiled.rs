//! What a run remembers of each of its processes.

use std::path::PathBuf;

use heapprof_format::{Coverage, LeakCheckShortfall, Origin, Profile, Verdict, types};

use crate::profiles::total::Total;
use crate::util::signals;

/// How a process stood when the run ended.
#[derive(Clone, Copy, PartialEq)]
pub enum EndState {
    Exited,
    /// The signal is known only if the process was our own child.
    Killed(Option<i32>),
    Running,
}

impl EndState {
    /// The words that complete "when app ..." in the leak summary.
    pub fn phrase(self) -> String {
        match self {
            Self::Exited => "exited".into(),
            Self::Killed(Some(signal)) => format!("was killed by {}", signals::name(signal)),
            Self::Killed(None) => "was killed".into(),
            Self::Running => "was last read".into(),
        }
    }
}

/// One process of the run. Its profile is not kept, since a build has thousands.
///
/// The sizes are `None` if the heap could not be followed, or if the file's format lacks them.
pub struct ProfiledProcess {
    pub pid: u32,
    /// What `ps` showed, or failing that the command.
    pub title: String,
    /// When the profile began, which tells the process from another with its pid.
    pub started: Option<u64>,
    pub end: EndState,
    /// Where the profile is, or `None` if the settings asked for no file.
    pub file: Option<PathBuf>,
    pub in_use: Option<Total>,
    pub peak: Option<i64>,
    pub allocated: Option<i64>,
    /// The bytes that a leak check found lost, or `None` if there was no check.
    pub lost: Option<i64>,
    pub coverage: Coverage,
    pub verdict: Verdict,
    pub has_turned_check_off: bool,
}

impl ProfiledProcess {
    pub fn of(profile: &Profile, pid: u32, end: EndState, file: Option<PathBuf>) -> Self {
        let is_followed = profile.coverage.unfollowed.is_none();
        let total = |name| profile.column(name).filter(|_| is_followed).map(|column| profile.total(column));
        let program = || profile.mappings.first().map(|executable| executable.path.clone());
        let Origin { title, command, started, .. } = &profile.origin;
        Self {
            pid,
            title: title.clone().or_else(|| command.clone()).or_else(program).unwrap_or_default(),
            started: *started,
            end,
            file,
            in_use: Total::named(profile, types::INUSE_SPACE).filter(|_| is_followed),
            peak: total(types::PEAK_SPACE),
            allocated: total(types::ALLOC_SPACE),
            lost: total(types::LOST_SPACE),
            coverage: profile.coverage.clone(),
            verdict: Verdict::of(&profile.coverage, total(types::LOST_OBJECTS).map(|objects| objects > 0)),
            has_turned_check_off: matches!(profile.coverage.leak_check, Some(LeakCheckShortfall::TurnedOff(_))),
        }
    }
}
