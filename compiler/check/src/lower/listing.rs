//! `-l` and `-L`: what probe points match, and the variables that each offers.

use std::sync::Arc;

use rtap_diagnostic::Errors;
use rtap_probes::Needs;
use rtap_syntax::ast::{Expr, ExprKind, ProbePoint, Stmt, StmtKind, TypeName};

use super::Lowerer;
use crate::resolve::{Expander, Expansion, Segment, prune};

impl Lowerer<'_, '_> {
    pub fn list(
        mut self,
        points: &[ProbePoint],
        with_variables: bool,
    ) -> Result<Vec<String>, Errors> {
        let file = self.library.script_file();
        let (expansions, errors) = Expander::new(
            self.library,
            self.resolver,
            self.remarks,
            Needs { listing: true, ..Needs::default() },
        )
        .probe(points, file);
        self.errors.extend(errors);
        self.take_errors()?;
        let mut lines: Vec<(Arc<str>, Vec<String>)> = Vec::new();
        for (point, expansion) in expansions {
            let shown = if expansion.alias.is_some() { 1 } else { expansion.sites.len() };
            for site in expansion.sites.iter().take(shown) {
                let mut variables = Vec::new();
                if with_variables {
                    let offered = expansion.variables().into_iter();
                    variables.extend(
                        offered.filter_map(|name| self.describe_variable(point, &expansion, &name)),
                    );
                    variables.extend(self.resolver.listing(site));
                }
                lines.push((expansion.alias.as_ref().unwrap_or(&site.point).clone(), variables));
            }
        }
        lines.sort_by(|a, b| a.0.cmp(&b.0));
        lines.dedup_by(|a, b| a.0 == b.0);
        Ok(lines
            .into_iter()
            .map(|(name, variables)| {
                variables.iter().fold(name.to_string(), |line, variable| line + " " + variable)
            })
            .collect())
    }

    /// `name:type`, if a handler that reads this variable of an alias compiles.
    fn describe_variable(
        &mut self,
        point: &ProbePoint,
        expansion: &Expansion,
        name: &Arc<str>,
    ) -> Option<String> {
        let read = Expr { kind: ExprKind::Variable(name.clone()), span: point.span };
        let statement = Stmt { kind: StmtKind::Expr(read), span: point.span };
        let mut segments = expansion.around(Segment {
            statement,
            file: self.library.script_file(),
            from_alias: false,
        });
        prune(&mut segments, self.library, false);
        self.handler_body(point, 0, expansion.sites.first()?, &segments);
        self.take_errors().ok()?;
        let local = &self.body.locals[*self.body.names.get(name)?];
        let ty =
            if self.types.name(local.ty) == Some(TypeName::String) { "string" } else { "long" };
        local.assigned.then(|| format!("{name}:{ty}"))
    }
}
