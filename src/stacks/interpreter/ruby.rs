//! CRuby's control frames.
//!
//! `rb_profile_frames` does not say which frames began a native call of the evaluator, and gives a block the name of
//! its method, so the frames are read here. Ruby's functions are called only where they neither allocate, lock nor
//! raise.

use std::ffi::c_int;
use std::ops::{ControlFlow, Range};

use spin::Once;

use super::language::{Call, Interpreter, Recognition};
use crate::arch::{Caller, StackMemory};
use crate::base::thread;
use crate::loader::{Module, ThreadLocal, link_map};
use crate::stacks::checked_stack::{CheckedStack, own_top};
use crate::sys;

/// Ruby's `VALUE`: an immediate, or the address of an object.
type Value = usize;

/// The start of `rb_execution_context_t`, of which each fiber has one. Frames grow down from the end of its stack.
#[repr(C)]
struct Context {
    stack: *const Value,
    stack_words: usize,
    innermost: *const ControlFrame,
    /// The innermost `setjmp` buffer, on the machine's stack. The evaluator always has one.
    tag: usize,
}

/// `rb_control_frame_t`.
#[repr(C)]
struct ControlFrame {
    pc: *const Value,
    sp: usize,
    iseq: Value,
    receiver: Value,
    /// This points at the flags. Before them are the enclosing environment, and before that the method entry.
    environment: *const Value,
    rest: [usize; 3],
}

/// An environment's flags.
mod flag {
    pub const HAS_NO_ENCLOSING: usize = 0x02;
    pub const FINISH: usize = 0x20;
    pub const C_FRAME: usize = 0x80;
    pub const KIND: usize = 0x7fff_0001;
    pub const KIND_C_FUNCTION: usize = 0x5555_0001;
    pub const KIND_DUMMY: usize = 0x7999_0001;
}

/// The types in an object's first word. Internal objects have a second part.
mod kind {
    pub const MASK: usize = 0x1f;
    pub const CLASS: usize = 0x02;
    pub const MODULE: usize = 0x03;
    pub const STRING: usize = 0x05;
    pub const INTERNAL_MASK: usize = 0xf01f;
    pub const SPECIAL_VARIABLES: usize = 0x201a;
    pub const METHOD_ENTRY: usize = 0x601a;
}

/// `rb_callable_method_entry_t`.
#[repr(C)]
struct MethodEntry {
    flags: usize,
    defined_class: Value,
    definition: *const MethodDefinition,
    called_id: usize,
    owner: Value,
}

/// `rb_method_definition_t`.
#[repr(C)]
struct MethodDefinition {
    /// The low four bits are zero for a method written in Ruby.
    kind: usize,
    body: [usize; 3],
    id: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Ruby31,
    Ruby32,
}

type Getter = unsafe extern "C" fn(Value) -> Value;

struct Ruby {
    version: Version,
    evaluator: Range<usize>,
    loader: Range<usize>,
    context: ThreadLocal,
    /// The address of a word that is zero once a second Ractor has been made.
    single_ractor: usize,
    has_lock: unsafe extern "C" fn() -> c_int,
    is_collecting: unsafe extern "C" fn() -> c_int,
    label: Getter,
    base_label: Getter,
    path: Getter,
    line_at: unsafe extern "C" fn(Value, usize) -> u32,
    id_name: Getter,
    module_name: Getter,
}

pub fn recognise(module: &Module) -> Recognition {
    static RUBY: Once<Ruby> = Once::new();
    if module.export("rb_profile_frames").is_none() {
        return Recognition::Other;
    }
    match Ruby::bind(module) {
        Some(ruby) => Recognition::Supported(RUBY.call_once(|| ruby)),
        None => Recognition::Unsupported(
            "Stacks have no Ruby frames: they need Ruby 3.1 or 3.2 and glibc 2.35; interpreter:false silences this",
        ),
    }
}

impl Interpreter for Ruby {
    fn evaluator(&self) -> Range<usize> {
        self.evaluator.clone()
    }

    fn walk(&self, caller: Caller, visit: &mut dyn FnMut(Call) -> ControlFlow<()>) {
        let Some(frames) = self.frames(caller) else { return };
        // SAFETY: `frames` vouches for them.
        _ = frames.iter().filter_map(|frame| unsafe { self.call_in(frame) }).try_for_each(visit);
    }
}

impl Ruby {
    fn bind(module: &Module) -> Option<Self> {
        let loader = link_map::module_at(sys::process::auxiliary(libc::AT_BASE)).map_or(0..0, |loader| loader.range());
        // SAFETY: these are the symbols' types in the versions that get past the first step.
        unsafe {
            let version = match *(module.exported_address("ruby_api_version")? as *const [c_int; 2]) {
                [3, 1] => Version::Ruby31,
                [3, 2] => Version::Ruby32,
                _ => return None,
            };
            Some(Self {
                version,
                loader,
                evaluator: module.exported_extent("rb_vm_exec")?,
                context: ThreadLocal::exported_by(module, "ruby_current_ec")?,
                single_ractor: module.exported_address("ruby_single_main_ractor")?,
                has_lock: module.exported_function("ruby_thread_has_gvl_p")?,
                is_collecting: module.exported_function("rb_during_gc")?,
                label: module.exported_function("rb_iseq_label")?,
                base_label: module.exported_function("rb_iseq_base_label")?,
                path: module.exported_function("rb_iseq_path")?,
                line_at: module.exported_function("rb_iseq_line_no")?,
                id_name: module.exported_function("rb_id2str")?,
                module_name: module.exported_function("rb_mod_name")?,
            })
        }
    }

    /// This thread's frames, if neither they nor the objects that they name can change before the allocator returns.
    fn frames(&self, caller: Caller) -> Option<&[ControlFrame]> {
        /// This is larger than any fiber's machine stack.
        const FIBER_STACK_BYTES: usize = 64 << 20;
        if self.loader.contains(&caller.return_address()) {
            return None;
        }
        let (mut memory, sp) = (CheckedStack::of(caller), caller.stack_pointer());
        // SAFETY: this allocation is not the loader's.
        let context = unsafe { self.context.get() }?;
        // The variable outlives its context when a thread ends. One that is running has a tag on this very stack.
        let tag = memory.read(context.wrapping_add(std::mem::offset_of!(Context, tag)))?;
        if !(sp..own_top(sp).unwrap_or(sp + FIBER_STACK_BYTES)).contains(&tag) {
            return None;
        }
        // SAFETY: Ruby is running on this thread. With its lock held, no other thread can start to move objects.
        unsafe {
            // To reach a thread-local, the loader may grow its vector.
            let has_lock = sys::keeping_errno(|| thread::current().own_work(|| (self.has_lock)() != 0));
            if !has_lock || (self.is_collecting)() != 0 {
                return None;
            }
            let Context { stack, stack_words, innermost, .. } = *(context as *const Context);
            // The outermost frame is only there to be returned to.
            let end = stack.wrapping_add(stack_words).cast::<ControlFrame>().wrapping_sub(1);
            (!stack.is_null() && (stack.cast()..end).contains(&innermost))
                .then(|| std::slice::from_raw_parts(innermost, end.offset_from_unsigned(innermost)))
        }
    }

    /// The call that a frame stands for, or `None` for a frame that a backtrace would leave out.
    ///
    /// # Safety
    /// The frame must come from [`Self::frames`]. That goes for the values given to the functions below, too.
    unsafe fn call_in(&self, frame: &ControlFrame) -> Option<Call<'_>> {
        // SAFETY: as the caller promises.
        unsafe {
            let flags = *frame.environment;
            // With Ractors, the table of names has a lock, and another thread may be changing a class's variables.
            let has_one_ractor = (self.single_ractor as *const usize).read_volatile() != 0;
            let method = if has_one_ractor { method_of(frame) } else { None };
            if flags & flag::KIND == flag::KIND_C_FUNCTION {
                let [owner, separator] = self.qualifier(method?.owner, frame.receiver);
                let name = [b"", owner, separator, self.text((self.id_name)((*method?.definition).id))?];
                return Some(Call { name, file: b"", line: 0, was_called_natively: false });
            }
            if flags & flag::C_FRAME != 0 || flags & flag::KIND == flag::KIND_DUMMY || frame.pc.is_null() {
                return None;
            }
            let (label, base) = (self.text((self.label)(frame.iseq))?, self.text((self.base_label)(frame.iseq))?);
            let name = match (method, label.strip_suffix(base)) {
                (Some(method), Some(block_in)) if (*method.definition).kind & 15 == 0 => {
                    let [owner, separator] = self.qualifier(method.owner, frame.receiver);
                    [block_in, owner, separator, base]
                }
                _ => [label, b"", b"", b""],
            };
            // An iseq's third word is its body, whose second is its instructions. The pc is past the current one.
            let instructions = word(word(frame.iseq, 2), 1);
            let position = ((frame.pc as usize).wrapping_sub(instructions) / size_of::<Value>()).saturating_sub(1);
            let (file, line) = (self.text((self.path)(frame.iseq))?, (self.line_at)(frame.iseq, position));
            Some(Call { name, file: source_path(file), line, was_called_natively: flags & flag::FINISH != 0 })
        }
    }

    /// What goes before a method's name: `Cache` and `#`, or `Cache` and `.` for a method of the class itself.
    unsafe fn qualifier(&self, owner: Value, receiver: Value) -> [&[u8]; 2] {
        // SAFETY: as the caller promises. An object's second word is its class, and a class's third its superclass.
        unsafe {
            let is_module = |value| matches!(self.flags(value) & kind::MASK, kind::CLASS | kind::MODULE);
            let name = |module| is_module(module).then(|| self.text((self.module_name)(module))).flatten();
            match name(owner) {
                // The method was defined at the top level of a script.
                Some(b"Object") => [b"", b""],
                Some(name) => [name, b"#"],
                None => {
                    let superclass = |&class: &Value| Some(word(class, 2)).filter(|&class| class != 0);
                    let mut classes = std::iter::successors(is_module(receiver).then_some(receiver), superclass);
                    classes.find(|&class| word(class, 1) == owner).and_then(name).map_or([b""; 2], |name| [name, b"."])
                }
            }
        }
    }

    /// An object's first word, or zero for an immediate.
    unsafe fn flags(&self, value: Value) -> usize {
        // SAFETY: as the caller promises. `false` and `nil` are the small multiples of 8.
        if value.is_multiple_of(8) && value > 8 { unsafe { word(value, 0) } } else { 0 }
    }

    /// The bytes of a string, or `None` for any other value.
    unsafe fn text(&self, value: Value) -> Option<&[u8]> {
        const IS_NOT_EMBEDDED: usize = 1 << 13;
        // SAFETY: as the caller promises, and this is how each version lays out `struct RString`.
        unsafe {
            let flags = Some(self.flags(value)).filter(|flags| flags & kind::MASK == kind::STRING)?;
            let (start, length) = match self.version {
                _ if flags & IS_NOT_EMBEDDED != 0 => (word(value, 3), word(value, 2)),
                Version::Ruby31 => (value + 16, flags >> 14 & 31),
                Version::Ruby32 => (value + 24, word(value, 2)),
            };
            (start != 0).then(|| std::slice::from_raw_parts(start as *const u8, length))
        }
    }
}

/// The file in a path of the form `<internal:FILE>`, with which RubyGems hides its `require` from warnings. Ruby's own
/// built-in sources, such as `<internal:kernel>`, are not files, and keep their names.
fn source_path(path: &[u8]) -> &[u8] {
    let inside = path.strip_prefix(b"<internal:").and_then(|rest| rest.strip_suffix(b">"));
    inside.filter(|inside| inside.contains(&b'/')).unwrap_or(path)
}

/// # Safety
/// The object must have that many words.
unsafe fn word(object: Value, index: usize) -> usize {
    // SAFETY: as the caller promises.
    unsafe { *(object as *const usize).add(index) }
}

/// The method that a frame runs, or that its block was written in.
///
/// # Safety
/// The rules of [`Ruby::call_in`] apply.
unsafe fn method_of(frame: &ControlFrame) -> Option<&MethodEntry> {
    // SAFETY: as the caller promises. The slot holds zero or an internal object, and special variables such as `$~`
    // take its place and keep the old content in their second word.
    unsafe {
        let is = |object, wanted| object != 0 && word(object, 0) & kind::INTERNAL_MASK == wanted;
        let mut environment = frame.environment;
        loop {
            let slot = *environment.sub(2);
            let slot = if is(slot, kind::SPECIAL_VARIABLES) { word(slot, 1) } else { slot };
            if is(slot, kind::METHOD_ENTRY) {
                return Some(&*(slot as *const MethodEntry)).filter(|method| !method.definition.is_null());
            }
            if *environment & flag::HAS_NO_ENCLOSING != 0 {
                return None;
            }
            environment = (*environment.sub(1) & !3) as *const Value;
        }
    }
}
