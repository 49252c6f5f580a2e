//! Finding libc's system call instructions, and making each that may matter jump to a stub first.
//!
//! Where it can, the jump replaces what comes before the instruction. A call that is of no interest is then made in its
//! own place, as signals, unwinders and `clone` expect.

use alloc::vec::Vec;

use super::file_calls::FileCall;
use crate::arch::call_sites::{self as machine, CallSite, Effect, INSTRUCTION_ALIGN, JUMP_SIZE, SYSTEM_CALL, Stubs};
use crate::elf::{Contents, DynamicEntry, Unaligned, records};
use crate::memory::Mapped;
use crate::span::read;
use crate::text::{Text, until_nul};

/// The stubs begin with it.
const MARK: &[u8; 16] = b"myld stubs 1\0\0\0\0";
/// How link editors begin `.eh_frame_hdr`: its version, and encodings that give each number four bytes.
const TABLE_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// Addresses are those of link time.
pub struct Rewrite {
    /// What to write over libc's code, and where.
    pub patches: Vec<(u64, Text)>,
    pub stubs: Stubs,
}

/// The address of code that cannot be decoded, or has no room for a jump.
#[derive(Debug)]
pub struct Obstacle(pub u64);

struct Function<'a> {
    start: u64,
    code: &'a [u8],
    /// The last stands for the end.
    steps: Vec<Step>,
}

#[derive(Clone, Copy)]
struct Step {
    offset: usize,
    effect: Effect,
    /// A jump leads here.
    is_target: bool,
}

/// Whether its last segment has the stubs.
pub fn is_rewritten(libc: &Mapped) -> bool {
    let last = libc.layout().segments.last().filter(|segment| segment.is_executable());
    last.and_then(|segment| libc.bytes_from(segment.memory.start)).is_some_and(|code| code.starts_with(MARK))
}

/// The word that leads from the stubs to the loader. It is the unused half of the dynamic section's last entry, which
/// starts as zero and is read-only once libc is relocated.
pub fn hook_of(libc: &Mapped) -> u64 {
    libc.layout().outline.dynamic.start + (libc.dynamic_entries().count() * size_of::<DynamicEntry>()) as u64 + 8
}

impl Rewrite {
    /// `room` is where the stubs are to be. A call is passed over only if its number is known, and it reaches no file.
    pub fn new(libc: &Mapped, room: u64) -> Result<Rewrite, Obstacle> {
        let stubs = Stubs { start: room, hook: hook_of(libc), code: MARK.into() };
        let mut rewrite = Rewrite { patches: Vec::new(), stubs };
        let mut functions = functions_with_system_calls(libc)?;
        mark_far_targets(libc, &mut functions);
        for function in &functions {
            if function.is_cancellable_call() {
                rewrite.lead_callers(function.start, &functions)?;
                continue;
            }
            // Two sites must not move the same instruction.
            let mut first_free = 0;
            for (index, step) in function.steps.iter().enumerate() {
                if step.effect == Effect::SystemCall
                    && function.number_at(index).is_none_or(|number| FileCall::of(number).is_some())
                {
                    first_free = rewrite.lead_site(function, index, first_free)?;
                }
            }
        }
        Ok(rewrite)
    }

    /// Returns the first step after the site.
    fn lead_site(&mut self, function: &Function, call: usize, first_free: usize) -> Result<usize, Obstacle> {
        let (steps, address) = (&function.steps, function.address(call));
        let fits = |first: usize, end: usize| steps[end].offset - steps[first].offset >= JUMP_SIZE;
        let (mut first, mut end) = (call, call);
        while !fits(first, end) && first > first_free && !steps[first].is_target && steps[first - 1].effect.is_movable()
        {
            first -= 1;
        }
        while !fits(first, end) {
            let may_move = end == call || (steps[end].effect.is_movable() && !steps[end].is_target);
            end = may_move.then_some(end + 1).ok_or(Obstacle(address))?;
        }
        let code = |first: usize, end: usize| &function.code[steps[first].offset..steps[end].offset];
        let from = function.address(first);
        self.patches.push((from, machine::jump(from, self.stubs.end(), code(first, end).len())));
        self.stubs.add(&CallSite {
            address,
            before: code(first, call),
            after: (end > call).then(|| code(call + 1, end)),
        });
        Ok(end)
    }

    fn lead_callers(&mut self, callee: u64, functions: &[Function]) -> Result<(), Obstacle> {
        let before = self.patches.len();
        for function in functions {
            for (index, step) in function.steps.iter().enumerate() {
                let from = function.address(index);
                let distance = callee.wrapping_sub(from) as i64;
                if step.effect == Effect::Call(distance) {
                    self.patches.push((from, machine::call(from, self.stubs.end())));
                } else if step.effect == Effect::Jump(distance) {
                    let size = (function.address(index + 1) - from) as usize;
                    let jump = (size == JUMP_SIZE).then(|| machine::jump(from, self.stubs.end(), size));
                    self.patches.push((from, jump.ok_or(Obstacle(from))?));
                }
            }
        }
        self.stubs.add_for_function(callee);
        (self.patches.len() > before).then_some(()).ok_or(Obstacle(callee))
    }
}

/// Each function is taken to end where the next begins in the unwinder's table.
fn functions_with_system_calls(libc: &Mapped) -> Result<Vec<Function<'_>>, Obstacle> {
    let header = libc.layout().outline.eh_frame;
    let table = libc.bytes_from(header).and_then(|bytes| bytes.strip_prefix(&TABLE_FORMAT));
    let entries = table.and_then(|table| table.get(8..)?.get(..8 * read::<u32>(table, 4)? as usize));
    let entries: &[Unaligned<[i32; 2]>] = records(entries.ok_or(Obstacle(header))?);
    let addresses = |entry: &Unaligned<[i32; 2]>| entry.get().map(|offset| header.wrapping_add_signed(offset.into()));
    let mut functions = Vec::new();
    for (index, [start, description]) in entries.iter().map(addresses).enumerate() {
        let next = entries.get(index + 1).map_or(u64::MAX, |entry| addresses(entry)[0]);
        let segment = libc.layout().segment_at(start).filter(|segment| segment.is_executable());
        let end = segment.map(|segment| segment.stored().end().min(next));
        let code = end.and_then(|end| libc.bytes_from(start)?.get(..end.checked_sub(start)? as usize));
        let code = code.ok_or(Obstacle(start))?;
        let may_have_call = code.array_windows().step_by(INSTRUCTION_ALIGN).any(|bytes| *bytes == SYSTEM_CALL);
        if may_have_call && !is_signal_return(libc, description).ok_or(Obstacle(start))? {
            functions.push(Function::decode(start, code));
        }
    }
    Ok(functions)
}

/// Compilers move a function's unlikely parts elsewhere, and those jump back. Bytes that only look like a jump do no harm.
fn mark_far_targets(libc: &Mapped, functions: &mut [Function]) {
    for start in libc.layout().read_only_code().map(|segment| segment.memory.start) {
        let code = libc.bytes_from(start).unwrap_or_default();
        for offset in (0..code.len()).step_by(INSTRUCTION_ALIGN) {
            let Some(distance) = machine::far_jump(&code[offset..]) else { continue };
            let target = (start + offset as u64).wrapping_add_signed(distance);
            let after = functions.partition_point(|function| function.start <= target);
            if let Some(function) = functions[..after].last_mut() {
                function.mark_target((target - function.start) as usize);
            }
        }
    }
}

/// Whether an entry of `.eh_frame` is for the code that a signal handler returns to. It begins one byte early, which
/// may be within an instruction.
fn is_signal_return(libc: &Mapped, description: u64) -> Option<bool> {
    let common = (description + 4).checked_sub(libc.read::<u32>(description + 4)?.into())?;
    // The augmentation follows the length, the id and the version.
    Some(until_nul(libc.bytes_from(common + 9)?).contains(&b'S'))
}

impl Function<'_> {
    fn decode(start: u64, code: &[u8]) -> Function<'_> {
        let (mut steps, mut offset) = (Vec::new(), 0);
        while let Some(instruction) = machine::decode(&code[offset..]) {
            steps.push(Step { offset, effect: instruction.effect, is_target: false });
            offset += instruction.size;
        }
        steps.push(Step { offset, effect: Effect::Fixed, is_target: false });
        let mut function = Function { start, code, steps };
        for index in 0..function.steps.len() {
            if let Step { offset, effect: Effect::Jump(distance), .. } = function.steps[index] {
                function.mark_target(offset.wrapping_add_signed(distance as isize));
            }
        }
        function
    }

    fn mark_target(&mut self, offset: usize) {
        if offset < self.code.len()
            && let Ok(step) = self.steps.binary_search_by_key(&offset, |step| step.offset)
        {
            self.steps[step].is_target = true;
        }
    }

    fn address(&self, step: usize) -> u64 {
        self.start + self.steps[step].offset as u64
    }

    /// The number of the system call at this step, if the instructions just before leave no doubt.
    fn number_at(&self, call: usize) -> Option<i64> {
        let mut pairs = self.steps[..=call].windows(2).rev().take_while(|pair| !pair[1].is_target);
        match pairs.find(|pair| pair[0].effect != Effect::Movable { keeps_number: true })?[0].effect {
            Effect::SetsNumber(number) => Some(number),
            _ => None,
        }
    }

    /// From glibc 2.41 on, one short function tests a thread's flag for cancellation and makes any call that may block.
    /// A thread that is signalled between the two must be found in that function, so only its callers may change. Those
    /// make the call themselves while there is one thread.
    fn is_cancellable_call(&self) -> bool {
        const MOST_STEPS: usize = 16;
        let call = self.steps.iter().take(MOST_STEPS).position(|step| step.effect == Effect::SystemCall);
        machine::reads_first_argument(self.code) && call.is_some_and(|call| self.number_at(call).is_none())
    }
}
