//! LD_PRELOAD, `--preload` and /etc/ld.so.preload.

use alloc::vec::Vec;

use super::{Finder, Want};
use crate::error::Cause;
use crate::object::ObjectId;
use crate::search::Rule;
use crate::sys::view::FileView;
use crate::text;
use crate::text::{Text, items};

pub const SYSTEM_LIST: &[u8] = b"/etc/ld.so.preload";

/// The lists that the user gives.
#[derive(Clone, Copy, Default)]
pub struct Preloads<'a> {
    pub variable: Option<&'a [u8]>,
    pub option: Option<&'a [u8]>,
}

impl Finder<'_> {
    /// Loads the libraries of the variable, the option and the system's file, in that order. One that cannot be
    /// loaded is passed over; this returns a line on each of those.
    pub fn add_preloads(&mut self, Preloads { variable, option }: Preloads) -> Vec<Text> {
        let secure = self.search.settings.secure;
        let system_list = self.search.read_table(SYSTEM_LIST, Rule::Given);
        let lines = items(system_list.as_ref().map_or(&[], FileView::bytes), b"\n");
        let without_comments = lines.filter_map(|line| line.split(|&byte| byte == b'#').next());
        let from_system = without_comments.flat_map(|line| items(line, b" \t:")).map(|name| (name, SYSTEM_LIST));
        let is_allowed = |name: &&[u8]| !(secure && name.contains(&b'/'));
        let from_user =
            [(variable, &b"LD_PRELOAD"[..]), (option, b"--preload")].into_iter().flat_map(|(list, source)| {
                items(list.unwrap_or_default(), b" :").filter(is_allowed).map(move |name| (name, source))
            });

        let mut complaints = Vec::new();
        for (name, source) in from_user.chain(from_system) {
            match self.require(name, ObjectId::PROGRAM, Want::Preload) {
                Ok(id) => self.graph.node_mut(ObjectId::PROGRAM).needs.push(id),
                Err(error) => complaints.push(complaint(name, source, &error.cause)),
            }
        }
        complaints
    }
}

fn complaint(name: &[u8], source: &[u8], cause: &Cause) -> Text {
    let why = cause.without_errno();
    text!["ERROR: ld.so: object '", name, "' from ", source, " cannot be preloaded (", why, "): ignored.\n"]
}
