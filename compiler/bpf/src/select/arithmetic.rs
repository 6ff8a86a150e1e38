//! Arithmetic and comparisons. Only the script's own branches become jumps, since each jump is
//! another path for the verifier.

use rtap_asm::{Alu, Cond};
use rtap_ir::{BinaryOp, Inst, Value};

use super::Selector;
use crate::code::{Code, Label, Operand, Unary};

impl Selector<'_> {
    pub(super) fn binary(&mut self, op: BinaryOp, inst: &Inst) {
        if self.fused_comparison(inst.results[0]).is_some() {
            // The operands are read here, where they are known to be live.
            let operands = [self.long(inst.args[0]), self.long(inst.args[1])];
            self.known.compared = Some(operands);
            return;
        }
        let (a, b) = (self.long(inst.args[0]), self.long(inst.args[1]));
        let result = apply(&mut self.code, op, a, b);
        self.define(inst.results[0], result);
    }

    /// Jumps to `otherwise` if `condition`, that of the current block's branch, is 0.
    pub(super) fn branch_unless(&mut self, condition: Value, otherwise: Label) {
        let compared = self.known_at_ends[self.block].compared;
        match (self.fused_comparison(condition), compared) {
            (Some(fails), Some([a, b])) => self.code.branch(fails, a, b, otherwise),
            _ => {
                let condition = self.long(condition);
                self.code.branch(Cond::Eq, condition, 0, otherwise);
            }
        }
    }

    /// If `value` is a comparison that only the current block's branch uses: when it is false.
    fn fused_comparison(&self, value: Value) -> Option<Cond> {
        let block = &self.function[self.block];
        if self.flow.uses[value] != 1 || block.terminator.operands() != [value] {
            return None;
        }
        let inst = block.insts.iter().rev().find(|inst| inst.results[..] == [value])?;
        let rtap_ir::Op::Binary(op) = inst.op else { return None };
        match op {
            BinaryOp::Eq => Some(Cond::Ne),
            BinaryOp::Ne => Some(Cond::Eq),
            BinaryOp::Lt => Some(Cond::Sge),
            BinaryOp::Le => Some(Cond::Sgt),
            BinaryOp::Gt => Some(Cond::Sle),
            BinaryOp::Ge => Some(Cond::Slt),
            BinaryOp::UnsignedLt => Some(Cond::Ge),
            _ => None,
        }
    }
}

pub fn apply(code: &mut Code, op: BinaryOp, a: Operand, b: Operand) -> Operand {
    if let (Operand::Imm(a), Operand::Imm(b)) = (a, b) {
        return op.apply(a, b).into();
    }
    let shift = |code: &mut Code, op| {
        let count = code.alu(Alu::And, b, 63);
        code.alu(op, a, count)
    };
    let negated = |code: &mut Code, op, a, b| {
        let opposite = apply(code, op, a, b);
        code.alu(Alu::Xor, opposite, 1)
    };
    match op {
        BinaryOp::Add => code.alu(Alu::Add, a, b),
        BinaryOp::Sub => code.alu(Alu::Sub, a, b),
        BinaryOp::Mul => code.alu(Alu::Mul, a, b),
        BinaryOp::UnsignedDiv => code.alu(Alu::Div, a, b),
        BinaryOp::UnsignedRem => code.alu(Alu::Mod, a, b),
        BinaryOp::And => code.alu(Alu::And, a, b),
        BinaryOp::Or => code.alu(Alu::Or, a, b),
        BinaryOp::Xor => code.alu(Alu::Xor, a, b),
        BinaryOp::Shl => shift(code, Alu::Lsh),
        BinaryOp::Shr => shift(code, Alu::Arsh),
        BinaryOp::UnsignedShr => shift(code, Alu::Rsh),
        // Linux 6.1 divides only unsigned numbers.
        BinaryOp::Div | BinaryOp::Rem => {
            let ((a, sign_a), (b, sign_b)) = (magnitude(code, a), magnitude(code, b));
            let (result, sign) = match op {
                BinaryOp::Div => (code.alu(Alu::Div, a, b), code.alu(Alu::Xor, sign_a, sign_b)),
                _ => (code.alu(Alu::Mod, a, b), sign_a),
            };
            with_sign(code, result, sign)
        }
        BinaryOp::Ne => {
            let difference = code.alu(Alu::Xor, a, b);
            let negative = code.unary(Unary::Negate, difference);
            let either = code.alu(Alu::Or, negative, difference);
            code.alu(Alu::Rsh, either, 63)
        }
        BinaryOp::Lt if b == Operand::Imm(0) => code.alu(Alu::Rsh, a, 63),
        // The top bit of the difference, unless the top bits differ: then that of `decider`.
        BinaryOp::Lt | BinaryOp::UnsignedLt => {
            let decider = if op == BinaryOp::Lt { a } else { b };
            let (difference, differ) = (code.alu(Alu::Sub, a, b), code.alu(Alu::Xor, a, b));
            let wrong = code.alu(Alu::Xor, difference, decider);
            let fix = code.alu(Alu::And, wrong, differ);
            let top = code.alu(Alu::Xor, fix, difference);
            code.alu(Alu::Rsh, top, 63)
        }
        BinaryOp::Gt => apply(code, BinaryOp::Lt, b, a),
        BinaryOp::Eq => negated(code, BinaryOp::Ne, a, b),
        BinaryOp::Ge => negated(code, BinaryOp::Lt, a, b),
        BinaryOp::Le => negated(code, BinaryOp::Lt, b, a),
    }
}

/// The unsigned magnitude, and the sign as 0 or -1.
pub fn magnitude(code: &mut Code, value: Operand) -> (Operand, Operand) {
    let sign = code.alu(Alu::Arsh, value, 63);
    (with_sign(code, value, sign), sign)
}

/// `value`, negated if `sign` is -1.
pub fn with_sign(code: &mut Code, value: Operand, sign: Operand) -> Operand {
    let flipped = code.alu(Alu::Xor, value, sign);
    code.alu(Alu::Sub, flipped, sign)
}
