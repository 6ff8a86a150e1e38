//! The syntax tree: plain data, after preprocessing and brace expansion.

use std::sync::Arc;

use rtap_ir::{BinaryOp, Constant, Extractor, Span, Text};

/// One file's declarations, each kind in source order.
#[derive(Clone, Debug, Default)]
pub struct Script {
    pub globals: Vec<Global>,
    pub functions: Vec<Function>,
    pub probes: Vec<Probe>,
    pub aliases: Vec<Alias>,
}

#[derive(Clone, Debug)]
pub struct Name {
    pub text: Arc<str>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Literal {
    pub value: Constant,
    pub span: Span,
}

/// A string literal, where nothing else may stand.
#[derive(Clone, Debug)]
pub struct StringLiteral {
    pub text: Text,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TypeName {
    Long,
    String,
}

/// `global name%[size]` or `global name = initial`.
#[derive(Clone, Debug)]
pub struct Global {
    pub name: Name,
    pub private: bool,
    pub wraps: bool,
    /// At least 1.
    pub size: Option<u32>,
    pub initial: Option<Literal>,
}

/// `function name:returns(params):priority { body }`.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: Name,
    pub private: bool,
    pub returns: Option<TypeName>,
    pub params: Vec<Param>,
    pub priority: Option<i64>,
    pub body: Stmt,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Param {
    pub name: Name,
    pub ty: Option<TypeName>,
}

#[derive(Clone, Debug)]
pub struct Probe {
    pub points: Vec<ProbePoint>,
    pub body: Stmt,
    pub span: Span,
}

/// `probe names = points { prologue }, { epilogue }`, or `probe names += points { epilogue }`.
#[derive(Clone, Debug)]
pub struct Alias {
    pub names: Vec<ProbePoint>,
    pub points: Vec<ProbePoint>,
    pub prologue: Option<Stmt>,
    pub epilogue: Option<Stmt>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct ProbePoint {
    /// Never empty.
    pub components: Vec<Component>,
    /// It ends in `?` or `!`.
    pub optional: bool,
    /// It ends in `!`: if it resolves, the points after it are not tried.
    pub sufficient: bool,
    pub condition: Option<Expr>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Component {
    /// It may hold `*` and `**`.
    pub name: Arc<str>,
    pub argument: Option<Literal>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Stmt {
    pub kind: StmtKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum StmtKind {
    Expr(Expr),
    /// A lone `;` is an empty block.
    Block(Vec<Stmt>),
    If {
        condition: Expr,
        then: Box<Stmt>,
        otherwise: Option<Box<Stmt>>,
    },
    /// `for`, and `while`, which has only a condition.
    For {
        init: Option<Box<Expr>>,
        condition: Option<Box<Expr>>,
        step: Option<Box<Expr>>,
        body: Box<Stmt>,
    },
    Foreach(Box<Foreach>),
    Break,
    Continue,
    Next,
    Return(Option<Expr>),
    /// `delete name` or `delete name[keys]`.
    Delete {
        name: Name,
        keys: Option<Keys>,
    },
    Try {
        body: Box<Stmt>,
        message: Option<Name>,
        handler: Box<Stmt>,
    },
}

/// Keys of which any may be the wildcard `*`, which is `None`.
pub type Keys = Vec<Option<Expr>>;

/// `foreach (value = [keys] in over limit limit) body`.
#[derive(Clone, Debug)]
pub struct Foreach {
    pub value: Option<Name>,
    pub keys: Vec<Name>,
    pub over: Collection,
    pub sort: Option<Sort>,
    pub limit: Option<Expr>,
    pub body: Stmt,
}

#[derive(Clone, Debug)]
pub enum Collection {
    Array { name: Name, slice: Option<Keys> },
    Histogram(Box<Histogram>),
}

#[derive(Clone, Copy, Debug)]
pub struct Sort {
    pub by: SortKey,
    pub descending: bool,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortKey {
    /// The nth key, from 0.
    Key(usize),
    Value,
    /// No script can write this: equal values come in the order in which they were added.
    ValueThenAge,
    Extractor(Extractor),
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Long(i64),
    String(Text),
    /// A local or a global.
    Variable(Arc<str>),
    /// `array[keys]`.
    Index {
        array: Name,
        keys: Vec<Expr>,
    },
    /// `[keys] in array`.
    In {
        keys: Keys,
        array: Name,
    },
    /// Also the print family and `error`.
    Call {
        name: Name,
        args: Vec<Expr>,
    },
    Unary(UnaryOp, Box<Expr>),
    /// Arithmetic on longs, or a comparison of longs or of strings.
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    /// `left . right`.
    Concat(Box<Expr>, Box<Expr>),
    And(Box<Expr>, Box<Expr>),
    Or(Box<Expr>, Box<Expr>),
    /// `text =~ pattern`, or `!~` if `negated`.
    Match {
        text: Box<Expr>,
        pattern: StringLiteral,
        negated: bool,
    },
    Ternary {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// Here and in `Increment`, the place is a `Variable`, an `Index` or a `Target`.
    Assign {
        op: AssignOp,
        place: Box<Expr>,
        value: Box<Expr>,
    },
    /// `++` if `by` is 1, `--` if it is -1.
    Increment {
        place: Box<Expr>,
        by: i64,
        postfix: bool,
    },
    Target(Box<Target>),
    /// `@entry(value)`.
    Entry(Box<Expr>),
    /// `@defined(value)`. `@choose_defined(a, b)` arrives as `@defined(a) ? a : b`.
    Defined(Box<Expr>),
    /// `@sum(aggregate)` and the like. The aggregate is a `Variable` or an `Index`.
    Extract(Extractor, Box<Expr>),
    Histogram(Box<Histogram>),
    /// `@hist_log(aggregate)[index]`.
    Bucket {
        histogram: Box<Histogram>,
        index: Box<Expr>,
    },
    /// `@percentile`, `@perf`, `@kderef`, `@uderef`, `@kregister`, `@uregister` or `@probewrite`, named
    /// without the `@`. The number of arguments has been checked.
    Operator {
        name: Name,
        args: Vec<Expr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Plus,
    Negate,
    /// `!`
    Not,
    /// `~`
    Complement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AssignOp {
    /// `=`
    Set,
    /// `+=` and the like.
    Binary(BinaryOp),
    /// `.=`
    Concat,
    /// `<<<`
    Sample,
}

#[derive(Clone, Debug)]
pub struct Histogram {
    /// A `Variable` or an `Index`.
    pub aggregate: Expr,
    /// The parser has checked a linear one's bounds and counted its steps.
    pub shape: rtap_ir::Histogram,
    pub span: Span,
}

/// A value of the traced program: `&root->member[index]$`.
#[derive(Clone, Debug)]
pub struct Target {
    pub root: Root,
    pub path: Vec<Access>,
    pub address_of: bool,
    pub pretty: Pretty,
}

impl Target {
    /// Whether it is its root and no more.
    pub fn is_bare(&self) -> bool {
        self.path.is_empty() && !self.address_of && self.pretty == Pretty::None
    }
}

#[derive(Clone, Debug)]
pub enum Root {
    /// `$name`, named without the `$`. `$return` is one too.
    Variable(Name),
    /// `$$name`, named without the `$$`: `parms`, `locals`, `vars`, `return`, `name`, `provider`.
    Context(Name),
    /// `@var("name")`, `@var("name@file")` or `@var("name", "module")`.
    Var { name: Name, module: Option<Name> },
    /// `@const("name")`.
    Const(Name),
    /// `@enum("name")`.
    Enum(Name),
    /// `@cast(operand, "ty", "module")`.
    Cast { operand: Expr, ty: Name, module: Option<Name> },
    /// A script's value that carries a type: `task->pid`, `f()[1]`. The path is not empty.
    Value(Expr),
}

#[derive(Clone, Debug)]
pub enum Access {
    Member(Name),
    Index(Expr),
}

/// The suffix that asks for a value as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pretty {
    None,
    /// `$`
    Shallow,
    /// `$$`
    Deep,
    /// `@enumname(...)` around it.
    EnumeratorName,
}
