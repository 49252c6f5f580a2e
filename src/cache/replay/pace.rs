//! Whether launches of a program come close together.
//!
//! Only then do huge pages pay. A virtual machine gives its free ones back to its host within seconds, and fetching
//! them again costs what several launches gain.

use rustix::fs::{self, Timespec, Timestamps, UTIME_OMIT};

use crate::sys::file::{File, SECOND};
use crate::sys::process::clock;

/// A launch earns this much credit, which then runs down with the clock.
const EARNED: i64 = SECOND / 4;
const ENOUGH: i64 = SECOND;
const MOST: i64 = 2 * SECOND;

/// Counts a launch, and returns whether it is one of a burst. The credit lasts until the recording's time of access.
pub fn count_launch(recording: &File) -> bool {
    let now = clock(libc::CLOCK_REALTIME);
    let (end, is_burst) = extend(recording.status.accessed, now);
    let last_access = Timespec { tv_sec: end / SECOND, tv_nsec: end % SECOND };
    let last_modification = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    fs::futimens(recording, &Timestamps { last_access, last_modification }).is_ok() && is_burst
}

/// When the credit ends after one more launch, and whether there was enough of it.
fn extend(end: i64, now: i64) -> (i64, bool) {
    let credit = end.saturating_sub(now).max(0);
    (now + credit.saturating_add(EARNED).min(MOST), credit >= ENOUGH)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of the launches at these times, in milliseconds, are part of a burst.
    fn bursts(times: impl IntoIterator<Item = i64>) -> Vec<bool> {
        let launch = |end: &mut i64, time: i64| {
            let (later, is_burst) = extend(*end, time * 1_000_000);
            *end = later;
            Some(is_burst)
        };
        times.into_iter().scan(0, launch).collect()
    }

    #[test]
    fn a_burst_begins_after_a_few_launches_and_ends_with_a_pause() {
        let expected = [false, false, false, false, false, true, true, false];
        assert_eq!(bursts([0, 10, 20, 30, 40, 50, 60, 2060]), expected);
        assert!(!bursts((0..100).map(|launch| launch * 300)).contains(&true));
    }
}
