//! `myld NAME` for a command in PATH, and `myld SCRIPT`. glibc's loader refuses both, so they are tried only once a
//! launch has failed. myld then starts again with the real program's path, which the cache can go by.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::CStr;

use super::command::{self, Command};
use super::options::CommandLine;
use crate::error::{Cause, Error};
use crate::plan::{Action, Plan};
use crate::sys::process::execute;
use crate::sys::stack::InitialStack;
use crate::text::lasting;

/// Returns only if the program of `line`, which failed with `error`, is neither a command nor a script that can run.
#[cold]
pub fn start(plan: &Plan, stack: &InitialStack, line: &CommandLine, error: Box<Error>) -> Box<Error> {
    let applies = !plan.is_secure() && (plan.action.links() || plan.action == Action::List);
    let Some(name) = line.program.map(CStr::to_bytes).filter(|_| applies) else { return error };
    let search_path = stack.variables(b"P").find_map(|it| it.strip_prefix(b"PATH="));
    // The search for a library may have ended at something else of that name, such as the folder /lib/python3.
    let in_path = if name.contains(&b'/') { None } else { command::in_path(name, search_path).next() };
    let may_be_script = matches!(error.cause, Cause::Malformed(_)) && !error.is_not_found();
    let Some(path) = in_path.or_else(|| may_be_script.then(|| error.file.clone())) else { return error };
    let mut command = Command { path, words: alloc::vec![name.to_vec()] };
    if plan.action == Action::Run {
        command = match command.without_scripts(search_path) {
            Ok(command) => command,
            Err(error) => return error,
        };
    }
    if let Some(myld) = stack.auxiliary_string(libc::AT_EXECFN).filter(|_| command.path != error.file) {
        // An `--argv0` of the user's comes later, and so counts.
        let first = [myld, c"--argv0", lasting(&command.words[0])].into_iter().chain(line.options.iter().copied());
        let rest = command.words[1..].iter().map(|word| lasting(word)).chain(stack.arguments().skip(1));
        let words = first.chain([c"--", lasting(&command.path)]).chain(rest);
        let vector: Vec<usize> = words.map(|word| word.as_ptr() as usize).chain([0]).collect();
        execute(myld, vector.as_ptr() as usize, stack.environment_address() as usize);
    }
    error
}
