//! dlopen, dlclose and dlsym.

pub mod close;
pub mod dlsym;
pub mod open;
