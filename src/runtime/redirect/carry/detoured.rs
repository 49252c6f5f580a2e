//! What libc's functions do first in a carried process.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use libc::{AT_EMPTY_PATH, AT_FDCWD};

use super::busy::is_running;
use super::child::ChildProgram;
use super::{CARRIER, CarriedCall, Carrier};
use crate::arch::detours::{CallArguments, Handler, Next};
use crate::runtime::abi::bytes;
use crate::runtime::redirect::detour::{Detour, call};
use crate::runtime::redirect::execute::vector;
use crate::runtime::redirect::links::{PathCall, through_descriptor};
use crate::sys::file::FileSystem;
use crate::sys::process::die;
use crate::text;

impl Handler for Carrier {
    unsafe extern "C" fn divert(number: usize, arguments: &mut CallArguments) -> Next {
        let found = CARRIER.get().and_then(|carrier| Some((carrier, *carrier.detours.get()?.get(number)?)));
        let (carrier, Detour { call, original }) = found.unwrap_or_else(|| die("an unknown detour was called"));
        // SAFETY: the program has called one of libc's functions, with the arguments that `call` describes.
        let result = unsafe { carrier.answer(call, original, &mut arguments.registers) };
        result.map_or(Next::jump_to(original), Next::return_with)
    }
}

impl Carrier {
    /// The call's result, or `None` if libc's function is to run, with the arguments as they are then.
    unsafe fn answer(&self, kind: CarriedCall, original: u64, registers: &mut [u64; 6]) -> Option<u64> {
        let [first, second, third, fourth, fifth, sixth] = *registers;
        // SAFETY: each function gets the arguments of the kind of call that it is written for.
        unsafe {
            match kind {
                CarriedCall::Path(call) => return self.answer_path(call, registers),
                CarriedCall::Execute => {
                    let path = self.execute(AT_FDCWD, first, [second, third], 0);
                    return Some(call(original, [libc::SYS_execve as u64, path, second, third, 0, 0]));
                }
                CarriedCall::ExecuteAt => {
                    registers[1] = self.execute(first as i32, second, [third, fourth], fifth as i32)
                }
                CarriedCall::ExecuteDescriptor if third == 0 => {}
                CarriedCall::ExecuteDescriptor => {
                    self.execute(first as i32, c"".as_ptr() as u64, [second, third], AT_EMPTY_PATH);
                }
                CarriedCall::Trace => self.stop_if(first as u32 == libc::PTRACE_TRACEME),
                CarriedCall::Control => self.stop_if(first as i32 == libc::PR_SET_SECCOMP),
                CarriedCall::System => match first as i64 {
                    libc::SYS_execve => registers[1] = self.execute(AT_FDCWD, second, [third, fourth], 0),
                    libc::SYS_execveat => {
                        registers[2] = self.execute(second as i32, third, [fourth, fifth], sixth as i32);
                    }
                    libc::SYS_ptrace => self.stop_if(second as u32 == libc::PTRACE_TRACEME),
                    libc::SYS_prctl => self.stop_if(second as i32 == libc::PR_SET_SECCOMP),
                    libc::SYS_seccomp => self.stop_if(true),
                    number => return self.answer_path(PathCall::of_system_call(number)?, registers),
                },
            }
        }
        None
    }

    unsafe fn answer_path(&self, kind: PathCall, registers: &mut [u64; 6]) -> Option<u64> {
        // SAFETY: the arguments are those that `kind` describes, and libc's function has none.
        unsafe {
            self.links.answer(kind, registers).or_else(|| {
                kind.written_file(registers)
                    .filter(|file| !self.has_stopped.load(Relaxed) && is_running(&self.links, file))?;
                *(call(*self.errno_location.get()?, [0; 6]) as *mut i32) = libc::ETXTBSY;
                Some(kind.failure())
            })
        }
    }

    fn stop_if(&self, condition: bool) {
        self.has_stopped.fetch_or(condition, Relaxed);
    }

    /// Takes the arguments of `execveat`. Returns only if the kernel is to start the program, with the path to give it.
    #[inline(never)]
    unsafe fn execute(&self, folder: i32, path: u64, [arguments, environment]: [u64; 2], flags: i32) -> u64 {
        // SAFETY: it is a path, or null.
        let Some(given) = (unsafe { bytes(path as *const _) }) else { return path };
        if flags & !AT_EMPTY_PATH != 0 || (given.is_empty() && flags == 0) {
            return path;
        }
        let linked = self.links.target(folder, given);
        let file = linked.map_or(given, CStr::to_bytes);
        let is_by_descriptor = folder != AT_FDCWD && !given.starts_with(b"/");
        let may_carry = arguments != 0 && !self.has_stopped.load(Relaxed);
        let child = may_carry.then(|| ChildProgram::at(&through_descriptor(folder, file))).flatten();
        // Whether a script can be read through the descriptor is for the kernel to say.
        let child = child.filter(|child| (!is_by_descriptor || child.script_words.is_empty()) && self.has_loader());
        if let Some(child) = child {
            // SAFETY: the vector ends with a null pointer.
            let arguments = unsafe { vector(arguments) };
            let prefix = is_by_descriptor.then(|| text!["/dev/fd/", folder as u64, (!given.is_empty()).then_some("/")]);
            let name = text![prefix, given];
            drop(prefix);
            child.execute(self.links.loader, name, arguments, environment as usize);
        }
        linked.map_or(path, |program| program.as_ptr() as u64)
    }

    /// In another root, its path may lead to another file.
    fn has_loader(&self) -> bool {
        let stamp = |path| FileSystem::OWN.status(path).ok().map(|status| status.stamp);
        let running = stamp(b"/proc/self/exe");
        running.is_some() && running == stamp(self.links.loader.to_bytes())
    }
}
