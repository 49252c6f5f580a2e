//! `myldctl tree`: what a file loads, and the rule that finds each library.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use myld::arch;
use myld::object::{Object, ObjectId};
use myld::search::Rule;
use myld::text::split_path;
use serde::Serialize;

use crate::finding::Finding;
use crate::inspect::{Fate, Inspection, Target};
use crate::output::{self, FAINT, FAULT, Format, GOOD, Name, STRONG, WARNING, paint};

const EXAMPLES: &str = "\
Each library stands under the object that makes it load. Exits with 1 if one cannot be loaded.

Examples:
  myldctl tree /usr/bin/curl
  myldctl tree --dot /usr/bin/curl | dot -Tsvg > curl.svg";

/// Nearly everything needs these, and saying so each time would bury the rest.
const RUNTIME: [&[u8]; 5] = [b"libc.so.6", b"libm.so.6", b"libgcc_s.so.1", b"libstdc++.so.6", arch::LOADER_SONAME];

/// Show what a file loads, and the rule that finds each library
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A program or library, or a command in PATH
    file: PathBuf,
    /// Print a graph for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    /// Show every need of the C and C++ runtime libraries, not just the first
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    /// The file first, then the libraries in the order in which symbols are looked up.
    objects: Vec<Entry>,
    faults: Vec<Finding>,
}

#[derive(Serialize)]
struct Entry {
    name: Name,
    path: Name,
    rule: Name,
    needs: Vec<Need>,
    /// Whether the system's own configuration finds it.
    #[serde(skip)]
    is_system: bool,
}

#[derive(Serialize)]
struct Need {
    name: Name,
    /// An index into `objects`; none if it cannot be loaded.
    object: Option<usize>,
    /// Whether this is the need that makes it load.
    first: bool,
    #[serde(skip)]
    is_not_found: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut report = Report::new(&args.target.inspect(&args.file)?);
    if !args.all && !args.format.json {
        let is_shown = |need: &Need| need.first || need.object.is_none() || !RUNTIME.contains(&&*need.name.0);
        report.objects.iter_mut().for_each(|entry| entry.needs.retain(is_shown));
    }
    if args.dot {
        output::print(|out| write_dot(out, &report))?;
    } else {
        args.format.print(&report, write_text)?;
    }
    Ok(if report.faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Report {
    fn new(inspection: &Inspection) -> Report {
        let graph = inspection.graph();
        let mut positions = vec![None; graph.id_limit()];
        inspection.objects().enumerate().for_each(|(position, object)| positions[object.id.index()] = Some(position));
        let mut seen = HashSet::from([ObjectId::PROGRAM.index()]);
        let mut entry = |object: &Object| {
            let node = &graph[object.id];
            let need = |(name, fate): (&[u8], Fate)| match fate {
                Fate::Loaded(id) => {
                    let first = seen.insert(id.index());
                    Need { name: Name::of(name), object: positions[id.index()], first, is_not_found: false }
                }
                Fate::Failed(error) => {
                    Need { name: Name::of(name), object: None, first: false, is_not_found: error.is_not_found() }
                }
            };
            Entry {
                name: Name::of(split_path(node.names.first().map_or(object.path(), Vec::as_slice)).1),
                path: Name::of(object.path()),
                rule: inspection.rule(object.id),
                needs: inspection.needs(object).into_iter().map(need).collect(),
                is_system: matches!(node.rule, Rule::LdCache | Rule::SystemFolder) || Some(object.id) == graph.loader,
            }
        };
        let objects = inspection.objects().map(&mut entry).collect();
        Report { objects, faults: Finding::of_files(inspection, &mut inspection.explainer()) }
    }
}

impl Need {
    fn failure(&self) -> &'static str {
        if self.is_not_found { "not found" } else { "cannot be loaded" }
    }
}

fn write_text(out: &mut dyn Write, report: &Report) -> io::Result<()> {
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

fn write_dot(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    writeln!(out, "digraph dependencies {{")?;
    writeln!(out, "  graph [rankdir=LR, nodesep=0.12, ranksep=0.7, outputorder=edgesfirst];")?;
    writeln!(
        out,
        r##"  node [shape=box, style="rounded,filled", color="#8896a5", fontname=Helvetica, fontsize=11];"##
    )?;
    writeln!(out, r##"  edge [color="#334455", arrowsize=0.6];"##)?;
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
