//! The text of frames and stacks, in SystemTap's formats.

use std::sync::Arc;

use rtap_ir::stacks::Style;
use serde_json::{Value, json};

use super::FrameKind;
use crate::structures::Structures;

/// Ends a stack that had more frames.
const TRUNCATED: &str = "[truncated]";

/// All that is known of an address.
#[derive(Debug)]
pub struct NamedFrame {
    pub kind: FrameKind,
    pub address: u64,
    /// The leading zeros that it is written with.
    pub zeros: usize,
    pub symbol: Option<FrameSymbol>,
    pub module: Option<FrameModule>,
    pub source: Option<(String, u32)>,
}

#[derive(Debug)]
pub struct FrameSymbol {
    pub name: String,
    pub offset: u64,
    pub size: u64,
}

#[derive(Debug)]
pub struct FrameModule {
    pub path: String,
    pub offset: u64,
    pub size: u64,
}

impl NamedFrame {
    pub fn bare(address: u64) -> NamedFrame {
        NamedFrame {
            kind: FrameKind::Native,
            address,
            zeros: 0,
            symbol: None,
            module: None,
            source: None,
        }
    }

    fn name(&self) -> String {
        self.symbol.as_ref().map_or_else(|| self.hex(), |symbol| symbol.name.clone())
    }

    fn hex(&self) -> String {
        format!("0x{}{:x}", "0".repeat(self.zeros), self.address)
    }

    /// `name (file.py:12)`, with so much of the file's path.
    fn in_python(&self, shown: fn(&str) -> &str) -> String {
        match &self.source {
            Some((file, 0)) => format!("{} ({})", self.name(), shown(file)),
            Some((file, line)) => format!("{} ({}:{line})", self.name(), shown(file)),
            None => self.name(),
        }
    }

    fn simple(&self) -> String {
        match (&self.symbol, &self.module) {
            _ if self.kind == FrameKind::Python => self.in_python(|path| path),
            (Some(FrameSymbol { name, offset, .. }), Some(module)) => {
                format!("{name}+{offset:#x} [{}]", module.name())
            }
            (_, Some(module)) => format!("{} [{}+{:#x}]", self.hex(), module.name(), module.offset),
            (_, None) => self.hex(),
        }
    }

    fn data(&self) -> String {
        let at = self.source.as_ref().map(|(file, line)| format!(" at {file}:{line}"));
        let at = at.unwrap_or_default();
        match (&self.symbol, &self.module) {
            (Some(FrameSymbol { name, offset, size }), Some(module)) => {
                format!("{name}+{offset:#x}/{size:#x}{at} [{}]", module.path)
            }
            (_, Some(FrameModule { path, offset, size })) => {
                format!("{} [{path}+{offset:#x}/{size:#x}]{at}", self.hex())
            }
            (_, None) => self.hex(),
        }
    }

    fn structure(&self) -> Value {
        let mut frame = json!({ "kind": self.kind });
        // Python's frames and inlined ones have no address.
        if self.address != 0 {
            frame["address"] = format!("{:#x}", self.address).into();
        }
        if let Some(symbol) = &self.symbol {
            (frame["function"], frame["offset"]) =
                (symbol.name.as_str().into(), symbol.offset.into());
        }
        if let Some(module) = &self.module {
            frame["module"] = module.path.as_str().into();
        }
        if let Some((file, line)) = &self.source {
            (frame["file"], frame["line"]) = (file.as_str().into(), (*line).into());
        }
        frame
    }

    pub fn folded(&self) -> String {
        let name = match (&self.symbol, &self.module) {
            _ if self.kind == FrameKind::Python => self.in_python(file_name),
            (Some(symbol), _) => symbol.name.clone(),
            (None, Some(module)) => format!("[{}+{:#x}]", module.name(), module.offset),
            (None, None) => "[unknown]".to_owned(),
        };
        name.replace([';', '\n'], ":")
    }
}

impl FrameModule {
    fn name(&self) -> &str {
        file_name(&self.path)
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The text, which gets its frames as a structure if it is a whole backtrace.
pub fn described_text(
    style: Style,
    frames: &[NamedFrame],
    truncated: bool,
    structures: Option<&mut Structures>,
) -> Arc<[u8]> {
    use Style::{Address, Brief, Folded, Full, FullWithSource, Python, Simple};
    let text: Arc<[u8]> = text(style, frames, truncated).into();
    if let (Some(structures), Address | Brief | Simple | Full | FullWithSource | Folded | Python) =
        (structures, style)
    {
        let (shown, frames) = (
            String::from_utf8_lossy(&text),
            Vec::from_iter(frames.iter().map(NamedFrame::structure)),
        );
        structures.attach(
            &text,
            json!({ "type": "backtrace", "text": shown, "frames": frames, "truncated": truncated }),
        );
    }
    text
}

fn text(style: Style, frames: &[NamedFrame], truncated: bool) -> Vec<u8> {
    let mut parts: Vec<String> = frames.iter().map(|frame| frame_text(style, frame)).collect();
    let text = match style {
        Style::Caller => parts.into_iter().nth(1).unwrap_or_else(|| "0x0 0x0".to_owned()),
        Style::Python => {
            let numbered = parts.iter().enumerate().map(|(nth, part)| format!("#{nth} {part}\n"));
            numbered.chain(truncated.then(|| format!("{TRUNCATED}\n"))).collect()
        }
        Style::Folded => {
            parts.extend(truncated.then(|| TRUNCATED.to_owned()));
            parts.reverse();
            parts.join(";")
        }
        _ => {
            let (before, after) = match style {
                Style::Address => ("", " "),
                Style::Brief | Style::Simple => ("", "\n"),
                Style::Full | Style::FullWithSource => (" ", "\n"),
                _ => ("", ""),
            };
            parts.extend(truncated.then(|| TRUNCATED.to_owned()));
            parts.iter().flat_map(|part| [before, part, after]).collect()
        }
    };
    text.into_bytes()
}

fn frame_text(style: Style, frame: &NamedFrame) -> String {
    match (style, &frame.symbol, &frame.source) {
        (Style::Python, _, Some((file, 0))) => format!("{} at {file}", frame.name()),
        (Style::Python, _, Some((file, line))) => format!("{} at {file}:{line}", frame.name()),
        (Style::Name | Style::Python, ..) => frame.name(),
        (Style::Data, ..) => frame.data(),
        (Style::Module, ..) => {
            frame.module.as_ref().map_or("<unknown>", |module| &module.path).to_owned()
        }
        (Style::Brief, Some(FrameSymbol { name, offset, .. }), _) => format!("{name}+{offset:#x}"),
        (Style::Simple, ..) => frame.simple(),
        (Style::Full | Style::FullWithSource, ..) => {
            format!("{} : {}", frame.hex(), frame.data())
        }
        (Style::File, _, Some((file, _))) => file.clone(),
        (Style::Line, _, Some((_, line))) => line.to_string(),
        (Style::FileAndLine, _, Some((file, line))) => format!("{file}:{line}"),
        (Style::Folded, ..) => frame.folded(),
        (Style::Caller, ..) => format!("{} {}", frame.name(), frame.hex()),
        _ => frame.hex(),
    }
}

/// The addresses in a list with their leading zeros, and whether it says that there were more. A word
/// that is not a hexadecimal number counts as 0, as it does for `strtol`.
pub fn parse_list(list: &[u8]) -> (Vec<(u64, usize)>, bool) {
    let list = String::from_utf8_lossy(list);
    let (list, truncated) = match list.trim_end().strip_suffix(TRUNCATED) {
        Some(rest) => (rest, true),
        None => (&*list, false),
    };
    let number = |word: &str| {
        let digits = word.strip_prefix("0x").unwrap_or(word);
        let zeros = digits.len() - digits.trim_start_matches('0').len();
        (u64::from_str_radix(digits, 16).unwrap_or(0), zeros)
    };
    (list.split_whitespace().map(number).collect(), truncated)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(style: Style, truncated: bool) -> String {
        let module =
            || Some(FrameModule { path: "/lib/libs.so".into(), offset: 0x1015, size: 0x4000 });
        let symbol = Some(FrameSymbol { name: "a;b".into(), offset: 0x15, size: 0x30 });
        let frames = [
            NamedFrame { symbol, module: module(), ..NamedFrame::bare(0x7015) },
            NamedFrame { module: module(), ..NamedFrame::bare(0x7016) },
            NamedFrame::bare(0x10),
        ];
        String::from_utf8(super::text(style, &frames, truncated)).unwrap()
    }

    #[test]
    fn frames_show_what_is_known() {
        let simple = "a;b+0x15 [libs.so]\n0x7016 [libs.so+0x1015]\n0x10\n";
        assert_eq!(text(Style::Simple, false), simple);
        assert_eq!(text(Style::Folded, true), "[truncated];[unknown];[libs.so+0x1015];a:b");
    }

    #[test]
    fn a_list_reads_back_with_its_mark() {
        let list = text(Style::Address, true);
        assert_eq!(parse_list(list.as_bytes()), (vec![(0x7015, 0), (0x7016, 0), (0x10, 0)], true));
    }
}
