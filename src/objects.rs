//! Errors, warnings and losses as the objects of `--format json`.

use rtap_diagnostic::{Diagnostic, Sources};

#[derive(Default, serde::Serialize)]
pub struct Object {
    pub r#type: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
    #[serde(flatten)]
    pub amount: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

#[derive(serde::Serialize)]
pub struct Place {
    file: String,
    line: usize,
    column: usize,
}

#[derive(serde::Serialize)]
pub struct Amount {
    kind: &'static str,
    count: u64,
}

impl Object {
    pub fn of(diagnostic: &Diagnostic, sources: &Sources) -> Object {
        let place = diagnostic.span().and_then(|span| {
            let file = sources.get(span.file)?;
            let (line, column) = file.position(span.start);
            Some(Place { file: file.name.to_string(), line, column })
        });
        Object {
            r#type: if diagnostic.is_error() { "error" } else { "warning" },
            message: diagnostic.message.clone(),
            notes: diagnostic.notes.clone(),
            place,
            ..Object::default()
        }
    }

    pub fn loss(message: &str, counted: Option<(&'static str, u64)>) -> Object {
        let amount = counted.map(|(kind, count)| Amount { kind, count });
        Object { r#type: "loss", message: message.into(), amount, ..Object::default() }
    }

    pub fn line(&self) -> Vec<u8> {
        [serde_json::to_vec(self).unwrap_or_default(), b"\n".into()].concat()
    }
}
