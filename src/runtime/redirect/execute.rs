//! `execve` with a command line of the loader's making.
//!
//! The caller may be a child of `vfork`, whose parent would inherit whatever is still allocated at the `execve`.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::sys::shared::AppendList;
use crate::sys::thread::{self, ThreadKey};
use crate::sys::{Errno, process};
use crate::text::Text;

/// Little enough for a signal handler's stack.
const WORDS_ON_STACK: usize = 192;

/// Each thread's last command line that was too long for its stack. Its next one frees it.
static LONG_LINES: AppendList<(ThreadKey, AtomicPtr<Vec<u64>>)> = AppendList::empty();

/// The entries of a vector such as `argv`. Linux takes a null one as empty.
///
/// # Safety
/// `address` must be null, or that of pointers which end with a null one and outlive the result.
pub unsafe fn vector<'a>(address: u64) -> &'a [u64] {
    let start = address as *const u64;
    // SAFETY: as the caller promises.
    let entries = || unsafe { core::slice::from_raw_parts(start, (0..).take_while(|&at| *start.add(at) != 0).count()) };
    if start.is_null() { &[] } else { entries() }
}

/// Returns only on failure. `arguments` follow the words and are addresses of strings; `environment` is a vector's.
pub fn execute(path: Text, mut words: Vec<Text>, arguments: &[u64], environment: usize) -> Errno {
    let (count, pointers) = (words.len(), words.len() + arguments.len() + 1);
    words.push(path);
    let size = pointers + words.iter().map(|word| word.len() + 1).sum::<usize>().div_ceil(size_of::<u64>());
    with_zeros(size, |room| {
        let (vector, strings) = room.split_at_mut(pointers);
        let (mut strings, mut last): (&mut [u8], &[u8]) = (bytemuck::cast_slice_mut(strings), &[]);
        for (pointer, word) in vector.iter_mut().zip(words) {
            strings[..word.len()].copy_from_slice(&word);
            (last, strings) = strings.split_at_mut_checked(word.len() + 1).map(|it| (&*it.0, it.1)).unwrap_or_default();
            *pointer = last.as_ptr() as u64;
        }
        vector[count..pointers - 1].copy_from_slice(arguments);
        vector[pointers - 1] = 0;
        process::execute(CStr::from_bytes_until_nul(last).unwrap_or_default(), vector.as_ptr() as usize, environment)
    })
}

/// Lends `size` words to work that may never return.
fn with_zeros(size: usize, work: impl FnOnce(&mut [u64]) -> Errno) -> Errno {
    if let Some(room) = [0; WORDS_ON_STACK].get_mut(..size) {
        return work(room);
    }
    let own = LONG_LINES.iter().find(|(owner, _)| *owner == thread::key());
    let (_, slot) = own.unwrap_or_else(|| LONG_LINES.push((thread::key(), AtomicPtr::new(null_mut()))));
    let line = Box::into_raw(Box::new(alloc::vec![0; size]));
    let last = slot.swap(line, Relaxed);
    // SAFETY: a slot is null or owns a box. Only its thread uses it, or a child of vfork while that thread waits.
    unsafe {
        drop((!last.is_null()).then(|| Box::from_raw(last)));
        work(&mut *line)
    }
}
