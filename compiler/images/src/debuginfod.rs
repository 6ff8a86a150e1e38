//! Fetches debuginfo by build id from the servers in `DEBUGINFOD_URLS`, into the cache that gdb and
//! elfutils use. `curl` does the transfer, so that the system's proxies and certificates apply.

use std::env;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};

use crate::Elf;

/// How far a download of debuginfo has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The program, library or kernel whose debuginfo it is.
    pub name: &'a str,
    pub bytes: u64,
    pub total: Option<u64>,
    pub finished: bool,
}

pub struct Debuginfod {
    pub servers: Vec<String>,
    pub cache: Option<PathBuf>,
    /// Is called as a download goes on.
    pub report: Box<dyn Fn(Progress) + Send + Sync>,
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Debuginfod {
    pub fn from_environment() -> Debuginfod {
        let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // The list may also hold settings, such as `ima:enforcing`.
        let servers = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        Debuginfod {
            servers: servers.map(|url| url.trim_end_matches('/').to_owned()).collect(),
            cache: folder("DEBUGINFOD_CACHE_PATH").or(caches.map(|c| c.join("debuginfod_client"))),
            report: Box::new(|_| ()),
        }
    }

    /// Where the debuginfo with this id is, once it has been fetched.
    pub(crate) fn cached(&self, id: &[u8]) -> Option<PathBuf> {
        Some(self.cache.as_ref()?.join(hex(id)).join("debuginfo"))
    }

    /// Tries each server. Why one did not deliver is added to `notes`.
    pub(crate) fn fetch(&self, name: &str, id: &[u8], notes: &mut Vec<String>) -> Option<Elf> {
        for server in &self.servers {
            match self.fetch_from(server, name, id) {
                Ok(elf) => return Some(elf),
                Err(error) => notes.push(format!("cannot fetch it from {server}: {error}")),
            }
        }
        None
    }

    fn fetch_from(&self, server: &str, name: &str, id: &[u8]) -> io::Result<Elf> {
        let path = self.cached(id).ok_or_else(|| io::Error::other("HOME is not set"))?;
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        // Only a whole and right file gets the name that other runs look for.
        let partial = path.with_extension(process::id().to_string());
        let url = format!("{server}/buildid/{}/debuginfo", hex(id));
        let result = self.download(&url, name, &partial).and_then(|()| {
            if !Elf::open(&partial).is_ok_and(|elf| elf.build_id() == id) {
                return Err(io::Error::other("it sent a file with another build id"));
            }
            fs::rename(&partial, &path)?;
            Elf::open(&path).map_err(io::Error::other)
        });
        if result.is_err() {
            _ = fs::remove_file(&partial);
        }
        result
    }

    fn download(&self, url: &str, name: &str, path: &Path) -> io::Result<()> {
        let mut file = File::create(path)?;
        let timeout = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|text| text.parse().ok());
        let timeout = timeout.unwrap_or(90u32).to_string();
        let mut curl = Command::new("curl")
            .args(["--disable", "--silent", "--show-error", "--fail", "--location", "--include"])
            .args(["--globoff", "--proto", "=http,https", "--connect-timeout", &timeout])
            .args(["--speed-time", &timeout, "--speed-limit", "1", "--url", url])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|_| io::Error::other("curl is not installed"))?;
        let copied = curl.stdout.take().map(|response| self.copy(response, &mut file, name));
        let output = curl.wait_with_output()?;
        copied.transpose()?;
        if output.status.success() {
            return Ok(());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.split_once(") ").map_or(&*complaint, |(_, text)| text);
        Err(io::Error::other(complaint.trim().to_owned()))
    }

    /// Copies the body that follows the headers: one block of them for each redirection.
    fn copy(&self, response: impl Read, file: &mut File, name: &str) -> io::Result<()> {
        let mut response = BufReader::with_capacity(1 << 16, response);
        let mut progress = Progress { name, bytes: 0, total: None, finished: false };
        while response.fill_buf()?.starts_with(b"H") {
            for line in response.by_ref().split(b'\n') {
                let line = String::from_utf8_lossy(&line?).trim().to_lowercase();
                match line.strip_prefix("content-length:") {
                    Some(length) => progress.total = length.trim().parse().ok(),
                    None if line.is_empty() => break,
                    None => {}
                }
            }
        }
        loop {
            let chunk = response.fill_buf()?;
            let length = chunk.len();
            file.write_all(chunk)?;
            response.consume(length);
            (progress.bytes, progress.finished) = (progress.bytes + length as u64, length == 0);
            if progress.bytes > 0 {
                (self.report)(progress);
            }
            if progress.finished {
                return Ok(());
            }
        }
    }
}
