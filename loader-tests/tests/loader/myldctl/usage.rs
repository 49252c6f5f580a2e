//! `myldctl usage`, and the MYLD_TRACE events that it is built on.

use loader_tests::{Lab, host, require};
use serde_json::Value;

fn usage(arguments: &str) -> String {
    format!("env MYLD_CACHE=off {} usage --loader {} {arguments}", host::myldctl().display(), host::loader().display())
}

fn json(text: impl AsRef<[u8]>) -> Value {
    serde_json::from_slice(text.as_ref()).unwrap()
}

fn with_file<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|it| it["file"].as_str().unwrap().ends_with(name)).unwrap()
}

/// `./driver` needs libgreedy.so, and can open libplugin.so.
fn lab_with_a_plugin() -> Lab {
    let lab = Lab::new();
    lab.library("libgreedy.so", "greedy.c");
    lab.part("libplugin.so", "");
    lab.driver("libgreedy.so");
    lab
}

#[test]
fn pages_and_faults_go_to_the_library_and_stage_that_caused_them() {
    let lab = lab_with_a_plugin();
    let report =
        json(lab.tool(usage("--json -- ./driver open:libplugin.so say:hello")).shows("^hello$").stdout.clone());
    let (greedy, plugin) =
        (with_file(&report["libraries"], "libgreedy.so"), with_file(&report["libraries"], "plugin.so"));
    assert_eq!((&greedy["init_dirty_kib"], &plugin["init_dirty_kib"]), (&256.into(), &0.into()));
    assert!(plugin["dirty_kib"].as_u64() > Some(0));
    assert_eq!(with_file(&report["dlopens"], "libplugin.so")["calls"], 1);

    let stages = report["stages"].as_array().unwrap();
    let names: Vec<_> = stages.iter().map(|it| it["stage"].as_str().unwrap()).collect();
    assert_eq!(names, ["launch", "find", "map", "bind", "commit", "init", "dlopen"]);
    assert!(stages[5]["faults"].as_u64() >= Some(64));
    for figure in ["ns", "faults"] {
        assert_eq!(report["loading"][figure], stages.iter().map(|it| it[figure].as_u64().unwrap()).sum::<u64>());
    }
}

#[test]
fn the_pictures_keep_odd_names_as_text() {
    let lab = lab_with_a_plugin();
    lab.tool("cp libplugin.so 'lib<b>&\"\x1b.so'");
    lab.tool(usage("--svg out.svg --trace out.json --top 20 -- ./driver 'open:lib<b>&\"\x1b.so'")).lacks("\x1b");
    let texts = "import sys, xml.etree.ElementTree as x; print(*x.parse(sys.argv[1]).getroot().itertext())";
    lab.tool(format!("python3 -c '{texts}' out.svg")).shows(r#"lib<b>&"\\x1b.so"#).shows("launch driver");
    let trace = json(lab.read("out.json"));
    let opened = trace["traceEvents"].as_array().unwrap().iter().find(|event| event["cat"] == "dlopen").unwrap();
    assert_eq!((&opened["ph"], &opened["args"]["file"]), (&"X".into(), &"lib<b>&\"\x1b.so".into()));
}

#[test]
fn names_that_differ_in_an_invalid_byte_stay_apart() {
    let lab = lab_with_a_plugin();
    lab.tool(b"cp libplugin.so lib\xfe.so");
    lab.tool(b"cp libplugin.so lib\xff.so");
    let line = [usage("--json -- ./driver ").as_bytes(), b"open:lib\xfe.so open:lib\xff.so"].concat();
    let report = json(lab.tool(line).stdout);
    for name in [r"lib\xfe.so", r"lib\xff.so"] {
        assert_eq!(with_file(&report["dlopens"], name)["calls"], 1);
    }
}

#[test]
fn a_failed_launch_is_reported_without_advice() {
    let lab = lab_with_a_plugin();
    lab.tool("rm libgreedy.so");
    lab.try_tool(usage("./driver")).exits(127).shows("^driver: .* to load 1 file, ").lacks("would help");
}

#[test]
fn the_command_is_found_as_a_shell_would_and_its_status_is_kept() {
    let lab = Lab::new();
    lab.try_tool(usage("-- sh -c 'echo $0; exit 7'")).exits(7).complains("sh").shows("^sh: .* ms to load");
    lab.write("script", "#!/usr/bin/env sh\nkill -TERM $$\n");
    lab.try_tool(usage("./script"))
        .exits(143)
        .shows("^myldctl: warning: ./script is a script")
        .shows("^sh: .* ms to load");
    lab.tool("install -D /bin/sh ./--list/sh");
    lab.try_tool(usage("-- --list/sh -c 'exit 7'")).exits(7);
    lab.try_tool(usage("no-such-command")).exits(2).complains("myldctl: no-such-command: command not found");
}

#[test]
fn each_try_names_its_rule() {
    let lab = Lab::new();
    lab.driver("-Wl,--enable-new-dtags");
    let variables = "LD_LIBRARY_PATH=/ MYLD_TRACE=events MYLD_CACHE=off MYLD_STRICT=1";
    lab.tool(format!("env {variables} {} ./driver open:libabsent.so", host::loader().display()));
    let events = lab.read("events");
    let tries = events.split_inclusive(|&byte| byte == b'\n').map(json).filter(|it| it["event"] == "trying");
    let absent = tries.filter(|it| it["file"].as_str().unwrap().ends_with("libabsent.so"));
    let mut rules: Vec<Value> = absent.map(|it| it["rule"].clone()).collect();
    rules.dedup();
    assert_eq!(rules, ["LD_LIBRARY_PATH", "RUNPATH", "system search path"]);
}

#[test]
fn advice_follows_from_where_the_time_went() {
    let lab = Lab::new();
    let events = [
        (0, r#""begin","stage":"launch","file":"app""#),
        (0, r#""cache","outcome":"rejected","mode":"closure","reason":"stale""#),
        (0, r#""cache","outcome":"miss","mode":"closure","reason":"""#),
        (1, r#""begin","stage":"find""#),
        (1, r#""trying","file":"/slow/liba.so""#),
        (21, r#""trying","file":"/lib/liba.so""#),
        (22, r#""end","stage":"find""#),
        (22, r#""begin","stage":"commit""#),
        (23, r#""end","stage":"commit""#),
        (30, r#""begin","stage":"init","file":"/lib/liba.so""#),
        (90, r#""end","stage":"init""#),
        (100, r#""end","stage":"launch""#),
    ];
    let rest = r#""faults":0,"preemptions":0,"pid":1,"tid":1,"overhead_ns":0"#;
    let lines = events.map(|(ms, event)| format!("{{\"event\":{event},{rest},\"ns\":{}}}\n", ms * 1_000_000));
    lab.write("trace", lines.concat() + "{\"event\":\"cut sho");
    lab.tool(usage("--from trace")).shows("closure rejected: stale\n.*closure miss$").shows(
        r"60.00 ms  Put off .* liba.so's constructors.*\n +21.00 ms  Set MYLD_CACHE=closure.*\n +20.00 ms  Shorten .* /slow",
    );
}

fn why(arguments: &str) -> String {
    usage(arguments).replacen(" usage ", " why --failures ", 1)
}

#[test]
fn swallowed_failures_are_explained_in_full_and_dlerror_stays_as_it_was() {
    let lab = lab_with_a_plugin();
    lab.part("gone/libgone.so", "");
    ["one.so", "two.so"].iter().for_each(|name| lab.part(name, "gone/libgone.so"));
    let command = "-- ./driver open:libabsent.so open:libabsent.so open:./one.so open:./two.so open:libplugin.so";
    for line in [why(command), usage(command)] {
        let outcome = lab.tool(line);
        outcome
            .shows("^failed: dlopen of libabsent.so in ./driver, 2 times\n  libabsent.so: cannot open.*\n    tried:$")
            .shows("^failed: dlopen of ./one.so in ./driver\n  libgone.so: cannot open")
            .shows("^  for the same cause: ./two.so$")
            .lacks("failed: .*libplugin|only when it is needed");
        assert!(outcome.stderr.contains("No such file or directory\nrefused\nlibabsent.so: cannot"));
    }
    let report = json(lab.tool(why(&format!("--json {command}"))).stdout);
    assert_eq!(with_file(&report["failures"], "libabsent.so")["times"], 2);
    lab.try_tool(why("-- sh -c 'exit 3'")).exits(3).shows("^no load failed; the command ended with status 3$");
}

#[test]
fn failures_are_followed_into_the_programs_that_a_command_starts() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    lab.part("gone/libgone.so", "");
    lab.compile("app", "caller.c gone/libgone.so");
    lab.tool(why("-- sh -c './app 2>/dev/null; true'")).shows("^failed: launch of ./app\n  libgone.so: cannot open");
}
