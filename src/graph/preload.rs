//! LD_PRELOAD, `--preload` and /etc/ld.so.preload.

use crate::error::Cause;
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

impl<'a> Preloads<'a> {
    /// The libraries of the variable, the option and the system's file, in that order, each with what names it.
    pub(super) fn names(
        self,
        system_list: Option<&'a FileView>,
        secure: bool,
    ) -> impl Iterator<Item = (&'a [u8], &'static [u8])> {
        let lines = items(system_list.map_or(&[], FileView::bytes), b"\n");
        let without_comments = lines.filter_map(|line| line.split(|&byte| byte == b'#').next());
        let from_system = without_comments.flat_map(|line| items(line, b" \t:")).map(|name| (name, SYSTEM_LIST));
        let is_allowed = move |name: &&[u8]| !(secure && name.contains(&b'/'));
        let lists = [(self.variable, &b"LD_PRELOAD"[..]), (self.option, b"--preload")];
        let from_user = lists.into_iter().flat_map(move |(list, source)| {
            items(list.unwrap_or_default(), b" :").filter(is_allowed).map(move |name| (name, source))
        });
        from_user.chain(from_system)
    }
}

pub(super) fn complaint(name: &[u8], source: &[u8], cause: &Cause) -> Text {
    let why = cause.without_errno();
    text!["ERROR: ld.so: object '", name, "' from ", source, " cannot be preloaded (", why, "): ignored.\n"]
}
