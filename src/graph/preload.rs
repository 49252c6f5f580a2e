//! LD_PRELOAD, `--preload` and /etc/ld.so.preload.

use crate::error::Cause;
use crate::search::Settings;
use crate::sys::view::FileView;
use crate::text;
use crate::text::{Text, items};

pub const SYSTEM_LIST: &[u8] = b"/etc/ld.so.preload";

/// The libraries of the variable, the option and the system's file, in that order, each with what names it.
pub(super) fn names<'a>(
    settings: &'a Settings,
    system_list: Option<&'a FileView>,
) -> impl Iterator<Item = (&'a [u8], &'static [u8])> {
    let (options, secure) = (settings.options, settings.secure);
    let lines = items(system_list.map_or(&[], FileView::bytes), b"\n");
    let without_comments = lines.filter_map(|line| line.split(|&byte| byte == b'#').next());
    let from_system = without_comments.flat_map(|line| items(line, b" \t:")).map(|name| (name, SYSTEM_LIST));
    let is_allowed = move |name: &&[u8]| !(secure && name.contains(&b'/'));
    let lists = [(&options.preload_variable, &b"LD_PRELOAD"[..]), (&options.preload_option, b"--preload")];
    let from_user = lists.into_iter().flat_map(move |(list, source)| {
        items(list.as_deref().unwrap_or_default(), b" :").filter(is_allowed).map(move |name| (name, source))
    });
    from_user.chain(from_system)
}

pub(super) fn complaint(name: &[u8], source: &[u8], cause: &Cause) -> Text {
    let why = cause.without_errno();
    text!["ERROR: ld.so: object '", name, "' from ", source, " cannot be preloaded (", why, "): ignored.\n"]
}
