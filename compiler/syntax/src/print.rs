//! The tree as a script again: what `-p1` prints. Parsing that text gives the same tree.

use std::fmt::{self, Display, Formatter};

use rtap_ir::{BinaryOp, Constant, Extractor};

use crate::ast::*;
use crate::operators::EXTRACTORS;

fn list<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        let mut items = items.clone().into_iter().enumerate();
        items.try_for_each(|(nth, item)| write!(f, "{}{item}", if nth == 0 { "" } else { ", " }))
    })
}

/// `before` and the item, or nothing.
fn maybe<T: Display>(before: &str, item: &Option<T>) -> impl Display {
    fmt::from_fn(move |f| item.iter().try_for_each(|item| write!(f, "{before}{item}")))
}

fn when(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

fn keys(keys: &Keys) -> impl Display {
    let key = |key: &Option<Expr>| key.as_ref().map_or("*".into(), Expr::to_string);
    fmt::from_fn(move |f| write!(f, "[{}]", list(keys.iter().map(key))))
}

fn quoted(text: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_str("\"")?;
        for chunk in text.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '"' | '\\' | '\n' | '\t' | '\r' => write!(f, "{}", character.escape_default())?,
                    _ if character.is_control() => character
                        .to_string()
                        .bytes()
                        .try_for_each(|byte| write!(f, "\\{byte:03o}"))?,
                    _ => write!(f, "{character}")?,
                }
            }
            chunk.invalid().iter().try_for_each(|byte| write!(f, "\\{byte:03o}"))?;
        }
        f.write_str("\"")
    })
}

fn extractor_name(extractor: Extractor) -> &'static str {
    EXTRACTORS.iter().find(|(_, known)| *known == extractor).map_or("", |(name, _)| name)
}

/// How a script spells the operator, and how tightly it binds.
fn spelling(op: BinaryOp) -> (&'static str, u8) {
    match op {
        BinaryOp::Or => ("|", 3),
        BinaryOp::Xor => ("^", 4),
        BinaryOp::And => ("&", 5),
        BinaryOp::Eq => ("==", COMPARISON),
        BinaryOp::Ne => ("!=", COMPARISON),
        BinaryOp::Lt | BinaryOp::UnsignedLt => ("<", COMPARISON),
        BinaryOp::Le => ("<=", COMPARISON),
        BinaryOp::Gt => (">", COMPARISON),
        BinaryOp::Ge => (">=", COMPARISON),
        BinaryOp::Shl => ("<<", 8),
        BinaryOp::Shr => (">>", 8),
        BinaryOp::UnsignedShr => (">>>", 8),
        BinaryOp::Add => ("+", 10),
        BinaryOp::Sub => ("-", 10),
        BinaryOp::Mul => ("*", 11),
        BinaryOp::Div | BinaryOp::UnsignedDiv => ("/", 11),
        BinaryOp::Rem | BinaryOp::UnsignedRem => ("%", 11),
    }
}

/// The operator as a script spells it.
pub fn symbol(op: BinaryOp) -> &'static str {
    spelling(op).0
}

const COMPARISON: u8 = 7;
const UNARY: u8 = 12;
const VALUE: u8 = 13;

impl Expr {
    fn tightness(&self) -> u8 {
        match &self.kind {
            ExprKind::Assign { .. } | ExprKind::Ternary { .. } => 0,
            ExprKind::Or(..) => 1,
            ExprKind::And(..) => 2,
            ExprKind::In { .. } => 6,
            ExprKind::Match { .. } => COMPARISON,
            ExprKind::Concat(..) => 9,
            ExprKind::Binary(op, ..) => spelling(*op).1,
            ExprKind::Unary(..) | ExprKind::Increment { .. } => UNARY,
            ExprKind::Target(target) if target.address_of => UNARY,
            _ => VALUE,
        }
    }

    /// In parentheses, if it binds less tightly than `least`.
    fn within(&self, least: u8) -> impl Display {
        fmt::from_fn(
            move |f| if self.tightness() < least { write!(f, "({self})") } else { self.fmt(f) },
        )
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let own = self.tightness();
        let mut infix = |left: &Expr, op: &str, right: &Expr| {
            write!(f, "{} {op} {}", left.within(own), right.within(own + 1))
        };
        match &self.kind {
            ExprKind::Binary(op, left, right) => infix(left, symbol(*op), right),
            ExprKind::Concat(left, right) => infix(left, ".", right),
            ExprKind::And(left, right) => infix(left, "&&", right),
            ExprKind::Or(left, right) => infix(left, "||", right),
            ExprKind::Long(value) if *value < 0 => write!(f, "{value:#x}"),
            ExprKind::Long(value) => write!(f, "{value}"),
            ExprKind::String(text) => quoted(text).fmt(f),
            ExprKind::Variable(name) => f.write_str(name),
            ExprKind::Index { array, keys } => write!(f, "{array}[{}]", list(keys)),
            ExprKind::In { keys: tested, array } => write!(f, "{} in {array}", keys(tested)),
            ExprKind::Call { name, args } => write!(f, "{name}({})", list(args)),
            ExprKind::Operator { name, args } => write!(f, "@{name}({})", list(args)),
            ExprKind::Unary(op, operand) => write!(f, "{op}{}", operand.within(VALUE)),
            ExprKind::Match { text, pattern, negated } => {
                write!(
                    f,
                    "{} {}~ {}",
                    text.within(own),
                    if *negated { '!' } else { '=' },
                    quoted(&pattern.text)
                )
            }
            ExprKind::Ternary { condition, then, otherwise } => {
                write!(f, "{} ? {then} : {otherwise}", condition.within(1))
            }
            ExprKind::Assign { op, place, value } => write!(f, "{place} {op} {value}"),
            ExprKind::Increment { place, by, postfix } => {
                let op = if *by > 0 { "++" } else { "--" };
                write!(f, "{}{}{}", when(!postfix, op), place.within(VALUE), when(*postfix, op))
            }
            ExprKind::Target(target) => target.fmt(f),
            ExprKind::Entry(value) => write!(f, "@entry({value})"),
            ExprKind::Defined(value) => write!(f, "@defined({value})"),
            ExprKind::Extract(extractor, aggregate) => {
                write!(f, "@{}({aggregate})", extractor_name(*extractor))
            }
            ExprKind::Histogram(histogram) => histogram.fmt(f),
            ExprKind::Bucket { histogram, index } => write!(f, "{histogram}[{index}]"),
        }
    }
}

impl Display for UnaryOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            UnaryOp::Plus => "+",
            UnaryOp::Negate => "-",
            UnaryOp::Not => "!",
            UnaryOp::Complement => "~",
        })
    }
}

impl Display for AssignOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            AssignOp::Set => f.write_str("="),
            AssignOp::Binary(op) => write!(f, "{}=", symbol(*op)),
            AssignOp::Concat => f.write_str(".="),
            AssignOp::Sample => f.write_str("<<<"),
        }
    }
}

impl Display for Histogram {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.shape {
            rtap_ir::Histogram::Log | rtap_ir::Histogram::Fine => {
                write!(f, "@hist_log({})", self.aggregate)
            }
            rtap_ir::Histogram::Linear { start, step, steps } => {
                let stop = start.wrapping_add(step.wrapping_mul(i64::from(steps) - 1));
                write!(f, "@hist_linear({}, {start}, {stop}, {step})", self.aggregate)
            }
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let string = |name: &Name| quoted(name.text.as_bytes()).to_string();
        f.write_str(when(self.pretty == Pretty::EnumeratorName, "@enumname("))?;
        f.write_str(when(self.address_of, "&"))?;
        match &self.root {
            Root::Const(name) => write!(f, "@const({})", string(name)),
            Root::Enum(name) => write!(f, "@enum({})", string(name)),
            Root::Variable(name) => write!(f, "${name}"),
            Root::Context(name) => write!(f, "$${name}"),
            Root::Var { name, module } => {
                write!(f, "@var({}{})", string(name), maybe(", ", &module.as_ref().map(string)))
            }
            Root::Cast { operand, ty, module } => {
                write!(
                    f,
                    "@cast({operand}, {}{})",
                    string(ty),
                    maybe(", ", &module.as_ref().map(string))
                )
            }
            Root::Value(value) => match (&value.kind, self.path.first()) {
                (ExprKind::Call { .. } | ExprKind::Index { .. }, _)
                | (ExprKind::Variable(_), Some(Access::Member(_))) => value.fmt(f),
                _ => write!(f, "({value})"),
            },
        }?;
        for access in &self.path {
            match access {
                Access::Member(name) => write!(f, "->{name}")?,
                Access::Index(index) => write!(f, "[{index}]")?,
            }
        }
        f.write_str(match self.pretty {
            Pretty::None => "",
            Pretty::Shallow => "$",
            Pretty::Deep => "$$",
            Pretty::EnumeratorName => ")",
        })
    }
}

impl Stmt {
    /// Writes it as a block, whether or not it is one.
    fn block(&self, depth: usize) -> impl Display {
        // Past this, indenting would make the text grow with the square of the depth.
        let indent = |depth: usize| "  ".repeat(depth.min(40));
        fmt::from_fn(move |f| {
            let stmts = match &self.kind {
                StmtKind::Block(stmts) if stmts.is_empty() => return f.write_str("{}"),
                StmtKind::Block(stmts) => stmts,
                _ => std::slice::from_ref(self),
            };
            f.write_str("{\n")?;
            for stmt in stmts {
                f.write_str(&indent(depth + 1))?;
                stmt.write(f, depth + 1)?;
                f.write_str("\n")?;
            }
            write!(f, "{}}}", indent(depth))
        })
    }

    fn write(&self, f: &mut Formatter<'_>, depth: usize) -> fmt::Result {
        match &self.kind {
            StmtKind::Expr(expr) => write!(f, "{expr};"),
            StmtKind::Block(_) => self.block(depth).fmt(f),
            StmtKind::If { condition, then, otherwise } => {
                write!(f, "if ({condition}) {}", then.block(depth))?;
                match otherwise.as_deref() {
                    Some(chained @ Stmt { kind: StmtKind::If { .. }, .. }) => {
                        f.write_str(" else ")?;
                        chained.write(f, depth)
                    }
                    other => maybe(" else ", &other.map(|other| other.block(depth))).fmt(f),
                }
            }
            StmtKind::For { init: None, condition: Some(condition), step: None, body } => {
                write!(f, "while ({condition}) {}", body.block(depth))
            }
            StmtKind::For { init, condition, step, body } => {
                write!(
                    f,
                    "for ({};{};{}) {}",
                    maybe("", init),
                    maybe(" ", condition),
                    maybe(" ", step),
                    body.block(depth)
                )
            }
            StmtKind::Foreach(foreach) => {
                write!(f, "foreach ({}) {}", foreach.header(), foreach.body.block(depth))
            }
            StmtKind::Break => f.write_str("break;"),
            StmtKind::Continue => f.write_str("continue;"),
            StmtKind::Next => f.write_str("next;"),
            StmtKind::Return(value) => write!(f, "return{};", maybe(" ", value)),
            StmtKind::Delete { name, keys: which } => {
                write!(f, "delete {name}{};", maybe("", &which.as_ref().map(keys)))
            }
            StmtKind::Try { body, message, handler } => {
                let message = message.as_ref().map(|name| format!("({name})"));
                write!(
                    f,
                    "try {} catch{} {}",
                    body.block(depth),
                    maybe(" ", &message),
                    handler.block(depth)
                )
            }
        }
    }
}

impl Foreach {
    fn header(&self) -> impl Display {
        let order = |by: SortKey| match self.sort {
            Some(sort) if sort.by == by => {
                if sort.descending {
                    "-"
                } else {
                    "+"
                }
            }
            _ => "",
        };
        fmt::from_fn(move |f| {
            self.value.iter().try_for_each(|value| write!(f, "{value} = "))?;
            let names = self
                .keys
                .iter()
                .enumerate()
                .map(|(nth, key)| format!("{key}{}", order(SortKey::Key(nth))));
            write!(f, "[{}] in ", list(names))?;
            match &self.over {
                Collection::Array { name, slice } => {
                    write!(f, "{name}{}", maybe("", &slice.as_ref().map(keys)))?
                }
                Collection::Histogram(histogram) => histogram.fmt(f)?,
            }
            if let Some(Sort { by: by @ SortKey::Extractor(extractor), .. }) = self.sort {
                write!(f, " @{}{}", extractor_name(extractor), order(by))?;
            }
            write!(f, "{}{}", order(SortKey::Value), maybe(" limit ", &self.limit))
        })
    }
}

impl Display for Stmt {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.value {
            Constant::Long(value) => write!(f, "{value}"),
            Constant::String(text) => quoted(text).fmt(f),
        }
    }
}

impl Display for TypeName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == TypeName::Long { "long" } else { "string" })
    }
}

impl Display for Component {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.argument.iter().try_for_each(|argument| write!(f, "({argument})"))
    }
}

impl ProbePoint {
    /// The components alone, without `?`, `!` or the condition.
    pub fn path(&self) -> String {
        self.components.iter().map(Component::to_string).collect::<Vec<_>>().join(".")
    }
}

impl Display for ProbePoint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            self.path(),
            if self.sufficient { "!" } else { when(self.optional, "?") }
        )?;
        self.condition.iter().try_for_each(|condition| write!(f, " if ({condition})"))
    }
}

impl Display for Script {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for Global { name, private, wraps, size, initial } in &self.globals {
            let size = size.map(|size| format!("[{size}]"));
            let (private, wraps) = (when(*private, "private "), when(*wraps, "%"));
            writeln!(
                f,
                "{private}global {name}{wraps}{}{}",
                maybe("", &size),
                maybe(" = ", initial)
            )?;
        }
        for Function { name, private, returns, params, priority, body, .. } in &self.functions {
            let params =
                list(params.iter().map(|param| format!("{}{}", param.name, maybe(":", &param.ty))));
            let (private, returns) = (when(*private, "private "), maybe(":", returns));
            writeln!(
                f,
                "{private}function {name}{returns}({params}){} {body}",
                maybe(":", priority)
            )?;
        }
        for Alias { names, points, prologue, epilogue, .. } in &self.aliases {
            let blocks = list(prologue.iter().chain(epilogue));
            writeln!(
                f,
                "probe {} {}= {} {blocks}",
                list(names),
                when(prologue.is_none(), "+"),
                list(points)
            )?;
        }
        self.probes
            .iter()
            .try_for_each(|probe| writeln!(f, "probe {} {}", list(&probe.points), probe.body))
    }
}
