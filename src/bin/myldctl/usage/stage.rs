//! How the loader's stages are read, described and drawn.

use myld::trace::Stage;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A stage in JSON. The loader cannot link serde, so its own type has no such form.
#[derive(Clone, Copy)]
pub struct ByName(pub Stage);

impl Serialize for ByName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.name())
    }
}

impl<'de> Deserialize<'de> for ByName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<ByName, D::Error> {
        Stage::named(&String::deserialize(deserializer)?).map(ByName).ok_or_else(|| Error::custom("unknown stage"))
    }
}

/// What the time is spent on that no stage inside it accounts for.
pub fn meaning(stage: Stage) -> &'static str {
    match stage {
        Stage::Launch => "setting up, checking versions, ordering",
        Stage::Replay => "checking and using the launch cache",
        Stage::Find => "searching for libraries",
        Stage::Map => "mapping files",
        Stage::Bind => "looking up symbols, applying fixups",
        Stage::Record => "writing the launch cache",
        Stage::Commit => "setting up libc, IFUNC resolvers, RELRO",
        Stage::Init => "libraries' constructors",
        Stage::Dlopen => "searching and checking for dlopen",
    }
}

pub fn colour(stage: Stage) -> &'static str {
    match stage {
        Stage::Launch => "#d0d7de",
        Stage::Replay => "#8fd6cf",
        Stage::Find => "#f2dd8a",
        Stage::Map => "#9ad49a",
        Stage::Bind => "#8dbdf0",
        Stage::Record => "#d9b99b",
        Stage::Commit => "#c7aeea",
        Stage::Init => "#f7ad7a",
        Stage::Dlopen => "#f2a7c3",
    }
}
