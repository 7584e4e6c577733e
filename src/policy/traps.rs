//! Paths that a relative link makes longer for ever.

/// How often a segment, or a cycle of segments, may stand in a row.
const MAX_REPEATS: usize = 3;
/// A longer cycle runs into the limit on a URL's length instead.
const MAX_CYCLE: usize = 16;

/// Whether `path` has a segment, or a cycle of segments, more than [`MAX_REPEATS`] times in a row.
pub(super) fn repeats_itself(path: &str) -> bool {
    let path = path.as_bytes();
    // Most paths have no two bytes that start so many segments. `seen[n]` has a bit for those that start over `n`.
    let (mut seen, mut count) = ([0u64; MAX_REPEATS + 1], 0);
    for slash in memchr::memchr_iter(b'/', path) {
        let first = path.get(slash + 1).copied().unwrap_or(b'/');
        let second = path.get(slash + 2).copied().filter(|_| first != b'/').unwrap_or(b'/');
        let mut carry = 1 << (first.wrapping_mul(5).wrapping_add(second) % 64);
        seen.iter_mut().for_each(|bits| (carry, *bits) = (carry & *bits, carry | *bits));
        count += 1;
    }
    if seen[MAX_REPEATS] == 0 {
        return false;
    }
    let segments = || path.split(|&byte| byte == b'/').skip(1);
    (1..=MAX_CYCLE.min(count / (MAX_REPEATS + 1))).any(|cycle| {
        let mut run = 0;
        segments().zip(segments().skip(cycle)).any(|(earlier, later)| {
            run = if earlier == later { run + 1 } else { 0 };
            run >= cycle * MAX_REPEATS
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_repeats_pass_and_four_do_not() {
        for path in ["/", "/a/a/a/", "/x/a/b/a/b/a/b/a", "/1/a/1/b/1/c/1/d/1"] {
            assert!(!repeats_itself(path), "{path}");
        }
        for path in ["/a/a/a/a", "/x/a/b/a/b/a/b/a/b/y", "/a/b/c/a/b/c/a/b/c/a/b/c/", "/a/////"] {
            assert!(repeats_itself(path), "{path}");
        }
    }

    #[test]
    fn the_shortcut_misses_no_cycle() {
        let (mut rng, mut traps) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut segments = Vec::new();
            for _ in 0..rng.usize(1..4) {
                let cycle: Vec<_> = (0..rng.usize(1..4)).map(|_| ["", "a", "b", "ab", "abc"][rng.usize(..5)]).collect();
                segments.extend(cycle.repeat(rng.usize(1..5)));
            }
            let is_trap = (1..=MAX_CYCLE).any(|cycle| {
                segments.windows(cycle * (MAX_REPEATS + 1)).any(|run| run == run[..cycle].repeat(MAX_REPEATS + 1))
            });
            assert_eq!(repeats_itself(&format!("/{}", segments.join("/"))), is_trap, "{segments:?}");
            traps += usize::from(is_trap);
        }
        assert!((5_000..15_000).contains(&traps), "{traps}");
    }
}
