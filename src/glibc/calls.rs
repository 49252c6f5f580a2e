//! The functions that the loader calls in libc. Each call does nothing where libc lacks the function.

use alloc::sync::Arc;
use core::ffi::{CStr, c_int};
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use libc::{stack_t, ucontext_t};

use crate::bind::Request;
use crate::object::Object;
use crate::sys::Errno;
use crate::sys::record::{Block, Record};

fn find(libc: &Object, name: &[u8]) -> Option<u64> {
    Request::named(name, None).within(libc).map(|function| function.symbol.st_value)
}

/// The link-time addresses of the functions that every launch calls.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Functions {
    early_init: u64,
    register_atfork: u64,
}

impl Functions {
    pub fn of(libc: &Object) -> Functions {
        let [early_init, register_atfork] =
            [&b"__libc_early_init"[..], b"__register_atfork"].map(|name| find(libc, name).unwrap_or(0));
        Functions { early_init, register_atfork }
    }

    /// Readies a relocated libc for its constructors. The handlers are those of `pthread_atfork`.
    ///
    /// # Safety
    /// The functions must be those of this libc, and it must not have been started.
    pub unsafe fn start(&self, libc: &Object, is_first: bool, fork_handlers: [unsafe extern "C" fn(); 3]) {
        let [before, in_parent, in_child] = fork_handlers.map(|handler| handler as usize as u64);
        // SAFETY: the first takes a flag; the second takes three handlers, and no owner for those that stay.
        unsafe {
            libc.call(self.early_init, &[is_first.into()]);
            libc.call(self.register_atfork, &[before, in_parent, in_child, 0]);
        }
    }
}

/// Has libc read its table of character sets from `path`, in place of the `original` that it has at `address`. It
/// reads that table once, whether or not a conversion is found.
///
/// # Safety
/// libc must be ready for its constructors, none may have run, and nothing may be borrowed from it.
pub unsafe fn read_gconv_table(libc: &Object, address: u64, original: &[u8], path: &[u8]) -> Option<()> {
    // Unlike iconv_open, it neither allocates nor sets errno.
    let open = find(libc, b"__gconv_open")?;
    let unknown = c"-//".as_ptr() as u64;
    let (mut request, mut handle) = ([unknown, unknown, 0, 0], 0u64);
    let arguments = [&raw mut request as u64, &raw mut handle as u64, 0];
    // SAFETY: there is one thread. The function takes two names followed by flags, room for a handle, and more flags.
    unsafe { libc.with_string(address, original, path, || libc.call(open, &arguments).map(drop)) }?
}

/// libc's recursive lock on its list of streams.
pub struct StreamList(pub Option<Arc<Object>>);

impl StreamList {
    pub fn lock(&self) {
        self.call(b"_IO_list_lock");
    }

    pub fn unlock(&self) {
        self.call(b"_IO_list_unlock");
    }

    pub fn reset_in_child(&self) {
        self.call(b"_IO_list_resetlock");
    }

    fn call(&self, name: &[u8]) {
        // SAFETY: those three take no arguments.
        self.0.as_ref().and_then(|libc| unsafe { libc.call(find(libc, name)?, &[]) });
    }
}

/// One of libc's messages in the language of the thread's locale.
pub fn translate<'a>(libc: &'a Object, english: &'a CStr) -> Option<&'a CStr> {
    // `dcgettext` may allocate, and so make a system call, even where it has nothing to translate.
    if has_c_messages(libc)? {
        return Some(english);
    }
    let arguments = [c"libc".as_ptr() as u64, english.as_ptr() as u64, libc::LC_MESSAGES as u64];
    // SAFETY: it takes a domain, a message and a category. It returns the message, or a string that libc keeps.
    unsafe { libc.call(find(libc, b"dcgettext")?, &arguments).map(|it| CStr::from_ptr(it as *const _)) }
}

fn has_c_messages(libc: &Object) -> Option<bool> {
    /// `_NL_LOCALE_NAME(LC_MESSAGES)`.
    const LOCALE_NAME: u64 = (libc::LC_MESSAGES as u64) << 16 | 0xffff;
    // SAFETY: it takes an item, and returns a string that the locale keeps.
    unsafe {
        libc.call(find(libc, b"nl_langinfo")?, &[LOCALE_NAME]).map(|name| CStr::from_ptr(name as *const _) == c"C")
    }
}

/// `strerror`, without the buffer that it shares with the program.
pub fn describe_errno(libc: &Object, errno: Errno) -> Option<&CStr> {
    // SAFETY: it takes a number.
    let english = unsafe { libc.call(find(libc, b"strerrordesc_np")?, &[errno.raw_os_error() as u64]) }?;
    // SAFETY: it returns null or a constant string.
    translate(libc, (english != 0).then(|| unsafe { CStr::from_ptr(english as *const _) })?)
}

pub fn set_errno(libc: &Object, errno: Errno) {
    // SAFETY: that function takes no arguments, and returns the address of the calling thread's errno.
    unsafe {
        if let Some(location) = find(libc, b"__errno_location").and_then(|function| libc.call(function, &[])) {
            (location as *mut c_int).write(errno.raw_os_error());
        }
    }
}

/// Has `profil` count, from a timer signal, where the code from `start` on is running. `scale` is in 65,536ths.
pub fn start_sampling(libc: &Object, histogram: Record<'static>, size: usize, start: u64, scale: u64) {
    assert!(size <= histogram.size());
    let arguments = [histogram.address(0), size as u64, start, scale];
    // SAFETY: the histogram has that size, and stays.
    find(libc, b"profil").and_then(|profil| unsafe { libc.call(profil, &arguments) });
}

/// The address to which the function of a coroutine returns. libc has no symbol for it, so this makes one and looks.
pub fn coroutine_end(libc: &Object) -> Option<u64> {
    const STACK_SIZE: usize = 256;
    let block = Block::try_new(size_of::<ucontext_t>() + STACK_SIZE, align_of::<ucontext_t>())?;
    let (context, stack) = (block.record(), offset_of!(ucontext_t, uc_stack));
    context.set(stack + offset_of!(stack_t, ss_sp), context.address(size_of::<ucontext_t>()));
    context.set(stack + offset_of!(stack_t, ss_size), STACK_SIZE as u64);
    // SAFETY: it takes a context with a stack, a function that it does not call, and a count of arguments.
    unsafe { libc.call(find(libc, b"makecontext")?, &[block.address(), 0, 0]) }?;
    (0..block.size()).step_by(8).map(|offset| context.word(offset).load(Relaxed)).find(|&word| libc.contains(word))
}
