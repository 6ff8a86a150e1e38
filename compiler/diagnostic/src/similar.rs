//! Suggestions for a name that is not known.

/// The few candidates that `name` may be a slip for, nearest first.
pub fn similar<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> Vec<String> {
    const MOST: usize = 3;
    const LONGEST: usize = 200;
    if name.len() > LONGEST {
        return Vec::new();
    }
    let lower = name.to_lowercase();
    let mut near = Vec::new();
    for candidate in candidates {
        let candidate = candidate.as_ref();
        let (shorter, longer) = (name.len().min(candidate.len()), name.len().max(candidate.len()));
        if candidate == name || longer > LONGEST || shorter == 0 {
            continue;
        }
        let other = candidate.to_lowercase();
        let allowed = (longer / 3).max(1);
        let related = shorter >= 3 && (other.contains(&lower) || abbreviates(&other, &lower));
        if related || longer - shorter <= allowed {
            let distance = strsim::osa_distance(&lower, &other);
            if related || (distance <= allowed && distance < longer) {
                near.push((distance, candidate.to_owned()));
            }
        }
    }
    near.sort_unstable();
    near.dedup();
    near.into_iter().take(MOST).map(|(_, candidate)| candidate).collect()
}

/// Whether `short` is made of the start of each word of `long`, as `strlen` is of `string_length`.
fn abbreviates(short: &str, long: &str) -> bool {
    let mut rest = short.as_bytes();
    long.split('_').filter(|word| !word.is_empty()).all(|word| {
        let shared = rest.iter().zip(word.bytes()).take_while(|(a, b)| **a == *b).count();
        rest = &rest[shared..];
        shared >= word.len().min(3)
    }) && rest.is_empty()
}
