//! What a prebuilt closure has in place of the boot, the inodes and the processor of the launch that made it.

pub mod anchor;
pub mod conditions;
pub mod data_files;
pub mod read_ahead;
