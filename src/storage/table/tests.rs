//! The table beside a map.

use fastrand::Rng;

use super::*;
use crate::Error;

fn folder_in(path: &std::path::Path, compresses: bool) -> RunFolder {
    let tuning =
        Tuning { memory_bytes: 1500, block_bytes: 40, compresses, merge_ratio: 1.0, most_dead_share: Some(0.25) };
    RunFolder { path: path.to_owned(), prefix: "rows-", tuning, damaged: Error::QueueDamaged }
}

fn all_rows(table: &Table<u16>) -> BTreeMap<u16, Vec<u8>> {
    table.rows(0, u16::MAX).collect::<Result<_>>().unwrap()
}

#[test]
fn a_table_has_its_newest_rows_and_its_last_save_stays_whole() {
    for seed in 0..4 {
        let (mut rng, scratch) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let folder = folder_in(scratch.path(), seed % 2 == 0);
        let (mut table, mut model) = (Table::empty(folder.clone()), BTreeMap::new());
        let (mut saved_runs, mut saved_model) = (Vec::new(), BTreeMap::new());
        for step in 0..1500 {
            let key = rng.u16(..200);
            let value = (rng.u8(..3) > 0).then(|| vec![rng.u8(..); rng.usize(..9)]);
            table.set(key, value.as_deref());
            match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
            table.make_room().unwrap();
            table.maintain().unwrap();
            let asked = rng.u16(..200);
            assert_eq!(table.get(asked).unwrap().as_ref(), model.get(&asked));
            if step % 50 == 0 {
                assert_eq!(all_rows(&table), model);
                assert_eq!(all_rows(&Table::open(folder.clone(), &saved_runs).unwrap()), saved_model);
                let save = table.save().unwrap();
                (saved_runs, saved_model) = (save.runs.clone(), model.clone());
                save.write().unwrap();
                table.forget_earlier_saves();
            }
        }
        table.compact().unwrap();
        let runs = table.save().unwrap().runs;
        table.forget_earlier_saves();
        assert!(runs.len() < 6 && fs::read_dir(scratch.path()).unwrap().count() == runs.len(), "{runs:?}");
    }
}

#[test]
fn a_damaged_block_is_an_error() {
    let scratch = tempfile::tempdir().unwrap();
    let mut table = Table::empty(folder_in(scratch.path(), false));
    table.set(7, Some(b"value"));
    table.compact().unwrap();
    let path = fs::read_dir(scratch.path()).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&path).unwrap();
    let place = memchr::memmem::find(&bytes, b"value").unwrap();
    bytes[place] ^= 1;
    fs::write(path, bytes).unwrap();
    assert!(matches!(table.get(7), Err(Error::QueueDamaged(_))) && table.check().is_err());
}

#[test]
fn deleting_a_few_large_rows_among_many_small_ones_frees_their_bytes() {
    let scratch = tempfile::tempdir().unwrap();
    let mut table = Table::<u16>::empty(folder_in(scratch.path(), false));
    (0..1000).for_each(|key| table.set(key, Some(&[0; 10])));
    table.compact().unwrap();
    let small_rows = table.file_bytes();
    (1000..1005).for_each(|key| table.set(key, Some(&[0; 10_000])));
    table.compact().unwrap();
    (1000..1005).for_each(|key| table.set(key, None));
    table.compact().unwrap();
    assert_eq!((table.file_bytes(), all_rows(&table).len()), (small_rows, 1000));
}
