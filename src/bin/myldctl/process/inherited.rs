//! Before `main`, Rust's runtime ignores SIGPIPE and opens /dev/null for each closed standard stream. A command that
//! takes myldctl's place gets both as myldctl's own caller left them.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

struct Inheritance {
    ignores_sigpipe: bool,
    is_closed: [bool; 3],
}

static AT_START: OnceLock<Inheritance> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_RUNTIME: extern "C" fn() = note;

extern "C" fn note() {
    // SAFETY: zeros are a valid `sigaction`, and both calls only ask.
    AT_START.get_or_init(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        let is_closed = [0, 1, 2].map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0);
        Inheritance { ignores_sigpipe: action.sa_sigaction == libc::SIG_IGN, is_closed }
    });
}

pub fn pass_on(command: &mut Command) -> &mut Command {
    let Some(inherited) = AT_START.get() else { return command };
    // SAFETY: both calls may follow a fork. No handler is installed, and no descriptor is closed before the exec.
    unsafe {
        command.pre_exec(move || {
            if inherited.ignores_sigpipe {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            }
            for (stream, _) in (0..).zip(inherited.is_closed).filter(|&(_, is_closed)| is_closed) {
                libc::fcntl(stream, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        })
    }
}
