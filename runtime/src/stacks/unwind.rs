//! Turns a file's call frame information into the unwind table that the kernel searches.

use gimli::{BaseAddresses, CieOrFde, EndianSlice, LittleEndian};
use gimli::{DebugFrame, EhFrame, UnwindContext, UnwindSection};
use rtap_images::{Elf, LARGEST_COMMON_ENTRY, SymbolKind};
use rtap_ir::stacks::{NODE_LEVELS, NODE_ROWS, Place, Rule, Step};

use super::architecture::{CodeAt, Conventions, Stretch, conventions, words};
use super::binary::segments;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
/// A rule, and the file offset that it holds from.
pub type UnwindRow = (u32, Rule);

/// The largest real programs have some millions.
const MOST_STRETCHES: u64 = 6 << 20;
/// No goroutine and no thread of Go has a frame beyond one of these.
const GO_OUTERMOST: [&str; 3] = ["runtime.goexit", "runtime.mstart", "runtime.rt0_go"];

/// The size of the information, which the time to read it follows.
pub fn cost(elf: &Elf) -> u64 {
    let sections = [".eh_frame", ".debug_frame", ".gopclntab"].map(|name| elf.section(name));
    sections.iter().flatten().map(|section| section.size()).sum()
}

/// The rows of a file, in order. The first is at offset 0.
pub fn rows(elf: &Elf) -> Vec<UnwindRow> {
    let conventions = conventions(elf.architecture());
    let mut stretches = (conventions.undescribed)(elf);
    let start_of = |name| elf.section(name).map_or(0, |section| section.addresses().start);
    // A rule holds for at least a byte of code.
    let most = MOST_STRETCHES.min(elf.contents().len() as u64) as usize;
    add_go_frames(elf, most, &mut stretches);
    if let Ok(Some(data)) = elf.data(".eh_frame") {
        let bases = BaseAddresses::default()
            .set_eh_frame(start_of(".eh_frame"))
            .set_text(start_of(".text"));
        let mut section = EhFrame::new(&data, LittleEndian);
        section.set_vendor(elf.frame_vendor());
        read_section(&section, &data, &bases, conventions, most, &mut stretches);
    }
    if let Ok(Some(data)) = elf.data(".debug_frame") {
        let mut section = DebugFrame::new(&data, LittleEndian);
        section.set_vendor(elf.frame_vendor());
        read_section(&section, &data, &BaseAddresses::default(), conventions, most, &mut stretches);
    }
    stretches.sort_by_key(|(range, _)| range.start);
    let code: Vec<_> = segments(elf).into_iter().filter(|segment| segment.executable).collect();
    let offset_of = |address: u64| {
        let segment = code.iter().find(|s| (s.address..s.address + s.size).contains(&address))?;
        Some(segment.offset + (address - segment.address))
    };
    let code_at = |address| elf.contents().get(offset_of(address)? as usize..);
    (conventions.close_gaps)(&code_at, &mut stretches);
    add_prologues(elf, &code_at, &mut stretches);

    let mut rows = vec![(0, Rule::bare(Step::FramePointer))];
    let mut covered = 0;
    for (range, rule) in stretches {
        let Some(start) = offset_of(range.start).filter(|&start| start >= covered) else {
            continue;
        };
        let end = start.saturating_add(range.end - range.start);
        if end >> Place::OFFSET_BITS == 0 {
            push(&mut rows, (start as u32, rule));
            push(&mut rows, (end as u32, Rule::bare(Step::FramePointer)));
            covered = end;
        }
    }
    rows
}

/// Go's own table is there when the program is stripped, too. It comes first, and so prevails.
fn add_go_frames(elf: &Elf, most: usize, stretches: &mut Vec<Stretch>) {
    let Some(symbols) = elf.go_symbols() else { return };
    let outermost = GO_OUTERMOST.iter().flat_map(|name| symbols.named(name));
    stretches.extend(
        outermost.map(|it| {
            (it.address..it.address.saturating_add(it.size), Rule::bare(Step::Outermost))
        }),
    );
    let frame = conventions(elf.architecture()).go_frame;
    let rule = |distance| words(distance).map_or(Rule::bare(Step::Unsupported), frame);
    stretches.extend(elf.go_frames().take(most).map(|(code, distance)| (code, rule(distance))));
}

fn push(rows: &mut Vec<UnwindRow>, row: UnwindRow) {
    rows.pop_if(|last| last.0 == row.0);
    if rows.last().is_none_or(|last| last.1 != row.1) {
        rows.push(row);
    }
}

fn read_section<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    data: &'a [u8],
    bases: &BaseAddresses,
    conventions: &Conventions,
    most: usize,
    stretches: &mut Vec<Stretch>,
) {
    let mut context = UnwindContext::new();
    let mut entries = section.entries(bases);
    let mut last_cie: Option<(S::Offset, gimli::CommonInformationEntry<_>)> = None;
    while stretches.len() < most
        && let Ok(Some(entry)) = entries.next()
    {
        let CieOrFde::Fde(partial) = entry else { continue };
        let fde = partial.parse(|section, bases, offset| match &last_cie {
            Some((last, cie)) if *last == offset => Ok(cie.clone()),
            _ => Ok(last_cie.insert((offset, section.cie_from_offset(bases, offset)?)).1.clone()),
        });
        let Some(fde) = fde.ok().filter(|fde| fde.cie().entry_len() <= LARGEST_COMMON_ENTRY) else {
            continue;
        };
        let mut from = fde.initial_address();
        if fde.is_signal_trampoline() {
            stretches.push((from..fde.end_address().max(from), Rule::bare(Step::Signal)));
            continue;
        }
        let Ok(mut table) = fde.rows(section, bases, &mut context) else { continue };
        while stretches.len() < most
            && let Ok(Some(row)) = table.next_row()
        {
            if row.start_address() < row.end_address() {
                let rule = (conventions.rule)(row, data).unwrap_or(Rule::bare(Step::Unsupported));
                stretches.push((row.start_address()..row.end_address(), rule));
                from = row.end_address();
            }
        }
        if from < fde.end_address() {
            stretches.push((from..fde.end_address(), Rule::bare(Step::Unsupported)));
        }
    }
}

/// Describes the start of each function that has no information. A probe on its entry fires before
/// it has set up its frame pointer, which would hide its caller.
fn add_prologues(elf: &Elf, code_at: CodeAt, stretches: &mut Vec<Stretch>) {
    let (described, prologue) = (stretches.len(), conventions(elf.architecture()).prologue);
    let symbols = elf.symbol_entries();
    let functions =
        symbols.filter(|it| matches!(it.kind, SymbolKind::Function | SymbolKind::Indirect));
    for (start, size) in functions.map(|function| (function.address, function.size)) {
        let after = stretches[..described].partition_point(|(range, _)| range.start <= start);
        if stretches[..after].last().is_some_and(|(range, _)| range.contains(&start)) {
            continue;
        }
        // As those of arm64's vDSO are.
        let whole = start..start.saturating_add(size);
        if elf.is_frameless(whole.clone()) {
            stretches.push((whole, Rule::bare(Step::ReturnInLink)));
            continue;
        }
        stretches.extend(code_at(start).into_iter().flat_map(|code| prologue(code, start)));
    }
    stretches.sort_by_key(|(range, _)| range.start);
}

/// The nodes of a table, by their numbers. The rows that do not fit are left out.
pub fn nodes(mut level: Vec<UnwindRow>) -> Vec<Vec<u8>> {
    const ROWS: usize = NODE_ROWS as usize;
    let encode = |rows: &[UnwindRow]| {
        let words = rows.iter().flat_map(|&(offset, rule)| [offset, rule.0]);
        let mut node: Vec<u8> = words.flat_map(u32::to_ne_bytes).collect();
        node.resize(ROWS * 8, 0xff);
        node
    };
    level.truncate(ROWS.pow(NODE_LEVELS));
    let mut nodes = vec![Vec::new()];
    while level.len() > ROWS {
        let parent = |rows: &[UnwindRow]| {
            nodes.push(encode(rows));
            (rows[0].0, Rule::new(Step::Node, nodes.len() as u32 - 1, 0))
        };
        level = level.chunks(ROWS).map(parent).collect();
    }
    nodes[0] = encode(&level);
    nodes
}
