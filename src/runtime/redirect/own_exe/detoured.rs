//! What libc's functions do first under `--own-exe`.

use super::{ExeCall, OWN_EXE, OwnExe};
use crate::arch::detours::{CallArguments, Handler, Next};
use crate::runtime::abi::bytes;
use crate::runtime::redirect::detour::{Detour, call};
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
unsafe fn answer(own: &OwnExe, detour: Detour<ExeCall>, arguments: &mut CallArguments) -> Option<u64> {
    let registers = arguments.registers;
    // SAFETY: each function gets the kind of call that it is written for, and each path may be null.
    unsafe {
        let restarts = |path: usize| bytes(registers[path] as *const _).filter(|path| own.is_program(path));
        match detour.call {
            ExeCall::Path(_) if own.kernel_knows => None,
            ExeCall::Path(call) => own.links.answer(call, &mut arguments.registers),
            ExeCall::Execute { path, argv } => {
                restarts(path).map(|_| execute(own, detour.original, path, argv, registers))
            }
            ExeCall::ExecuteList { with_environment } => {
                restarts(0).and_then(|_| execute_list(own, arguments, with_environment))
            }
        }
    }
}

unsafe fn execute(own: &OwnExe, original: u64, path: usize, argv: usize, mut registers: [u64; 6]) -> u64 {
    let given = registers[argv] as *const u64;
    // SAFETY: the vector ends with a null pointer. Linux takes a null vector as an empty one.
    let given = (0..).map(|index| if given.is_null() { 0 } else { unsafe { *given.add(index) } });
    let restart = own.restart_arguments(given.take_while(|&argument| argument != 0));
    registers[path] = own.links.loader.as_ptr() as u64;
    registers[argv] = restart.as_ptr() as u64;
    // SAFETY: only the path and the vector differ from the program's own call.
    unsafe { call(original, registers) }
}

unsafe fn execute_list(own: &OwnExe, arguments: &CallArguments, with_environment: bool) -> Option<u64> {
    // SAFETY: this reads up to the list's null pointer, and one more only for a call that has an environment there.
    let mut given = (1..).map(|position| unsafe { arguments.get(position) });
    let restart = own.restart_arguments(given.by_ref().take_while(|&argument| argument != 0));
    let environment = if with_environment { given.next()? } else { 0 };
    let registers = [own.links.loader.as_ptr() as u64, restart.as_ptr() as u64, environment, 0, 0, 0];
    // SAFETY: these are the arguments of execve, and the first two those of execv.
    Some(unsafe { call(own.vector_form(with_environment)?, registers) })
}
