//! The texts that steer a search, one on each line: a library's name, LD_LIBRARY_PATH, `--glibc-hwcaps-prepend`,
//! `--glibc-hwcaps-mask` and `--inhibit-rpath`.

use std::sync::LazyLock;

use myld::graph::Graph;
use myld::limits;
use myld::memory::Purpose;
use myld::object::{NamespaceId, ObjectId};
use myld::search::{Search, SearchOptions, Settings};

use crate::{Target, sandbox};

pub const TARGET: Target = Target { name: "search_path", run, seeds };

static GRAPH: LazyLock<Graph> = LazyLock::new(|| {
    let program = sandbox::compile("provider.c -shared -Wl,-rpath,$ORIGIN/$PLATFORM");
    sandbox::graph_of(&program, Purpose::Inspect, &sandbox::settings(&SearchOptions::default())).unwrap()
});

fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "libother.so.10\n/absent:$ORIGIN/${PLATFORM};.::/$LIB//",
        "${ORIGIN}/../$LIB/./libprovider.so",
        "libother.so.2\n$ORIGIN/../lib64\nown:x86-64-v2\nx86-64-v3\n/opt/input:",
    ];
    seeds.map(Vec::from).into()
}

fn run(input: &[u8]) -> bool {
    [false, true].map(|secure| search(input, secure))[0]
}

fn search(input: &[u8], secure: bool) -> bool {
    let mut lines = input.split(|&byte| byte == b'\n');
    let [name, library_path, prepend, mask, inhibit_rpath] = [(); 5].map(|()| lines.next());
    let [library_path, inhibit_rpath] = [library_path, inhibit_rpath].map(|line| line.map(Vec::from));
    let options = SearchOptions { library_path, inhibit_rpath, ..SearchOptions::default() };
    let (name, mut settings) = (name.unwrap_or_default(), sandbox::settings(&options));
    (settings.hwcaps.prepend, settings.hwcaps.mask, settings.secure) = (prepend.unwrap_or_default(), mask, secure);
    check_expansion(name, &settings);
    let requester = GRAPH.requester(ObjectId::PROGRAM, NamespaceId::BASE);
    let found = Search::new(&settings).find(name, &requester, &mut |path, _| Some(path));
    found.inspect(|file| assert!(name.contains(&b'/') || file.path.ends_with(name))).is_ok()
}

fn check_expansion(text: &[u8], settings: &Settings) {
    let Some(expanded) = settings.expand(text, GRAPH.program()) else { return };
    assert!(expanded.len() < 2 * limits::PATH + text.len());
    assert!(text.contains(&b'$') || expanded == text);
    if settings.secure && text.starts_with(b"$ORIGIN/") {
        assert!(settings.is_in_system_folder(&expanded));
    }
}
