//! From a name or a PLT slot to an address, in the running process. All of it is safe in a signal handler.

pub mod dynamic_tls;
pub mod found;
pub mod sanitizers;
pub mod slots;
