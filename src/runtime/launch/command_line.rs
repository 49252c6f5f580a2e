//! `myld [OPTION...] PROGRAM [ARG...]`.

use alloc::vec::Vec;
use core::ffi::CStr;

use crate::runtime::state::config::{Config, Mode};
use crate::text;
use crate::text::Text;
use crate::trace::Topics;

#[derive(Default)]
pub struct CommandLine {
    /// How many arguments come before the program, the loader's own name included.
    pub consumed: usize,
    /// The words of the options, without a closing `--`.
    pub options: Vec<&'static CStr>,
    pub program: Option<&'static CStr>,
    pub argv0: Option<&'static CStr>,
    pub wants_version: bool,
}

impl CommandLine {
    /// Options that have a variable's meaning go into `config`. An error is a message for the user.
    pub fn parse(arguments: impl Iterator<Item = &'static CStr>, config: &mut Config) -> Result<CommandLine, Text> {
        let (mut line, mut arguments) = (CommandLine::default(), arguments.enumerate().skip(1));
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
            match argument.to_bytes() {
                b"--list" => config.select(Mode::List),
                b"--verify" => config.select(Mode::Verify),
                b"--help" => config.select(Mode::Help),
                b"--list-tunables" => config.select(Mode::ListTunables),
                b"--list-diagnostics" => config.select(Mode::ListDiagnostics),
                b"--version" => line.wants_version = true,
                b"--warm" => {
                    config.warm = true;
                    config.debug |= Topics::CACHE;
                }
                b"--prebuild" => {
                    (config.prebuild, config.warm) = (Some(value()?.to_bytes()), true);
                    config.debug |= Topics::CACHE;
                }
                b"--relocatable" => config.relocatable = true,
                b"--inhibit-cache" => config.inhibit_cache = true,
                b"--library-path" => {
                    (config.library_path, config.library_path_is_option) = (Some(value()?.to_bytes()), true)
                }
                b"--inhibit-rpath" => config.inhibit_rpath = Some(value()?.to_bytes()),
                b"--preload" => config.preload.option = Some(value()?.to_bytes()),
                b"--audit" => config.audit.push(value()?.to_bytes()),
                b"--glibc-hwcaps-prepend" => config.hwcaps_prepend = Some(value()?.to_bytes()),
                b"--glibc-hwcaps-mask" => config.hwcaps_mask = Some(value()?.to_bytes()),
                b"--argv0" => line.argv0 = Some(value()?),
                b"--explain" => config.explain = true,
                b"--own-exe" => config.own_exe = !config.secure,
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
        Ok(line)
    }
}

impl Config {
    fn select(&mut self, mode: Mode) {
        if self.mode != Mode::Help {
            self.mode = mode;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_end_at_the_program() {
        let mut config = Config::default();
        let arguments = [c"myld", c"--preload", c"--list", c"./app", c"--verify"];
        let line = CommandLine::parse(arguments.into_iter(), &mut config).unwrap();
        assert_eq!((line.consumed, line.program), (3, Some(c"./app")));
        assert_eq!((config.mode, config.preload.option), (Mode::Run, Some(&b"--list"[..])));
    }

    #[test]
    fn an_option_without_its_value_is_refused() {
        let result = CommandLine::parse([c"myld", c"--argv0"].into_iter(), &mut Config::default());
        assert_eq!(result.err().unwrap(), b"unrecognized option '--argv0'");
    }
}
