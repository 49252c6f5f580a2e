//! `myld [OPTION...] PROGRAM [ARG...]`.

use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::process::Pid;

use crate::plan::{Action, Carried, Plan};
use crate::text;
use crate::text::Text;
use crate::trace::Topics;

/// Its words lie on the initial stack, so it ends with the launch.
#[derive(Default)]
pub struct CommandLine {
    /// The path by which the kernel has started the loader, unless it has started the program.
    pub own_name: &'static [u8],
    /// How many arguments come before the program, the loader's own name included.
    pub consumed: usize,
    /// The words of the options, without a closing `--`.
    pub options: Vec<&'static CStr>,
    pub program: Option<&'static CStr>,
    pub argv0: Option<&'static CStr>,
    pub wants_version: bool,
    /// The process for which the loader is to read ahead.
    pub helps: Option<Pid>,
}

impl CommandLine {
    /// The options go into `plan`. An error is a message for the user.
    pub fn parse(arguments: impl Iterator<Item = &'static CStr>, plan: &mut Plan) -> Result<CommandLine, Text> {
        let (mut line, mut arguments) = (CommandLine::default(), arguments.enumerate().skip(1));
        let (mut recording, mut is_relocatable, mut outcome) = (None, false, Topics::CACHE);
        while let Some((position, argument)) = arguments.next() {
            let unrecognized = || text!["unrecognized option '", argument.to_bytes(), "'"];
            if argument.to_bytes().starts_with(b"--") && argument != c"--" {
                line.options.push(argument);
            }
            let mut value = || {
                let (_, value) = arguments.next().ok_or_else(unrecognized)?;
                line.options.push(value);
                Ok::<_, Text>(value)
            };
            let mut text = || value().map(|value| Some(value.to_bytes().to_vec()));
            match argument.to_bytes() {
                b"--list" => select(plan, Action::List),
                b"--verify" => select(plan, Action::Verify),
                b"--help" => select(plan, Action::Help),
                b"--list-tunables" => select(plan, Action::ListTunables),
                b"--list-diagnostics" => select(plan, Action::ListDiagnostics),
                b"--version" => line.wants_version = true,
                b"--warm" => recording = recording.or(Some(None)),
                b"--prebuild" => recording = Some(text()?),
                b"--relocatable" => is_relocatable = true,
                b"--json" => outcome = Topics::OUTCOME,
                b"--inhibit-cache" => plan.search.inhibit_cache = true,
                b"--library-path" => (plan.search.library_path, plan.search.library_path_is_option) = (text()?, true),
                b"--libc" => plan.libc.release = text()?,
                b"--inhibit-rpath" => plan.search.inhibit_rpath = text()?.filter(|_| !plan.is_secure()),
                b"--preload" => plan.search.preload_option = text()?,
                b"--isolate" => plan.search.isolated = text()?.filter(|_| !plan.is_secure()),
                b"--audit" => plan.diagnostics.auditors.extend(text()?),
                b"--glibc-hwcaps-prepend" => plan.search.hwcaps_prepend = text()?,
                b"--glibc-hwcaps-mask" => plan.search.hwcaps_mask = text()?,
                b"--argv0" => line.argv0 = Some(value()?),
                b"--explain" => plan.diagnostics.explain = true,
                b"--own-exe" => plan.own_exe = !plan.is_secure(),
                b"--read-ahead" => {
                    let launch = number(value()?).filter(|&launch| launch > 0 && !plan.is_secure());
                    line.helps = Some(launch.and_then(Pid::from_raw).ok_or_else(unrecognized)?);
                }
                b"--carry" => {
                    let descriptor = number(value()?);
                    let (descriptor, path) = (descriptor.ok_or_else(unrecognized)?, value()?);
                    plan.carried = (!plan.is_secure()).then(|| Carried { descriptor, path: path.to_bytes().to_vec() });
                    (line.consumed, line.program) = (position + 3, arguments.next().map(|_| path));
                    break;
                }
                b"--" => {
                    (line.consumed, line.program) = (position + 1, arguments.next().map(|(_, program)| program));
                    break;
                }
                option if option.starts_with(b"--") => return Err(unrecognized()),
                _ => {
                    (line.consumed, line.program) = (position, Some(argument));
                    break;
                }
            }
        }
        // A listing runs nothing, so it has nothing to record.
        if let Some(folder) = recording.filter(|_| plan.action == Action::Run) {
            plan.action = folder.map_or(Action::Warm, |folder| Action::Prebuild { folder, is_relocatable });
            plan.diagnostics.debug |= outcome;
        }
        Ok(line)
    }
}

fn number(word: &CStr) -> Option<i32> {
    word.to_str().ok()?.parse().ok()
}

fn select(plan: &mut Plan, action: Action) {
    if plan.action != Action::Help {
        plan.action = action;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_end_at_the_program() {
        let mut plan = Plan::default();
        let arguments = [c"myld", c"--preload", c"--list", c"./app", c"--verify"];
        let line = CommandLine::parse(arguments.into_iter(), &mut plan).unwrap();
        assert_eq!((line.consumed, line.program), (3, Some(c"./app")));
        assert_eq!((plan.action, plan.search.preload_option), (Action::Run, Some(b"--list".to_vec())));
    }

    #[test]
    fn an_option_without_its_value_is_refused() {
        let result = CommandLine::parse([c"myld", c"--argv0"].into_iter(), &mut Plan::default());
        assert_eq!(result.err().unwrap(), b"unrecognized option '--argv0'");
    }
}
