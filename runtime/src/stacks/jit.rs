//! The names of code that a process has made while it runs, from its `/tmp/perf-PID.map`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rtap_images::{Mapping, Root, bytes, live_thread};

use super::style::{FrameModule, FrameSymbol};

/// How long a map is taken to be unchanged.
const FRESH: Duration = Duration::from_millis(20);
const LARGEST_MAP: u64 = 1 << 30;
const LONGEST_LINE: u64 = 4096;

/// A file that a runtime has mapped, and how to have it write a map.
const ADVICE: [(&str, &str); 3] = [
    (
        "libjvm.so",
        "Java frames have no names: run java with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap` before the script prints them; for what it prints at the end, you can instead add -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
    ),
    ("libnode.so", NODE),
    ("node", NODE),
];
const NODE: &str = "JavaScript frames have no names: run node with --perf-basic-prof, and with --interpreted-frames-native-stack for those that it interprets";

/// Generated code that has gone without a name.
#[derive(Default)]
pub struct Nameless {
    pub was_met: bool,
    /// What to tell the user, where that was for want of a map.
    pub advice: BTreeSet<&'static str>,
}

pub struct PerfMap {
    /// Its `/tmp`, which is held so that the map can be found after the process has gone.
    folder: Option<File>,
    name: String,
    owner: Option<u32>,
    file: Option<File>,
    /// How much of it has been read, and its last whole line then.
    read: (u64, Vec<u8>),
    checked: Option<Instant>,
    /// By where each starts: its end, and its name.
    functions: BTreeMap<u64, (u64, String)>,
    advice: Option<&'static str>,
}

impl PerfMap {
    /// `pid` is the process's number in rtap's namespace.
    pub fn of_process(pid: u32) -> PerfMap {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let numbers = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            line.split_whitespace().filter_map(|word| word.parse::<u32>().ok())
        };
        let folder = Root::of_process(live_thread(pid)).resolve("/tmp".as_ref());
        let files: Vec<PathBuf> = Mapping::of_process(pid).into_iter().map(|it| it.path).collect();
        let has = |name: &str| {
            let mut own = files.iter().filter_map(|path| path.file_name()?.to_str());
            own.any(|own| {
                own.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            })
        };
        let mut map = PerfMap {
            folder: folder.and_then(|folder| File::open(folder).ok()),
            name: format!("perf-{}.map", numbers("NSpid:").next_back().unwrap_or(pid)),
            owner: numbers("Uid:").nth(1),
            file: None,
            read: (0, Vec::new()),
            checked: None,
            functions: BTreeMap::new(),
            advice: ADVICE.iter().find(|(name, _)| has(name)).map(|(_, advice)| *advice),
        };
        map.hold_file();
        map
    }

    /// Anyone can put a file of that name there, so only one of the process's own user counts.
    pub fn hold_file(&mut self) -> Option<()> {
        use std::os::fd::AsRawFd;
        let path = PathBuf::from(format!(
            "/proc/self/fd/{}/{}",
            self.folder.as_ref()?.as_raw_fd(),
            self.name
        ));
        let found = fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
        let identity = |file: &File| file.metadata().ok().map(|it| it.ino());
        let is_own = found.uid() == 0 || self.owner.is_none_or(|owner| owner == found.uid());
        if is_own && self.file.as_ref().and_then(identity) != Some(found.ino()) {
            self.file = Some(
                bytes::open_regular(&path).ok().filter(|it| identity(it) == Some(found.ino()))?,
            );
            self.read = (0, Vec::new());
        }
        Some(())
    }

    /// Node adds to its map, and Java writes all of it anew.
    fn catch_up(&mut self) -> Option<()> {
        use std::os::unix::fs::FileExt;
        self.hold_file();
        let (mut file, (end, last)) = (self.file.as_ref()?, &mut self.read);
        let mut there = vec![0; last.len()];
        if file.read_exact_at(&mut there, *end - last.len() as u64).is_err() || there != *last {
            (*end, *last) = (0, Vec::new());
        }
        file.seek(SeekFrom::Start(*end)).ok()?;
        let mut rest = BufReader::new(file.take(LARGEST_MAP.saturating_sub(*end)));
        loop {
            let mut line = Vec::new();
            let length = rest.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).ok()? as u64;
            (line.ends_with(b"\n") || length == LONGEST_LINE).then_some(())?;
            add(&mut self.functions, &String::from_utf8_lossy(&line));
            (*end, *last) = (*end + length, line);
        }
    }

    pub fn function_at(
        &mut self,
        address: u64,
        nameless: &mut Nameless,
    ) -> Option<(FrameSymbol, FrameModule)> {
        let is_known = |map: &PerfMap| {
            map.functions.range(..=address).next_back().is_some_and(|it| address < it.1.0)
        };
        if !is_known(self) || self.checked.is_none_or(|at| at.elapsed() > FRESH) {
            self.catch_up();
            self.checked = Some(Instant::now());
        }
        if !is_known(self) {
            nameless.was_met = true;
            nameless.advice.extend(self.advice.filter(|_| self.file.is_none()));
            return None;
        }
        let (start, (end, name)) = self.functions.range(..=address).next_back()?;
        let module = FrameModule { path: format!("/tmp/{}", self.name), offset: address, size: 0 };
        Some((
            FrameSymbol { name: name.clone(), offset: address - start, size: end - start },
            module,
        ))
    }
}

/// A line is `START SIZE NAME`. New code takes the place of whatever lay there.
fn add(functions: &mut BTreeMap<u64, (u64, String)>, line: &str) -> Option<()> {
    let mut words = line.trim_end().splitn(3, ' ');
    let mut number = || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number().filter(|&size| size > 0)?);
    let (end, name) = (start.checked_add(size)?, words.next()?);
    while let Some((&old, _)) = functions.range(..end).next_back().filter(|it| it.1.0 > start) {
        functions.remove(&old);
    }
    functions.insert(start, (end, name.to_owned()));
    Some(())
}
