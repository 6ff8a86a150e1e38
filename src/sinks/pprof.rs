//! `--pprof`: writes folded stacks as a profile of pprof's. These are the parts of its format that they need.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;

use super::folded::{Stacks, labels};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Function>,
    /// Other fields give texts by their places here.
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
    #[prost(uint64, repeated, tag = 13)]
    comments: Vec<u64>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    name: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    values: Vec<u64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
}

pub fn encode(stacks: &Stacks, profile: &rtap_runtime::Profile) -> io::Result<Vec<u8>> {
    let (mut strings, (title, unit)) = (IndexSet::from([""]), labels(profile));
    let mut place = |text| strings.insert_full(text).0 as u64;
    // A frame's location and function have the place of its name as their ids.
    let samples = Vec::from_iter(stacks.iter().map(|(stack, &count)| Sample {
        locations:
            stack.rsplit(';').map(|name| place(if name.is_empty() { "?" } else { name })).collect(),
        values: vec![count],
    }));
    let frames = 1..=samples.iter().flat_map(|it| &it.locations).copied().max().unwrap_or(0);
    let (name, unit) = match unit {
        "samples" => ("samples", "count"),
        _ if unit.ends_with("seconds") => ("time", unit),
        _ => (unit, unit),
    };
    let profile = Profile {
        sample_types: vec![ValueType { name: place(name), unit: place(unit) }],
        comments: vec![place(title)],
        samples,
        locations: frames
            .clone()
            .map(|id| Location { id, lines: vec![Line { function: id }] })
            .collect(),
        functions: frames.map(|id| Function { id, name: id }).collect(),
        strings: strings.into_iter().map(str::to_owned).collect(),
    };
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(&profile.encode_to_vec())?;
    packed.finish()
}
