//! `_rtld_global_ro`: its data by value or by marker, and its function pointers by experiment.

use std::ops::Range;

use anyhow::Result;
use myld::glibc::profile::CpuSection;
use myld::glibc::profile::processor::CpuLayout;

use super::draft::Draft;
use super::probe::Probe;
use super::report::{Report, SHORT, WORD, satisfying};

const MARKED: [&str; 7] =
    ["pagesize", "minsigstacksize", "clktck", "hwcap", "hwcap2", "tls_static_size", "tls_static_align"];
/// The loader's own allocations lie this close to its data.
const NEARBY: u64 = 1 << 36;

/// `processor` is the part that describes the processor.
pub fn learn(probe: &Probe, seen: &Report, processor: Range<usize>, draft: &mut Draft) -> Result<()> {
    let fields = seen.dump("read_only")?;
    draft.put("read_only.size", fields.bytes.len());
    for name in MARKED {
        let marker = seen.offset(&format!("marked.{name}"))?;
        draft.only(&format!("read_only.{name}"), Some(marker).filter(|&offset| offset < fields.bytes.len()))?;
    }
    // A part of a pointer could have the value by chance, and so could a part of the processor's description.
    let is_alone = |&offset: &usize| {
        let is_pointer = fields.word(offset / WORD * WORD).is_some_and(|word| word >> 40 == fields.address >> 40);
        !is_pointer && !processor.contains(&offset)
    };
    if applies("read_only.fpu_control") {
        let candidates = fields.find(SHORT, seen.number("fpu_control")?);
        draft.only("read_only.fpu_control", candidates.into_iter().filter(is_alone))?;
    }
    draft.only("read_only.auxv", fields.find(WORD, seen.number("auxv")?))?;
    vdso(seen, draft)?;
    loader_functions(probe, seen, draft)?;
    dlfcn_hook(probe, seen, draft)
}

fn applies(key: &str) -> bool {
    !CpuLayout::LACKED_KEYS.contains(&key)
}

fn vdso(seen: &Report, draft: &mut Draft) -> Result<()> {
    let fields = seen.dump("read_only")?;
    draft.only("read_only.sysinfo_dso", fields.find(WORD, seen.number("vdso")?))?;
    draft.only("read_only.sysinfo_map", fields.find(WORD, seen.dump("vdso_map")?.address))?;
    let pointing_to = |name: &str| {
        let aliases = ["", "__vdso_", "__kernel_"].map(|prefix| seen.number(&format!("symbol.{prefix}{name}")));
        aliases.into_iter().flatten().next().map(|address| fields.find(WORD, address)).unwrap_or_default()
    };
    for name in ["clock_gettime", "gettimeofday", "time", "getcpu", "clock_getres"] {
        let key = format!("read_only.vdso_{name}");
        applies(&key).then(|| draft.only(&key, pointing_to(name))).transpose()?;
    }
    // It stays null before Linux 6.11, which makes libc use the system call.
    draft.optional("read_only.vdso_getrandom", pointing_to("getrandom"))?;
    Ok(())
}

/// Each pointer into the loader is replaced in turn, to see which function of libc calls through it.
fn loader_functions(probe: &Probe, seen: &Report, draft: &mut Draft) -> Result<()> {
    let loader = seen.number("loader.map_start")?..seen.number("loader.map_end")?;
    let pointers = satisfying(WORD, [seen.dump("read_only")?], |_, [value]| loader.contains(&value));
    for name in ["lookup_symbol_x", "tls_get_addr_soft"] {
        draft.only(&format!("read_only.{name}"), probe.confirm(name, 0, &pointers)?)?;
    }
    for name in ["libc_freeres", "find_object", "readonly_area"] {
        draft.optional(&format!("read_only.{name}"), probe.confirm(name, 0, &pointers)?)?;
    }
    Ok(())
}

/// The hook is null under glibc's loader. The first builds that have it ignore it unless `init_all_dirs` is null too.
fn dlfcn_hook(probe: &Probe, seen: &Report, draft: &mut Draft) -> Result<()> {
    let [fields, global, vdso] = seen.dumps(["read_only", "start", "vdso_map"])?;
    // Both structs point to the list of search folders. They share no other pointer, apart from link maps.
    let is_shared = |_, [value]: [u64; 1]| {
        value.abs_diff(fields.address) < NEARBY && value != vdso.address && !global.find(WORD, value).is_empty()
    };
    let folders = satisfying(WORD, [fields], is_shared);
    let nulls = fields.find(WORD, 0);
    let mut hooks = probe.confirm("dlfcn_hook", 0, &nulls)?;
    let init_all_dirs = match folders[..] {
        [offset] if hooks.is_empty() => {
            hooks = probe.confirm("dlfcn_hook", offset, &nulls)?;
            offset
        }
        _ => draft.only("read_only.init_all_dirs", folders)?,
    };
    draft.only("read_only.dlfcn_hook", hooks)?;
    draft.only("global.all_dirs", global.find(WORD, fields.word(init_all_dirs).unwrap_or_default()))?;
    Ok(())
}
