//! The memory that a cached launch produces is, word for word, what an uncached one does.

use loader_tests::{Lab, host, pretend_burst, require};

use super::{FOLDER, Watched, watch};

const LARGE_PROGRAM: &str = "/usr/bin/clang";
/// What `snapshot.c` writes for each word: its value, then what it points to.
const RECORD: usize = 16;

struct Snapshot {
    /// A line for each writable segment and TLS block: the number of its words, its address in the object, the path.
    index: String,
    records: Vec<u8>,
}

impl Snapshot {
    #[track_caller]
    fn take(lab: &Lab, launch: &Watched, event: &str) -> Snapshot {
        Snapshot { index: launch.launch().exits(0).shows(event).stdout.clone(), records: lab.read("../snapshot") }
    }

    fn differences(&self, other: &Snapshot) -> Vec<String> {
        assert_eq!(self.index, other.index);
        assert_eq!(self.records.len(), other.records.len());
        let pairs = self.records.chunks(RECORD).zip(other.records.chunks(RECORD)).enumerate();
        let different = pairs.filter(|(_, (one, other))| one[8..] != other[8..] && one[..8] != other[..8]);
        different
            .take(20)
            .map(|(at, (one, other))| format!("{}: {one:02x?} and {other:02x?}", self.place(at)))
            .collect()
    }

    fn place(&self, mut word: usize) -> String {
        for (count, region) in self.index.lines().filter_map(|line| line.split_once(' ')) {
            match word.checked_sub(count.parse().unwrap()) {
                Some(rest) => word = rest,
                None => return format!("{:#x} past {region}", 8 * word),
            }
        }
        unreachable!("the index covers every word")
    }
}

#[track_caller]
fn assert_same_memory(lab: &Lab, launch: Watched) {
    lab.library("libsnapshot.so", "snapshot.c -Wl,-z,initfirst,-z,now");
    let uncached = Snapshot::take(lab, &launch.clone().in_mode("off"), "");
    assert!(uncached.records.len() / RECORD > 500_000, "the program is not large");
    for mode in ["closure", "image"] {
        for (event, is_burst) in [("recorded", false), ("hit", false), ("hit", true)] {
            if is_burst {
                pretend_burst(&lab.dir().join(FOLDER));
            }
            let cached = Snapshot::take(lab, &launch.clone().in_mode(mode), &format!("{mode} {event}$"));
            assert_eq!(uncached.differences(&cached), [""; 0], "{mode} {event}");
        }
    }
}

#[test]
fn of_a_program_that_the_loader_maps() {
    let lab = lab!();
    assert_same_memory(&lab, watch(&lab, &format!("LD_PRELOAD={{dir}}/libsnapshot.so {{loader}} {LARGE_PROGRAM}")));
}

#[test]
fn of_a_program_that_the_kernel_maps_with_all_slots_bound() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = lab!();
    let launch = watch(&lab, &format!("LD_BIND_NOW=1 LD_PRELOAD={{dir}}/libsnapshot.so {LARGE_PROGRAM}"));
    assert_same_memory(&lab, launch.mount("{loader}", host::SYSTEM_LOADER));
}
