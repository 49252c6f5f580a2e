//! The tree as text.

use std::io::{self, Write};

use super::{Entry, Report};
use crate::output::{FAINT, FAULT, GOOD, STRONG, WARNING, paint};

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let file = &report.objects[0];
    let remark = if file.needs.is_empty() { " needs no libraries" } else { "" };
    writeln!(out, "{}{remark}", paint(STRONG, &file.path))?;
    // A chain of libraries may be deeper than the stack.
    let mut pending = vec![(String::new(), branches(report, file))];
    while let Some((indent, rest)) = pending.last_mut() {
        let Some((line, below)) = rest.pop() else {
            pending.pop();
            continue;
        };
        let (fork, trunk) = if rest.is_empty() { ("└── ", "    ") } else { ("├── ", "│   ") };
        writeln!(out, "{}{line}", paint(FAINT, format_args!("{indent}{fork}")))?;
        let next = below.map(|entry| (format!("{indent}{trunk}"), branches(report, entry)));
        pending.extend(next);
    }
    report.faults.iter().try_for_each(|fault| writeln!(out).and_then(|()| fault.write_as_fault(out)))
}

/// The lines directly below an object, last first, each with the object that goes on from it.
fn branches<'a>(report: &'a Report, parent: &Entry) -> Vec<(String, Option<&'a Entry>)> {
    let (mut lines, mut again) = (Vec::new(), Vec::new());
    for need in &parent.needs {
        match need.object.map(|index| &report.objects[index]) {
            None => lines.push((paint(FAULT, format_args!("{} => {}", need.name, need.failure())).to_string(), None)),
            Some(_) if !need.first => again.push(need.name.to_string()),
            Some(entry) => {
                let rule = paint(if entry.is_system { GOOD } else { WARNING }, format!("[{}]", entry.rule));
                lines.push((format!("{} => {} {rule}", paint(STRONG, &need.name), entry.path), Some(entry)));
            }
        }
    }
    if !again.is_empty() {
        lines.push((paint(FAINT, format_args!("already loaded: {}", again.join(", "))).to_string(), None));
    }
    lines.reverse();
    lines
}
