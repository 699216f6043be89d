//! Groups values by a key.

use std::collections::HashMap;
use std::hash::Hash;

/// Returns each key with its values. Keys stay in the order in which they first appear.
pub fn grouped<K: Clone + Eq + Hash, V>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> Vec<(K, Vec<V>)> {
    let (mut groups, mut index_of) = (Vec::new(), HashMap::new());
    for (key, value) in pairs {
        let index = *index_of.entry(key).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[index].1.push(value);
    }
    groups
}
