//! Tests that need a program from outside the project.

use std::io::Write;
use std::path::Path;

/// Ends the test early unless `$program` (a name on PATH, or a file's full path) from Debian's `$package` is there.
#[macro_export]
macro_rules! require {
    ($program:expr, $package:expr) => {
        if !$crate::has_program($program, $package) {
            return;
        }
    };
}

/// Whether `program` is installed. If not, this says which package has it, and under CI it fails the test.
pub fn has_program(program: &str, package: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    if std::env::split_paths(&path).any(|folder| folder.join(Path::new(program)).exists()) {
        return true;
    }
    assert!(std::env::var_os("CI").is_none(), "{program} is missing: install the package {package}");
    // The test harness would swallow `eprintln!`.
    _ = writeln!(std::io::stderr(), "SKIPPED: a test needs {program}: install the package {package}");
    false
}
