//! Turns a profile's text into a `Profile`, checking every offset against its struct.

use super::build_id::BuildId;
use super::layout::{Global, LinkMap, MAX_GLOBAL_SIZE, MAX_LINK_MAP_SIZE, MAX_READ_ONLY_SIZE, ReadOnly, Thread};
use super::members::{BYTE, CpuSection, INT, LIST, MUTEX, Members, SHORT, Shape, WORD, words};
use super::text::{Assignments, Problem, Result};
use super::tunable_table::TunableTable;
use super::version::Version;

const MAX_THREAD_SIZE: usize = 16384;
const NAMESPACES: usize = 16;
/// The members of `link_map` that <link.h> declares.
const PUBLIC_LINK_MAP: usize = 40;
/// The shortest `l_info` of any release.
const INFO: Shape = words(77);
/// `tcbhead_t`, as far as the psABI and compilers use it.
const THREAD_HEADER: usize = 128;
const RSEQ_AREA: Shape = Shape { size: 32, align: 32 };

/// Every field of a parsed profile is aligned and lies inside its struct.
#[derive(Debug)]
pub struct ProfileFor<Cpu> {
    pub source: Source,
    pub version: Version,
    /// Of the libc that the profile was made from.
    pub build_id: Option<BuildId>,
    /// Whether it fits no other build than that.
    pub is_tied: bool,
    /// What the build's own loader stores in `__rseq_size` once the area is registered. Where `thread.rseq_area` is
    /// `None`, it raises this to the kernel's AT_RSEQ_FEATURE_SIZE.
    pub rseq_size: u32,
    pub global: Global,
    pub read_only: ReadOnly,
    pub link_map: LinkMap,
    pub thread: Thread,
    pub cpu: Cpu,
    pub tunables: TunableTable,
}

/// Where a profile's text is. A built-in one holds no pointer, or every launch would have to relocate them all.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    BuiltIn(usize),
    Loaded(&'static str),
}

impl<Cpu: CpuSection> ProfileFor<Cpu> {
    pub fn parse(text: &'static [u8]) -> Result<Self> {
        let text = str::from_utf8(text).map_err(|_| Problem::NotText.of(""))?;
        let mut settings = Assignments::new(text)?;
        settings.value("name")?;
        let version = Version::new(settings.value("version")?.as_bytes());
        let is_tied = settings.has("build_id");
        let id_key = if is_tied { "build_id" } else { "made_from" };
        let parse_id = |digits| BuildId::parse(digits).ok_or(Problem::Malformed.of(id_key));
        let cpu = Cpu::parse(&mut settings)?;
        let profile = ProfileFor {
            source: Source::Loaded(text),
            version,
            build_id: settings.value(id_key).ok().map(parse_id).transpose()?,
            is_tied,
            rseq_size: settings.number("rseq_size", 1..=RSEQ_AREA.size)? as u32,
            global: global(&mut settings)?,
            read_only: read_only(&mut settings, &cpu)?,
            link_map: link_map(&mut settings)?,
            thread: thread(&mut settings, Cpu::THREAD_ALIGN)?,
            cpu,
            tunables: TunableTable::parse(&mut settings)?,
        };
        settings.finish().map(|()| profile)
    }
}

fn global(settings: &mut Assignments) -> Result<Global> {
    let namespace_stride = settings.number("global.namespace_stride", LIST.size..=MAX_GLOBAL_SIZE / NAMESPACES)?;
    Problem::Misaligned.unless(namespace_stride.is_multiple_of(WORD.align), "global.namespace_stride")?;
    let mut members = Members::new(settings, "global.size", NAMESPACES * namespace_stride, words(MAX_GLOBAL_SIZE / 8))?;
    let stack_prot_flags = members.optional("global.stack_prot_flags", INT)?;
    Ok(Global {
        size: members.size,
        namespace_stride,
        nns: members.offset("global.nns", WORD)?,
        load_lock: members.offset("global.load_lock", MUTEX)?,
        load_write_lock: members.offset("global.load_write_lock", MUTEX)?,
        load_tls_lock: members.offset("global.load_tls_lock", MUTEX)?,
        load_adds: members.offset("global.load_adds", WORD)?,
        stack_flags: members.unless(stack_prot_flags, "global.stack_flags", INT)?,
        stack_prot_flags,
        tls_dtv_slotinfo_list: members.offset("global.tls_dtv_slotinfo_list", WORD)?,
        stack_used: members.offset("global.stack_used", LIST)?,
        stack_user: members.offset("global.stack_user", LIST)?,
        stack_cache: members.offset("global.stack_cache", LIST)?,
        stack_cache_lock: members.offset("global.stack_cache_lock", INT)?,
        all_dirs: members.optional("global.all_dirs", WORD)?,
        initial_dtv: members.optional("global.initial_dtv", WORD)?,
    })
}

fn read_only<Cpu: CpuSection>(settings: &mut Assignments, cpu: &Cpu) -> Result<ReadOnly> {
    let mut members = Members::new(settings, "read_only.size", 0, words(MAX_READ_ONLY_SIZE / 8))?;
    Ok(ReadOnly {
        size: members.size,
        pagesize: members.offset("read_only.pagesize", WORD)?,
        minsigstacksize: members.offset("read_only.minsigstacksize", WORD)?,
        clktck: members.offset("read_only.clktck", INT)?,
        fpu_control: members.if_on::<Cpu>("read_only.fpu_control", SHORT)?,
        hwcap: members.offset("read_only.hwcap", WORD)?,
        hwcap2: members.offset("read_only.hwcap2", WORD)?,
        auxv: members.offset("read_only.auxv", WORD)?,
        cpu_features: members.offset("read_only.cpu_features", words(cpu.size() / 8))?,
        tls_static_size: members.offset("read_only.tls_static_size", WORD)?,
        tls_static_align: members.offset("read_only.tls_static_align", WORD)?,
        init_all_dirs: members.optional("read_only.init_all_dirs", WORD)?,
        sysinfo_dso: members.offset("read_only.sysinfo_dso", WORD)?,
        sysinfo_map: members.offset("read_only.sysinfo_map", WORD)?,
        vdso_clock_gettime: members.offset("read_only.vdso_clock_gettime", WORD)?,
        vdso_gettimeofday: members.offset("read_only.vdso_gettimeofday", WORD)?,
        vdso_time: members.if_on::<Cpu>("read_only.vdso_time", WORD)?,
        vdso_getcpu: members.if_on::<Cpu>("read_only.vdso_getcpu", WORD)?,
        vdso_clock_getres: members.offset("read_only.vdso_clock_getres", WORD)?,
        vdso_getrandom: members.optional("read_only.vdso_getrandom", WORD)?,
        lookup_symbol_x: members.offset("read_only.lookup_symbol_x", WORD)?,
        tls_get_addr_soft: members.offset("read_only.tls_get_addr_soft", WORD)?,
        libc_freeres: members.optional("read_only.libc_freeres", WORD)?,
        find_object: members.optional("read_only.find_object", WORD)?,
        readonly_area: members.optional("read_only.readonly_area", WORD)?,
        dlfcn_hook: members.offset("read_only.dlfcn_hook", WORD)?,
    })
}

fn link_map(settings: &mut Assignments) -> Result<LinkMap> {
    let mut members = Members::new(settings, "link_map.size", PUBLIC_LINK_MAP, words(MAX_LINK_MAP_SIZE / 8))?;
    let phdr = members.offset("link_map.phdr", WORD)?;
    Ok(LinkMap {
        size: members.size,
        real: members.usually(40, "link_map.real", WORD)?,
        ns: members.usually(48, "link_map.ns", WORD)?,
        libname: members.usually(56, "link_map.libname", WORD)?,
        info: members.usually(64, "link_map.info", INFO)?,
        info_gnu_hash: members.usually(phdr - WORD.size, "link_map.info_gnu_hash", WORD)?,
        phdr,
        entry: members.offset("link_map.entry", WORD)?,
        phnum: members.offset("link_map.phnum", SHORT)?,
        nbuckets: members.offset("link_map.nbuckets", INT)?,
        gnu_buckets: members.offset("link_map.gnu_buckets", WORD)?,
        gnu_chain_zero: members.offset("link_map.gnu_chain_zero", WORD)?,
        type_bit: members.bits("link_map.type_bit", 2)?,
        ld_readonly_bit: members.bits("link_map.ld_readonly_bit", 1)?,
        contiguous_bit: members.bits("link_map.contiguous_bit", 1)?,
        map_start: members.offset("link_map.map_start", WORD)?,
        map_end: members.offset("link_map.map_end", WORD)?,
        tls_offset: members.offset("link_map.tls_offset", WORD)?,
        tls_modid: members.offset("link_map.tls_modid", WORD)?,
        tls_dtor_count: members.offset("link_map.tls_dtor_count", WORD)?,
    })
}

fn thread(settings: &mut Assignments, align: usize) -> Result<Thread> {
    let mut members = Members::new(settings, "thread.size", THREAD_HEADER, Shape { size: MAX_THREAD_SIZE, align })?;
    let stack_mode = members.optional("thread.stack_mode", INT)?;
    Ok(Thread {
        size: members.size,
        list: members.offset("thread.list", LIST)?,
        tid: members.offset("thread.tid", INT)?,
        robust_prev: members.offset("thread.robust_prev", WORD)?,
        robust_head: members.offset("thread.robust_head", words(3))?,
        specific_1stblock: members.offset("thread.specific_1stblock", words(64))?,
        specific: members.offset("thread.specific", words(32))?,
        report_events: members.offset("thread.report_events", BYTE)?,
        user_stack: members.unless(stack_mode, "thread.user_stack", BYTE)?,
        stack_mode,
        joinstate: members.optional("thread.joinstate", INT)?,
        stackblock: members.offset("thread.stackblock", WORD)?,
        stackblock_size: members.offset("thread.stackblock_size", WORD)?,
        guardsize: members.offset("thread.guardsize", WORD)?,
        rseq_area: members.optional("thread.rseq_area", RSEQ_AREA)?,
    })
}
