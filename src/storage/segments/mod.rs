//! One long series of bytes that only grows, kept in files of a fixed size. Full ones are compressed.
//!
//! A position counts the uncompressed bytes before it, so it stays valid when its segment is compressed. With `frames`
//! as the name of the first file, segment 3 is `frames.000003` and later `frames.000003.zst`. The first file may be longer
//! than a segment, as version 1 wrote it. It then stands in for all that it covers, until those are compressed.
//!
//! A writer can leave the rest of a segment unwritten, and remove the segments that it no longer needs.

mod compressed;
mod reader;
mod writer;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use indicatif::HumanBytes;

use self::compressed::CompressedSegment;
pub(crate) use self::reader::SegmentReader;
pub(crate) use self::writer::SegmentWriter;
use crate::Error;
use crate::error::{IoContext, Result};
use crate::storage::durable;

pub(crate) const SEGMENT_BYTES: u64 = if cfg!(test) { 2 << 10 } else { 16 << 20 };

/// The files of one series.
#[derive(Clone)]
pub(crate) struct Segments {
    first_file: PathBuf,
}

fn length_of(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |about| about.len())
}

/// Fills `buffer` from `offset` on, with zeros past the file's end.
fn read_padded(file: &File, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        let count = file.read_at(buffer, offset)?;
        if count == 0 {
            buffer.fill(0);
            break;
        }
        offset += count as u64;
        buffer = &mut buffer[count..];
    }
    Ok(())
}

fn remove_if_there(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.or_cannot("remove", path),
    }
}

impl Segments {
    pub fn new(first_file: PathBuf) -> Self {
        Self { first_file }
    }

    pub fn first_file(&self) -> &Path {
        &self.first_file
    }

    /// Zero once it has been compressed.
    pub fn first_file_length(&self) -> u64 {
        length_of(&self.first_file)
    }

    fn plain_path(&self, number: u64) -> PathBuf {
        if number == 0 { self.first_file.clone() } else { self.first_file.with_added_extension(format!("{number:06}")) }
    }

    fn compressed_path(&self, number: u64) -> PathBuf {
        self.first_file.with_added_extension(format!("{number:06}.zst"))
    }

    /// The uncompressed file that holds segment `number`, and the position of that file's first byte.
    fn plain_file(&self, number: u64) -> Option<(PathBuf, u64)> {
        let own = self.plain_path(number);
        if own.exists() {
            Some((own, number * SEGMENT_BYTES))
        } else if length_of(&self.first_file) > number * SEGMENT_BYTES {
            Some((self.first_file.clone(), 0))
        } else {
            None
        }
    }

    /// The numbers of the segments that have a file of their own.
    fn numbers(&self) -> BTreeSet<u64> {
        let mut numbers = BTreeSet::new();
        for entry in fs::read_dir(durable::folder_of(&self.first_file)).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let digits = name.to_str().and_then(|name| name.split('.').nth(1));
            let number = digits.and_then(|digits| digits.parse::<u32>().ok()).unwrap_or(0).into();
            if entry.path() == self.plain_path(number) || entry.path() == self.compressed_path(number) {
                numbers.insert(number);
            }
        }
        numbers
    }

    pub fn exists(&self) -> bool {
        !self.numbers().is_empty()
    }

    /// Whether segment 0 is still there.
    pub fn has_start(&self) -> bool {
        self.numbers().first() == Some(&0)
    }

    /// Removes the segments that end by `position`, the oldest first.
    pub fn remove_before(&self, position: u64) -> Result<()> {
        for &number in self.numbers().range(..position / SEGMENT_BYTES) {
            remove_if_there(&self.compressed_path(number))?;
            remove_if_there(&self.plain_path(number))?;
        }
        Ok(())
    }

    /// The position after the last byte.
    pub fn length(&self) -> u64 {
        let last = self.numbers().pop_last().unwrap_or(0);
        let bytes_in_last = match fs::metadata(self.plain_path(last)) {
            Ok(about) => about.len(),
            Err(_) => CompressedSegment::open(&self.compressed_path(last)).map_or(0, |segment| segment.length()),
        };
        (last * SEGMENT_BYTES + bytes_in_last).max(length_of(&self.first_file))
    }

    /// When the last segment was written to.
    pub fn modified(&self) -> Option<SystemTime> {
        let (path, _) = self.plain_file(self.length().saturating_sub(1) / SEGMENT_BYTES)?;
        fs::metadata(path).and_then(|about| about.modified()).ok()
    }

    /// The first position from `start` on that no file holds. A power cut can keep a segment and lose the end of the one before.
    pub fn first_gap(&self, start: u64) -> Option<u64> {
        for number in start / SEGMENT_BYTES..self.length() / SEGMENT_BYTES {
            let end = match self.plain_file(number) {
                Some((path, file_start)) => file_start + length_of(&path),
                None if self.compressed_path(number).exists() => continue,
                None => number * SEGMENT_BYTES,
            };
            if end < (number + 1) * SEGMENT_BYTES {
                return Some(end.max(start));
            }
        }
        None
    }

    /// The number of the first segment from the position `start` on that has no file, although a later one has.
    pub fn first_missing(&self, start: u64) -> Option<u64> {
        let numbers = self.numbers();
        let mut unlisted = (start / SEGMENT_BYTES..*numbers.last()?).filter(|number| !numbers.contains(number));
        // A listing can overlook a segment that is being compressed. Its plain file is the last of the two to change.
        unlisted.find(|&number| self.plain_file(number).is_none() && !self.compressed_path(number).exists())
    }

    /// Fails if a segment is missing before the last. It would read as zeros, and pass for damage or for a torn tail.
    pub fn check_none_is_missing(&self) -> Result<()> {
        let Some(number) = self.first_missing(0) else { return Ok(()) };
        let total = self.length();
        let remedy = if number == 0 {
            "start a new crawl with another --state".to_owned()
        } else {
            format!(
                "give up the journal's last {} of {} by removing the files beside it whose number is above {number}; \
                 the pages recorded there are then fetched again, except in a job, and their old records and WARC files \
                 are moved to the folder recovered/",
                HumanBytes(total.saturating_sub(number * SEGMENT_BYTES)),
                HumanBytes(total),
            )
        };
        Err(Error::JournalSegmentMissing { path: self.compressed_path(number), remedy })
    }

    /// Waits until the bytes at `positions` are on the disk.
    pub fn sync(&self, positions: Range<u64>) -> Result<()> {
        for number in positions.start / SEGMENT_BYTES..=positions.end / SEGMENT_BYTES {
            if let Some((path, _)) = self.plain_file(number) {
                durable::sync(&path)?;
            }
        }
        let may_have_new_file = positions.start.next_multiple_of(SEGMENT_BYTES) <= positions.end;
        if may_have_new_file {
            durable::sync(durable::folder_of(&self.first_file))?;
        }
        Ok(())
    }

    /// Compresses the segments `numbers`, which are full and on the disk. Ends early once `cancel` is raised.
    pub fn compress(&self, numbers: Range<u64>, cancel: &AtomicBool) -> Result<()> {
        for number in numbers {
            let Some((plain, file_start)) = self.plain_file(number) else { continue };
            let target = self.compressed_path(number);
            let start = number * SEGMENT_BYTES;
            if !target.exists() {
                compressed::write(&plain, start - file_start, &target, cancel)?;
            }
            if cancel.load(Ordering::Relaxed) {
                break;
            }
            let is_all_compressed = file_start + length_of(&plain) <= start + SEGMENT_BYTES;
            if is_all_compressed {
                remove_if_there(&plain)?;
            }
        }
        Ok(())
    }

    /// The error for damage at `position`, which tells how to cut the series there.
    pub fn damaged(&self, position: u64) -> Error {
        let number = position / SEGMENT_BYTES;
        let (path, offset) = match self.plain_file(number) {
            Some((path, file_start)) => (path, position - file_start),
            None => {
                let path = self.compressed_path(number);
                let offset = CompressedSegment::open(&path).map_or(0, |it| it.block_start(position % SEGMENT_BYTES));
                (path, offset)
            }
        };
        let total = self.length();
        let mut remedy = format!(
            "give up its last {} of {} with `truncate -s {offset} {}`",
            HumanBytes(total.saturating_sub(position)),
            HumanBytes(total),
            path.display()
        );
        if self.numbers().last().is_some_and(|&last| last > number) {
            remedy += &format!(" and by removing the files beside it whose number is above {number}");
        }
        Error::JournalDamaged { length: length_of(&path), path, position: offset, remedy }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    const SEGMENT: usize = SEGMENT_BYTES as usize;

    fn text(length: usize) -> Vec<u8> {
        (0..).flat_map(|number: u32| format!("line {number}\n").into_bytes()).take(length).collect()
    }

    fn read(segments: &Segments) -> Vec<u8> {
        let mut bytes = Vec::new();
        SegmentReader::new(segments.clone()).read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn names(folder: &Path) -> Vec<String> {
        let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        BTreeSet::from_iter(names).into_iter().collect()
    }

    #[test]
    fn one_long_file_is_split_and_compressed_and_reads_the_same_at_every_stage() {
        let folder = tempfile::tempdir().unwrap();
        let segments = Segments::new(folder.path().join("frames"));
        let bytes = text(4 * SEGMENT + 100);
        let old = 2 * SEGMENT + 7;
        fs::write(segments.first_file(), &bytes[..old]).unwrap();
        SegmentWriter::open(segments.clone(), old as u64).unwrap().append(&bytes[old..]).unwrap();
        for full in 0..=4 {
            segments.check_none_is_missing().unwrap();
            segments.compress(0..full, &AtomicBool::new(false)).unwrap();
            assert!(read(&segments) == bytes, "with {full} compressed");
        }
        let compressed = ["frames.000000.zst", "frames.000001.zst", "frames.000002.zst", "frames.000003.zst"];
        assert_eq!(names(folder.path()), [&compressed[..], &["frames.000004"]].concat());
        let by_any_tool = zstd::decode_all(&fs::read(segments.compressed_path(1)).unwrap()[..]).unwrap();
        assert!(by_any_tool == bytes[SEGMENT..2 * SEGMENT]);
    }

    #[test]
    fn it_can_be_cut_anywhere_and_written_on() {
        let bytes = text(3 * SEGMENT + 9);
        for end in [0, 1, SEGMENT - 1, SEGMENT, SEGMENT + 700, 3 * SEGMENT, 3 * SEGMENT + 9] {
            let folder = tempfile::tempdir().unwrap();
            let segments = Segments::new(folder.path().join("frames"));
            SegmentWriter::open(segments.clone(), 0).unwrap().append(&bytes).unwrap();
            segments.compress(0..3, &AtomicBool::new(false)).unwrap();
            SegmentWriter::open(segments.clone(), end as u64).unwrap().append(b"more").unwrap();
            assert!(read(&segments) == [&bytes[..end], b"more"].concat(), "cut at {end}");
        }
    }

    #[test]
    fn the_first_missing_segment_is_named_whether_or_not_it_was_compressed() {
        let folder = tempfile::tempdir().unwrap();
        let segments = Segments::new(folder.path().join("frames"));
        SegmentWriter::open(segments.clone(), 0).unwrap().append(&text(3 * SEGMENT + 9)).unwrap();
        segments.compress(0..2, &AtomicBool::new(false)).unwrap();
        segments.check_none_is_missing().unwrap();
        for (number, file) in [(2, "frames.000002"), (1, "frames.000001.zst"), (0, "frames.000000.zst")] {
            fs::remove_file(folder.path().join(file)).unwrap();
            let error = segments.check_none_is_missing().unwrap_err();
            let Error::JournalSegmentMissing { path, .. } = error else { panic!("{error}") };
            assert_eq!(path, segments.compressed_path(number));
        }
    }

    #[test]
    fn the_advised_cut_of_a_damaged_segment_keeps_what_is_before_the_damage() {
        let folder = tempfile::tempdir().unwrap();
        let segments = Segments::new(folder.path().join("frames"));
        let bytes = text(2 * SEGMENT + 9);
        SegmentWriter::open(segments.clone(), 0).unwrap().append(&bytes).unwrap();
        segments.compress(0..2, &AtomicBool::new(false)).unwrap();
        let error = segments.damaged(SEGMENT_BYTES + 1100);
        assert!(error.to_string().contains("whose number is above 1"), "{error}");
        let Error::JournalDamaged { path, position, .. } = error else { panic!("{error}") };
        fs::File::options().write(true).open(path).unwrap().set_len(position).unwrap();
        fs::remove_file(segments.plain_path(2)).unwrap();
        assert!(read(&segments) == bytes[..SEGMENT + 1024]);
    }
}
