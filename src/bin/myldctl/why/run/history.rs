//! What each process of a trace has loaded and unloaded.

use std::collections::HashMap;
use std::ops::Range;

use myld::sys::file::{FileSystem, Stamp};
use myld::text::{Text, items};
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
struct Line {
    #[serde(flatten)]
    event: Event,
    pid: u32,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Linked {
        #[serde(flatten)]
        object: Loaded,
        start: u64,
        end: u64,
    },
    Rooted {
        id: u32,
        #[serde(default)]
        deep: bool,
        preloads: Vec<u32>,
        parent: u32,
    },
    Global {
        id: u32,
    },
    Unloaded {
        id: u32,
        parent: u32,
    },
    Executing {
        #[serde(deserialize_with = "path")]
        file: Text,
    },
}

/// An object, as the `linked` event has it. The ids are those of its own process.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct Loaded {
    #[serde(deserialize_with = "path")]
    pub file: Text,
    pub id: u32,
    pub namespace: u8,
    /// A program that the kernel has mapped has none of these three.
    inode: Option<u64>,
    size: Option<u64>,
    modified: Option<u64>,
    pub loader: Option<u32>,
    pub needs: Vec<u32>,
    pub filtees: Vec<u32>,
    pub own_scope: Vec<u32>,
}

/// It has no addresses, so that equal launches have equal steps.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Step {
    Load { objects: Vec<Loaded>, root: u32, is_deep: bool, preloads: Vec<u32> },
    MakeGlobal(u32),
    Unload(u32),
}

#[derive(Clone)]
pub struct Placed {
    pub object: Loaded,
    pub addresses: Range<u64>,
    pub is_unloaded: bool,
}

/// Of one program in one process.
#[derive(Clone, Default)]
pub struct History {
    pub steps: Vec<Step>,
    /// From the oldest.
    pub placed: Vec<Placed>,
}

#[derive(Default)]
pub struct Histories {
    all: Vec<History>,
    /// By process: the position of its latest.
    current: HashMap<u32, usize>,
    /// The files that processes have tried to execute.
    pub executed: Vec<Text>,
}

impl Histories {
    pub fn read(trace: &[u8]) -> Histories {
        let (mut histories, mut pending) = (Histories::default(), HashMap::<u32, Vec<Placed>>::new());
        for Line { event, pid } in items(trace, b"\n").filter_map(|line| serde_json::from_slice(line).ok()) {
            let known = histories.current.get(&pid).map(|&at| &mut histories.all[at]);
            match (event, known) {
                (Event::Linked { object, start, end }, _) => {
                    pending.entry(pid).or_default().push(Placed { object, addresses: start..end, is_unloaded: false });
                }
                (Event::Rooted { id, deep, preloads, parent }, _) => {
                    let placed = pending.remove(&pid).unwrap_or_default();
                    let objects = placed.iter().map(|it| it.object.clone()).collect();
                    let history = histories.continued(pid, (id != 0).then_some(parent));
                    history.steps.push(Step::Load { objects, root: id, is_deep: deep, preloads });
                    history.placed.extend(placed);
                }
                (Event::Global { id }, Some(history)) => history.steps.push(Step::MakeGlobal(id)),
                (Event::Unloaded { id, parent }, _) => {
                    let history = histories.continued(pid, Some(parent));
                    history.steps.push(Step::Unload(id));
                    history.placed.iter_mut().filter(|it| it.object.id == id).for_each(|it| it.is_unloaded = true);
                }
                (Event::Executing { file }, _) => histories.executed.push(file),
                (Event::Global { .. }, None) => {}
            }
        }
        histories
    }

    /// A launch has no `parent`, and begins anew. A child of fork goes on from what its parent has.
    fn continued(&mut self, process: u32, parent: Option<u32>) -> &mut History {
        if parent.is_none() || !self.current.contains_key(&process) {
            let inherited = parent.and_then(|parent| self.of(parent)).cloned().unwrap_or_default();
            self.current.insert(process, self.all.len());
            self.all.push(inherited);
        }
        &mut self.all[self.current[&process]]
    }

    pub fn of(&self, process: u32) -> Option<&History> {
        self.current.get(&process).map(|&at| &self.all[at])
    }

    pub fn all(&self) -> &[History] {
        &self.all
    }
}

impl Loaded {
    pub fn is_unchanged(&self, now: &Stamp) -> bool {
        let recorded = [self.inode, self.size, self.modified];
        self.inode.is_none() || recorded == [now.inode, now.size, now.modified as u64].map(Some)
    }

    /// Whether the very file has other contents now. A new file at its path would not touch the process.
    pub fn is_overwritten(&self) -> bool {
        let now = FileSystem::OWN.status(&self.file).map(|status| status.stamp);
        now.is_ok_and(|now| self.inode == Some(now.inode) && !self.is_unchanged(&now))
    }
}

/// The trace spells a byte that is not UTF-8 as `\xff`.
fn path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
    let spelled = String::deserialize(deserializer)?;
    let mut parts = spelled.split("\\x");
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()).filter(|byte| !byte.is_ascii()) {
            Some(byte) => bytes.extend([&[byte], &part.as_bytes()[2..]].concat()),
            None => bytes.extend([b"\\x", part.as_bytes()].concat()),
        }
    }
    Ok(bytes)
}
