//! Why a plug-in cannot be opened: what dlerror says, on request, of the causes that an import meets.

use loader_tests::{Lab, Outcome, host};

/// Builds a library from one line of C or C++.
fn library(lab: &Lab, output: &str, source: &str, arguments: &str) {
    let is_cxx = source.contains("//C++");
    let file = if is_cxx { "source.cc" } else { "source.c" };
    lab.write(file, format!("{}{source}\n", if is_cxx { "#include <string>\n#include <vector>\n" } else { "" }));
    lab.library(output, &format!("{file} {arguments} {}", if is_cxx { "-lstdc++" } else { "" }));
}

/// `./host` opens its arguments, or sets them as variables.
fn lab_with_host() -> Lab {
    let lab = Lab::new();
    lab.program("host", "host.c -rdynamic");
    lab
}

#[track_caller]
fn assert_tells(lab: &Lab, arguments: &str, patterns: &[&str]) {
    lab.run(format!("MYLD_EXPLAIN=1 ./host {arguments}")).myld_only().uncached().check(|it| tells(it, patterns));
}

#[track_caller]
fn tells<'a>(outcome: &'a Outcome, patterns: &[&str]) -> &'a Outcome {
    assert!(outcome.stderr.lines().count() <= 15, "too long");
    assert_eq!(outcome.stderr.matches("  fix: ").count(), 1, "one cause has one fix");
    patterns.iter().fold(outcome.exits(1), |outcome, pattern| outcome.shows(pattern))
}

#[test]
fn the_other_string_abi_in_a_parameter_or_a_result() {
    let lab = lab_with_host();
    let (old, new) = ("-D_GLIBCXX_USE_CXX11_ABI=0", "-D_GLIBCXX_USE_CXX11_ABI=1");
    let core = "int size(std::vector<std::string> &) { return 0; } std::string name() { return {}; } //C++";
    library(&lab, "libcore.so", core, old);
    let user = "int size(std::vector<std::string> &); void *use = (void *)size; //C++";
    library(&lab, "ext.so", user, &format!("libcore.so {new}"));
    let sides = "ext.so was built with _GLIBCXX_USE_CXX11_ABI=1, and libcore.so with 0";
    let spelled = r"^  in C\+\+: size\(std::vector<std::string>&\)$";
    assert_tells(&lab, "./ext.so", &[spelled, sides, "rebuild ext.so with -D_GLIBCXX_USE_CXX11_ABI=0$"]);

    library(&lab, "libcore.so", core, new);
    library(&lab, "ext.so", "std::string name(); void *use = (void *)name; //C++", &format!("libcore.so {old}"));
    assert_tells(&lab, "./ext.so", &["libcore.so was built with _GLIBCXX_USE_CXX11_ABI=1", "ABI=1$"]);
}

#[test]
fn a_library_that_the_link_editor_dropped_for_its_other_abi() {
    let lab = lab_with_host();
    library(&lab, "libcore.so", "std::string name() { return {}; } //C++", "-D_GLIBCXX_USE_CXX11_ABI=1");
    let flags = "-D_GLIBCXX_USE_CXX11_ABI=0 -Wl,--as-needed libcore.so";
    library(&lab, "ext.so", "std::string name(); void *use = (void *)name; //C++", flags);
    lab.tool("readelf -d ext.so").lacks("libcore");
    assert_tells(&lab, "./libcore.so ./ext.so", &["libcore.so has it, but for the other ABI"]);
}

#[test]
fn a_host_with_a_prefix_of_its_own_is_not_blamed_for_other_names() {
    let lab = Lab::new();
    lab.write("api.c", (0..60).map(|number| format!("void PyCall{number}(void) {{}}\n")).collect::<String>());
    lab.program("host", "host.c api.c -rdynamic");
    library(&lab, "ext.so", "void PyCall1(void), PyNew(void); void *use[] = {PyCall1, PyNew};", "");
    assert_tells(&lab, "./ext.so", &["another version of the host$"]);
    library(&lab, "ext.so", "void PyCall1(void), png_read(void); void *use[] = {PyCall1, png_read};", "");
    assert_tells(&lab, "./ext.so", &["is linked to none of its own", "link ext.so to the library that has it"]);
}

#[test]
fn libcxx_against_libstdcxx() {
    let lab = lab_with_host();
    let name = "_Z4sizeRKNSt3__112basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEEE";
    library(&lab, "libcore.so", "int size(const std::string &) { return 0; } //C++", "");
    library(&lab, "ext.so", &format!("void {name}(void); void *use = {name};"), "libcore.so");
    let sides = r"ext.so was built with libc\+\+, and libcore.so with libstdc\+\+";
    assert_tells(&lab, "./ext.so", &[r"size\(std::string const&\)", sides]);
}

#[test]
fn a_changed_declaration_or_linkage() {
    let lab = lab_with_host();
    let core = r#"int scale(long) { return 0; } struct Box { int get() const; }; int Box::get() const { return 0; }
        int inner(int) { return 0; } extern "C" int outer(int) { return 0; }
        namespace fmt { inline namespace v10 { int print() { return 0; } } } //C++"#;
    library(&lab, "libcore.so", core, "");
    for (user, told) in [
        ("int scale(int); int use() { return scale(1); } //C++", r"with other parameters: scale\(long\)$"),
        ("struct Box { int get(); }; int use() { return Box().get(); } //C++", r"qualifiers: Box::get\(\) const$"),
        ("int inner(int); int use(void) { return inner(1); }", r#"(?s)inner\(int\) with C\+\+ .*"C" where libcore"#),
        ("int outer(int); int use() { return outer(1); } //C++", r#"(?s)outer with C linkage.*extern "C" in the"#),
        ("namespace fmt::v9 { int print(); } int use() { return fmt::v9::print(); } //C++", "release: fmt::v10::"),
        ("int outer_most(void); int use(void) { return outer_most(); }", "libcore.so .* has names like it"),
    ] {
        library(&lab, "ext.so", user, "libcore.so");
        assert_tells(&lab, "./ext.so", &[told]);
    }
}

#[test]
fn a_name_too_deep_to_demangle_is_still_reported() {
    let lab = lab_with_host();
    let pointers = |depth| format!("_Z1f{}i", "P".repeat(depth));
    for name in [pointers(90), pointers(900), format!("_Z1fIX{}Li1EEEvv", "ng".repeat(400))] {
        library(&lab, "ext.so", &format!("void {name}(void); void *use = {name};"), "");
        assert_tells(&lab, "./ext.so", &[&format!("undefined symbol: {name}$")]);
    }
}

#[test]
fn a_function_of_libc_is_no_near_miss() {
    let lab = lab_with_host();
    library(&lab, "ext.so", "int remove(int, int); int use() { return remove(1, 2); } //C++", "");
    lab.run("MYLD_EXPLAIN=1 ./host ./ext.so")
        .myld_only()
        .uncached()
        .check(|it| tells(it, &["host program"]).lacks("linkage"));
}

#[test]
fn a_symbol_of_the_host_or_of_a_runtime_library() {
    let lab = lab_with_host();
    lab.part("libother.so", "");
    library(&lab, "ext.so", "void host_newer(void); void *use = host_newer;", "libother.so");
    assert_tells(&lab, "./ext.so", &["host program ./host should provide it", "another version of the host$"]);
    library(&lab, "ext.so", "double cbrt(double); void *use = cbrt;", "");
    assert_tells(&lab, "./ext.so", &["it is in libm.so.6", "link ext.so with -lm$"]);
    library(&lab, "ext.so", "void _Znwm(void); void *use = _Znwm;", "");
    assert_tells(&lab, "./ext.so", &[r"operator new\(unsigned long\)", r"link ext.so with g\+\+"]);
}

#[test]
fn a_build_for_another_c_library() {
    let lab = lab_with_host();
    for (names, platform) in [
        (&["libc.musl-x86_64.so.1"][..], "musl"),
        (&["liblog.so", "libm.so", "libc.so"], "Android"),
        (&["libc.so"], "musl or Android"),
        (&["libc.so.7"], "FreeBSD"),
    ] {
        names.iter().for_each(|name| library(&lab, &format!("gone/{name}"), "int unused;", "-nostdlib"));
        library(&lab, "ext.so", "int use;", &format!("-nostdlib gone/{}", names.join(" gone/")));
        assert_tells(&lab, "./ext.so", &[&format!("ext.so was built for {platform}[ ,]"), "fix: .* Linux with glibc"]);
    }
}

#[test]
fn a_variable_that_was_set_after_the_launch() {
    let lab = lab_with_host();
    lab.part("vendor/libdep.so", "");
    library(&lab, "ext.so", "void who(void); void *use = who;", "vendor/libdep.so");
    let late = ["added to LD_LIBRARY_PATH too late", r"before the program starts \(LD_LIBRARY_PATH={dir}/vendor "];
    assert_tells(&lab, "LD_LIBRARY_PATH={dir}/vendor ./ext.so", &late);
    assert_tells(&lab, "LD_LIBRARY_PATH=/nowhere ./ext.so", &["tried:", "was changed after the program started"]);
    assert_tells(&lab, "LD_PRELOAD=vendor/libdep.so ./ext.so", &["added to LD_PRELOAD too late"]);
    lab.part("libdep.so", "-DDEFINES=other");
    assert_tells(&lab, "LD_LIBRARY_PATH={dir}/vendor ./ext.so", &late);
    assert_tells(&lab, "LD_PRELOAD=vendor/libdep.so ./ext.so", &["undefined symbol", "added to LD_PRELOAD too late"]);
    let unrelated = lab.run("MYLD_EXPLAIN=1 ./host LD_LIBRARY_PATH=/nowhere ./ext.so").myld_only().uncached();
    unrelated.check(|it| it.exits(1).lacks("LD_LIBRARY_PATH"));
}

#[test]
fn the_option_is_not_called_a_variable() {
    let lab = lab_with_host();
    lab.part("vendor/libdep.so", "");
    lab.part("ext.so", "vendor/libdep.so");
    let launch = |line| lab.command(line).myld_only().uncached();
    launch("{loader} --explain --library-path /nowhere ./host ./ext.so")
        .check(|it| tells(it, &["--library-path: not in /nowhere", "to --library-path"]).lacks("LD_LIBRARY_PATH"));
    launch("LD_LIBRARY_PATH=vendor {loader} --explain --library-path /nowhere ./host ./ext.so")
        .check(|it| tells(it, &["--library-path replaces that variable"]));
}

#[test]
fn an_old_copy_that_came_first_is_one_cause_and_the_order_its_cure() {
    let lab = lab_with_host();
    lab.write("1.map", "V1 { one; };");
    lab.write("3.map", "V1 { one; }; V2 { two; }; V3 { three; };");
    library(&lab, "old/libbase.so", "int one;", "-Wl,--version-script=1.map");
    library(&lab, "new/libbase.so", "int one, two, three;", "-Wl,--version-script=3.map");
    library(&lab, "old/first.so", "extern int one; int *use = &one;", "old/libbase.so");
    let parts: Vec<String> = (0..9).map(|number| format!("new/libpart{number}.so")).collect();
    let source = "extern int two, three; int *use[] = {&two, &three};";
    parts.iter().for_each(|part| library(&lab, part, source, "new/libbase.so"));
    library(&lab, "new/deep/second.so", "int use;", &format!("{} -Wl,-rpath,$ORIGIN/./..", parts.join(" ")));
    let patterns = [
        "^  {dir}/new/libbase.so .* has it",
        "^  also missing: V.$",
        "^  also affects libpart1.so, .* and 5 more$",
        "fix: change the order: load or import second.so before first.so; or .* LD_PRELOAD={dir}/new/libbase.so$",
    ];
    let launch = lab.run("MYLD_EXPLAIN=1 ./host ./old/first.so ./new/deep/second.so").myld_only().uncached();
    launch.check(|it| tells(it, &patterns).lacks(r"^  .*/\.\./|remove"));
    lab.run("./host ./new/deep/second.so ./old/first.so").check(|it| it.exits(0));
}

#[test]
fn many_missing_libraries_take_few_lines_and_are_all_named() {
    let lab = lab_with_host();
    let names: Vec<String> = (0..8).map(|number| format!("gone/lib{number}.so")).collect();
    names.iter().for_each(|name| lab.part(name, ""));
    lab.part("ext.so", &names.join(" "));
    assert_tells(&lab, "./ext.so", &["^lib2.so: cannot open", "also not found: lib3.so, lib4.so, .*lib7.so$"]);
    let report = lab.try_tool(format!("{} check ./ext.so", host::myldctl().display()));
    assert!(report.exits(1).shows("also not found: lib2.so, .*lib7.so$").stdout.lines().count() <= 15);
}
