//! Explains why the command's own process left no profile. A cause that has not been seen is given as a guess.

use std::path::Path;
use std::process::ExitStatus;

use heapprof_settings::Settings;

use super::destination::Destination;

/// What collecting found of the command's own process, other than a profile.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Remains {
    #[default]
    Nothing,
    /// The table of a program that `exec` replaced. The library removes that beforehand, if it can still reach it.
    ReplacedTable,
    /// Something that could not be read. The user has been told why.
    Unreadable,
}

/// Returns the line to print, or `None` if the cause has been given already.
pub fn explain(
    remains: Remains,
    status: ExitStatus,
    settings: &Settings,
    destination: &Destination,
    library: &Path,
) -> Option<String> {
    const START: &str = "The command's own process left no profile";
    if remains == Remains::Unreadable {
        return None;
    }
    if status.code().is_none() && !settings.persists {
        return Some("The command was killed, and with persist:false that leaves no profile".into());
    }
    let folder = destination.absolute_folder();
    let (folder, library) = (folder.display(), library.display());
    Some(match destination.check_room() {
        Err(error) => format!("{START}, and writing to {folder} fails: {error}"),
        Ok(()) if remains == Remains::ReplacedTable => format!(
            "{START}. It could no longer reach its files when it went on to another program, as after a chroot or a \
             change of user. That program must be able to load {library} and to write to {folder}, by these paths"
        ),
        Ok(()) => format!(
            "{START}. Unless a line above says why, it may have gone on to a program that is static or setuid, that \
             was started without LD_PRELOAD, or that cannot reach {library} or {folder}"
        ),
    })
}
