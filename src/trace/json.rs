//! Events as the JSON lines of MYLD_TRACE.

use alloc::string::String;

use rustix::fd::OwnedFd;
use rustix::fs::{self, FileType};
use rustix::process::{Pid, Resource, getppid, getrlimit};

use super::meter::{self, MeterReading};
use super::{APPEND, Event, FILE_MODE};
use crate::error::Error;
use crate::object::{Object, ObjectId};
use crate::sys::file::{FileSystem, Stamp, read_link, write_all};
use crate::sys::process::{self, faults_and_preemptions, process_id, thread_id, write_up_to_limit};
use crate::text::Text;
use crate::{append, text};

pub fn append(path: &[u8], event: &Event) {
    meter::paused(|reading| {
        // Opened for each event, so that the program never finds a descriptor of ours.
        if let Some(line) = line(event, reading)
            && let Ok(file) = fs::openat(fs::CWD, path, APPEND, FILE_MODE)
        {
            write(&file, &line);
        }
    });
}

pub fn print(event: &Event) {
    meter::paused(|reading| line(event, reading).iter().for_each(|line| process::print(line)));
}

/// Only whole lines go into a file with a limit, unless another process takes the room meanwhile.
fn write(file: &OwnedFd, line: &[u8]) {
    let fits = |status: fs::Stat, limit| {
        !FileType::from_raw_mode(status.st_mode).is_file() || status.st_size as u64 + line.len() as u64 <= limit
    };
    match getrlimit(Resource::Fsize).current {
        None => drop(write_all(file, line)),
        Some(limit) if fs::fstat(file).is_ok_and(|status| fits(status, limit)) => write_up_to_limit(file, line),
        Some(_) => {}
    }
}

fn line(event: &Event, MeterReading { ns, overhead_ns }: MeterReading) -> Option<Text> {
    let (name, fields) = match *event {
        Event::Begin { stage, file } | Event::End { stage, file } => {
            let name = if matches!(event, Event::Begin { .. }) { "begin" } else { "end" };
            let what = text![string("stage", stage.name().as_bytes()), file.map(|file| string("file", file))];
            let (faults, preemptions) = faults_and_preemptions();
            (name, text![what, number("faults", faults), number("preemptions", preemptions)])
        }
        Event::Trying { path, rule } => ("trying", text![string("file", path), string("rule", rule.as_bytes())]),
        Event::Dirty { object, after } => {
            let pages = number("pages", meter::private_pages(object.range())?);
            ("dirty", text![string("file", object.path()), string("after", after.name().as_bytes()), pages])
        }
        Event::Mapped { object, .. } => ("mapped", identity(object, object.path())),
        Event::Unloaded(object) => ("unloaded", text![identity(object, object.path()), parent()]),
        Event::Linked { object, loader, needs, filtees, own_scope } => {
            let path =
                if object.is_mapped_by_kernel() { read_link(b"/proc/self/exe") } else { absolute(object.path()) };
            let stamp = object.source.stamp.map(|Stamp { inode, size, modified, .. }| {
                text![number("inode", inode), number("size", size), number("modified", modified as u64)]
            });
            let edges = text![ids("needs", needs), ids("filtees", filtees), ids("own_scope", own_scope)];
            let loader = loader.map(|id| number("loader", id.0.into()));
            ("linked", text![identity(object, path.as_deref().unwrap_or(object.path())), stamp, loader, edges])
        }
        Event::Rooted { root, is_deep, preloads } => {
            let deep = is_deep.then_some(",\"deep\":true");
            ("rooted", text![number("id", root.0.into()), deep, ids("preloads", preloads), parent()])
        }
        Event::MadeGlobal(root) => ("global", number("id", root.0.into())),
        Event::Executing(path) => ("executing", string("file", &absolute(path)?)),
        Event::Failed { stage, file, error } => {
            let stage = string("stage", stage.name().as_bytes());
            let (message, cause) = (string("message", &error.whole_message()), string("cause", &error.culprit));
            let headline = Error { notes: Text::new(), ..error.clone() }.report(file);
            (
                "failed",
                text![stage, string("file", file), message, cause, string("headline", headline.trim_ascii_end())],
            )
        }
        Event::Cache { outcome, mode, reason, is_transient } => {
            let transient = is_transient.then_some(",\"transient\":true");
            let outcome = string("outcome", outcome.name().as_bytes());
            ("cache", text![outcome, string("mode", mode.as_bytes()), string("reason", reason), transient])
        }
        _ => return None,
    };
    let who = text![number("pid", process_id().into()), number("tid", thread_id().into())];
    Some(text!["{\"event\":\"", name, "\"", fields, who, number("ns", ns), number("overhead_ns", overhead_ns), "}\n"])
}

fn parent() -> Text {
    number("parent", Pid::as_raw(getppid()) as u64)
}

fn absolute(path: &[u8]) -> Option<Text> {
    FileSystem::OWN.absolute(path)
}

fn identity(object: &Object, path: &[u8]) -> Text {
    let range = text![number("start", object.range().start), number("end", object.range().end)];
    text![string("file", path), number("id", object.id.0.into()), number("namespace", object.namespace.0.into()), range]
}

fn ids(key: &str, ids: &[ObjectId]) -> Text {
    let mut list = text![",\"", key, "\":["];
    for (position, id) in ids.iter().enumerate() {
        append![&mut list; (position > 0).then_some(","), id.index()];
    }
    text![list, "]"]
}

fn number(key: &str, value: u64) -> Text {
    text![",\"", key, "\":", value]
}

/// JSON strings are Unicode, so a byte that is not UTF-8 is spelled out, as `\xff`. Names that differ in one stay apart.
pub fn json_text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

fn string(key: &str, value: &[u8]) -> Text {
    let escape = |byte: u8| match byte {
        b'"' | b'\\' | ..0x20 => text![format_args!("\\u{byte:04x}")],
        _ => alloc::vec![byte],
    };
    text![",\"", key, "\":\"", json_text(value).bytes().flat_map(escape).collect::<Text>(), "\""]
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_path_stays_one_string() {
        let field = String::from_utf8(super::string("file", b"a\"\\\n\xff")).unwrap();
        assert_eq!(field, r#","file":"a\u0022\u005c\u000a\u005cxff""#);
    }
}
