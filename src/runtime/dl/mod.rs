//! dlopen, dlclose and dlsym.

mod cancellation;
pub mod close;
pub mod dlsym;
pub mod open;
