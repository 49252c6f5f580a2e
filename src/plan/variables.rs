//! What each environment variable means for a plan.

use super::model::{Action, CacheChoice, Plan, System};
use crate::cache::Mode;
use crate::glibc::{secure, tunables};
use crate::release::{Behaviour, Release};
use crate::sys::file::FileSystem;
use crate::text::Text;
use crate::{append, text};

/// The name and the value of `NAME=value`.
pub fn split_variable(variable: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = variable.splitn(2, |&byte| byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

/// Whether `NAME=value` can change what a launch loads, or whether that can be recorded.
pub fn decides_load(variable: &[u8]) -> bool {
    matches!(split_variable(variable), (name, Some(value)) if Plan::default().note_for_load(name, value))
}

fn unless_empty(value: &[u8]) -> Option<Text> {
    (!value.is_empty()).then(|| value.to_vec())
}

impl Plan {
    /// A variable whose name begins with any other letter means nothing to a plan.
    pub const INITIALS: &[u8] = b"GHLMX";

    /// The plan for a program that the kernel has mapped. `program` gives its path, if that can be trusted.
    pub fn new<'a>(
        files: &FileSystem,
        system: System,
        variables: impl Iterator<Item = &'a [u8]> + Clone,
        program: impl Fn() -> Option<Text>,
    ) -> Plan {
        let mut plan = Plan { system, ..Plan::default() };
        if plan.system.is_privileged {
            plan = plan.secured(files, None, variables);
        } else {
            variables.clone().for_each(|variable| plan.note(files, variable));
            // A user who asks for secure mode gets it as the releases that offer it have it.
            if plan.libc.tunables.variables.iter().any(|variable| tunables::asks_for_secure_mode(variable)) {
                plan = plan.secured(files, Some(Release::NEWEST), variables);
            }
        }
        plan.libc.tunables.system = plan.system.extensions.tunables(files, plan.system.is_privileged, program);
        let lacks_folder = plan.diagnostics.counted_library.is_some() && plan.diagnostics.counts_folder.is_none();
        if lacks_folder && plan.system_release(files).has(Behaviour::ProfileNeedsFolder) {
            plan.diagnostics.warnings.extend(b"warning: LD_PROFILE ignored because LD_PROFILE_OUTPUT not specified\n");
            plan.diagnostics.counted_library = None;
        }
        plan
    }

    /// Starts again, with the few variables that secure mode obeys.
    #[cold]
    fn secured<'a>(
        self,
        files: &FileSystem,
        rules: Option<Release>,
        variables: impl Iterator<Item = &'a [u8]>,
    ) -> Plan {
        let rules = rules.unwrap_or_else(|| self.system_release(files));
        let mut plan = Plan { system: self.system, secure: Some(rules), ..Plan::default() };
        variables.filter(|it| secure::obeys(split_variable(it).0, rules)).for_each(|it| plan.note(files, it));
        plan
    }

    fn note(&mut self, files: &FileSystem, variable: &[u8]) {
        let (name, Some(value)) = split_variable(variable) else { return };
        match name {
            _ if self.note_for_load(name, value) => {}
            b"LD_DEBUG" => self.note_topics(value, self.system_release(files)),
            b"LD_DEBUG_OUTPUT" => self.diagnostics.debug_output = unless_empty(value),
            b"LD_WARN" => self.diagnostics.warn = !value.is_empty(),
            b"LD_VERBOSE" => self.diagnostics.verbose = !value.is_empty(),
            b"LD_SHOW_AUXV" => self.diagnostics.show_auxv = true,
            b"MYLD_TRACE" => self.diagnostics.trace_file = unless_empty(value),
            b"MYLD_EXPLAIN" => self.diagnostics.explain = value == b"1",
            b"MYLD_STRICT" => self.libc.strict = value == b"1",
            b"GCONV_PATH" => self.libc.has_gconv_path = true,
            b"MYLD_SEAL" => self.seal = value == b"1",
            b"MYLD_HUGE_CODE" => self.huge_code = value == b"1",
            b"MYLD_CACHE" if value.is_empty() => self.cache = CacheChoice::Unset,
            b"MYLD_CACHE" => self.cache = Mode::named(value).map_or(CacheChoice::Off, CacheChoice::Chosen),
            b"MYLD_PREBUILT" => self.folders.prebuilt = unless_empty(value),
            b"MYLD_CACHE_DIR" => self.folders.myld_cache = unless_empty(value),
            b"XDG_RUNTIME_DIR" => self.folders.xdg_runtime = unless_empty(value),
            b"XDG_CACHE_HOME" => self.folders.xdg_cache = unless_empty(value),
            _ => {}
        }
    }

    /// Returns whether the variable is one that decides the load.
    fn note_for_load(&mut self, name: &[u8], value: &[u8]) -> bool {
        match name {
            b"LD_LIBRARY_PATH" => self.search.library_path = unless_empty(value),
            b"LD_PRELOAD" => self.search.preload_variable = unless_empty(value),
            b"LD_ORIGIN_PATH" => self.search.origin_path = unless_empty(value),
            b"LD_BIND_NOW" => self.binding.bind_now = !value.is_empty(),
            b"LD_BIND_NOT" => self.binding.bind_not = !value.is_empty(),
            b"LD_DYNAMIC_WEAK" => self.binding.dynamic_weak = true,
            b"MYLD_ISOLATE" => self.search.isolated = unless_empty(value),
            b"MYLD_PLT" => self.binding.wants_direct_plt = value == b"direct",
            b"LD_AUDIT" => self.diagnostics.auditors.extend(unless_empty(value)),
            b"LD_PROFILE" => self.diagnostics.counted_library = unless_empty(value),
            b"LD_PROFILE_OUTPUT" => self.diagnostics.counts_folder = unless_empty(value),
            b"LD_TRACE_LOADED_OBJECTS" => self.action = Action::Trace,
            b"MYLD_LIBC" => self.libc.release = unless_empty(value),
            b"MYLD_PROFILE" => self.libc.profile_path = unless_empty(value),
            // Learned profiles and added glibcs lie below these.
            b"XDG_DATA_HOME" => self.folders.xdg_data = unless_empty(value),
            b"HOME" => self.folders.home = unless_empty(value),
            _ if tunables::is_set_by(name) => self.libc.tunables.variables.push(text![name, "=", value].leak()),
            _ => return false,
        }
        true
    }

    #[cold]
    fn note_topics(&mut self, list: &[u8], release: Release) {
        let warnings = &mut self.diagnostics.warnings;
        let warn = |word: &[u8]| append![warnings; "warning: debug option `", word, "' unknown; try LD_DEBUG=help\n"];
        self.diagnostics.debug.read(list, release, warn);
    }
}
