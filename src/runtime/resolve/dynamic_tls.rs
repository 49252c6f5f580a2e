//! The calling thread's block of a module's thread-local storage, made at its first use.

use super::sanitizers;
use crate::sys::process::die;
use crate::tls::{self, Template};

pub fn block(module: u32) -> u64 {
    let block = tls::with_template(module, block_of);
    block.unwrap_or_else(|| die("thread-local data of an object that is not loaded was used"))
}

pub fn block_of(template: &Template) -> u64 {
    let made = tls::with_current(|blocks| blocks.get_or_make(template, || sanitizers::block_for(template)));
    made.flatten().unwrap_or_else(|| die("cannot allocate memory for thread-local data"))
}
