//! The numbered names of profile files.

use std::fmt;

pub const HEAP: &str = "heap";
pub const PPROF: &str = "pb.gz";
pub const CPU_PPROF: &str = "cpu.pb.gz";
pub const LIVE: &str = "live";

/// Why a dump was taken. The number counts a process's dumps of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DumpKind {
    Final,
    Interval(u32),
    Manual(u32),
    HighWater(u32),
}

impl fmt::Display for DumpKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Final => write!(out, "f"),
            Self::Interval(number) => write!(out, "i{number}"),
            Self::Manual(number) => write!(out, "m{number}"),
            Self::HighWater(number) => write!(out, "u{number}"),
        }
    }
}

/// What follows the prefix in a dump's name: `.<pid>.<seq>.<kind>.<extension>`.
pub fn dump_suffix(pid: u32, sequence: u32, kind: DumpKind, extension: &str) -> String {
    format!(".{pid}.{sequence}.{kind}.{extension}")
}

/// What follows the prefix in the name of a persisted table.
pub fn live_suffix(pid: u32, sequence: u32) -> String {
    format!(".{pid}.{sequence}.{LIVE}")
}

/// What follows the prefix in the name of a final CPU profile. Only later attempts at a free name have a number.
pub fn cpu_suffix(pid: u32, attempt: u32) -> String {
    match attempt {
        0 => format!(".{pid}.{CPU_PPROF}"),
        _ => format!(".{pid}.{attempt}.{CPU_PPROF}"),
    }
}
