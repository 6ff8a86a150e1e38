//! Fetches debuginfo by build id from the servers in `DEBUGINFOD_URLS`, into the cache that gdb and
//! elfutils use. `curl` does the transfer, so that the system's proxies and certificates apply.

use std::env;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::Elf;
use crate::bytes::read_settings;

/// For how many seconds a miss is remembered, unless the cache's `cache_miss_s` says otherwise.
const USUAL_MISS_SECONDS: u64 = 600;
/// The status of `curl` for an answer such as 404, and for a missing `file://`.
const CURL_REFUSED: i32 = 22;
const CURL_NO_FILE: i32 = 37;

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
    /// Those after `ima:enforcing`. Their files must have a signature, which rtap cannot check.
    pub unverifiable: Vec<String>,
    pub cache: Option<PathBuf>,
    /// Is called as a download goes on.
    pub report: Box<dyn Fn(Progress) + Send + Sync>,
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An empty file in the cache notes a miss.
pub(crate) fn is_empty(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() == 0)
}

/// A limit that the environment sets. 0 stands for none.
fn limit(name: &str) -> Option<u64> {
    env::var(name).ok()?.trim().parse().ok().filter(|&limit| limit > 0)
}

impl Debuginfod {
    pub fn from_environment() -> Debuginfod {
        let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let (mut servers, mut unverifiable, mut enforcing) = (Vec::new(), Vec::new(), false);
        for word in urls.split_whitespace() {
            match word.strip_prefix("ima:") {
                Some(mode) => enforcing = mode == "enforcing",
                None if enforcing => unverifiable.push(word.to_owned()),
                None => servers.push(word.trim_end_matches('/').to_owned()),
            }
        }
        Debuginfod {
            servers,
            unverifiable,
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
        let passed_over = |server| {
            format!(
                "{server} is not asked, as rtap cannot check the signatures that ima:enforcing asks for"
            )
        };
        notes.extend(self.unverifiable.iter().map(passed_over));
        if self.servers.is_empty() {
            return None;
        }
        let path = self
            .prepare(id)
            .map_err(|error| notes.push(format!("cannot fetch it: {error}")))
            .ok()?;
        let mut is_missing = true;
        for server in &self.servers {
            match self.fetch_from(server, name, id, &path) {
                Ok(elf) => return Some(elf),
                Err(error) => {
                    is_missing &= error.kind() == io::ErrorKind::NotFound;
                    notes.push(format!("cannot fetch it from {server}: {error}"));
                }
            }
        }
        if is_missing {
            _ = File::create_new(&path);
        }
        None
    }

    /// Makes the folder for a build id, and gives the file's path there, unless it was missed lately.
    fn prepare(&self, id: &[u8]) -> io::Result<PathBuf> {
        let (Some(cache), Some(path)) = (&self.cache, self.cached(id)) else {
            return Err(io::Error::other("HOME is not set"));
        };
        // Under `sudo -E`, the user could point the cache anywhere.
        let user = rustix::process::geteuid().as_raw();
        let is_foreign = |folder: &&Path| {
            fs::symlink_metadata(folder).is_ok_and(|it| it.uid() != user && it.uid() != 0)
        };
        if let Some(folder) = path.ancestors().find(is_foreign) {
            let remedy = "set DEBUGINFOD_CACHE_PATH to a folder of your own";
            return Err(io::Error::other(format!(
                "{} belongs to another user; {remedy}",
                folder.display()
            )));
        }
        fs::create_dir_all(cache.join(hex(id)))?;
        if is_empty(&path) {
            let setting =
                String::from_utf8_lossy(&read_settings(&cache.join("cache_miss_s"))).trim().parse();
            let age = fs::metadata(&path)?.modified()?.elapsed().unwrap_or_default();
            if age < Duration::from_secs(setting.unwrap_or(USUAL_MISS_SECONDS)) {
                return Err(io::Error::other(format!(
                    "no server had it lately; to ask again, remove {}",
                    path.display()
                )));
            }
            fs::remove_file(&path)?;
        }
        Ok(path)
    }

    fn fetch_from(&self, server: &str, name: &str, id: &[u8], path: &Path) -> io::Result<Elf> {
        // Only a whole and right file gets the name that other runs look for.
        let mut partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        self.download(
            &format!("{server}/buildid/{}/debuginfo", hex(id)),
            name,
            partial.as_file_mut(),
        )?;
        if !Elf::of_file(path, partial.as_file()).is_ok_and(|elf| elf.build_id() == id) {
            return Err(io::Error::other("it sent a file with another build id"));
        }
        Elf::of_file(path, &partial.persist(path)?).map_err(io::Error::other)
    }

    fn download(&self, url: &str, name: &str, file: &mut File) -> io::Result<()> {
        let timeout = limit("DEBUGINFOD_TIMEOUT").unwrap_or(90).to_string();
        let limits = [
            ("--max-filesize", "DEBUGINFOD_MAXSIZE"),
            ("--max-time", "DEBUGINFOD_MAXTIME"),
            ("--retry", "DEBUGINFOD_RETRY_LIMIT"),
        ];
        let limits = limits
            .into_iter()
            .filter_map(|(flag, name)| Some([flag.into(), limit(name)?.to_string()]));
        let headers = env::var("DEBUGINFOD_HEADERS_FILE").ok().filter(|path| !path.is_empty());
        let is_local = url.starts_with("file:");
        let mut curl = Command::new("curl")
            .args(["--disable", "--silent", "--show-error", "--fail", "--location", "--globoff"])
            .args(["--proto", "=http,https,file", "--proto-redir", "=http,https"])
            .args((!is_local).then_some("--include"))
            .args(
                limits.chain(headers.map(|path| ["--header".into(), format!("@{path}")])).flatten(),
            )
            .args([
                "--connect-timeout",
                &timeout,
                "--speed-time",
                &timeout,
                "--speed-limit",
                "1",
                "--url",
                url,
            ])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|_| io::Error::other("curl is not installed"))?;
        let copied = curl.stdout.take().map(|response| self.copy(response, file, name));
        let output = curl.wait_with_output()?;
        copied.transpose()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.split_once(") ").map_or(&*complaint, |(_, text)| text).trim();
        let kind = match output.status.code() {
            Some(0) => return Ok(()),
            Some(CURL_NO_FILE) => io::ErrorKind::NotFound,
            Some(CURL_REFUSED) if complaint.contains("404") => io::ErrorKind::NotFound,
            _ => io::ErrorKind::Other,
        };
        Err(io::Error::new(kind, complaint))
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
            if limit("DEBUGINFOD_MAXSIZE").is_some_and(|most| progress.bytes > most) {
                return Err(io::Error::other("it is larger than DEBUGINFOD_MAXSIZE"));
            } else if progress.bytes > 0 {
                (self.report)(progress);
            }
            if progress.finished {
                return Ok(());
            }
        }
    }
}
