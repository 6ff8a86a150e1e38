//! Reads the parts of one line of the IR's text.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::abi::ProbeKind;
use crate::builder::STRING;
use crate::format::Format;
use crate::*;

pub type Parsed<T> = Result<T, String>;

/// What is left of a line.
pub struct Line<'t>(pub &'t str);

impl<'t> Line<'t> {
    pub fn eat(&mut self, text: &str) -> bool {
        self.0.trim_start().strip_prefix(text).map(|rest| self.0 = rest).is_some()
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Parsed<T> {
        Err(format!("expected {wanted} at `{}`", self.0.trim()))
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { self.unexpected(&format!("`{text}`")) }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.0.trim_start().chars().next(), None | Some('#'))
    }

    fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'t str {
        let text = self.0.trim_start();
        let taken;
        (taken, self.0) = text.split_at(text.find(|letter| !fits(letter)).unwrap_or(text.len()));
        taken
    }

    pub fn word(&mut self) -> &'t str {
        self.take_while(|letter| letter.is_alphanumeric() || "_$'.".contains(letter))
    }

    pub fn number<T: FromStr>(&mut self) -> Parsed<T> {
        self.take_while(|letter| letter == '-' || letter.is_ascii_digit())
            .parse()
            .or_else(|_| self.unexpected("a number"))
    }

    pub fn between<T: FromStr>(&mut self, open: &str, close: &str) -> Parsed<T> {
        self.expect(open)?;
        let number = self.number()?;
        self.expect(close).map(|()| number)
    }

    pub fn value(&mut self) -> Parsed<Value> {
        self.between("v", "").map(Value)
    }

    pub fn block(&mut self) -> Parsed<BlockId> {
        self.between("b", "").map(BlockId)
    }

    /// Items with commas between them, up to one of the characters of `ends` or the line's end.
    pub fn list<T>(
        &mut self,
        ends: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.is_over() && !self.0.trim_start().starts_with(|next| ends.contains(next)) {
            items.push(item(self)?);
            if !self.eat(",") {
                break;
            }
        }
        Ok(items)
    }

    /// A list in brackets, or nothing.
    pub fn bracketed<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        if !self.eat(open) {
            return Ok(Vec::new());
        }
        let items = self.list(close, item)?;
        self.expect(close).map(|()| items)
    }

    fn quoted(&mut self) -> Parsed<Text> {
        self.expect("\"")?;
        let (mut bytes, mut rest) = (Vec::new(), self.0.as_bytes());
        loop {
            let (byte, length) = match *rest {
                [] => return self.unexpected("a closing quote"),
                [b'"', ..] => break,
                [b'\\', b'x', high, low, ..] => {
                    let digits = String::from_utf8_lossy(&[high, low]).into_owned();
                    (
                        u8::from_str_radix(&digits, 16)
                            .or_else(|_| self.unexpected("two digits"))?,
                        4,
                    )
                }
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte, ..] => (byte, 2),
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        self.0 = &self.0[self.0.len() - rest.len() + 1..];
        Ok(bytes.into())
    }

    pub fn constant(&mut self) -> Parsed<Constant> {
        if self.0.trim_start().starts_with('"') {
            self.quoted().map(Constant::String)
        } else {
            self.number().map(Constant::Long)
        }
    }

    pub fn format(&mut self) -> Parsed<Arc<Format>> {
        Format::parse(&self.quoted()?).map(Arc::new)
    }

    /// A string without a bound is one that is not inferred yet.
    pub fn ty(&mut self) -> Parsed<Type> {
        Ok(match self.word() {
            "long" => Type::Long,
            "cursor" => Type::Cursor,
            "string" if !self.0.starts_with('<') => STRING,
            "string" => Type::String(self.between("<", ">")?),
            "bytes" => Type::Bytes(self.between("<", ">")?),
            "term" => Type::Term(self.between("<", ">")?),
            _ => return self.unexpected("a type"),
        })
    }

    pub fn definition(&mut self, function: &mut Function) -> Parsed<Value> {
        let value = self.value()?;
        function.types.resize(function.types.len().max(value.index() + 1), Type::Long);
        if self.eat(":") {
            function.types[value] = self.ty()?;
        }
        Ok(value)
    }

    pub fn edge(&mut self) -> Parsed<Edge> {
        Ok(Edge { to: self.block()?, args: self.bracketed(["(", ")"], Line::value)? })
    }

    pub fn statistics(&mut self) -> Parsed<Statistics> {
        let mut statistics = Statistics::default();
        self.bracketed(["<", ">"], |line| {
            match line.word() {
                "count" => {}
                "sum" => statistics.sum = true,
                "min" => statistics.min = true,
                "max" => statistics.max = true,
                "squares" => statistics.squares = true,
                "fine" => statistics.histograms.push(Histogram::Fine),
                "log" => statistics.histograms.push(Histogram::Log),
                "linear" => {
                    let (start, step) = (line.between("(", ",")?, line.number()?);
                    statistics.histograms.push(Histogram::Linear {
                        start,
                        step,
                        steps: line.between(",", ")")?,
                    });
                }
                _ => return line.unexpected("a field"),
            }
            Ok(())
        })?;
        Ok(statistics)
    }

    pub fn order(&mut self) -> Parsed<Order> {
        let by = match self.word() {
            "key" => SortBy::Key(self.between("(", ")")?),
            "value" => SortBy::Value,
            "value_then_age" => SortBy::ValueThenAge,
            _ => {
                let named = self.bracketed(["(", ")"], |line| Ok(Extractor::named(line.word())))?;
                SortBy::Extractor(
                    named
                        .into_iter()
                        .flatten()
                        .next()
                        .map_or_else(|| self.unexpected("an order"), Ok)?,
                )
            }
        };
        Ok(Order { by, descending: !self.eat("+") && self.eat("-") })
    }

    /// A name or a path, and an offset from it.
    pub fn place(&mut self) -> Parsed<(&'t str, u64)> {
        let name = self.take_while(|letter| !" +;".contains(letter));
        let offset = if self.eat("+0x") { self.word() } else { "0" };
        Ok((name, u64::from_str_radix(offset, 16).or_else(|_| self.unexpected("an offset"))?))
    }

    pub fn kernel_address(&mut self) -> Parsed<KernelAddress> {
        let (symbol, offset) = self.place()?;
        let module = self.bracketed(["[", "]"], |line| Ok(line.word().into()))?.pop();
        Ok(KernelAddress { module, symbol: symbol.into(), duplicate: None, offset })
    }

    pub fn runs(&mut self) -> Parsed<Runs> {
        let trigger = match self.word() {
            "never" => return Ok(Runs::Never),
            "instant" => return Ok(Runs::Kernel(Event::Instant)),
            "begin" => Trigger::Begin,
            "end" => Trigger::End,
            "error" => Trigger::Error,
            "reading" => Trigger::Exchange(Exchange::Read(self.place()?.0.into())),
            "writing" => Trigger::Exchange(Exchange::Write(self.place()?.0.into())),
            "character" => Trigger::Exchange(Exchange::Character),
            "line" => Trigger::Exchange(Exchange::Line),
            "scrape" => Trigger::Exchange(Exchange::Scrape),
            "timer" => Trigger::Timer {
                period: Duration::from_nanos(self.number()?),
                jitter: Duration::ZERO,
            },
            kind => return self.event(kind).map(Runs::Kernel),
        };
        Ok(Runs::User {
            trigger,
            sequence: self.bracketed(["(", ")"], Line::number)?.pop().unwrap_or(0),
        })
    }

    fn event(&mut self, kind: &str) -> Parsed<Event> {
        use ProbeKind::*;
        let kind = ProbeKind::named(&kind.to_uppercase());
        let returns = matches!(kind, Some(Kretprobe | Uretprobe | SyscallReturn | Fexit));
        Ok(match kind {
            Some(Kprobe | Kretprobe) => {
                let address = self.kernel_address()?;
                Event::Kprobe { entry: address.offset == 0, address, returns }
            }
            Some(Uprobe | Uretprobe) => {
                let (path, offset) = self.place()?;
                let path = std::path::Path::new(path).into();
                let usual = if returns { Moment::Return } else { Moment::Instruction };
                let named =
                    [Moment::Exit, Moment::Landing].into_iter().find(|it| self.eat(it.name()));
                let address = UserAddress { path, offset, semaphore: 0, process: None };
                Event::Uprobe { address, moment: named.unwrap_or(usual) }
            }
            Some(Fentry | Fexit) => {
                Event::Trampoline { module: None, name: self.word().into(), btf_id: 0, returns }
            }
            Some(Tracepoint) => {
                Event::Tracepoint { name: self.word().into(), btf_id: Some(0), by_thread: false }
            }
            Some(Syscall | SyscallReturn) => {
                let calls = if self.eat("*") {
                    Calls::All
                } else if self.eat("others") {
                    Calls::Others
                } else {
                    Calls::One(self.number()?)
                };
                Event::Syscall { calls, returns, btf_id: 0 }
            }
            Some(Perf) => Event::Perf(match self.number() {
                Ok(period) => PerfEvent::Timer { period: Duration::from_nanos(period) },
                Err(_) => PerfEvent::Counter { kind: 0, config: 0, sampling: Sampling::Period(1) },
            }),
            Some(Userspace) | None => return self.unexpected("a kind of site"),
        })
    }

    pub fn turn(&mut self) -> Parsed<Turn> {
        Ok(if self.eat(", at instant") {
            Turn::AtInstant(self.number()?)
        } else if self.eat(", pausing") {
            Turn::Pausing
        } else {
            Turn::Free
        })
    }

    pub fn sites(&mut self) -> Parsed<Vec<Runs>> {
        let mut sites = vec![self.runs()?];
        while self.eat(";") {
            sites.push(self.runs()?);
        }
        Ok(sites)
    }
}
