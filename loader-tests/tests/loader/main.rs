//! End-to-end tests, grouped by what they test. The harness is described in `src/lib.rs`.

mod binding;
mod cache;
mod explaining;
mod launching;
mod myldctl;
mod project;
mod robust;
mod running;
