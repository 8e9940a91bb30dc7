//! The `exec` functions. glibc's functions call one another directly, so each needs a hook of its own.
//!
//! They may be called from a signal handler or a `vfork` child. The contract of each is that of its namesake in libc.

use std::ffi::{c_char, c_int};

use super::declare::{Bind, alias, function, hooks};
use super::preload;
use crate::loader::Next;
use crate::process::environment::{self, List};
use crate::process::seccomp;
use crate::session::exec::{self, Program};
use crate::sys::{self, Errno};

type Text = *const c_char;

hooks! {
    pub static HOOKS: [dyn Bind];
    execve => function!(unsafe extern "C" fn(Text, List, List) -> c_int, jumping_stub!(execve));
    execv => function!(unsafe extern "C" fn(Text, List) -> c_int, jumping_stub!(execv));
    execvpe => function!(unsafe extern "C" fn(Text, List, List) -> c_int, jumping_stub!(execvpe));
    execvp => function!(unsafe extern "C" fn(Text, List) -> c_int, jumping_stub!(execvp));
    fexecve => function!(unsafe extern "C" fn(c_int, List, List) -> c_int, jumping_stub!(fexecve));
    execveat => function!(unsafe extern "C" fn(c_int, Text, List, List, c_int) -> c_int, jumping_stub!(execveat));
    execl => alias!(listing_stub!(execv));
    execlp => alias!(listing_stub!(execvp));
    execle => alias!(listing_stub!(execle));
}

unsafe extern "C" fn execve(path: Text, arguments: List, variables: List) -> c_int {
    // SAFETY: the caller's contract is execve's.
    unsafe {
        let variables = with_seccomp_filters(variables);
        forward(&execve::HOOK, Program::at(path), |next| next(path, arguments, variables))
    }
}

unsafe extern "C" fn execv(path: Text, arguments: List) -> c_int {
    // SAFETY: the caller's contract is execv's, which is execve's with the process's own variables.
    unsafe {
        match passes_filters_on() {
            true => execve(path, arguments, environment::environ),
            false => forward(&execv::HOOK, Program::at(path), |next| next(path, arguments)),
        }
    }
}

unsafe extern "C" fn execvpe(name: Text, arguments: List, variables: List) -> c_int {
    // SAFETY: the caller's contract is execvpe's.
    unsafe {
        let variables = with_seccomp_filters(variables);
        forward(&execvpe::HOOK, Program::OnPath(name), |next| next(name, arguments, variables))
    }
}

unsafe extern "C" fn execvp(name: Text, arguments: List) -> c_int {
    // SAFETY: the caller's contract is execvp's, which is execvpe's with the process's own variables.
    unsafe {
        match passes_filters_on() {
            true => execvpe(name, arguments, environment::environ),
            false => forward(&execvp::HOOK, Program::OnPath(name), |next| next(name, arguments)),
        }
    }
}

unsafe extern "C" fn fexecve(file: c_int, arguments: List, variables: List) -> c_int {
    // SAFETY: the caller's contract is fexecve's.
    unsafe {
        let variables = with_seccomp_filters(variables);
        forward(&fexecve::HOOK, Program::At(file, c"".as_ptr()), |next| next(file, arguments, variables))
    }
}

unsafe extern "C" fn execveat(folder: c_int, path: Text, arguments: List, variables: List, flags: c_int) -> c_int {
    // SAFETY: the caller's contract is execveat's.
    unsafe {
        let variables = with_seccomp_filters(variables);
        forward(&execveat::HOOK, Program::At(folder, path), |next| next(folder, path, arguments, variables, flags))
    }
}

/// The variables follow the null pointer that ends the arguments.
unsafe extern "C" fn execle(path: Text, arguments: List) -> c_int {
    // SAFETY: the list is laid out as execle's contract says.
    unsafe { execve(path, arguments, (*arguments.add(environment::entries(arguments).count() + 1)).cast()) }
}

/// Whether seccomp filters must be passed on to the new program. This also binds the hooks, so each of them calls it
/// first.
fn passes_filters_on() -> bool {
    preload::start_if_needed();
    exec::passes_filters_on()
}

/// # Safety
/// `variables` must be null, or a list of strings.
unsafe fn with_seccomp_filters(variables: List) -> List {
    // SAFETY: as the caller promises.
    if passes_filters_on() { unsafe { seccomp::pass_on(variables) } } else { variables }
}

/// # Safety
/// A name that is to be looked for on PATH must be null or a string.
unsafe fn forward<F: Copy>(hook: &Next<F>, program: Program, call: impl FnOnce(F) -> c_int) -> c_int {
    let Some(next) = hook.get() else {
        // This libc does not have the function.
        sys::set_errno(Errno(libc::ENOSYS));
        return -1;
    };
    // SAFETY: as the caller promises.
    unsafe { exec::around(program, || call(next)) }
}
