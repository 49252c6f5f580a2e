//! Starting a child as `myld --carry DESCRIPTOR PATH ARGV...`.
//!
//! The program goes by descriptor, as its parent may remove the file as soon as `posix_spawn` has returned.

use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fd::{AsFd, AsRawFd};
use rustix::io::{FdFlags, fcntl_setfd};

use super::child::ChildProgram;
use crate::runtime::redirect::execute::execute;
use crate::text;
use crate::text::Text;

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
        execute(text![loader.to_bytes()], words, &arguments[replaced..], environment);
    }
}
