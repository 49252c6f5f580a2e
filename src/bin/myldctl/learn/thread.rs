//! `struct pthread`, from four threads that were started in different ways.

use anyhow::Result;
use myld::arch::{TLS_VARIANT, TlsVariant};

use super::draft::Draft;
use super::report::{BYTE, INT, Report, WORD, holding, satisfying};

const STACK_MODE_USER: u64 = 2;
const JOINABLE: u64 = 2;
/// The part of `struct rseq` that every kernel fills in.
const LEAST_RSEQ_SIZE: u64 = 20;

pub fn learn(seen: &Report, draft: &mut Draft) -> Result<()> {
    let threads = seen.dumps(["main_thread", "given_thread", "guarded_thread", "detached_thread"])?;
    let [main, given, guarded, _] = threads;
    let size = draft.put("thread.size", main.bytes.len());
    for name in ["list", "tid", "specific", "report_events"] {
        draft.put(&format!("thread.{name}"), seen.offset(&format!("pthread_{name}"))?);
    }
    let first_block = main.word(seen.offset("pthread_specific")?).and_then(|it| it.checked_sub(main.address));
    draft.only("thread.specific_1stblock", first_block.map(|offset| offset as usize))?;

    // An empty list of robust mutexes points to itself, and so does its pointer to the last one.
    let pointing_to = |target| holding(WORD, threads, threads.map(|thread| thread.address_of(target)));
    let empty_lists = satisfying(WORD, threads, |at, values| at != 0 && values == threads.map(|it| it.address_of(at)));
    let has_futex_offset = |&head: &usize| main.word(head + WORD).is_some_and(|offset| offset.cast_signed() < 0);
    let head = draft.only("thread.robust_head", empty_lists.into_iter().filter(has_futex_offset))?;
    draft.only("thread.robust_prev", pointing_to(head).into_iter().filter(|&offset| offset != head))?;

    let is_stack_mode = |_, modes: [u64; 4]| modes.map(|mode| mode == STACK_MODE_USER) == [true, true, false, false];
    if draft.optional("thread.stack_mode", satisfying(INT, threads, is_stack_mode))?.is_none() {
        draft.only("thread.user_stack", holding(BYTE, threads, [1, 1, 0, 0]))?;
    }
    let is_join_state = |_, states: [u64; 4]| states.map(|state| state == JOINABLE) == [true, true, true, false];
    draft.optional("thread.joinstate", satisfying(INT, threads, is_join_state))?;

    draft.only("thread.stackblock", given.find(WORD, seen.number("given_stack")?))?;
    // The main thread's stack counts from address zero.
    let sizes = [seen.number("stack_end")?, seen.number("given_stack_size")?];
    draft.only("thread.stackblock_size", holding(WORD, [main, given], sizes))?;
    // The size that `pthread_getattr_np` reports comes later, and is the same for all but reused stacks.
    draft.only("thread.guardsize", guarded.find(WORD, seen.number("guard_size")?).into_iter().take(1))?;

    let pointer = if TLS_VARIANT == TlsVariant::Two { 0 } else { size };
    let area = Some(pointer.wrapping_add(seen.offset("rseq_offset")?)).filter(|&offset| offset < size);
    let area = draft.optional("thread.rseq_area", area)?;
    // The size is zero where the kernel refuses rseq. Outside the struct it is the kernel's choice.
    let own_size = area.and(Some(seen.number("rseq_size")?)).filter(|&size| size != 0);
    draft.put("rseq_size", own_size.unwrap_or(LEAST_RSEQ_SIZE));
    Ok(())
}
