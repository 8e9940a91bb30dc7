//! Following the allocator functions that our exports do not stand in for: those inside the executable or a library
//! that comes before us, and the further ones of a library that comes after. It all happens once, in the errand that
//! starts the profile. An allocator is followed whole, or else the profile says why not.

#![allow(unsafe_code)]

mod code;
mod edits;
mod families;
mod fronts;
mod inlining;
mod module;
mod patch;
mod rebind;
mod refusal;
pub mod sanitizer;
mod survey;
mod symtab;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heapprof_format::table::layout::TextKey;
use spin::Once;

use self::edits::Edits;
use self::module::Module;
use self::refusal::Refusal;
use self::survey::Allocator;
use crate::arch::decode::Instruction;
use crate::arch::redirect_stubs::Convention;
use crate::settings::{Scope, Settings};
use crate::sys::{self, Fd, process};
use crate::tables::shared;
use crate::thread::Guard;
use crate::unwind::loader;

/// Searching more code than this for inlined copies would hold up the start noticeably.
const MOST_CODE_SEARCHED: usize = 16 << 20;

static UNFOLLOWED: Once<String> = Once::new();
static IS_OLD_NEWS: AtomicBool = AtomicBool::new(false);

/// The `_init` of every library calls this, if it exists, before that library's constructors. Our own constructor
/// comes after theirs: too late for what they take from an allocator that is not yet followed, and for the threads that
/// they start. A program that is built for gprof defines it too, and its definition wins.
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn __gmon_start__() {
    crate::lifecycle::start_if_needed();
}

/// Takes the loader's lock.
pub fn start(settings: &Settings, guard: &Guard) {
    let mut modules = Vec::new();
    loader::each_module(|image, path| modules.extend(Module::new(image, path)));
    // Under `scope:explicit` the calls that count reach us in any case.
    if let Err(reason) = follow_all(&modules, settings.redirects)
        && settings.scope == Scope::All
    {
        UNFOLLOWED.call_once(|| reason);
        IS_OLD_NEWS.store(runs_its_parents_program(), Relaxed);
        record(guard);
    }
}

/// Tells a fork child's new table what its parent found.
pub fn reset_in_child(guard: &Guard) {
    IS_OLD_NEWS.store(UNFOLLOWED.is_completed(), Relaxed);
    record(guard);
}

/// Whether the heap is not followed, and the parent process has the same to say.
pub fn is_old_news() -> bool {
    IS_OLD_NEWS.load(Relaxed)
}

fn record(guard: &Guard) {
    if let Some(reason) = UNFOLLOWED.get() {
        shared::append_text(TextKey::Unfollowed, reason.as_bytes(), guard);
    }
}

fn follow_all(modules: &[Module], may_redirect: bool) -> Result<(), String> {
    let Some(ours) = modules.iter().position(|module| module.has_code_at(start as *const () as usize)) else {
        return Ok(());
    };
    if let Some(libc) = modules[..ours].iter().find(|module| module.export("gnu_get_libc_version").is_some()) {
        return Err(Refusal::LoadedLate.reason(libc));
    }
    for module in &modules[..ours] {
        let follow = |allocator: Option<Allocator>| match allocator {
            Some(_) if !may_redirect => Err(Refusal::TurnedOff),
            Some(allocator) => follow_ahead(&allocator, modules),
            None => Ok(()),
        };
        let found = survey::ahead(module);
        if !matches!(found, Ok(None)) {
            crate::stats::allocator::note_bypassed();
        }
        found.and_then(follow).map_err(|refusal| refusal.reason(module))?;
    }
    for module in &modules[ours + 1..] {
        let Ok(Some(allocator)) = survey::behind(module, &modules[ours]) else { continue };
        let followed = if may_redirect { follow_behind(&allocator, modules) } else { Err(Refusal::TurnedOff) };
        // The standard functions reach us anyway, and most programs use no others.
        let is_used = |function: &survey::Function| {
            let mut names = function.exports.iter().filter_map(|symbol| str::from_utf8(module.name_of(symbol)).ok());
            names.any(|name| modules.iter().any(|user| user.imports(name)))
        };
        if let Err(refusal) = followed
            && allocator.functions.iter().any(is_used)
        {
            return Err(refusal.reason(module));
        }
    }
    Ok(())
}

fn follow_ahead(allocator: &Allocator, modules: &[Module]) -> Result<(), Refusal> {
    let Allocator { code, family, .. } = allocator;
    let is_executable = code.module.library.is_none();
    let find_references = || code.references(&patch::heads(allocator));
    // The known families are compiled apart from the programs that use them.
    let references = (family.is_none() && code.size() <= MOST_CODE_SEARCHED).then(find_references);
    if let Some(function) = references.as_ref().filter(|_| is_executable).and_then(|all| inlining::find(allocator, all))
    {
        return Err(Refusal::Inlined(function.name.clone()));
    }
    let patch = || {
        let edits = patch::Plan::new(allocator, references.as_deref())?.edits(modules)?;
        // SAFETY: no other thread exists, and each front ends in the function that it stands for.
        unsafe { edits.apply() }.map_err(Refusal::Unwritable)
    };
    let Err(refusal) = (if is_only_thread() { patch() } else { Err(Refusal::HasThreads) }) else { return Ok(()) };

    // That leaves the calls that come through the loader's tables. Of a library, those are all that matter.
    let is_direct_call = |reference: &Instruction| {
        !allocator.functions.iter().any(|function| code.body(&function.extent).contains(&reference.address))
    };
    let is_whole =
        !is_executable || references.unwrap_or_else(find_references).iter().all(|call| !is_direct_call(call));
    if rebind_with(rebind::everywhere, allocator, modules).is_ok() && is_whole { Ok(()) } else { Err(refusal) }
}

/// Its code stays as it is, since our own exports jump into it, and have counted the call by then.
fn follow_behind(allocator: &Allocator, modules: &[Module]) -> Result<(), Refusal> {
    rebind_with(rebind::from_outside, allocator, modules).map_err(Refusal::Unwritable)
}

fn rebind_with(
    rebind: fn(&mut Edits, &[Module], &Module, &[rebind::Binding]),
    allocator: &Allocator,
    modules: &[Module],
) -> sys::Result<()> {
    let functions = &allocator.functions;
    let requests: Vec<_> = functions.iter().map(|function| (function, &[][..])).collect();
    let entrances = fronts::build(&requests, Convention::Standard, None).or_else(|_| fronts::spare(functions))?;
    let mut edits = Edits::default();
    rebind(&mut edits, modules, allocator.code.module, &functions.iter().zip(entrances).collect::<Vec<_>>());
    // SAFETY: only whole words change, from a function's address to an entrance that ends in that function.
    unsafe { edits.apply() }
}

fn is_only_thread() -> bool {
    unsafe extern "C" {
        static __libc_single_threaded: std::sync::atomic::AtomicU8;
    }
    // The folder has two links of its own, and one for each thread. libc's flag misses a raw `clone`.
    let links = || Fd::open(c"/proc/self/task", libc::O_PATH, 0).and_then(|tasks| tasks.status()).map(|it| it.st_nlink);
    match links() {
        Ok(links @ 3..) => links == 3,
        // SAFETY: libc defines it as a byte.
        _ => unsafe { __libc_single_threaded.load(Relaxed) != 0 },
    }
}

fn runs_its_parents_program() -> bool {
    let program = |process: &str| {
        let path = std::ffi::CString::new(format!("/proc/{process}/exe")).ok()?;
        sys::Identity::of(Fd::open(&path, libc::O_PATH, 0).ok()?.number())
    };
    let parents = process::parent_id().and_then(|parent| program(&parent.to_string()));
    parents.is_some() && parents == program("self")
}
