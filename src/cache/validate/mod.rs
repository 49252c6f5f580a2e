//! Whether a recording is for this launch, and whether a search would still end as it did.

pub mod key;
pub mod paths;
pub mod stamps;
