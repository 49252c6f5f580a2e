//! The facts about the process that are fixed at launch.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::placers::Placers;
use crate::arch::cpu::Cpu;
use crate::error::{Error, Result};
use crate::explain::{self, Occasion};
use crate::glibc::cpu_features::Features;
use crate::glibc::globals::{Auxiliary, Hooks};
use crate::glibc::library;
use crate::glibc::profile::Profile;
use crate::glibc::profiles::Profiles;
use crate::glibc::rendezvous::Rendezvous;
use crate::glibc::sets::{SetReference, lacks_version, oldest_sufficient};
use crate::glibc::tunables::{TunableSources, Tunables};
use crate::glibc::variables::Exports;
use crate::graph::Graph;
use crate::memory::Arguments;
use crate::object::Object;
use crate::plan::Plan;
use crate::release::Behaviour;
use crate::search::Settings;
use crate::search::libc_set::LibcSet;
use crate::sys::file::FileSystem;
use crate::sys::process::{die, exit, print_error};
use crate::sys::shared::Once;
use crate::sys::stack::InitialStack;
use crate::text::Text;
use crate::trace::{self, Event, Stage};

const AT_RSEQ_FEATURE_SIZE: u64 = 27;
const AT_RSEQ_ALIGN: u64 = 28;

const NOT_LAUNCHED: &str =
    "loaded as a library, as by a static program's dlopen, iconv or NSS; those need glibc's loader";

static PROCESS: Once<Process> = Once::empty();

pub struct Process {
    pub plan: &'static Plan,
    /// What messages call the program.
    pub name: Text,
    pub settings: Settings<'static>,
    pub cpu: Cpu,
    pub auxiliary: Auxiliary,
    pub arguments: Arguments,
    pub exports: Exports,
    pub hooks: Hooks,
    pub rendezvous: Rendezvous,
    pub profiles: Profiles<'static>,
    pub placers: Placers,
}

pub fn process() -> &'static Process {
    PROCESS.get().unwrap_or_else(|| die(NOT_LAUNCHED))
}

impl Process {
    /// `stack` must have its final arguments and environment.
    #[inline(never)]
    pub fn establish(
        plan: &'static Plan,
        stack: &InitialStack,
        exports: Exports,
        hooks: Hooks,
        loader_base: u64,
        cpu: Cpu,
    ) -> &'static Process {
        exports.fixed.stack_end.store(stack.address(), Relaxed);
        exports.fixed.argv.store(stack.arguments_address(), Relaxed);
        exports.fixed.enable_secure.store(plan.is_secure().into(), Relaxed);
        let auxiliary = Auxiliary {
            address: stack.auxiliary_address(),
            clock_ticks: stack.auxiliary(libc::AT_CLKTCK).unwrap_or(0),
            hwcap2: stack.auxiliary(libc::AT_HWCAP2).unwrap_or(0),
            min_signal_stack: stack.auxiliary(libc::AT_MINSIGSTKSZ),
            rseq_feature_size: stack.auxiliary(AT_RSEQ_FEATURE_SIZE).unwrap_or(0) as u32,
            rseq_align: stack.auxiliary(AT_RSEQ_ALIGN).unwrap_or(0) as u32,
            random: stack.random_bytes(),
        };
        let process = PROCESS.get_or_init(|| Process {
            name: stack.arguments().next().map_or(&b"<program name unknown>"[..], |name| name.to_bytes()).to_vec(),
            settings: plan.search_settings(FileSystem::OWN, plan.hwcaps(&cpu)),
            profiles: plan.profiles(),
            arguments: Arguments::of(stack),
            rendezvous: Rendezvous::new(exports, loader_base),
            placers: Placers::new(stack, loader_base),
            hooks,
            plan,
            cpu,
            auxiliary,
            exports,
        });
        process.settings.added_libc().inspect(|set| process.use_libc(set));
        if process.prefers_low_addresses() {
            process.placers.prefer_low_addresses();
        }
        process
    }

    /// LD_PREFER_MAP_32BIT_EXEC. Libraries are placed before libc is known, so it counts if the system's has it.
    fn prefers_low_addresses(&self) -> bool {
        let mentions = |setting: &&[u8]| setting.windows(5).any(|word| word.eq_ignore_ascii_case(b"32bit"));
        let TunableSources { system, variables } = &self.plan.libc.tunables;
        (variables.iter().any(mentions) || system.iter().any(|tunable| mentions(&tunable.name)))
            && self.tunables(self.system_profile()).number("glibc.cpu.prefer_map_32bit_exec") == Some(1)
    }

    pub fn tunables(&self, profile: &'static Profile) -> Tunables {
        Tunables::parse(profile, &self.plan.libc.tunables)
    }

    pub fn features(&self, profile: &'static Profile, tunables: &Tunables) -> Features {
        let mut features = Features::new(&self.cpu, profile, tunables);
        features.note_hwcap2(self.auxiliary.hwcap2);
        features
    }

    /// Takes a libc as the process's own, unless it is for its own loader to run.
    pub fn accept_libc(&self, libc: &Object, graph: &Graph) -> Result<&'static Profile> {
        self.identify_libc(libc, graph).inspect(|profile| self.follow(profile))
    }

    /// The same, while the launch may yet move to another libc.
    pub fn identify_libc(&self, libc: &Object, graph: &Graph) -> Result<&'static Profile> {
        self.profiles.accept(libc, graph.loader.map(|id| graph.object(id)), &self.cpu)
    }

    /// From now on every search takes glibc from this set.
    #[cold]
    pub fn use_libc(&self, set: &'static LibcSet) {
        self.settings.libc_set.get_or_init(|| set);
        trace::emit(Event::AddedLibc { release: set.release, folder: &set.folder });
    }

    /// Moves to the oldest added glibc that suffices, if the system's lacks a version in `found`. `first` is the
    /// graph that the search began with.
    #[cold]
    pub fn move_to_added_libc(&self, found: &Graph, first: &Graph) -> Option<SetReference> {
        let catalogue = (self.plan.may_choose_libc() && lacks_version(found)).then(|| self.profiles.read_sets())?;
        let set = oldest_sufficient(&catalogue, first, &self.settings)?;
        self.use_libc(set);
        Some(catalogue.reference(set))
    }

    /// From now on the rules are those of the first libc's release, whatever the system's is.
    pub fn follow(&self, libc: &'static Profile) {
        self.profiles.choose(libc);
        self.settings.libc_release.get_or_init(|| libc.release()).put_in_force();
    }

    pub fn follows(&self, behaviour: Behaviour) -> bool {
        self.settings.release().has(behaviour)
    }

    /// The profile of the libc that this system's programs get, for a process that has none of its own yet.
    pub fn system_profile(&self) -> &'static Profile {
        self.profiles.of_system(&self.settings).unwrap_or(library::default_profile())
    }

    /// Prints each error with its explanation, and ends the process as glibc would.
    pub fn fail(&self, mut errors: Vec<Error>, graph: &Graph) -> ! {
        explain::annotate(&mut errors, graph, &self.settings, Occasion::Launch);
        errors.iter().for_each(|error| trace::emit(Event::Failed { stage: Stage::Launch, file: &self.name, error }));
        print_error(&errors.iter().flat_map(|error| error.report(&self.name)).collect::<Text>());
        exit(errors.first().map_or(crate::sys::process::FAILURE, Error::exit_status))
    }
}
