//! The facts about the process that are fixed at launch.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::config::{Config, Setting};
use super::direct_plt;
use super::placers::Placers;
use super::platform::Platform;
use crate::arch::cpu::Cpu;
use crate::bind::Options;
use crate::error::Error;
use crate::explain::{self, Occasion};
use crate::glibc::cpu_features::Features;
use crate::glibc::globals::Auxiliary;
use crate::glibc::library;
use crate::glibc::profile::Profile;
use crate::glibc::rendezvous::Rendezvous;
use crate::glibc::tunables::Tunables;
use crate::glibc::variables::Exports;
use crate::graph::{Graph, map_object};
use crate::memory::{Arguments, Placer, Purpose};
use crate::object::{Identity, Role};
use crate::search::{Candidate, Hwcaps, Search, Settings};
use crate::sys::file::FileSystem;
use crate::sys::process::{die, exit, print_error};
use crate::sys::shared::Once;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::{Text, items, join_path};

const AT_RSEQ_FEATURE_SIZE: u64 = 27;

const NOT_LAUNCHED: &str =
    "loaded as a library, as by a static program's dlopen, iconv or NSS; those need glibc's loader";

static PROCESS: Once<Process> = Once::empty();

pub struct Process {
    pub config: Config,
    /// What messages call the program.
    pub name: Text,
    pub settings: Settings<'static>,
    pub cpu: Cpu,
    pub auxiliary: Auxiliary,
    pub arguments: Arguments,
    pub exports: Exports,
    pub rendezvous: Rendezvous,
    /// MYLD_PROFILE.
    pub extra_profile: Option<&'static Profile>,
    /// Set once the first libc is known.
    pub platform: Once<Platform>,
    pub placers: Placers,
}

pub fn process() -> &'static Process {
    PROCESS.get().unwrap_or_else(|| die(NOT_LAUNCHED))
}

impl Process {
    /// `stack` must have its final arguments and environment.
    #[inline(never)]
    pub fn establish(
        config: Config,
        stack: &InitialStack,
        exports: Exports,
        loader_base: u64,
        cpu: Cpu,
        profile_text: Option<&'static [u8]>,
    ) -> &'static Process {
        exports.fixed.stack_end.store(stack.address(), Relaxed);
        exports.fixed.argv.store(stack.arguments_address(), Relaxed);
        exports.fixed.enable_secure.store(config.secure.into(), Relaxed);
        let auxiliary = Auxiliary {
            address: stack.auxiliary_address(),
            clock_ticks: stack.auxiliary(libc::AT_CLKTCK).unwrap_or(0),
            hwcap2: stack.auxiliary(libc::AT_HWCAP2).unwrap_or(0),
            min_signal_stack: stack.auxiliary(libc::AT_MINSIGSTKSZ),
            rseq_feature_size: stack.auxiliary(AT_RSEQ_FEATURE_SIZE),
            random: stack.random_bytes(),
        };
        let (count, values) = (stack.argument_count() as _, stack.arguments_address());
        let process = PROCESS.get_or_init(|| Process {
            name: stack.arguments().next().map_or(&b"<program name unknown>"[..], |name| name.to_bytes()).to_vec(),
            settings: search_settings(&config, stack, &cpu),
            extra_profile: profile_text.map(|text| parse_profile(&config, text)),
            arguments: Arguments { count, values, environment: stack.environment_address() },
            rendezvous: Rendezvous::new(exports, loader_base),
            placers: Placers::new(stack, loader_base),
            platform: Once::empty(),
            config,
            cpu,
            auxiliary,
            exports,
        });
        if process.prefers_low_addresses() {
            process.placers.prefer_low_addresses();
        }
        process
    }

    /// LD_PREFER_MAP_32BIT_EXEC. Libraries are placed before libc is known, so the system's decides whether it exists.
    fn prefers_low_addresses(&self) -> bool {
        let mentions = |setting: &&[u8]| setting.windows(5).any(|word| word.eq_ignore_ascii_case(b"32bit"));
        self.config.tunables.iter().any(mentions)
            && self.tunables(self.system_profile()).number("glibc.cpu.prefer_map_32bit_exec") == Some(1)
    }

    pub fn tunables(&self, profile: &'static Profile) -> Tunables {
        Tunables::parse(profile, self.config.tunables.iter().copied(), self.config.secure)
    }

    pub fn features(&self, profile: &'static Profile) -> Features {
        let mut features = Features::new(&self.cpu, profile, &self.tunables(profile));
        features.note_hwcap2(self.auxiliary.hwcap2);
        features
    }

    pub fn bind_options(&self, lazy: bool) -> Options {
        let (lazy, early) = (lazy && !self.config.bind_now, direct_plt::is_wanted(&self.config));
        Options { lazy, early, prefers_strong: self.config.dynamic_weak, ..Options::default() }
    }

    /// The profile of the libc that this system's programs get, for a process that has none of its own yet.
    pub fn system_profile(&self) -> &'static Profile {
        self.identify_system_libc().unwrap_or(library::default_profile())
    }

    #[inline(never)]
    pub fn identify_system_libc(&self) -> Option<&'static Profile> {
        let files = &self.settings.files;
        let mut search = Search::new(&self.settings);
        let listed = search
            .ld_cache()
            .and_then(|cache| cache.lookup(library::SONAME, &self.settings.hwcaps))
            .map(<[u8]>::to_vec);
        let usual = items(self.settings.system_folders(), b":").map(|folder| join_path(folder, library::SONAME));
        let identify = |path: Text| {
            let candidate = Candidate::open(files, &path).ok()?;
            let identity = Identity::apart(Role::Library);
            let libc = map_object(candidate, identity, files, Purpose::Inspect, &mut Placer::default()).ok()?;
            library::identify(&libc, None, self.extra_profile).ok()
        };
        listed.into_iter().chain(usual).find_map(identify)
    }

    /// Prints each error with its explanation, and ends the process as glibc would.
    pub fn fail(&self, mut errors: Vec<Error>, graph: &Graph) -> ! {
        explain::annotate(&mut errors, graph, &self.settings, Occasion::Launch);
        print_error(&errors.iter().flat_map(|error| error.report(&self.name)).collect::<Text>());
        exit(errors.first().map_or(crate::sys::process::FAILURE, Error::exit_status))
    }
}

/// What the processor and the tunables, each as `NAME=value`, make of a search.
pub fn hwcaps(cpu: &Cpu, tunables: &[&'static [u8]], secure: bool) -> Hwcaps<'static> {
    let profile = library::default_profile();
    let tunables = Tunables::parse(profile, tunables.iter().copied(), secure);
    let features = Features::new(cpu, profile, &tunables);
    Hwcaps {
        level: features.hwcaps_level(),
        isa_levels: features.isa_levels(),
        platform: features.platform(),
        legacy: features.hwcap() & tunables.number("glibc.cpu.hwcap_mask").unwrap_or(u64::MAX),
        ..Hwcaps::default()
    }
}

/// dlopen searches long after the launch, so it gets copies of the strings.
fn search_settings(config: &Config, stack: &InitialStack, cpu: &Cpu) -> Settings<'static> {
    let keep = |setting: Setting| setting.map(|bytes| &*bytes.to_vec().leak());
    let own = hwcaps(cpu, &config.tunables, config.secure);
    let hwcaps = Hwcaps {
        platform: own.platform.or(keep(stack.auxiliary_string(libc::AT_PLATFORM).map(|name| name.to_bytes()))),
        prepend: keep(config.hwcaps_prepend).unwrap_or_default(),
        mask: keep(config.hwcaps_mask),
        ..own
    };
    let mut settings = Settings::new(FileSystem::OWN, hwcaps);
    settings.library_path = keep(config.library_path).unwrap_or_default();
    settings.inhibit_cache = config.inhibit_cache;
    settings.inhibit_rpath = keep(config.inhibit_rpath).filter(|_| !config.secure);
    settings.origin_path = keep(config.origin_path);
    settings.secure = config.secure;
    settings
}

/// The contents of the file that MYLD_PROFILE names.
pub fn read_profile(config: &Config) -> Option<&'static [u8]> {
    const LARGEST: u64 = 1 << 20;
    let contents = FileSystem::OWN.open(config.libc_profile?).and_then(|file| {
        let mut contents = alloc::vec![0; file.status.stamp.size.min(LARGEST) as usize];
        file.read_at(&mut contents, 0).map(|_| contents)
    });
    Some(contents.unwrap_or_else(|errno| refuse_profile(config, &text![errno])).leak())
}

#[cold]
#[inline(never)]
fn parse_profile(config: &Config, text: &'static [u8]) -> &'static Profile {
    let profile = Profile::parse(text).unwrap_or_else(|error| refuse_profile(config, &text![format_args!("{error}")]));
    alloc::boxed::Box::leak(profile.into())
}

fn refuse_profile(config: &Config, problem: &[u8]) -> ! {
    print_error(&text!["myld: MYLD_PROFILE: ", config.libc_profile, ": ", problem, "\n"]);
    exit(crate::sys::process::FAILURE)
}
