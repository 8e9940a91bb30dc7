//! The `exec` family. glibc's functions call one another directly, so each needs a hook of its own.
//!
//! They may be called from a signal handler or a `vfork` child.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::next;
use crate::arch::listing_stub;
use crate::lifecycle::{self, environment, exec::Program, filters};

type Text = *const c_char;
type List = environment::List;

/// Defines each hook, and `resolve`. A function is given its variables `with` an argument, `or` has a sibling that is.
macro_rules! hooks {
    ($($name:ident $symbol:literal $export:literal ($($argument:ident: $kind:ty),*) => $program:expr
        $(, with $variables:ident)? $(, or $explicit:ident $given:tt)?;)*) => {
        struct Next {
            $($name: AtomicUsize,)*
        }

        static NEXT: Next = Next { $($name: AtomicUsize::new(0),)* };

        /// Takes the loader's lock, which the hooks could not.
        pub fn resolve() {
            $(NEXT.$name.store(next::function($symbol).unwrap_or(0), Relaxed);)*
        }

        $(mod $name {
            // The hooks call one another by their inner names, which no definition in the program can displace.
            crate::arch::stub!(exported as $export, "jmp {hook}"; hook = sym super::$name);
        }

        unsafe extern "C" fn $name($($argument: $kind),*) -> c_int {
            type Function = unsafe extern "C" fn($($kind),*) -> c_int;
            lifecycle::start_if_needed();
            // SAFETY: `resolve` stored a function of this type, or nothing. The caller's contract is that function's.
            unsafe {
                $(let $variables = filters::pass_on($variables);)?
                $(if filters::are_new() {
                    let (file, arguments) = $given;
                    return $explicit(file, arguments, environment::environ);
                })?
                match std::mem::transmute::<usize, Option<Function>>(NEXT.$name.load(Relaxed)) {
                    Some(function) => lifecycle::exec::around($program, || function($($argument),*)),
                    None => missing(),
                }
            }
        })*
    };
}

hooks! {
    execve c"execve" "execve" (path: Text, arguments: List, variables: List) => Program::at(path), with variables;
    execv c"execv" "execv" (path: Text, arguments: List) => Program::at(path), or execve (path, arguments);
    execvp c"execvp" "execvp" (name: Text, arguments: List) => Program::OnPath(name), or execvpe (name, arguments);
    execvpe c"execvpe" "execvpe" (name: Text, arguments: List, variables: List) => Program::OnPath(name), with variables;
    fexecve c"fexecve" "fexecve" (file: c_int, arguments: List, variables: List)
        => Program::At(file, c"".as_ptr()), with variables;
    execveat c"execveat" "execveat" (folder: c_int, path: Text, arguments: List, variables: List, flags: c_int)
        => Program::At(folder, path), with variables;
}

listing_stub!(execl as "execl", execv);
listing_stub!(execlp as "execlp", execvp);
listing_stub!(execle as "execle", execute_with_variables);

/// `execle`, whose variables follow the null pointer that ends its arguments.
unsafe extern "C" fn execute_with_variables(path: Text, arguments: List) -> c_int {
    // SAFETY: the list is laid out as execle's contract says.
    unsafe {
        let count = (0..).take_while(|&index| !(*arguments.add(index)).is_null()).count();
        execve(path, arguments, (*arguments.add(count + 1)).cast())
    }
}

/// For a function that this libc does not have.
fn missing() -> c_int {
    // SAFETY: the pointer is to this thread's errno.
    unsafe { libc::__errno_location().write(libc::ENOSYS) };
    -1
}
