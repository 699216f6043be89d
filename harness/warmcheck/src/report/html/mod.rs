//! `report.html`: one page with no script that asks for nothing outside itself.

mod axis;
mod diff;
mod load;
mod plot;

use std::path::PathBuf;

use minijinja::value::Serde;
use minijinja::{Environment, Value, context};
use model::support::text::{duration, sanitize};
use model::{CaseComparison, CaseHistory, CaseResult, Claim};

use super::attachments::Attachments;
use super::grid::Grid;
use super::overview::Overview;
use super::{settings, tested, wording};

/// A section holds the details of one row of the overview.
pub struct Section<'a> {
    /// A run has one side. A comparison has NEW and OLD.
    pub sides: Vec<PageSide<'a>>,
    pub comparison: Option<&'a CaseComparison>,
    pub history: Option<&'a CaseHistory>,
    /// The warm-up lines that only OLD logged, and those that only NEW did.
    pub own_lines: [Vec<String>; 2],
}

pub struct PageSide<'a> {
    pub name: &'static str,
    pub case: &'a CaseResult,
    pub attachments: Attachments,
    /// This is the case's folder, relative to the page.
    pub link: Option<PathBuf>,
}

pub fn render(overview: &Overview, sections: &[Section]) -> anyhow::Result<String> {
    let mut templates = Environment::new();
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("case.html", include_str!("case.html"))?;
    templates.add_template("charts.html", include_str!("charts.html"))?;
    templates.add_template("tested.html", include_str!("tested.html"))?;
    templates.add_template("load.html", include_str!("load.html"))?;
    templates.add_filter("duration", duration);
    templates.add_filter("url", |name: &str| url(name.as_ref()).trim_end_matches('/').to_owned());
    templates.add_function("word_diff", |old: &str, new: &str| {
        Value::from(Serde(diff::words(old, new)))
    });
    templates.add_function("line_diff", |old: &str, new: &str| {
        Value::from(Serde(diff::lines(old, new)))
    });
    templates.set_formatter(|out, state, value| {
        match value.as_str().filter(|_| !value.is_safe()) {
            Some(text) => Ok(out.write_str(&escape(text))?),
            None if value.is_none() => Ok(()),
            None => minijinja::escape_formatter(out, state, value),
        }
    });
    let worst_first = overview.worst_first();
    // The only case, or else the first of each problem, is shown unfolded.
    let mut is_open = vec![overview.rows.len() == 1; overview.rows.len()];
    for &row in overview.problems.iter().filter_map(|problem| problem.rows.first()) {
        is_open[row] = true;
    }
    let page = templates.get_template("page.html")?.render(context! {
        overview => Serde(overview),
        grid => Serde(Grid::of(overview, &worst_first)),
        sections => Value::from_iter(sections.iter().map(section)),
        subjects => Serde(tested::COLUMNS.map(|(title, _)| title)),
        side_names => Serde(overview.sides()),
        worst_first => Serde(&worst_first),
        is_open => Serde(is_open),
        style => Value::from_safe_string(include_str!("style.css").to_owned()),
        version => env!("CARGO_PKG_VERSION"),
    })?;
    Ok(page)
}

/// Escapes text and quoted attributes. Slashes stay, so that paths can be searched for.
fn escape(text: &str) -> String {
    let tags = sanitize(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    tags.replace('"', "&quot;").replace('\'', "&#39;")
}

fn section(section: &Section) -> Value {
    let cases = || section.sides.iter().map(|side| side.case);
    let longest_boot = cases().map(plot::boot_seconds).fold(0.0, f64::max);
    let sides = section.sides.iter().map(|side| {
        context! {
            name => side.name,
            case => Serde(side.case),
            attachments => Serde(&side.attachments),
            link => side.link.as_deref().map(url),
            build => side.case.engine.as_ref().map(wording::build),
            timeline => Serde(plot::timeline(side.case, longest_boot)),
        }
    });
    let is_shown = |it: &&Claim| it.fails || settings::is_shown_with_case(it);
    context! {
        sides => Value::from_iter(sides),
        claims => Serde(section.comparison.map(|case| Vec::from_iter(case.claims.iter().filter(is_shown)))),
        own_lines => Serde(&section.own_lines),
        answers => Serde(section.comparison.map(|case| &case.answers)),
        loads => Serde(load::views(&section.sides, section.comparison.map_or(&[], |case| &case.load))),
        stale => section.history.is_some_and(|history| history.stale),
        nights => Serde(section.history.map(plot::nights)),
        plots => Serde(section.history.map(plot::plots)),
    }
}

/// Returns a relative URL that ends in a slash and can name no scheme or host.
fn url(folder: &std::path::Path) -> String {
    let encode = |&byte: &u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    };
    folder
        .iter()
        .map(|part| part.as_encoded_bytes().iter().map(encode).collect::<String>() + "/")
        .collect()
}
