//! The tree as a graph for Graphviz.

use std::io::{self, Write};

use super::{Entry, Need, Report};
use crate::output::Name;

const STYLE: &str = r##"  graph [rankdir=LR, nodesep=0.12, ranksep=0.7, outputorder=edgesfirst];
  node [shape=box, style="rounded,filled", color="#8896a5", fontname=Helvetica, fontsize=11];
  edge [color="#334455", arrowsize=0.6];"##;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    writeln!(out, "digraph dependencies {{\n{STYLE}")?;
    for (index, entry) in report.objects.iter().enumerate() {
        let (label, fill) = match index {
            0 => (quoted(&entry.name), "#bcd9f7"),
            _ => (format!(r"{}\n{}", quoted(&entry.name), quoted(&entry.rule)), fill_of(entry)),
        };
        writeln!(out, r#"  n{index} [label="{label}", tooltip="{}", fillcolor="{fill}"];"#, quoted(&entry.path))?;
        entry.needs.iter().try_for_each(|need| write_edge(out, index, need))?;
    }
    writeln!(out, "}}")
}

fn fill_of(entry: &Entry) -> &'static str {
    if entry.is_system { "#f0f3f6" } else { "#fdeab7" }
}

fn write_edge(out: &mut dyn Write, from: usize, need: &Need) -> io::Result<()> {
    match need.object {
        Some(to) if need.first => writeln!(out, "  n{from} -> n{to} [weight=10];"),
        Some(to) => writeln!(out, r##"  n{from} -> n{to} [color="#b8c2cc"];"##),
        None => {
            let (name, failure) = (quoted(&need.name), need.failure());
            writeln!(out, r##"  "missing {name}" [label="{name}\n{failure}", fillcolor="#f9c6c6"];"##)?;
            writeln!(out, r##"  n{from} -> "missing {name}" [color="#c62828"];"##)
        }
    }
}

/// For a place between double quotes. Graphviz also reads HTML entities there.
fn quoted(name: &Name) -> String {
    name.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}
