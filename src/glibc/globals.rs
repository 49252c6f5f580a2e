//! `_rtld_global` and `_rtld_global_ro`: what libc reads from its loader, and the locks that the two share.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use goblin::elf64::program_header::{PF_R, PF_W, PF_X};

use super::cpu_features::Features;
use super::descriptor;
use super::link_map::LinkMap;
use super::mutex::{self, HeldMutex};
use super::processor;
use super::profile::{MAX_READ_ONLY_SIZE, Profile};
use super::variables::Exports;
use crate::arch::{self, page_size};
use crate::bind::Request;
use crate::object::{NamespaceId, Object};
use crate::sys::record::{Block, Record};

/// What the kernel told the process.
#[derive(Clone, Copy)]
pub struct Auxiliary {
    pub address: u64,
    pub clock_ticks: u64,
    pub hwcap2: u64,
    pub min_signal_stack: Option<u64>,
    /// Both are zero before Linux 6.3.
    pub rseq_feature_size: u32,
    pub rseq_align: u32,
    pub random: [u8; 16],
}

/// The addresses of the loader's functions that libc calls through `_rtld_global_ro`.
pub struct Hooks {
    pub dlfcn: u64,
    pub lookup_symbol: u64,
    pub tls_get_addr_soft: u64,
    pub find_object: u64,
    pub readonly_area: u64,
    pub free_resources: u64,
}

#[derive(Clone, Copy)]
pub struct Globals {
    pub profile: &'static Profile,
    global: Record<'static>,
    read_only: Record<'static>,
}

impl Globals {
    pub fn new(
        exports: &Exports,
        profile: &'static Profile,
        features: &Features,
        auxiliary: &Auxiliary,
        hooks: &Hooks,
    ) -> Globals {
        let (global, read_only) =
            (Record::of(&exports.changing.rtld_global), Record::of(&exports.fixed.rtld_global_ro));
        let globals = Globals { profile, global, read_only };
        globals.describe_machine(features, auxiliary);
        processor::describe_processor(exports, profile, features);

        let fields = &profile.read_only;
        read_only.set(fields.dlfcn_hook, hooks.dlfcn);
        read_only.set(fields.lookup_symbol_x, hooks.lookup_symbol);
        read_only.set(fields.tls_get_addr_soft, hooks.tls_get_addr_soft);
        read_only.set_if_present(fields.find_object, hooks.find_object);
        read_only.set_if_present(fields.readonly_area, hooks.readonly_area);
        read_only.set_if_present(fields.libc_freeres, hooks.free_resources);
        // libc only asks whether these are null or equal: to check stdio's vtables, and to know what not to free.
        let some_address = read_only.address(0);
        read_only.set_if_present(fields.init_all_dirs, some_address);
        global.set_if_present(fields.init_all_dirs.and(profile.global.all_dirs), some_address);
        global.set_if_present(profile.global.initial_dtv, some_address);

        let fields = &profile.global;
        for lock in [fields.load_lock, fields.load_write_lock, fields.load_tls_lock] {
            mutex::make_recursive(global.from(lock));
        }
        for list in [fields.stack_used, fields.stack_user, fields.stack_cache] {
            global.set(list, global.address(list));
            global.set(list + 8, global.address(list));
        }
        globals.set_stack_permissions(false);
        globals
    }

    /// This clears the rest of `_rtld_global_ro`, so it comes first.
    fn describe_machine(&self, features: &Features, auxiliary: &Auxiliary) {
        let (fields, read_only, mut words) = (&self.profile.read_only, self.read_only, [0; MAX_READ_ONLY_SIZE / 8]);
        features.write(bytemuck::bytes_of_mut(&mut words), self.profile);
        words.iter().enumerate().for_each(|(index, &word)| read_only.set(8 * index, word));
        read_only.set(fields.pagesize, page_size());
        read_only.set(fields.minsigstacksize, features.min_signal_stack_size(auxiliary.min_signal_stack));
        read_only.set_u32(fields.clktck, auxiliary.clock_ticks as u32);
        read_only.set(fields.hwcap, features.hwcap());
        read_only.set(fields.hwcap2, auxiliary.hwcap2);
        read_only.set(fields.auxv, auxiliary.address);
    }

    pub fn cpu_features_address(&self) -> u64 {
        self.read_only.address(self.profile.read_only.cpu_features)
    }

    pub fn set_vdso(&self, vdso: &Object, link_map: &LinkMap) {
        let fields = &self.profile.read_only;
        self.read_only.set(fields.sysinfo_dso, vdso.range().start);
        self.read_only.set(fields.sysinfo_map, link_map.address());
        for (field, name) in processor::vdso_functions(self.profile) {
            let function = Request::named(name.as_bytes(), Some(arch::VDSO_VERSION)).within(vdso);
            self.read_only.set_if_present(field, function.map_or(0, |function| function.address()));
        }
    }

    /// `size` is what libc sets aside in each thread's stack.
    pub fn set_static_tls(&self, size: u64, align: u64) {
        self.read_only.set(self.profile.read_only.tls_static_size, size);
        self.read_only.set(self.profile.read_only.tls_static_align, align);
    }

    /// The head of libc's list of threads that run on stacks that it did not make.
    pub fn user_stacks(&self) -> Record<'static> {
        self.global.from(self.profile.global.stack_user)
    }

    /// For the stacks of threads to come.
    pub fn set_stack_permissions(&self, executable: bool) {
        let fields = &self.profile.global;
        let as_segment = PF_R | PF_W | if executable { PF_X } else { 0 };
        let as_mapping = libc::PROT_READ | libc::PROT_WRITE | if executable { libc::PROT_EXEC } else { 0 };
        for (field, value) in [(fields.stack_flags, as_segment), (fields.stack_prot_flags, as_mapping as u32)] {
            if let Some(field) = field {
                self.global.field::<AtomicU32>(field).store(value, SeqCst);
            }
        }
    }

    /// Waits until no other thread is in `dl_iterate_phdr`.
    pub fn lock_lists(&self) -> Lists {
        Lists { globals: *self, _held: self.take(self.profile.global.load_write_lock) }
    }

    fn take(&self, mutex: usize) -> HeldMutex {
        HeldMutex::take(self.global.from(mutex), descriptor::own_thread_id(&self.profile.thread))
    }

    /// Returns once libc has finished with any link map that it looked up before.
    pub fn wait_for_readers(&self) {
        drop(self.take(self.profile.global.load_lock));
    }

    /// fork resets libc's other locks, but leaves this one held if another thread was in `dl_iterate_phdr`.
    pub fn reset_in_child(&self) {
        mutex::reset(self.global.from(self.profile.global.load_write_lock));
    }

    /// Tells libthread_db which link map has a module id, if any does.
    pub fn set_tls_module(&self, slot_info: &mut SlotInfo, module: u32, link_map: Option<&LinkMap>) {
        // A length and a null successor, then a generation and a link map for each id from zero.
        let entry = 16 * (module as usize + 1);
        let table = match slot_info.0.take() {
            Some(table) if table.size() > entry => table,
            outgrown => {
                let table = Block::new(2 * entry + 256);
                for offset in (0..outgrown.as_ref().map_or(0, Block::size)).step_by(8) {
                    outgrown.iter().for_each(|old| table.record().set(offset, old.record().word(offset).load(Relaxed)));
                }
                table.record().set(0, table.size() as u64 / 16 - 1);
                self.global.set(self.profile.global.tls_dtv_slotinfo_list, table.address());
                table
            }
        };
        // A dtv's generation is its capacity, so libthread_db reads no entry beyond that.
        table.record().set(entry, module.into());
        table.record().set(entry + 8, link_map.map_or(0, LinkMap::address));
        slot_info.0 = Some(table);
    }
}

/// `_dl_tls_dtv_slotinfo_list`.
#[derive(Default)]
pub struct SlotInfo(Option<Block>);

/// The lists of link maps that `dl_iterate_phdr` walks, with their lock held.
pub struct Lists {
    globals: Globals,
    _held: HeldMutex,
}

impl Lists {
    fn of(&self, namespace: NamespaceId) -> Record<'static> {
        self.globals.global.from(namespace.index() * self.globals.profile.global.namespace_stride)
    }

    /// Links two maps as neighbours. `None` stands for the list's start or its end.
    pub fn link(&self, namespace: NamespaceId, previous: Option<&LinkMap>, next: Option<&LinkMap>) {
        LinkMap::link(previous, next);
        if previous.is_none() {
            self.of(namespace).set(0, next.map_or(0, LinkMap::address));
        }
    }

    /// Unwinders compare these counts to know when their caches are stale. `added` of the maps are new.
    pub fn count(&self, namespace: NamespaceId, length: usize, added: usize) {
        let (global, fields) = (self.globals.global, &self.globals.profile.global);
        self.of(namespace).set_u32(8, length as u32);
        global.word(fields.nns).fetch_max(namespace.index() as u64 + 1, Relaxed);
        global.word(fields.load_adds).fetch_add(added as u64, Relaxed);
    }
}
