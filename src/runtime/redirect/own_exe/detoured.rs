//! What libc's functions do first under `--own-exe`.

use super::{ExeCall, OWN_EXE, OwnExe, Signature};
use crate::arch::detours::{CallArguments, Handler, Next};
use crate::runtime::abi::bytes;
use crate::runtime::redirect::detour::{self, Detour};
use crate::sys::process::die;

impl Handler for OwnExe {
    unsafe extern "C" fn divert(number: usize, arguments: &mut CallArguments) -> Next {
        let found = OWN_EXE.get().and_then(|own| Some((own, *own.detours.get()?.list.get(number)?)));
        let (own, detour) = found.unwrap_or_else(|| die("an unknown detour was called"));
        // SAFETY: the program has called one of libc's functions, with the arguments that `detour` describes.
        let result = unsafe { answer(own, detour, arguments) };
        result.map_or(Next::jump_to(detour.original), Next::return_with)
    }
}

/// The call's result, or `None` if libc's function is to run, with the arguments as they are then.
unsafe fn answer(own: &OwnExe, detour: Detour<Signature>, arguments: &mut CallArguments) -> Option<u64> {
    let Detour { call: (call, position), original } = detour;
    // SAFETY: the argument is a path, or null.
    let path = unsafe { bytes(arguments.registers[position] as *const _) }?;
    let starts_program = matches!(call, ExeCall::Execute { .. } | ExeCall::ExecuteList { .. });
    if own.kernel_knows && !starts_program {
        return None;
    }
    if !(own.is_link(path) || (starts_program && path == own.path.to_bytes())) {
        return None;
    }
    // SAFETY: each function gets the kind of call that it is written for.
    unsafe {
        match call {
            ExeCall::Follow => {
                arguments.registers[position] = own.path.as_ptr() as u64;
                None
            }
            ExeCall::ReadLink { fortified } => read_link(own, &arguments.registers[position + 1..], fortified),
            ExeCall::Execute { argv } => Some(execute(own, original, position, argv, arguments.registers)),
            ExeCall::ExecuteList { with_environment } => execute_list(own, arguments, with_environment),
        }
    }
}

/// A size that is wrong is left for libc to complain of.
unsafe fn read_link(own: &OwnExe, arguments: &[u64], fortified: bool) -> Option<u64> {
    let &[buffer, size, known_size, ..] = arguments else { return None };
    if buffer == 0 || size == 0 || (fortified && size > known_size) {
        return None;
    }
    let length = own.path.count_bytes().min(size as usize);
    // SAFETY: the caller's buffer has `size` bytes.
    unsafe { own.path.as_ptr().copy_to(buffer as *mut _, length) };
    Some(length as u64)
}

unsafe fn execute(own: &OwnExe, original: u64, position: usize, argv: usize, mut registers: [u64; 6]) -> u64 {
    let given = registers[argv] as *const u64;
    // SAFETY: the vector ends with a null pointer. Linux takes a null vector as an empty one.
    let given = (0..).map(|index| if given.is_null() { 0 } else { unsafe { *given.add(index) } });
    let restart = own.restart_arguments(given.take_while(|&argument| argument != 0));
    registers[position] = own.loader_path().as_ptr() as u64;
    registers[argv] = restart.as_ptr() as u64;
    // SAFETY: only the path and the vector differ from the program's own call.
    unsafe { detour::call(original, registers) }
}

unsafe fn execute_list(own: &OwnExe, arguments: &CallArguments, with_environment: bool) -> Option<u64> {
    // SAFETY: this reads up to the list's null pointer, and one more only for a call that has an environment there.
    let mut given = (1..).map(|position| unsafe { arguments.get(position) });
    let restart = own.restart_arguments(given.by_ref().take_while(|&argument| argument != 0));
    let environment = if with_environment { given.next()? } else { 0 };
    let registers = [own.loader_path().as_ptr() as u64, restart.as_ptr() as u64, environment, 0, 0, 0];
    // SAFETY: these are the arguments of execve, and the first two those of execv.
    Some(unsafe { detour::call(own.vector_form(with_environment)?, registers) })
}
