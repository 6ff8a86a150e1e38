//! The probes on texts from outside: `procfs` files, standard input and scrapes.

use rtap_ir::{Exchange, Trigger};

use super::Matches;
use crate::point::Point;
use crate::{Resolver, Runs, Site};

fn site(point: &Point, exchange: Exchange) -> Matches {
    let runs = Runs::User { trigger: Trigger::Exchange(exchange), sequence: 0 };
    Ok(vec![Site::new(runs, point.to_string())].into())
}

/// `.umask` and `.maxsize` change nothing: the folder is private, and the text is never cut.
pub(super) fn file(_: &Resolver, point: &Point) -> Matches {
    let name = point.string("procfs").unwrap_or("command".into());
    if name.split('/').any(|part| matches!(part, "" | "." | "..") || part.ends_with(".~")) {
        let error = point.error("procfs", "this cannot name a file in the session's folder");
        return Err(error.note("give a relative path without `.` or `..`, such as \"counts\""));
    }
    if point.number("maxsize").is_some_and(|size| size <= 0) {
        return Err(point.error("maxsize", "`maxsize` needs a positive number"));
    }
    site(point, if point.has("read") { Exchange::Read } else { Exchange::Write }(name.into()))
}

pub(super) fn scrape(_: &Resolver, point: &Point) -> Matches {
    site(point, Exchange::Scrape)
}

pub(super) fn input(_: &Resolver, point: &Point) -> Matches {
    site(point, if point.has("char") { Exchange::Character } else { Exchange::Line })
}
