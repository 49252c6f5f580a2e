//! Runs the program in probe/, which build.rs has compiled, on one libc.

use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use goblin::elf64::header::Header;
use goblin::elf64::program_header::{PF_R, PT_DYNAMIC, PT_GNU_STACK, ProgramHeader};
use myld::arch::{LIB64_FOLDERS, MULTIARCH_FOLDERS};
use myld::text;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::report::Report;
use crate::output::Name;
use crate::paths::path_of;
use crate::process::{self, Finished};
use crate::temporary::Temporary;

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe"));
const PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe-plugin.so"));

pub struct Probe {
    /// libc's folder, which is the children's working folder. A list of paths could not hold every name.
    folder: PathBuf,
    libc: PathBuf,
    own_loader: PathBuf,
    program: Temporary,
    plugins: [Temporary; 2],
    _pin: Option<Pin>,
}

/// One run of the probe.
#[derive(Clone, Copy, Default)]
pub struct Task<'a> {
    pub topic: &'a str,
    pub numbers: &'a [usize],
    pub variables: &'a [(&'a str, &'a str)],
}

impl<'a> Task<'a> {
    pub fn new(topic: &'a str) -> Task<'a> {
        Task { topic, ..Task::default() }
    }
}

impl Probe {
    /// Both paths are absolute.
    pub fn new(libc: &Path, own_loader: &Path) -> Result<Probe> {
        Ok(Probe {
            folder: libc.parent().context("libc is in no folder")?.into(),
            libc: Path::new(".").join(libc.file_name().unwrap_or_default()),
            own_loader: own_loader.into(),
            program: Temporary::for_child(PROGRAM)?,
            plugins: [Temporary::for_child(PLUGIN)?, Temporary::for_child(&read_only(PLUGIN, PT_DYNAMIC))?],
            _pin: Pin::here(),
        })
    }

    /// What libc's own loader prints for an option.
    pub fn ask_loader(&self, option: &str, variables: &[(&str, &str)]) -> Result<String> {
        let mut command = Command::new(&self.own_loader);
        command.env_clear().envs(variables.iter().copied()).arg(option);
        finish(command).with_context(|| format!("{} {option}", Name::of_path(&self.own_loader)))
    }

    pub fn observe(&self, task: Task) -> Result<Report> {
        self.observe_in(&self.program, task)
    }

    /// Only the first dumps, since no thread can start.
    pub fn observe_with_read_only_stacks(&self) -> Result<Report> {
        self.observe_in(&Temporary::for_child(&read_only(PROGRAM, PT_GNU_STACK))?, Task::new("start"))
    }

    fn observe_in(&self, program: &Temporary, task: Task) -> Result<Report> {
        let output = finish(self.command(&self.own_loader, program, "observe", task));
        Ok(Report::parse(&output.with_context(|| format!("a probe under {}", Name::of_path(&self.own_loader)))?))
    }

    /// The candidates that libc reacts to. probe/experiment.c says what `helper` is for.
    pub fn confirm(&self, topic: &str, helper: usize, candidates: &[usize]) -> Result<Vec<usize>> {
        let task = Task { numbers: &[&[helper], candidates].concat(), ..Task::new(topic) };
        let output = finish(self.command(&self.own_loader, &self.program, "experiment", task));
        let output = output.with_context(|| format!("the experiment on {topic}"))?;
        let confirmed = output.lines().filter_map(|line| line.strip_prefix("confirmed 0x"));
        Ok(confirmed.filter_map(|digits| usize::from_str_radix(digits, 16).ok()).collect())
    }

    pub fn test_natively(&self, task: Task) -> Result<String> {
        finish(self.command(&self.own_loader, &self.program, "test", task))
    }

    pub fn test_under(&self, myld: &Path, profile: &Temporary, task: Task) -> Result<String> {
        let mut command = self.command(myld, &self.program, "test", task);
        command.envs([("MYLD_STRICT", "1"), ("MYLD_CACHE", "off")]).env("MYLD_PROFILE", profile.path());
        finish(command)
    }

    /// The library path gives both loaders the same libgcc_s. The preload serves for a libc of any file name.
    fn command(&self, loader: &Path, program: &Temporary, mode: &str, task: Task) -> Command {
        let mut command = Command::new(loader);
        command.current_dir(&self.folder).env_clear().envs(task.variables.iter().copied());
        command.arg("--library-path").arg(path_of(&text![".:", MULTIARCH_FOLDERS.1, ":", LIB64_FOLDERS.1]));
        command.args(["--inhibit-cache", "--preload"]).arg(&self.libc).arg(program.path()).args([mode, task.topic]);
        command.args(self.plugins.iter().map(Temporary::path)).args(task.numbers.iter().map(usize::to_string));
        command
    }
}

/// Returns what the command writes to both of its streams, if it succeeds.
fn finish(mut command: Command) -> Result<String> {
    let Finished { status, output } = process::finish(&mut command)?;
    let output = String::from_utf8_lossy(&output).into_owned();
    match output.lines().last() {
        _ if status.success() => Ok(output),
        Some(line) => bail!("it ended with {status}, after `{:.200}`", Name::of(line)),
        None => bail!("it ended with {status}"),
    }
}

/// A copy of one of our own files, in which the segment of this type is read-only.
fn read_only(file: &[u8], kind: u32) -> Vec<u8> {
    let table: u64 = bytemuck::pod_read_unaligned(&file[offset_of!(Header, e_phoff)..][..8]);
    let count: u16 = bytemuck::pod_read_unaligned(&file[offset_of!(Header, e_phnum)..][..2]);
    let mut copy = file.to_vec();
    for header in copy[table as usize..].chunks_exact_mut(size_of::<ProgramHeader>()).take(count.into()) {
        if header.starts_with(&kind.to_ne_bytes()) {
            header[offset_of!(ProgramHeader, p_flags)..][..4].copy_from_slice(&PF_R.to_ne_bytes());
        }
    }
    copy
}

/// Keeps this process and its children on one core. On a hybrid processor, two cores report different caches.
struct Pin(CpuSet);

impl Pin {
    fn here() -> Option<Pin> {
        let (before, mut one) = (sched_getaffinity(None).ok()?, CpuSet::new());
        one.set(sched_getcpu());
        sched_setaffinity(None, &one).ok().map(|()| Pin(before))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Err(error) = sched_setaffinity(None, &self.0).map_err(process::os_error) {
            log::warn!("cannot leave the core that the probes ran on: {error}");
        }
    }
}
