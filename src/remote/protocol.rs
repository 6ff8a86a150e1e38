//! What passes between rtap and its copy on another host. Both are the same program, so none of it is a promise.
//!
//! A shell there says [`WANTS_PROGRAM`] unless it has the copy. The copy says [`READY`], and reads a
//! [`Request`] and then single bytes. Its output and messages are its stdout and stderr. A line of its
//! own starts with the program's checksum.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const WANTS_PROGRAM: &str = "send";
pub const READY: &str = "ready";
/// On stderr, before a [`rtap_runtime::Profile`].
pub const PROFILE: &str = "profile";

pub const STILL_HERE: u8 = b'.';
pub const INTERRUPT: u8 = b'i';
pub const HEARTBEAT: Duration = Duration::from_secs(3);
/// A connection that is silent for so long is lost.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// One line of JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// All, as they were typed.
    pub arguments: Vec<OsString>,
    /// The text of the script's file.
    pub script: Option<Vec<u8>>,
    /// For each `-I`, its files by their paths in it.
    pub tapsets: Vec<Vec<(OsString, Vec<u8>)>>,
    /// The host's place among those given, and its name.
    pub host: (u32, String),
    /// A person is watching.
    pub is_watched: bool,
}

/// A command for any login shell: it has no newline, backslash or `!`, and nothing that the user gave.
pub fn bootstrap(checksum: &str, size: usize) -> String {
    let machine = format!("Linux {}", std::env::consts::ARCH);
    format!(
        r#"sh -c 'fail() {{ echo "error: $1" >&2; exit 1; }};
        whole() {{ test "$(sha256sum <"$1")" = "{checksum}  -"; }};
        test "$(uname -sm)" = "{machine}" || fail "this rtap is for {machine}, and the host has $(uname -sm)";
        d="${{XDG_CACHE_HOME:-$HOME/.cache}}/rtap"; f="$d/rtap-{checksum}";
        (umask 077; mkdir -p "$d") && test -O "$d" && chmod 700 "$d" || fail "cannot make $d a private folder";
        test -x "$f" && whole "$f" || {{
            t=$(mktemp "$d/part.XXXXXX") && echo && echo {checksum} {WANTS_PROGRAM} && head -c {size} >"$t" &&
            whole "$t" && chmod 700 "$t" && mv "$t" "$f" || {{ rm -f "$t"; fail "cannot store rtap in $d"; }};
        }};
        exec "$f" --serve {checksum}'"#
    )
    .replace("\n       ", "")
}
