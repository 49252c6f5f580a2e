//! Which definition a reference gets, and when.

mod audit;
#[cfg(target_arch = "x86_64")]
mod direct_calls;
mod isolation;
mod lazy;
mod ld_profile;
mod protected;
mod symbols;
mod versions;
