//! Starting a program or a script that the bundle has.

use alloc::vec::Vec;
use core::ffi::CStr;

use super::descriptors::{self, Seen};
use super::{BundledFiles, folders, programs, route};
use crate::arch::call_sites::SystemCall;
use crate::glibc::file_calls::Name;
use crate::plan::{Plan, launcher_beside};
use crate::runtime::abi::bytes;
use crate::runtime::cli::command::Command;
use crate::runtime::redirect::execute::{execute, vector};
use crate::runtime::redirect::overlay::host;
use crate::search::bundle::Bundle;
use crate::sys::Errno;
use crate::sys::file::FileSystem;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::Text;

/// Why `execve` or `execveat` has failed. `None` if the call can go ahead as it is.
///
/// # Safety
/// `name` must describe the call.
pub unsafe fn start(files: &BundledFiles, call: &SystemCall, name: Name) -> Option<Errno> {
    let [arguments, environment] = [0, 1].map(|offset| call.arguments[name.next() + offset]);
    // SAFETY: as the caller promises.
    let ((start, given), arguments, variables) =
        unsafe { (route::named(call, name), vector(arguments), vector(environment)) };
    // SAFETY: each variable is a string.
    let search_path = variables.iter().find_map(|&it| unsafe { bytes(it as *const _) }?.strip_prefix(b"PATH="));
    let command = find(files, start, given, search_path.unwrap_or_default());
    folders::leave_stand_in(&files.overlay);
    let Command { path, words } = command?;
    let replaced = words.len().min(1).min(arguments.len());
    Some(execute(path, words, &arguments[replaced..], environment as usize))
}

/// The command's words, if it has any, take the place of `argv[0]`.
fn find(files: &BundledFiles, start: i32, given: &[u8], search_path: &[u8]) -> Option<Command> {
    let (overlay, bundle) = (&files.overlay, files.overlay.bundle);
    let as_it_is = |path| Command { path, words: Vec::new() };
    // A reader of a launcher has got the real program, which cannot start by itself.
    let launcher = |path: &[u8]| launcher_beside(path).filter(|it| bundle.contains(it) && host::has(it)).map(as_it_is);
    if given.is_empty() {
        return launcher(&descriptors::real_path(descriptors::borrow(start)?)?);
    }
    let seen = descriptors::locate(overlay, start, given, false).ok()??;
    let Seen { path, is_lent } = overlay.resolve(&seen.path, true).map_or(seen, |path| Seen { path, is_lent: true });
    match overlay.source(&path, true).or_else(|| files.programs.helper(&path, Some(search_path))) {
        Some(file) => interpreted(bundle, &file, &path).or(Some(as_it_is(file))),
        None if bundle.contains(&path) => launcher(&path).or_else(|| interpreted(bundle, &path, &path)),
        None => is_lent.then(|| as_it_is(path)),
    }
}

fn interpreted(bundle: &Bundle, file: &[u8], name: &[u8]) -> Option<Command> {
    rustix::fs::access(file, rustix::fs::Access::EXEC_OK).ok()?;
    programs::interpreter(bundle, file, name)
}

/// Has a script's launcher give way to that of its interpreter. An error is a message for the user.
#[cold]
pub fn start_script(plan: &Plan, launcher: &[u8], stack: &InitialStack) -> Result<(), Text> {
    let Some(bundle) = plan.bundle.filter(|bundle| bundle.is_script(launcher)) else { return Ok(()) };
    // As from the kernel, the script learns the path by which it was started, if that will still lead to it.
    let given = stack.auxiliary_string(libc::AT_EXECFN).map(CStr::to_bytes).filter(|given| {
        let is_fleeting = given.starts_with(b"/proc/") || given.starts_with(b"/dev/fd/");
        !is_fleeting && FileSystem::OWN.real_path(given).is_some_and(|real| real == launcher)
    });
    let command = programs::interpreter(bundle, &Bundle::script_of(launcher), given.unwrap_or(launcher));
    let Command { path, words } = command.ok_or_else(|| text!["the bundle lacks this script, or its interpreter"])?;
    let arguments: Vec<u64> = stack.arguments().skip(1).map(|argument| argument.as_ptr() as u64).collect();
    let errno = execute(path, words, &arguments, stack.environment_address() as usize);
    Err(text!["cannot start its interpreter: ", errno])
}
