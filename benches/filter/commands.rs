//! A filter of ten billion URLs, through the real binary.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use indicatif::HumanBytes;

const CRAWLER: &str = env!("CARGO_BIN_EXE_crawler");
const TEMPLATE: &[u8; 54] = b"https://site-0000.example.com/items/0000000000000000/\n";

/// The line of URL `number`, with its line feed.
#[inline]
fn url(number: u64) -> [u8; 54] {
    // Each four bits become a letter from a to p.
    let letters = |bits: u32| {
        let spread = (u64::from(bits) | u64::from(bits) << 16) & 0x0000_ffff_0000_ffff;
        let spread = (spread | spread << 8) & 0x00ff_00ff_00ff_00ff;
        (((spread | spread << 4) & 0x0f0f_0f0f_0f0f_0f0f) + 0x6161_6161_6161_6161).to_le_bytes()
    };
    let (mut line, mixed) = (*TEMPLATE, number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    line[36..44].copy_from_slice(&letters((mixed >> 32) as u32));
    line[44..52].copy_from_slice(&letters(mixed as u32));
    line.copy_within(40..44, 13);
    line
}

fn write_lines(mut out: impl Write, lines: impl Iterator<Item = [u8; 54]>) {
    let mut buffer = Vec::new();
    for line in lines {
        buffer.extend_from_slice(&line);
        if buffer.len() > 60_000 {
            out.write_all(&buffer).unwrap();
            buffer.clear();
        }
    }
    out.write_all(&buffer).unwrap();
}

/// Like [`url`], and never inserted.
fn stranger(number: u64) -> [u8; 54] {
    let mut line = url(number);
    line[8..12].copy_from_slice(b"else");
    line
}

/// Pipes those of `lines` that are in a part to a command that is told so. Counts the URLs and strangers that it prints.
fn in_parts(arguments: &[&str], parts: u32, lines: impl Iterator<Item = [u8; 54]> + Clone + Send) -> [u64; 2] {
    let mut printed = [0; 2];
    for part in 0..parts {
        let mut command = Command::new(CRAWLER);
        command
            .args(arguments)
            .args(["--part", &format!("{}/{parts}", part + 1)])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        // The command would skip the other parts' URLs itself. Leaving them out saves the pipe from carrying them.
        let is_in_part = move |line: &[u8; 54]| {
            ((twox_hash::XxHash3_128::oneshot(&line[..53]) >> 64) * u128::from(parts)) >> 64 == part.into()
        };
        let lines = lines.clone().filter(is_in_part);
        std::thread::scope(|scope| {
            scope.spawn(|| write_lines(stdin, lines));
            BufReader::new(stdout).lines().for_each(|line| printed[usize::from(&line.unwrap()[8..12] == "else")] += 1);
        });
        assert!(child.wait().unwrap().success());
    }
    printed
}

pub fn huge(urls: u64) {
    const PART_BYTES: u64 = 13 << 30;
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("filter");
    let (file, samples) = (path.to_str().unwrap(), urls / 100);
    let run = |arguments: &[&str]| assert!(Command::new(CRAWLER).args(arguments).status().unwrap().success());
    // Each URL is its own key, so raw keys set the same bits, and sooner.
    run(&[
        "filter",
        "reserve",
        file,
        "--fixed",
        "--keys",
        "raw",
        "--capacity",
        &urls.to_string(),
        "--error-rate",
        "1e-4",
    ]);
    let (bytes, started) = (fs::metadata(file).unwrap().len(), Instant::now());
    let parts = bytes.div_ceil(PART_BYTES) as u32;
    in_parts(&["filter", "add", file], parts, (0..urls).map(url));
    println!("{urls} URLs added in {parts} parts and {:.0?}; the file has {}", started.elapsed(), HumanBytes(bytes));
    run(&["filter", "info", file]);
    let asked = (0..samples).flat_map(|number| [url(100 * number), stranger(number)]);
    let [found, claimed] = in_parts(&["filter", "exists", file], parts, asked);
    let missed = samples - found;
    println!("{missed} false negatives among {samples}; {claimed} false positives among {samples} others");
    let times = (0..20).map(|number| {
        rustix::fs::fadvise(File::open(file).unwrap(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
        let (line, started) = (url(number * 7919), Instant::now());
        let output = Command::new(CRAWLER)
            .args(["filter", "exists", file, str::from_utf8(&line[..53]).unwrap()])
            .output()
            .unwrap();
        assert_eq!(output.stdout, line);
        started.elapsed()
    });
    println!("exists on one key, with the file not cached: at most {:.1?} in 20 runs", times.max().unwrap());
}
