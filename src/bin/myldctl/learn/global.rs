//! `_rtld_global`, from dumps that were taken while each of its fields changed.

use anyhow::Result;
use goblin::elf64::program_header::{PF_R, PF_W};
use libc::{PROT_READ, PROT_WRITE};

use super::draft::Draft;
use super::probe::Probe;
use super::report::{Dump, INT, Report, WORD, holding, satisfying};

/// Where a `pthread_mutex_t` has the id of the thread that holds it.
const MUTEX_OWNER: usize = 8;

pub fn learn(probe: &Probe, seen: &Report, draft: &mut Draft) -> Result<()> {
    let start = seen.dump("start")?;
    draft.put("global.size", start.bytes.len());
    namespaces(seen, draft)?;
    locks(seen, draft)?;
    stack_permissions(probe, start, draft)?;
    stack_lists(seen, draft)?;
    draft.put("global.tls_dtv_slotinfo_list", seen.offset("rtld_global__dl_tls_dtv_slotinfo_list")?);
    draft.only("global.initial_dtv", start.find(WORD, seen.number("dtv")?))?;
    Ok(())
}

fn namespaces(seen: &Report, draft: &mut Draft) -> Result<()> {
    let [start, one, two, three] = seen.dumps(["start", "one_namespace", "two_namespaces", "three_namespaces"])?;
    let [program, guest, second_guest] = seen.dumps(["program", "guest", "second_guest"])?.map(|map| Some(map.address));
    let heads_lists = |&stride: &usize| [0, 1, 2].map(|n| three.word(n * stride)) == [program, guest, second_guest];
    draft.only("global.namespace_stride", (0..start.bytes.len()).step_by(WORD).filter(heads_lists))?;
    draft.only("global.nns", holding(WORD, [start, one, two, three], [1, 1, 2, 3]))?;
    let adds = [seen.number("one_namespace.adds")?, seen.number("two_namespaces.adds")?];
    draft.only("global.load_adds", holding(WORD, [one, two], adds))?;
    Ok(())
}

/// A constructor runs under the load lock, an IFUNC resolver under the TLS lock too, and a callback of
/// `dl_iterate_phdr` under the write lock.
fn locks(seen: &Report, draft: &mut Draft) -> Result<()> {
    let [start, constructing, resolving, iterating] =
        seen.dumps(["start", "constructing", "resolving", "one_namespace"])?;
    let thread = seen.number("tid")?;
    let held = |moment| {
        let owners = holding(INT, [start, moment], [0, thread]).into_iter();
        let is_locked = move |&mutex: &usize| mutex % WORD == 0 && moment.value(mutex, INT) == Some(1);
        owners.filter_map(|owner| owner.checked_sub(MUTEX_OWNER)).filter(is_locked)
    };
    let load_lock = draft.only("global.load_lock", held(constructing))?;
    draft.only("global.load_write_lock", held(iterating))?;
    draft.only("global.load_tls_lock", held(resolving).filter(|&mutex| mutex != load_lock))?;
    Ok(())
}

/// The field follows the program's PT_GNU_STACK, in one of two encodings.
fn stack_permissions(probe: &Probe, usual: Dump, draft: &mut Draft) -> Result<()> {
    let other = probe.observe_with_read_only_stacks()?;
    let following = |values: [u32; 2]| anyhow::Ok(holding(INT, [usual, other.dump("start")?], values.map(u64::from)));
    let as_mapping = following([PROT_READ | PROT_WRITE, PROT_READ].map(i32::cast_unsigned))?;
    if draft.optional("global.stack_prot_flags", as_mapping)?.is_none() {
        draft.only("global.stack_flags", following([PF_R | PF_W, PF_R])?)?;
    }
    Ok(())
}

fn stack_lists(seen: &Report, draft: &mut Draft) -> Result<()> {
    let [start, cached, freeing] = seen.dumps(["start", "stack_cached", "freeing_stack"])?;
    draft.put("global.stack_used", seen.offset("rtld_global__dl_stack_used")?);
    draft.put("global.stack_user", seen.offset("rtld_global__dl_stack_user")?);
    let ended_thread = seen.dump("guarded_thread")?.address_of(seen.offset("pthread_list")?);
    let gains_it = |offset, values| values == [start.address_of(offset), ended_thread];
    draft.only("global.stack_cache", satisfying(WORD, [start, cached], gains_it))?;
    draft.only("global.stack_cache_lock", holding(INT, [start, cached, freeing], [0, 0, 1]))?;
    Ok(())
}
