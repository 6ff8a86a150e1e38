//! Expands macros and picks the branches of conditionals, on tokens and without recursion.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use rtap_ir::{FileId, Span};

use crate::limits::{Expansion, MAX_MACRO_DEPTH};
use crate::token::{Kind, Token};
use crate::{Diagnostic, Environment, Sources, condition, lexer, operators};

struct Macro {
    span: Span,
    /// The position of each parameter; `None` if it was defined without parentheses.
    params: Option<HashMap<Arc<str>, usize>>,
    body: Vec<Token>,
}

/// A conditional that has not reached its `%)`.
struct Open {
    span: Span,
    part: Part,
}

enum Part {
    /// Its tokens gather in the output, from this position.
    Condition(usize),
    Then,
    Otherwise,
}

/// The tokens that are still to be read, last first, so that an expansion is a push.
struct Input(Vec<Token>);

type Macros = HashMap<Arc<str>, Rc<Macro>>;

struct Preprocessor<'a> {
    sources: &'a mut Sources,
    environment: &'a dyn Environment,
    expansion: &'a mut Expansion,
    library: Macros,
    loaded: HashSet<FileId>,
}

pub fn preprocess(
    sources: &mut Sources,
    file: FileId,
    environment: &dyn Environment,
    expansion: &mut Expansion,
) -> Result<Vec<Token>, Diagnostic> {
    let (library, loaded) = Default::default();
    let mut preprocessor = Preprocessor { sources, environment, expansion, library, loaded };
    preprocessor.run(file, true).map(|(tokens, _)| tokens)
}

impl Preprocessor<'_> {
    /// A library file is read only for its definitions, so it does not `expand`, but in conditions.
    fn run(&mut self, file: FileId, expand: bool) -> Result<(Vec<Token>, Macros), Diagnostic> {
        let arguments = Some(self.environment.arguments());
        let mut input = Input(lexer::lex(self.sources, file, arguments, self.expansion)?);
        input.0.reverse();
        let (mut output, mut macros) = (Vec::with_capacity(input.0.len()), Macros::new());
        let mut open: Vec<Open> = Vec::new();
        while let Some(token) = input.0.pop() {
            let in_condition = matches!(open.last(), Some(Open { part: Part::Condition(_), .. }));
            match &token.kind {
                Kind::At(name) if &**name == "define" => input.define(token.span, &mut macros)?,
                Kind::At(name) if expand || in_condition => {
                    if let Some(local) = macros.get(name) {
                        self.expand(&token, local, false, &mut input)?;
                    } else if operators::NAMES.contains(&&**name) {
                        output.push(token);
                    } else if let Some(value) = rtap_ir::abi::constant(
                        name,
                        self.environment.architecture(),
                        self.environment.paging(),
                    ) {
                        output.push(Token { kind: Kind::Number(value), ..token });
                    } else if let Some(shared) = self.library_macro(name)? {
                        self.expand(&token, &shared, true, &mut input)?;
                    } else {
                        let known = operators::NAMES
                            .iter()
                            .copied()
                            .chain(macros.keys().map(|name| &**name));
                        return Err(Diagnostic::error(format!(
                            "there is no macro or operator called `@{name}`"
                        ))
                        .at(token.span)
                        .similar(&format!("@{name}"), known.map(|name| format!("@{name}")))
                        .note(format!(
                            "a macro is defined before its use: @define {name} %( ... %)"
                        )));
                    }
                }
                Kind::Symbol("%(") => {
                    open.push(Open { span: token.span, part: Part::Condition(output.len()) })
                }
                Kind::Symbol(symbol @ ("%?" | "%:" | "%)")) => match (*symbol, open.pop()) {
                    ("%?", Some(Open { span, part: Part::Condition(start) })) => {
                        let tokens = output.split_off(start);
                        if condition::evaluate(&tokens, span.to(token.span), self.environment)? {
                            open.push(Open { span, part: Part::Then });
                        } else if input.until(&["%:", "%)"], span)?.1 == "%:" {
                            open.push(Open { span, part: Part::Otherwise });
                        }
                    }
                    ("%:", Some(Open { span, part: Part::Then })) => {
                        drop(input.until(&["%)"], span)?)
                    }
                    ("%)", Some(Open { part: Part::Then | Part::Otherwise, .. })) => {}
                    _ => {
                        return Err(Diagnostic::error(format!("`{symbol}` is out of place"))
                            .at(token.span)
                            .note("a conditional reads: %( CONDITION %? TOKENS %: TOKENS %)"));
                    }
                },
                _ => output.push(token),
            }
        }
        open.pop().map_or(Ok((output, macros)), |open| Err(unclosed(open.span)))
    }

    fn library_macro(&mut self, name: &str) -> Result<Option<Rc<Macro>>, Diagnostic> {
        if !self.library.contains_key(name)
            && let Some(file) = self.environment.library_macro(name, self.sources)
            && self.loaded.insert(file)
        {
            for (name, definition) in self.run(file, false)?.1 {
                self.library.entry(name).or_insert(definition);
            }
        }
        Ok(self.library.get(name).cloned())
    }

    /// The body of a `library` macro takes the place of its use, which is what the user can change.
    fn expand(
        &mut self,
        call: &Token,
        definition: &Macro,
        library: bool,
        input: &mut Input,
    ) -> Result<(), Diagnostic> {
        let name = &call.kind;
        if call.depth >= MAX_MACRO_DEPTH {
            return Err(Diagnostic::error(format!(
                "macro expansion passes the limit of {MAX_MACRO_DEPTH} levels"
            ))
            .at(call.span)
            .note(format!("does {name} use itself? A function can; a macro cannot")));
        }
        let (arguments, span) = match &definition.params {
            Some(_) => input.arguments(call.span)?,
            None => (Vec::new(), call.span),
        };
        let wanted = definition.params.as_ref().map_or(0, HashMap::len);
        if arguments.len() != wanted {
            let (plural, given) = (if wanted == 1 { "" } else { "s" }, arguments.len());
            return Err(Diagnostic::error(format!(
                "{name} takes {wanted} argument{plural}, and is given {given}"
            ))
            .at(span)
            .secondary(definition.span, "defined here"));
        }
        let start = input.0.len();
        for token in definition.body.iter().rev() {
            let param = match (&token.kind, &definition.params) {
                (Kind::At(name), Some(params)) => params.get(name),
                _ => None,
            };
            let tokens = param.map_or(std::slice::from_ref(token), |&nth| &arguments[nth]);
            let weight = tokens.iter().map(Token::weight).sum::<usize>().max(1);
            self.expansion.grow(weight, "macro expansion", span)?;
            if param.is_some() {
                input.0.extend(tokens.iter().rev().cloned());
            } else {
                let span = if library { span } else { token.span };
                input.0.push(Token { span, depth: call.depth + 1, ..token.clone() });
            }
        }
        input.0[start..].iter_mut().rev().take(1).for_each(|first| first.spaced = call.spaced);
        Ok(())
    }
}

fn unclosed(span: Span) -> Diagnostic {
    Diagnostic::error("this `%(` is never closed").at(span).note("end it with %)")
}

impl Input {
    fn eat(&mut self, symbol: &str) -> Option<Token> {
        self.0.pop_if(|token| token.is(symbol))
    }

    /// Takes the tokens before one of `ends` that is outside any inner `%( %)`, and that end.
    fn until(
        &mut self,
        ends: &[&str],
        open: Span,
    ) -> Result<(Vec<Token>, &'static str), Diagnostic> {
        let (mut tokens, mut depth) = (Vec::new(), 0_usize);
        while let Some(token) = self.0.pop() {
            match token.kind {
                Kind::Symbol(end) if depth == 0 && ends.contains(&end) => return Ok((tokens, end)),
                Kind::Symbol("%(") => depth += 1,
                Kind::Symbol("%)") => depth -= 1,
                _ => {}
            }
            tokens.push(token);
        }
        Err(unclosed(open))
    }

    fn define(&mut self, keyword: Span, macros: &mut Macros) -> Result<(), Diagnostic> {
        let expected = |what: &str, found: Option<&Token>| {
            Diagnostic::error(format!("expected {what} in this @define"))
                .at(found.map_or(keyword, |token| token.span))
                .note("a macro reads: @define NAME %( BODY %), or @define NAME(A, B) %( ... @A ... @B ... %)")
        };
        let (name, span) = match self.0.pop() {
            Some(Token { kind: Kind::Name(name), span, .. }) => (name, span),
            other => return Err(expected("a name", other.as_ref())),
        };
        let mut params = self.eat("(").map(|_| HashMap::new());
        while let Some(params) = &mut params
            && self.eat(")").is_none()
        {
            if !params.is_empty() && self.eat(",").is_none() {
                return Err(expected("`,` or `)`", self.0.last()));
            }
            match self.0.pop() {
                Some(Token { kind: Kind::Name(param), .. }) if !params.contains_key(&param) => {
                    params.insert(param, params.len())
                }
                other => return Err(expected("a new parameter's name", other.as_ref())),
            };
        }
        let open = self.eat("%(").ok_or_else(|| expected("`%(`", self.0.last()))?;
        let (body, _) = self.until(&["%)"], open.span)?;
        match macros.insert(name.clone(), Rc::new(Macro { span, params, body })) {
            Some(first) => Err(Diagnostic::error(format!("`@{name}` is defined twice"))
                .at(span)
                .secondary(first.span, "first defined here")),
            None => Ok(()),
        }
    }

    /// Takes `(a, b)`, if it is there. Also gives the span of the whole call.
    fn arguments(&mut self, name: Span) -> Result<(Vec<Vec<Token>>, Span), Diagnostic> {
        let Some(open) = self.eat("(") else { return Ok((Vec::new(), name)) };
        let (mut arguments, mut current, mut depth) = (Vec::new(), Vec::new(), 0_usize);
        while let Some(token) = self.0.pop() {
            if depth == 0 && token.is(")") {
                if !(arguments.is_empty() && current.is_empty()) {
                    arguments.push(current);
                }
                return Ok((arguments, name.to(token.span)));
            } else if depth == 0 && token.is(",") {
                arguments.push(std::mem::take(&mut current));
            } else {
                depth = (depth + usize::from(token.opens())).saturating_sub(token.closes().into());
                current.push(token);
            }
        }
        Err(Diagnostic::error("this `(` is never closed")
            .at(open.span)
            .secondary(name, "in this use of a macro"))
    }
}
