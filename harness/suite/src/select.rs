//! Which cases a command is about.

use anyhow::{Result, bail};
use model::support::places::absolute;
use model::support::text::closest;

use super::case::Case;

/// `--help` lists the options that choose cases under this heading.
pub const WHICH_CASES: &str = "Which cases";

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Selection {
    /// Only cases whose name contains one of these; a case's file works too
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// Match whole names, not parts of them
    #[arg(long, help_heading = WHICH_CASES)]
    pub exact: bool,
    /// Only cases with one of these tags
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',', help_heading = WHICH_CASES)]
    pub tags: Vec<String>,
    /// Leave out cases with any of these tags
    #[arg(long = "skip-tag", value_name = "TAG", value_delimiter = ',', help_heading = WHICH_CASES)]
    pub skipped_tags: Vec<String>,
}

impl Selection {
    fn fits(&self, filter: &str, name: &str) -> bool {
        if self.exact { name == filter } else { name.contains(filter) }
    }

    fn fits_case(&self, filter: &str, case: &Case) -> bool {
        let by_path = || absolute(case.span.path()).starts_with(absolute(filter.as_ref()));
        self.fits(filter, &case.name) || (!self.exact && filter.contains(['/', '.']) && by_path())
    }

    /// Applies the filters to a case of which only the name is known.
    pub fn admits_name(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| self.fits(filter, name))
    }

    /// Fails for a filter that fits none of `names`, where only the names of cases are known.
    pub fn verify_names(&self, names: &[&str]) -> Result<()> {
        let fits_none = |filter: &&String| !names.iter().any(|name| self.fits(filter, name));
        self.filters.iter().find(fits_none).map_or(Ok(()), |filter| refuse_filter(filter, names))
    }

    pub fn admits(&self, case: &Case) -> bool {
        let has = |tag: &String| case.tags.iter().any(|own| own.eq_ignore_ascii_case(tag));
        (self.filters.is_empty() || self.filters.iter().any(|filter| self.fits_case(filter, case)))
            && (self.tags.is_empty() || self.tags.iter().any(has))
            && !self.skipped_tags.iter().any(has)
    }

    /// Fails for a filter or a tag that fits no case at all, which is likely a typo.
    pub fn verify(&self, cases: &[Case]) -> Result<()> {
        let fits_none = |filter: &&String| !cases.iter().any(|case| self.fits_case(filter, case));
        if let Some(filter) = self.filters.iter().find(fits_none) {
            return refuse_filter(filter, &Vec::from_iter(cases.iter().map(|it| it.name.as_str())));
        }
        let known = || cases.iter().flat_map(|case| &case.tags).map(String::as_str);
        for tag in self.tags.iter().chain(&self.skipped_tags) {
            if !known().any(|own| own.eq_ignore_ascii_case(tag)) {
                bail!("no case has the tag `{tag}`; {}", hint(closest(tag, known())));
            }
        }
        Ok(())
    }
}

fn refuse_filter(filter: &str, names: &[&str]) -> Result<()> {
    let parts = names.iter().flat_map(|name| name.split('/'));
    let nearest = closest(filter, names.iter().copied().chain(parts));
    bail!("no case matches `{filter}`; {}", hint(nearest))
}

fn hint(nearest: Option<&str>) -> String {
    nearest
        .map_or("`warmcheck list` shows the cases".to_owned(), |it| format!("did you mean `{it}`?"))
}
