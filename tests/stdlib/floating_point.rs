//! The software floating point, against the processor's.

use std::fmt::Write;

use crate::{rtap_on, text};

#[test]
fn floating_point_agrees_with_the_hardware() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state ^ state >> 29
    };
    let edges =
        [0.0, -0.0, 1.0, -1.5, 3.0, 5e-324, f64::MIN_POSITIVE, f64::MAX, f64::INFINITY, f64::NAN];
    let mut pairs: Vec<_> = edges.iter().flat_map(|&a| edges.map(|b| (a, b))).collect();
    // Any two numbers, two close ones, two tiny ones, and two of an everyday size.
    for (keep, set) in
        [(!0, 0), (!(0x3f8 << 52), 0), (!(0x7fe << 52), 0), (!(0x7e0 << 52), 0x3f0 << 52)]
    {
        let mut number = || f64::from_bits(random() & keep | set);
        pairs.extend((0..60).map(|_| (number(), number())));
    }

    let mut script = String::from(
        r#"function check(a, b) {
            printdln(" ", fp_add(a, b), fp_sub(a, b), fp_mul(a, b), fp_div(a, b), fp_rem(a, b),
                fp_sqrt(a), long_to_fp(a), fp32_to_fp64(a), fp_eq(a, b), fp_lt(a, b), fp_le(a, b))
            try { printdln(" ", fp_to_long(a), fp_to_string(a, 12)) } catch { println("large") }
        }
        probe oneshot {"#,
    );
    for (a, b) in &pairs {
        writeln!(script, "check({:#x}, {:#x})", a.to_bits(), b.to_bits()).unwrap();
    }
    let output = rtap_on(&(script + "}"), &[]);
    assert_eq!(text(&output.stderr), "");
    let mut lines = text(&output.stdout).lines();
    for (a, b) in pairs {
        let whole = a.to_bits() as i64 as f64;
        let single = f32::from_bits(a.to_bits() as u32).into();
        let results = [a + b, a - b, a * b, a / b, remainder(a, b), a.sqrt(), whole, single];
        let bits = results.map(|x| if x.is_nan() { f64::NAN } else { x }.to_bits() as i64);
        let all = bits.into_iter().chain([a == b, a < b, a <= b].map(i64::from));
        let expected = all.map(|number| number.to_string()).collect::<Vec<_>>().join(" ");
        assert_eq!(lines.next().unwrap(), expected, "for {a:e} and {b:e}");
        let fits = a.abs() < 2f64.powi(63);
        let expected = if fits { format!("{} {a:.12}", a as i64) } else { "large".into() };
        assert_eq!(lines.next().unwrap(), expected);
    }
}

/// IEEE 754's remainder, from `%`, which truncates the quotient.
fn remainder(a: f64, b: f64) -> f64 {
    let divisor = b.abs();
    let (rest, is_odd) = (a.abs() % divisor, a.abs() % (2.0 * divisor) >= divisor);
    let rounds_up = rest > divisor - rest || rest == divisor - rest && is_odd;
    (if rounds_up { rest - divisor } else { rest }) * a.signum()
}
