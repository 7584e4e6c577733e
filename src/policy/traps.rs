//! Paths that a relative link makes longer for ever.

/// How often a segment, or a cycle of segments, may stand in a row.
const MAX_REPEATS: usize = 3;
/// A longer cycle runs into the limit on a URL's length instead.
const MAX_CYCLE: usize = 16;

/// Whether `path` has a segment, or a cycle of segments, more than [`MAX_REPEATS`] times in a row.
pub(super) fn repeats_itself(path: &str) -> bool {
    let path = path.as_bytes();
    if !may_repeat_a_segment(path) {
        return false;
    }
    let segment_count = memchr::memchr_iter(b'/', path).count();
    let longest_cycle = MAX_CYCLE.min(segment_count / (MAX_REPEATS + 1));
    (1..=longest_cycle).any(|cycle| has_cycle(path, cycle))
}

/// A quick test that most paths fail: whether more than [`MAX_REPEATS`] segments may start with the same two bytes.
fn may_repeat_a_segment(path: &[u8]) -> bool {
    // The two bytes are hashed to one of 64 bits. `seen[n]` has the bits that have occurred more than `n` times.
    let mut seen = [0u64; MAX_REPEATS + 1];
    for slash in memchr::memchr_iter(b'/', path) {
        let first = path.get(slash + 1).copied().unwrap_or(b'/');
        let second = if first == b'/' { b'/' } else { path.get(slash + 2).copied().unwrap_or(b'/') };
        let mut bit = 1 << (first.wrapping_mul(5).wrapping_add(second) % 64);
        for bits in &mut seen {
            let already_set = *bits & bit;
            *bits |= bit;
            bit = already_set;
        }
    }
    seen[MAX_REPEATS] != 0
}

/// Whether some `cycle` segments stand more than [`MAX_REPEATS`] times in a row.
fn has_cycle(path: &[u8], cycle: usize) -> bool {
    let segments = || path.split(|&byte| byte == b'/').skip(1);
    let mut run = 0;
    for (earlier, later) in segments().zip(segments().skip(cycle)) {
        run = if earlier == later { run + 1 } else { 0 };
        if run >= cycle * MAX_REPEATS {
            return true;
        }
    }
    false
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
        let mut rng = fastrand::Rng::with_seed(1);
        let mut traps = 0;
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
