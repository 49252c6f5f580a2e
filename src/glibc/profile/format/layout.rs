//! The offsets and sizes, in bytes, of what libc shares with its loader. `None` marks a field that a build lacks.

pub const MAX_GLOBAL_SIZE: usize = 6144;
pub const MAX_READ_ONLY_SIZE: usize = 1792;
pub const MAX_LINK_MAP_SIZE: usize = 4096;

/// `_rtld_global`.
#[derive(Debug)]
pub struct Global {
    pub size: usize,
    pub namespace_stride: usize,
    pub nns: usize,
    pub load_lock: usize,
    pub load_write_lock: usize,
    pub load_tls_lock: usize,
    pub load_adds: usize,
    /// Holds `PF_` bits. A build has either this or `stack_prot_flags`.
    pub stack_flags: Option<usize>,
    /// Holds `PROT_` bits.
    pub stack_prot_flags: Option<usize>,
    pub tls_dtv_slotinfo_list: usize,
    pub stack_used: usize,
    pub stack_user: usize,
    pub stack_cache: usize,
    pub stack_cache_lock: usize,
    pub all_dirs: Option<usize>,
    pub initial_dtv: Option<usize>,
}

/// `_rtld_global_ro`.
#[derive(Debug)]
pub struct ReadOnly {
    pub size: usize,
    pub pagesize: usize,
    pub minsigstacksize: usize,
    pub clktck: usize,
    pub fpu_control: Option<usize>,
    pub hwcap: usize,
    pub hwcap2: usize,
    pub auxv: usize,
    pub cpu_features: usize,
    pub tls_static_size: usize,
    pub tls_static_align: usize,
    /// `None` also where the field must stay null for libc to use `dlfcn_hook`.
    pub init_all_dirs: Option<usize>,
    pub sysinfo_dso: usize,
    pub sysinfo_map: usize,
    pub vdso_clock_gettime: usize,
    pub vdso_gettimeofday: usize,
    pub vdso_time: Option<usize>,
    pub vdso_getcpu: Option<usize>,
    pub vdso_clock_getres: usize,
    pub vdso_getrandom: Option<usize>,
    pub lookup_symbol_x: usize,
    pub tls_get_addr_soft: usize,
    pub libc_freeres: Option<usize>,
    pub find_object: Option<usize>,
    pub readonly_area: Option<usize>,
    pub dlfcn_hook: usize,
}

/// `struct link_map`, past the members that <link.h> declares.
#[derive(Debug)]
pub struct LinkMap {
    pub size: usize,
    pub real: usize,
    pub ns: usize,
    pub libname: usize,
    pub info: usize,
    /// The element of `l_info` for DT_GNU_HASH.
    pub info_gnu_hash: usize,
    pub phdr: usize,
    pub entry: usize,
    pub phnum: usize,
    pub nbuckets: usize,
    pub gnu_buckets: usize,
    pub gnu_chain_zero: usize,
    /// Bit fields are counted in bits from the start of the struct.
    pub type_bit: usize,
    pub ld_readonly_bit: usize,
    pub contiguous_bit: usize,
    pub map_start: usize,
    pub map_end: usize,
    pub tls_offset: usize,
    pub tls_modid: usize,
    pub tls_dtor_count: usize,
}

/// `struct pthread`, past the header that the psABI and compilers fix.
#[derive(Debug)]
pub struct Thread {
    pub size: usize,
    pub list: usize,
    pub tid: usize,
    pub robust_prev: usize,
    pub robust_head: usize,
    pub specific_1stblock: usize,
    pub specific: usize,
    pub report_events: usize,
    /// A byte. A build has either this or `stack_mode`.
    pub user_stack: Option<usize>,
    pub stack_mode: Option<usize>,
    pub joinstate: Option<usize>,
    pub stackblock: usize,
    pub stackblock_size: usize,
    pub guardsize: usize,
    /// `None` where the loader reserves the area in static TLS.
    pub rseq_area: Option<usize>,
}
