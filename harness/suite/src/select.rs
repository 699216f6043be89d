//! Which cases a command is about.

use anyhow::{Result, bail};
use model::support::places::absolute;
use model::support::text::closest;

use super::case::Case;

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Selection {
    /// Only cases whose name contains one of these; a case's file works too
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// Match whole names, not parts of them
    #[arg(long)]
    pub exact: bool,
    /// Only cases with one of these tags
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    pub tags: Vec<String>,
    /// Leave out cases with any of these tags
    #[arg(long = "skip-tag", value_name = "TAG", value_delimiter = ',')]
    pub skipped_tags: Vec<String>,
}

impl Selection {
    fn fits(&self, filter: &str, name: &str) -> bool {
        if self.exact { name == filter } else { name.contains(filter) }
    }

    fn names(&self, filter: &str, case: &Case) -> bool {
        let by_path = || absolute(case.span.path()).starts_with(absolute(filter.as_ref()));
        self.fits(filter, &case.name) || (!self.exact && filter.contains(['/', '.']) && by_path())
    }

    /// Applies the filters to a case of which only the name is known.
    pub fn admits_name(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| self.fits(filter, name))
    }

    /// Fails for a filter that fits none of `names`, where only the names of cases are known.
    pub fn verify_names(&self, names: &[&str]) -> Result<()> {
        for filter in &self.filters {
            if !names.iter().any(|name| self.fits(filter, name)) {
                let parts = names.iter().flat_map(|name| name.split('/'));
                let nearest = closest(filter, names.iter().copied().chain(parts));
                let hint = nearest.map(|nearest| format!("; did you mean `{nearest}`?"));
                bail!("no case matches `{filter}`{}", hint.unwrap_or_default());
            }
        }
        Ok(())
    }

    pub fn admits(&self, case: &Case) -> bool {
        let has = |tag: &String| case.tags.iter().any(|own| own.eq_ignore_ascii_case(tag));
        (self.filters.is_empty() || self.filters.iter().any(|filter| self.names(filter, case)))
            && (self.tags.is_empty() || self.tags.iter().any(has))
            && !self.skipped_tags.iter().any(has)
    }

    /// Fails for a filter or a tag that fits no case at all, which is likely a typo.
    pub fn verify(&self, cases: &[Case]) -> Result<()> {
        let hint = |nearest: Option<&str>| match nearest {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "`warmcheck list` shows the cases".to_owned(),
        };
        for filter in &self.filters {
            if !cases.iter().any(|case| self.names(filter, case)) {
                let names = cases.iter().map(|case| case.name.as_str());
                let parts = names.clone().flat_map(|name| name.split('/'));
                bail!("no case matches `{filter}`; {}", hint(closest(filter, names.chain(parts))));
            }
        }
        let known = || cases.iter().flat_map(|case| &case.tags).map(String::as_str);
        if let Some(tag) = self
            .tags
            .iter()
            .chain(&self.skipped_tags)
            .find(|tag| !known().any(|own| own.eq_ignore_ascii_case(tag)))
        {
            bail!("no case has the tag `{tag}`; {}", hint(closest(tag, known())));
        }
        Ok(())
    }
}
