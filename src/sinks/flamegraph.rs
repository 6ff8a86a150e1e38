//! `--flamegraph`: draws folded stacks.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;

use inferno::flamegraph::color::{Color, PaletteMap};
use rtap_runtime::{FrameKind, Profile};

use super::folded::{Stacks, labels};

/// A stack with one of these was off the CPU.
const WAITING: [&str; 3] = ["__schedule", "schedule", "[waiting]"];
const KEY: &str =
    "red: native, green: interpreted or JIT, orange: kernel, blue: kernel, off the CPU";

pub fn draw(stacks: &Stacks, profile: &Profile) -> io::Result<Vec<u8>> {
    let (mut palette, (title, unit)) = (PaletteMap::default(), labels(profile));
    let lines: Vec<_> =
        stacks.iter().map(|(stack, &count)| line(stack, count, profile, &mut palette)).collect();
    let mut options = inferno::flamegraph::Options::default();
    (options.title, options.count_name) =
        (xml_safe(&format!("{title}, in {unit}")), xml_safe(unit));
    (options.subtitle, options.palette_map, options.deterministic) =
        (Some(KEY.into()), Some(&mut palette), true);
    let mut svg = Vec::new();
    inferno::flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    Ok(svg)
}

/// inferno colours a frame by its name, and does not show the marks that make those differ.
fn line(stack: &str, count: u64, profile: &Profile, palette: &mut PaletteMap) -> String {
    let kind = |name: &str| profile.kinds.get(name).copied().unwrap_or(FrameKind::Native);
    let is_waiting = stack
        .split(';')
        .any(|it| WAITING.contains(&it) && (it.starts_with('[') || kind(it) == FrameKind::Kernel));
    let frame = |name: &str| {
        let shade = (BuildHasherDefault::<DefaultHasher>::new().hash_one(name) % 45) as u8;
        let (mark, [r, g, b]) = match kind(name) {
            kind if is_waiting && (kind == FrameKind::Kernel || name == WAITING[2]) => {
                ("_[w]", [110 + shade, 150 + shade, 240])
            }
            FrameKind::Kernel => ("_[k]", [245, 155 + shade, 50]),
            FrameKind::Python | FrameKind::Generated => ("_[j]", [80 + shade, 190 + shade, 90]),
            FrameKind::Native => ("", [235, 85 + shade, 85 + shade]),
        };
        let name = xml_safe(name) + mark;
        palette.insert(&name, Color { r, g, b });
        name
    };
    let frames: Vec<String> = stack.split(';').map(frame).collect();
    // inferno would take a line that starts "# " for a comment.
    format!("{} {count}", frames.join(";")).replacen(
        "# ",
        "#\u{a0}",
        usize::from(stack.starts_with("# ")),
    )
}

/// Without what XML has no way to write. inferno would also read a last word as a second count.
fn xml_safe(name: &str) -> String {
    let forbidden =
        |character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}');
    let name = name.replace(forbidden, "\u{fffd}");
    match name.rsplit_once(' ') {
        Some((first, last)) if last.bytes().all(|it| it.is_ascii_digit() || it == b'.') => {
            format!("{first}\u{a0}{last}")
        }
        _ => name,
    }
}
