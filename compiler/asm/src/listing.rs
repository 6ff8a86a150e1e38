//! The disassembler, in the notation of the verifier's log.

use std::fmt::Write;

use rtap_ir::{BpfProgram, MapId, Program};

use super::isa::{self, Alu, Atomic, Cond, Fields, Helper, Size};

/// Lists `code`, one of `program`'s, with the script lines that it came from and its maps by name.
pub fn disassemble(code: &BpfProgram, program: &Program) -> String {
    let mut text = format!("{}: {} instructions\n", code.name, code.code.len());
    let (mut last_span, mut last_line) = (None, None);
    for (at, &span) in code.spans.iter().enumerate() {
        let fields = Fields::decode(code.code[at]);
        if fields.code == 0 {
            continue;
        }
        if let Some(routine) = code.subprograms.iter().find(|sub| sub.start as usize == at) {
            _ = writeln!(text, "{}:", routine.name);
        }
        if last_span.replace(span) != Some(span)
            && let Some(file) = program.sources.get(span.file.index())
            && let (line, _) = file.position(span.start)
            && last_line.replace((span.file, line)) != Some((span.file, line))
        {
            let source = file.text.lines().nth(line - 1).unwrap_or("").trim();
            _ = writeln!(text, "      ; {}:{line}: {source:.100}", file.name);
        }
        _ = writeln!(text, "{at:5}: {}", instruction(code, at, program));
    }
    text
}

fn instruction(code: &BpfProgram, at: usize, program: &Program) -> String {
    let Fields { code: opcode, dst, src, offset, imm } = Fields::decode(code.code[at]);
    let operation = i32::from(opcode & 0xf0);
    let source = if opcode & isa::BY_REGISTER == 0 { imm.to_string() } else { format!("r{src}") };
    let memory =
        |base| format!("*({} *)(r{base} {offset:+})", Size::name_of((opcode & isa::SIZE).into()));
    let target = at as i64 + 1 + i64::from(offset);
    let routine = || {
        let start = at as i64 + 1 + i64::from(imm);
        let routine = code.subprograms.iter().find(|sub| i64::from(sub.start) == start);
        format!("{} at {start}", routine.map_or("?", |sub| sub.name))
    };
    match opcode {
        isa::EXIT => "exit".into(),
        isa::JUMP => format!("goto {target}"),
        isa::CALL if src == isa::PSEUDO_CALL => format!("call {}", routine()),
        isa::CALL if src == isa::PSEUDO_KFUNC_CALL => format!("call kernel function {imm}"),
        isa::CALL => format!("call bpf_{}", Helper::name_of(imm)),
        isa::NEGATE => format!("r{dst} = -r{dst}"),
        isa::TO_BIG_ENDIAN => format!("r{dst} = be{imm} r{dst}"),
        isa::TO_LITTLE_ENDIAN => format!("r{dst} = le{imm} r{dst}"),
        _ if opcode & !isa::SIZE == isa::ATOMIC => {
            format!("atomic_{}({}, r{src})", Atomic::name_of(imm), memory(dst))
        }
        isa::LOAD_WIDE => {
            let high = code.code.get(at + 1).map_or(0, |&next| Fields::decode(next).imm);
            let map = || map_name(MapId(imm as u32), program);
            match src {
                isa::PSEUDO_FUNC => format!("r{dst} = {}", routine()),
                isa::PSEUDO_MAP_IDX => format!("r{dst} = map {}", map()),
                isa::PSEUDO_MAP_IDX_VALUE => format!("r{dst} = &{}[{high}]", map()),
                _ => format!("r{dst} = {:#x}", i64::from(high) << 32 | i64::from(imm as u32)),
            }
        }
        _ if opcode & isa::CLASS == isa::ALU64 => {
            format!("r{dst} {} {source}", Alu::name_of(operation))
        }
        _ if opcode & isa::CLASS == isa::JMP => {
            format!("if r{dst} {} {source} goto {target}", Cond::name_of(operation))
        }
        _ => match opcode & !isa::SIZE {
            isa::LOAD => format!("r{dst} = {}", memory(src)),
            isa::STORE => format!("{} = r{src}", memory(dst)),
            isa::STORE_IMMEDIATE => format!("{} = {imm}", memory(dst)),
            _ => format!("unknown {opcode:#04x}"),
        },
    }
}

fn map_name(map: MapId, program: &Program) -> String {
    program.object.maps[map].role.name()
}
