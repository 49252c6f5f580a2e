//! What the environment and the system ask of the loader. The command line can add to it.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::cell::LazyCell;
use core::ffi::CStr;

use crate::glibc::secure;
use crate::glibc::tunables::{self, TunableSources};
use crate::graph::Preloads;
use crate::release::{Behaviour, Release};
use crate::search::bundle::Bundle;
use crate::search::{Extensions, system_release};
use crate::sys::file::{FileSystem, read_link};
use crate::sys::process::print_error;
use crate::sys::stack::InitialStack;
use crate::trace::Topics;
use crate::{cache, text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Run,
    /// `--list`: a missing library is an error.
    List,
    /// LD_TRACE_LOADED_OBJECTS, as ldd sets it: a missing library is a line of the list.
    Trace,
    Verify,
    Help,
    ListTunables,
    ListDiagnostics,
}

pub type Setting = Option<&'static [u8]>;

/// The strings lie on the initial stack, where programs may overwrite them once they run.
#[derive(Default)]
pub struct Config {
    pub mode: Mode,
    pub secure: bool,
    /// That of the system's glibc, if ld.so.cache names it.
    pub release: Option<Release>,
    pub library_path: Setting,
    /// `--library-path` has replaced the variable.
    pub library_path_is_option: bool,
    pub preload: Preloads<'static>,
    /// LD_AUDIT, then `--audit`.
    pub audit: Vec<&'static [u8]>,
    pub profile: Setting,
    pub profile_output: Setting,
    pub bind_now: bool,
    pub bind_not: bool,
    pub dynamic_weak: bool,
    pub warn: bool,
    pub verbose: bool,
    pub show_auxv: bool,
    pub debug: Topics,
    pub debug_output: Setting,
    pub origin_path: Setting,
    pub inhibit_cache: bool,
    pub inhibit_rpath: Setting,
    pub hwcaps_prepend: Setting,
    pub hwcaps_mask: Setting,
    pub tunables: TunableSources,

    pub strict: bool,
    /// dlerror's text has an explanation after glibc's words.
    pub explain: bool,
    pub own_exe: bool,
    /// The bundle whose launcher this is.
    pub bundle: Option<&'static Bundle<'static>>,
    pub seal: bool,
    pub libc_profile: Setting,
    pub trace_file: Setting,
    pub plt: Setting,
    /// `--warm`: stop once the launch is in the cache.
    pub warm: bool,
    /// `--prebuild`: the folder to write a prebuilt closure to, in place of running the program.
    pub prebuild: Setting,
    pub relocatable: bool,
    pub prebuilt_folder: Setting,
    pub huge_code: bool,
    pub cache: Setting,
    pub cache_folder: Setting,
    pub xdg_runtime_dir: Setting,
    pub xdg_cache_home: Setting,
    pub xdg_data_home: Setting,
    pub home: Setting,
}

pub fn split(variable: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = variable.splitn(2, |&byte| byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

/// Whether a variable of this name steers the loader or libc.
pub fn concerns_libc(name: &[u8]) -> bool {
    let has_prefix = [&b"LD_"[..], b"LC_", b"MALLOC_"].iter().any(|prefix| name.starts_with(prefix));
    has_prefix
        || secure::removes(name, Release::NEWEST)
        || matches!(name, b"LANG" | b"PATH" | b"POSIXLY_CORRECT" | b"TZ")
}

impl Config {
    /// This settles which system calls are made from now on. In secure mode it also cleans the environment.
    pub fn read(stack: &mut InitialStack) -> Config {
        let extensions = Extensions::read(&FileSystem::OWN);
        extensions.release.inspect(|release| release.put_in_force());
        let release = LazyCell::new(|| extensions.release.unwrap_or_else(|| system_release(&FileSystem::OWN)));

        let is_privileged = stack.auxiliary(libc::AT_SECURE).is_some_and(|flag| flag != 0);
        let secure = is_privileged || stack.variables(b"G").any(tunables::asks_for_secure_mode);
        let mut config = Config { secure, release: extensions.release, ..Config::default() };
        let program = || {
            let given = || Some(stack.arguments().next()?.to_bytes().to_vec()).filter(|_| !is_privileged);
            read_link(b"/proc/self/exe").or_else(given)
        };
        config.tunables.system = extensions.tunables(&FileSystem::OWN, is_privileged, program);
        if secure {
            // A user who asks for secure mode gets it as the releases that offer it have it.
            config.read_securely(stack, if is_privileged { *release } else { Release::NEWEST });
        } else {
            stack.variables(b"GHLMX").for_each(|variable| config.note(variable, &|| *release));
        }
        if config.profile.is_some() && config.profile_output.is_none() && release.has(Behaviour::ProfileNeedsFolder) {
            print_error(b"warning: LD_PROFILE ignored because LD_PROFILE_OUTPUT not specified\n");
            config.profile = None;
        }
        config
    }

    #[cold]
    fn read_securely(&mut self, stack: &mut InitialStack, release: Release) {
        let obeyed = stack.variables(b"L").filter(|variable| secure::obeys(split(variable).0, release));
        obeyed.for_each(|variable| self.note(variable, &|| release));
        stack.filter_variables(|variable| match split(variable.to_bytes()) {
            (b"GLIBC_TUNABLES", Some(list)) => {
                let inherited = CString::new(secure::inherited_tunables(list, release)?).ok()?;
                CStr::from_bytes_with_nul(inherited.into_bytes_with_nul().leak()).ok()
            }
            (name, _) => (!secure::removes(name, release)).then_some(variable),
        });
    }

    /// What MYLD_CACHE asks for.
    pub fn cache_mode(&self) -> Option<cache::Mode> {
        self.cache.filter(|_| self.prebuild.is_none()).map_or(Some(cache::Mode::Closure), cache::Mode::named)
    }

    /// Whether the user has asked for the cache, which is consent to the system calls that make it faster.
    pub fn chooses_cache(&self) -> bool {
        self.warm || self.cache.and_then(cache::Mode::named).is_some()
    }

    #[inline]
    pub fn wants_direct_plt(&self) -> bool {
        crate::arch::plt::IS_DECODED && self.plt == Some(b"direct") && self.mode == Mode::Run && !self.bind_not
    }

    fn note(&mut self, variable: &'static [u8], release: &dyn Fn() -> Release) {
        let (name, Some(value)) = split(variable) else { return };
        let (on, setting) = (!value.is_empty(), Some(value).filter(|value| !value.is_empty()));
        match name {
            b"LD_LIBRARY_PATH" => self.library_path = setting,
            b"LD_PRELOAD" => self.preload.variable = setting,
            b"LD_AUDIT" => self.audit.extend(setting),
            b"LD_PROFILE" => self.profile = setting,
            b"LD_PROFILE_OUTPUT" => self.profile_output = setting,
            b"LD_BIND_NOW" => self.bind_now = on,
            b"LD_BIND_NOT" => self.bind_not = on,
            b"LD_DYNAMIC_WEAK" => self.dynamic_weak = true,
            b"LD_WARN" => self.warn = on,
            b"LD_VERBOSE" => self.verbose = on,
            b"LD_SHOW_AUXV" => self.show_auxv = true,
            b"LD_DEBUG" => self.debug.read(value, release(), warn_of_topic),
            b"LD_DEBUG_OUTPUT" => self.debug_output = setting,
            b"LD_ORIGIN_PATH" => self.origin_path = setting,
            b"LD_TRACE_LOADED_OBJECTS" => self.mode = Mode::Trace,
            b"GLIBC_TUNABLES" | b"LD_HWCAP_MASK" | b"LD_PREFER_MAP_32BIT_EXEC" => {
                self.tunables.variables.push(variable)
            }
            _ if name.starts_with(b"MALLOC_") => self.tunables.variables.push(variable),
            b"MYLD_STRICT" => self.strict = value == b"1",
            b"MYLD_EXPLAIN" => self.explain = value == b"1",
            b"MYLD_SEAL" => self.seal = value == b"1",
            b"MYLD_PROFILE" => self.libc_profile = setting,
            b"MYLD_TRACE" => self.trace_file = setting,
            b"MYLD_PLT" => self.plt = setting,
            b"MYLD_PREBUILT" => self.prebuilt_folder = setting,
            b"MYLD_HUGE_CODE" => self.huge_code = value == b"1",
            b"MYLD_CACHE" => self.cache = setting,
            b"MYLD_CACHE_DIR" => self.cache_folder = setting,
            b"XDG_RUNTIME_DIR" => self.xdg_runtime_dir = setting,
            b"XDG_CACHE_HOME" => self.xdg_cache_home = setting,
            b"XDG_DATA_HOME" => self.xdg_data_home = setting,
            b"HOME" => self.home = setting,
            _ => {}
        }
    }
}

fn warn_of_topic(word: &[u8]) {
    print_error(&text!["warning: debug option `", word, "' unknown; try LD_DEBUG=help\n"]);
}
