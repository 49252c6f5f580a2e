//! The offsets and sizes, in bytes, of what libc shares with its loader. `None` marks a field that a build lacks.

use super::members::*;

pub const MAX_GLOBAL_SIZE: usize = 6144;
pub const MAX_READ_ONLY_SIZE: usize = 1792;
pub const MAX_LINK_MAP_SIZE: usize = 4096;
/// The shortest `l_info` of any release.
const INFO: Shape = words(77);
pub(super) const RSEQ_AREA: Shape = Shape { size: 32, align: 32 };

layout! {
    /// `_rtld_global`.
    pub struct GlobalLayout("global", stride: usize) {
        namespace_stride: usize = given(stride);
        nns: usize = offset(WORD);
        load_lock: usize = offset(MUTEX);
        load_write_lock: usize = offset(MUTEX);
        load_tls_lock: usize = offset(MUTEX);
        load_adds: usize = offset(WORD);
        /// Holds `PROT_` bits.
        stack_prot_flags: Option<usize> = optional(INT);
        /// Holds `PF_` bits. A build has either this or `stack_prot_flags`.
        stack_flags: Option<usize> = unless(stack_prot_flags, INT);
        tls_dtv_slotinfo_list: usize = offset(WORD);
        stack_used: usize = offset(LIST);
        stack_user: usize = offset(LIST);
        stack_cache: usize = offset(LIST);
        stack_cache_lock: usize = offset(INT);
        all_dirs: Option<usize> = optional(WORD);
        initial_dtv: Option<usize> = optional(WORD);
    }
}

layout! {
    /// `_rtld_global_ro`.
    pub struct ReadOnlyLayout("read_only", cpu_size: usize, lacked: &[&str]) {
        pagesize: usize = offset(WORD);
        minsigstacksize: usize = offset(WORD);
        clktck: usize = offset(INT);
        fpu_control: Option<usize> = unless_in(lacked, SHORT);
        hwcap: usize = offset(WORD);
        hwcap2: usize = offset(WORD);
        auxv: usize = offset(WORD);
        cpu_features: usize = offset(words(cpu_size / 8));
        tls_static_size: usize = offset(WORD);
        tls_static_align: usize = offset(WORD);
        /// `None` also where the field must stay null for libc to use `dlfcn_hook`.
        init_all_dirs: Option<usize> = optional(WORD);
        sysinfo_dso: usize = offset(WORD);
        sysinfo_map: usize = offset(WORD);
        vdso_clock_gettime: usize = offset(WORD);
        vdso_gettimeofday: usize = offset(WORD);
        vdso_time: Option<usize> = unless_in(lacked, WORD);
        vdso_getcpu: Option<usize> = unless_in(lacked, WORD);
        vdso_clock_getres: usize = offset(WORD);
        vdso_getrandom: Option<usize> = optional(WORD);
        lookup_symbol_x: usize = offset(WORD);
        tls_get_addr_soft: usize = offset(WORD);
        libc_freeres: Option<usize> = optional(WORD);
        find_object: Option<usize> = optional(WORD);
        readonly_area: Option<usize> = optional(WORD);
        dlfcn_hook: usize = offset(WORD);
    }
}

layout! {
    /// `struct link_map`, past the members that <link.h> declares.
    pub struct LinkMapLayout("link_map") {
        real: usize = usually(40, WORD);
        ns: usize = usually(48, WORD);
        libname: usize = usually(56, WORD);
        info: usize = usually(64, INFO);
        phdr: usize = offset(WORD);
        /// The element of `l_info` for DT_GNU_HASH.
        info_gnu_hash: usize = usually(phdr - WORD.size, WORD);
        entry: usize = offset(WORD);
        phnum: usize = offset(SHORT);
        nbuckets: usize = offset(INT);
        gnu_buckets: usize = offset(WORD);
        gnu_chain_zero: usize = offset(WORD);
        /// Bit fields are counted in bits from the start of the struct.
        type_bit: usize = bits(2);
        ld_readonly_bit: usize = bits(1);
        contiguous_bit: usize = bits(1);
        map_start: usize = offset(WORD);
        map_end: usize = offset(WORD);
        tls_offset: usize = offset(WORD);
        tls_modid: usize = offset(WORD);
        tls_dtor_count: usize = offset(WORD);
    }
}

layout! {
    /// `struct pthread`, past the header that the psABI and compilers fix.
    pub struct ThreadLayout("thread") {
        list: usize = offset(LIST);
        tid: usize = offset(INT);
        robust_prev: usize = offset(WORD);
        robust_head: usize = offset(words(3));
        specific_1stblock: usize = offset(words(64));
        specific: usize = offset(words(32));
        report_events: usize = offset(BYTE);
        stack_mode: Option<usize> = optional(INT);
        /// A byte. A build has either this or `stack_mode`.
        user_stack: Option<usize> = unless(stack_mode, BYTE);
        joinstate: Option<usize> = optional(INT);
        stackblock: usize = offset(WORD);
        stackblock_size: usize = offset(WORD);
        guardsize: usize = offset(WORD);
        /// `None` where the loader reserves the area in static TLS.
        rseq_area: Option<usize> = optional(RSEQ_AREA);
    }
}
