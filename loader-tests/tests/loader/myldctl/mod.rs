//! The commands of myldctl. Those for the cache are with its tests.

mod bundle;
mod carry;
mod check;
mod clashes;
mod info;
mod install;
pub mod learn;
mod libc_sets;
mod reports;
pub mod run;
mod usage;
