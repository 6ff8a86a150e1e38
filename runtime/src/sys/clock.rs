//! Clocks and the local time zone.

use std::ffi::CStr;
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Nanoseconds, as `bpf_ktime_get_ns` counts them: outside any time namespace.
pub fn monotonic() -> i64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| namespace_offset().unwrap_or(0));
    read(ClockId::Monotonic) - *OFFSET
}

fn namespace_offset() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers =
        offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    let mut number = || numbers.next()?.parse::<i64>().ok();
    Some(number()? * 1_000_000_000 + number()?)
}

/// Nanoseconds since 1970.
pub fn wall() -> i64 {
    read(ClockId::Realtime)
}

/// The local zone's seconds east of UTC, and its abbreviation, at a time in seconds since 1970.
pub fn zone(time: i64) -> (i64, Vec<u8>) {
    // SAFETY: `tm` may be all zeros, and `tm_zone` is null or a C string.
    unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        if libc::localtime_r(&time, &mut local).is_null() || local.tm_zone.is_null() {
            return (0, b"UTC".to_vec());
        }
        (local.tm_gmtoff, CStr::from_ptr(local.tm_zone).to_bytes().to_vec())
    }
}

/// The local time, by a pattern of `strftime`. `None` if the text would be empty or over 4 KB.
pub fn format_now(pattern: &[u8]) -> Option<Vec<u8>> {
    let (pattern, mut text) = (std::ffi::CString::new(pattern).ok()?, vec![0u8; 4096]);
    // SAFETY: `tm` may be all zeros, and the buffer has the length that is given.
    let length = unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        libc::localtime_r(&(wall() / 1_000_000_000), &mut local);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), pattern.as_ptr(), &local)
    };
    text.truncate(length);
    (length > 0).then_some(text)
}
