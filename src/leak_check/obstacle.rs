//! What can keep a leak check from reaching a verdict, in words for the summary.

use heapprof_format::LeakCheckShortfall;

/// Why a check has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NoMemory,
    NoProc,
    UnreadableMemory,
    ProtectedPages,
    RunningThread(u32),
    UnseenCalls,
    UnknownFunctions,
    UnknownRootRegions,
    Unfollowed,
    /// This holds the reason.
    TurnedOff(&'static str),
}

impl Obstacle {
    pub fn shortfall(self) -> LeakCheckShortfall {
        match self {
            Self::TurnedOff(_) => LeakCheckShortfall::TurnedOff(self.to_string()),
            _ => LeakCheckShortfall::NoResult(self.to_string()),
        }
    }
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoMemory => write!(out, "there was not enough memory for it"),
            Self::NoProc => write!(out, "the process cannot read its own files in /proc"),
            Self::UnreadableMemory => write!(out, "neither process_vm_readv nor /proc/self/mem is allowed"),
            Self::ProtectedPages => {
                write!(
                    out,
                    "the program has made pages unreadable, and neither /proc/self/mem nor mprotect is allowed for them"
                )
            }
            Self::UnseenCalls => write!(
                out,
                "a library calls glibc's allocator directly, as with RTLD_DEEPBIND, and may hold or have freed any block"
            ),
            Self::UnknownFunctions => {
                write!(
                    out,
                    "the program calls allocator functions that are not followed, and that may have freed any block"
                )
            }
            Self::UnknownRootRegions => {
                write!(out, "a region that the program registered as a root could not be noted")
            }
            Self::Unfollowed => write!(out, "the program's allocator is not followed"),
            Self::TurnedOff(reason) => write!(out, "{reason}"),
            Self::RunningThread(id) => write!(out, "thread {id} could not be stopped, and may hold any block"),
        }
    }
}
