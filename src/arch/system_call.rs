//! What it takes, on any processor, to lead a system call instruction through the loader.

use alloc::vec::Vec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub size: usize,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    SystemCall,
    /// Puts this constant where a system call takes its number from.
    SetsNumber(i64),
    /// Does the same at any address.
    Movable {
        keeps_number: bool,
    },
    /// May go this far from its own start.
    Jump(i64),
    Call(i64),
    /// Anything else.
    Fixed,
}

impl Effect {
    pub fn is_movable(self) -> bool {
        matches!(self, Effect::SetsNumber(_) | Effect::Movable { .. })
    }
}

/// A system call instruction, and what makes way for the jump to its stub.
pub struct CallSite<'a> {
    pub address: u64,
    /// The instructions just before it that move to the stub.
    pub before: &'a [u8],
    /// If the call moves too, those after it that do.
    pub after: Option<&'a [u8]>,
}

/// The code that call sites jump to. It asks the function whose address is in the word at `hook`, unless that is zero.
pub struct Stubs {
    pub start: u64,
    pub hook: u64,
    pub code: Vec<u8>,
}

impl Stubs {
    pub fn end(&self) -> u64 {
        self.start.wrapping_add(self.code.len() as u64)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
}

#[repr(C)]
pub struct Reply {
    result: isize,
    is_given: u64,
}

impl From<Option<isize>> for Reply {
    /// `None` has the call made as it is, and where it is.
    fn from(result: Option<isize>) -> Reply {
        Reply { result: result.unwrap_or(0), is_given: result.is_some().into() }
    }
}

pub trait Supervisor {
    /// # Safety
    /// The thread must be about to make this call.
    unsafe extern "C" fn reply(call: &SystemCall) -> Reply;
}
