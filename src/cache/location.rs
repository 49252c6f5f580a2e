//! Where a user's own recordings are kept.
//!
//! Closures last one boot, so they lie in memory, and a launch never waits for the server behind HOME. Images are
//! large and asked for, so they lie on disk.

use super::Mode;
use crate::text;
use crate::text::{Text, join_path};

/// The most that a folder's files may add up to, on a large file system.
const LIMIT_IN_MEMORY: u64 = 32 << 20;
pub(super) const LIMIT_ON_DISK: u64 = 512 << 20;

/// The values of the variables that say where the folders are.
#[derive(Default)]
pub struct FolderVariables {
    pub prebuilt: Option<Text>,
    pub myld_cache: Option<Text>,
    pub xdg_runtime: Option<Text>,
    pub xdg_cache: Option<Text>,
    pub xdg_data: Option<Text>,
    pub home: Option<Text>,
}

/// Where a folder is, or is to be.
#[derive(Clone, PartialEq, Eq)]
pub struct Location {
    pub path: Text,
    pub user: u32,
    pub limit: u64,
    /// How many of the path's last components may be created.
    pub(super) creatable: usize,
    /// It is the user's folder in /dev/shm.
    pub(super) is_in_shared_memory: bool,
}

impl Location {
    /// The folder for recordings of this mode, and that mode. Where images have no folder, closures serve instead.
    pub fn choose(wanted: Mode, variables: &FolderVariables, user: u32) -> (Location, Mode) {
        match (wanted == Mode::Image).then(|| Location::of_images(variables, user)).flatten() {
            Some(location) => (location, Mode::Image),
            None => (Location::of_closures(variables, user), Mode::Closure),
        }
    }

    fn of_closures(variables: &FolderVariables, user: u32) -> Location {
        let in_memory = |path| Location { limit: LIMIT_IN_MEMORY, ..Location::new(path, 1, variables, user) };
        match (absolute(&variables.myld_cache), absolute(&variables.xdg_runtime)) {
            (Some(own), _) => Location::new(own.to_vec(), 1, variables, user),
            (None, Some(runtime)) => in_memory(join_path(runtime, b"myld")),
            (None, None) => {
                Location { is_in_shared_memory: true, ..in_memory(text!["/dev/shm/myld-", u64::from(user)]) }
            }
        }
    }

    fn of_images(variables: &FolderVariables, user: u32) -> Option<Location> {
        let FolderVariables { myld_cache, xdg_cache: xdg, home, .. } = variables;
        let (path, creatable) = (absolute(myld_cache).map(|own| (own.to_vec(), 1)))
            .or_else(|| {
                Some((join_path(absolute(xdg)?, b"myld"), 1 + usize::from(!is_same_path(xdg.as_deref(), home))))
            })
            .or_else(|| Some((join_path(absolute(home)?, b".cache/myld"), 2)))?;
        Some(Location::new(path, creatable, variables, user))
    }

    fn new(mut path: Text, creatable: usize, variables: &FolderVariables, user: u32) -> Location {
        // With these at the end, the kernel would follow a symlink despite O_NOFOLLOW.
        while path.len() > 1 && (path.ends_with(b"/") || path.ends_with(b"/.")) {
            path.pop();
        }
        let creatable = if is_same_path(Some(&path), &variables.home) { 0 } else { creatable };
        Location { path, user, limit: LIMIT_ON_DISK, creatable, is_in_shared_memory: false }
    }

    pub(super) fn parent(&self) -> Location {
        let (path, creatable) = (text::split_path(&self.path).0.to_vec(), self.creatable.saturating_sub(1));
        Location { path, creatable, is_in_shared_memory: false, ..*self }
    }
}

fn absolute(path: &Option<Text>) -> Option<&[u8]> {
    path.as_deref().filter(|path| path.starts_with(b"/"))
}

fn is_same_path(one: Option<&[u8]>, other: &Option<Text>) -> bool {
    one.zip(other.as_ref()).is_some_and(|(one, other)| text::items(one, b"/").eq(text::items(other, b"/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locate(mode: Mode, values: [&str; 4]) -> (String, usize, u64) {
        let [myld_cache, xdg_runtime, xdg_cache, home] = values.map(|value| Some(value.into()));
        let variables = FolderVariables { myld_cache, xdg_runtime, xdg_cache, home, ..Default::default() };
        let (it, _) = Location::choose(mode, &variables, 7);
        (String::from_utf8(it.path).unwrap(), it.creatable, it.limit >> 20)
    }

    #[test]
    fn closures_lie_in_memory_unless_the_user_names_a_folder() {
        assert_eq!(locate(Mode::Closure, ["/own/./", "/run", "/xdg", "/home"]), ("/own".into(), 1, 512));
        assert_eq!(locate(Mode::Closure, ["own", "/run", "/xdg", "/home"]), ("/run/myld".into(), 1, 32));
        assert_eq!(locate(Mode::Closure, ["", "run", "/xdg", "/home"]), ("/dev/shm/myld-7".into(), 1, 32));
    }

    #[test]
    fn images_lie_on_disk_and_home_is_never_created() {
        assert_eq!(locate(Mode::Image, ["/own", "/run", "/xdg", "/home"]), ("/own".into(), 1, 512));
        assert_eq!(locate(Mode::Image, ["own", "/run", "/xdg", "/home"]), ("/xdg/myld".into(), 2, 512));
        assert_eq!(locate(Mode::Image, ["", "/run", "/home/", "/home"]), ("/home/myld".into(), 1, 512));
        assert_eq!(locate(Mode::Image, ["", "/run", "xdg", "/home"]), ("/home/.cache/myld".into(), 2, 512));
        assert_eq!(locate(Mode::Image, ["", "/run", "", "home"]), ("/run/myld".into(), 1, 32));
    }
}
