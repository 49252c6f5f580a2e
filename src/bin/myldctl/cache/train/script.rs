//! Which of a program's arguments say what it is to run. Where that is in doubt, more of them count: a list may then
//! serve fewer launches, but never another script's.

/// The flags of Python, Perl and the shells that take no value, or none that is a file but the script.
const PLAIN_FLAGS: &[u8] = b"bBdeEiIOPqsStTuvwWx";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Script {
    pub position: usize,
    /// Otherwise it is a module, a class, a subcommand or the code itself.
    pub is_file: bool,
}

pub fn find_script(arguments: &[&[u8]], is_file: impl Fn(&[u8]) -> bool) -> Option<Script> {
    let previous = [&b""[..]].into_iter().chain(arguments.iter().copied());
    arguments.iter().zip(previous).enumerate().find_map(|(position, (word, previous))| {
        let script = (!word.starts_with(b"-")).then(|| Script { position, is_file: is_file(word) })?;
        let is_script = match previous {
            b"--" | b"-m" | b"-jar" => true,
            b"-c" => !script.is_file,
            [b'-', b'-', option @ ..] => option.contains(&b'='),
            [b'-', flags @ ..] => script.is_file && flags.iter().all(|flag| PLAIN_FLAGS.contains(flag)),
            _ => true,
        };
        is_script.then_some(script)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_never_an_options_value() {
        for (line, expected) in [
            ("tool.py input.txt", Some("tool.py")),
            ("-uB tool.py input.txt", Some("tool.py")),
            ("-W ignore -X dev -m http 8000", Some("http")),
            ("-c pass input.txt", Some("pass")),
            ("-c php.ini index.php", Some("index.php")),
            ("-I lib -MPOSIX -e 1", None),
            ("-r setup.js --env-file a.env --stack-size=99 main.js input.txt", Some("main.js")),
            ("-cp app.jar Main input.txt", Some("Main")),
            ("-Xmx1g -jar app.jar input.txt", Some("app.jar")),
            ("--version", None),
        ] {
            let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
            let script = find_script(&words, |word| word.contains(&b'.'));
            assert_eq!(script.map(|it| words[it.position]), expected.map(str::as_bytes), "{line}");
        }
    }
}
