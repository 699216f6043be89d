//! `--shard K/N`: a part of a suite that depends on nothing but its case files.

use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;

use model::support::hash;
use suite::{Case, GpuNeed};

use super::case::PlannedCase;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shard {
    /// The index counts from 0.
    index: usize,
    total: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.trim().parse::<u32>().ok().map(|it| it as usize);
        match text.split_once('/').and_then(|(k, n)| number(k).zip(number(n))) {
            Some((k, total)) if (1..=total).contains(&k) => Ok(Self { index: k - 1, total }),
            _ => Err("write it like 2/3, with K from 1 to N"),
        }
    }
}

impl Shard {
    /// Returns K and N as they were typed.
    pub fn numbers(self) -> (usize, usize) {
        (self.index + 1, self.total)
    }

    /// Leaves only this shard's cases in `plan`.
    pub fn narrow(self, plan: &mut Vec<PlannedCase>) {
        let classed =
            plan.iter().map(|planned| (hardware_class(&planned.case), planned.case.name.as_str()));
        let own: HashSet<String> = self.members(classed).into_iter().map(str::to_owned).collect();
        plan.retain(|planned| own.contains(&planned.case.name));
    }

    /// Sorts each class of hardware by a hash of the name, and splits it into contiguous ranges. A new
    /// case then moves only the few at the ends, and one folder of slow cases does not fill one shard.
    fn members<'a>(self, cases: impl Iterator<Item = (String, &'a str)>) -> Vec<&'a str> {
        let mut classes: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (class, name) in cases {
            classes.entry(class).or_default().push(name);
        }
        let (mut own, mut placed) = (Vec::new(), 0);
        for mut names in classes.into_values() {
            names.sort_by_cached_key(|name| (hash::key([name]), *name));
            // This counts the cases that the first `shards` would get if they were dealt out like cards.
            let dealt = |cases: usize, shards: usize| {
                cases / self.total * shards + (cases % self.total).min(shards)
            };
            let cut = |shards| dealt(placed + names.len(), shards) - dealt(placed, shards);
            own.extend(&names[cut(self.index)..cut(self.index + 1)]);
            placed += names.len();
        }
        own
    }
}

/// Returns a text that is equal for cases that need the same hardware, however they spell it.
fn hardware_class(case: &Case) -> String {
    let Some(need) = &case.gpu else { return String::new() };
    let mut models: Vec<String> = need.models.iter().map(|model| model::gpu::slug(model)).collect();
    models.sort();
    GpuNeed { models, count: Some(case.gpu_count()), ..need.clone() }.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Classed = (String, String);

    fn suite(sizes: &[usize]) -> Vec<Classed> {
        let class = |(class, &size): (usize, &usize)| {
            (0..size).map(move |number| (class.to_string(), format!("{class}/{number}")))
        };
        sizes.iter().enumerate().flat_map(class).collect()
    }

    fn shards(cases: &[Classed], total: usize) -> Vec<Vec<&str>> {
        let classed = || cases.iter().map(|(class, name)| (class.clone(), name.as_str()));
        (0..total).map(|index| Shard { index, total }.members(classed())).collect()
    }

    #[test]
    fn shards_hold_each_case_once_and_are_even_overall_and_in_each_class() {
        for sizes in [&[0][..], &[1, 1, 1, 1, 1], &[7, 2, 13, 1], &[100, 33]] {
            for total in 1..=9 {
                let cases = suite(sizes);
                let shards = shards(&cases, total);
                assert_eq!(shards.concat().len(), cases.len());
                assert_eq!(shards.concat().into_iter().collect::<HashSet<_>>().len(), cases.len());
                for class in ["", "0/", "1/", "2/"] {
                    let of_class = |shard: &Vec<&str>| {
                        shard.iter().filter(|name| name.starts_with(class)).count()
                    };
                    let sizes = || shards.iter().map(of_class);
                    assert!(sizes().max() <= sizes().min().map(|least| least + 1), "{shards:?}");
                }
            }
        }
    }

    #[test]
    fn a_new_case_moves_fewer_than_one_for_each_shard_and_class() {
        for size in 100..120 {
            let (before, after) = (suite(&[size, 61]), suite(&[size + 1, 61]));
            let pairs = shards(&before, 4).into_iter().zip(shards(&after, 4));
            let moved = pairs.map(|(old, new)| old.iter().filter(|it| !new.contains(it)).count());
            assert!(moved.sum::<usize>() < 4 * 2);
        }
    }

    #[test]
    fn only_k_from_1_to_n_is_a_shard() {
        assert_eq!(" 2 / 3".parse(), Ok(Shard { index: 1, total: 3 }));
        for text in ["0/3", "4/3", "1/0", "2", "-1/2", "1/2/3", "1/99999999999999999999"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
