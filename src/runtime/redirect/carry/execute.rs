//! Starting a child as `myld --carry DESCRIPTOR PATH ARGV...`.
//!
//! The program goes by descriptor, as its parent may remove the file as soon as `posix_spawn` has returned. And the
//! caller may share its memory with that parent, which would inherit whatever is still allocated at the `execve`.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fd::{AsFd, AsRawFd};
use rustix::io::{FdFlags, fcntl_setfd};

use super::child::ChildProgram;
use crate::sys::process::execute;
use crate::sys::shared::AppendList;
use crate::sys::thread::{self, ThreadKey};
use crate::text;
use crate::text::Text;

/// Little enough for a signal handler's stack.
const WORDS_ON_STACK: usize = 192;

/// Each thread's last command line that was too long for its stack. Its next one frees it.
static LONG_LINES: AppendList<(ThreadKey, AtomicPtr<Vec<u64>>)> = AppendList::empty();

impl ChildProgram {
    /// The words that start the child, and how many of its own arguments they replace. `path` is the one that was to
    /// be executed. The descriptor stays open across `execve` from now on.
    pub fn command_line(&mut self, loader: &[u8], path: Text) -> Option<(Vec<Text>, usize)> {
        fcntl_setfd(&self.program, FdFlags::empty()).ok()?;
        let leading = [loader.to_vec(), text!["--carry"], text![self.program.as_fd().as_raw_fd() as u64], path];
        let replaced = self.script_words.len().min(1);
        Some((leading.into_iter().chain(core::mem::take(&mut self.script_words)).collect(), replaced))
    }

    /// Returns only on failure. `arguments` has the addresses of strings, and `environment` is that of a vector.
    pub(super) fn execute(mut self, loader: &CStr, path: Text, arguments: &[u64], environment: usize) {
        let line = self.command_line(loader.to_bytes(), path).filter(|_| !arguments.is_empty());
        let Some((words, replaced)) = line else { return };
        let arguments = &arguments[replaced..];
        let pointers = words.len() + arguments.len() + 1;
        let size = pointers + words.iter().map(|word| word.len() + 1).sum::<usize>().div_ceil(size_of::<u64>());
        with_zeros(size, |room| {
            let (vector, strings) = room.split_at_mut(pointers);
            vector[words.len()..pointers - 1].copy_from_slice(arguments);
            let mut strings: &mut [u8] = bytemuck::cast_slice_mut(strings);
            for (pointer, word) in vector.iter_mut().zip(words) {
                strings[..word.len()].copy_from_slice(&word);
                *pointer = strings.as_ptr() as u64;
                strings = &mut strings[word.len() + 1..];
            }
            execute(loader, vector.as_ptr() as usize, environment);
        });
    }
}

/// Lends `size` words to work that may never return.
fn with_zeros(size: usize, work: impl FnOnce(&mut [u64])) {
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
        work(&mut *line);
    }
}
