//! Tests the kernel cache on temporary folders. A new `Cache` stands in for a new process.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use super::*;

fn open(folder: &Path, cache_limit: u64) -> Cache {
    Cache::new(&Settings { cache_dir: Some(folder.into()), cache_limit, ..Settings::default() })
}

/// Whether a new process would find `name` in `folder`. A miss compiles and stores the entry.
fn hits(folder: &Path, limit: u64, name: &str) -> bool {
    let mut hit = true;
    let image = open(folder, limit).get_or_compile(Key::new(&[name]), || {
        hit = false;
        Ok(name.repeat(100).into_bytes())
    });
    assert_eq!(*image.unwrap(), *name.repeat(100).as_bytes());
    hit
}

fn file(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{}.kernel", Key::new(&[name])))
}

#[test]
fn parts_do_not_run_together() {
    assert_ne!(Key::new(&["ab", "c"]), Key::new(&["a", "bc"]));
}

#[test]
fn a_damaged_entry_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, path) = (folder.path(), file(folder.path(), "a"));
    assert_eq!([hits(folder, 1000, "a"), hits(folder, 1000, "b")], [false, false]);
    let whole = fs::read(&path).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    let another = fs::read(file(folder, "b")).unwrap();
    for damaged in [vec![], whole[..whole.len() - 1].to_vec(), flipped(0), flipped(99), another] {
        fs::write(&path, damaged).unwrap();
        assert_eq!([hits(folder, 1000, "a"), hits(folder, 1000, "a")], [false, true]);
    }
}

#[test]
fn the_oldest_entry_is_evicted_and_other_files_stay() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("notes.kernel"), [0; 1000]).unwrap();
    for (name, age) in [("a", 20), ("b", 10)] {
        hits(folder, 300, name);
        let then = SystemTime::now() - Duration::from_secs(age);
        fs::File::open(file(folder, name)).unwrap().set_modified(then).unwrap();
    }
    assert_eq!([hits(folder, 300, "a"), hits(folder, 300, "c")], [true, false]);
    assert_eq!(["a", "b", "c"].map(|name| file(folder, name).exists()), [true, false, true]);
    assert!(folder.join("notes.kernel").exists());
}

#[test]
fn an_unusable_or_disabled_disk_only_misses() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!([hits(folder.path(), 0, "a"), hits(folder.path(), 0, "a")], [false, false]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    let blocked = folder.path().join("file");
    fs::write(&blocked, "").unwrap();
    assert_eq!([hits(&blocked, 1000, "a"), hits(&blocked, 1000, "a")], [false, false]);
}

#[test]
fn racing_threads_compile_once() {
    let (cache, compilations) = (Cache::new(&Settings::default()), AtomicUsize::new(0));
    let compile = || {
        compilations.fetch_add(1, Ordering::Relaxed);
        std::thread::sleep(Duration::from_millis(20));
        Ok(vec![7])
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(*cache.get_or_compile(Key::new(&[]), compile).unwrap(), [7]));
        }
    });
    assert_eq!(compilations.into_inner(), 1);
}

fn fetch(cache: &Cache, name: &str) {
    cache.get_or_compile(Key::new(&[name]), || Ok(name.repeat(100).into_bytes())).unwrap();
}

fn numbers(cache: &Cache) -> [u64; 5] {
    let all = cache.statistics();
    [all.memory_hits, all.disk_hits, all.compilations, all.disk_entries, all.disk_bytes]
}

#[test]
fn statistics_tell_where_entries_came_from() {
    let folder = tempfile::tempdir().unwrap();
    hits(folder.path(), 1000, "a");
    let cache = open(folder.path(), 1000);
    ["a", "a", "b", "b", "b", "c"].iter().for_each(|name| fetch(&cache, name));
    assert!(cache.get_or_compile(Key::new(&[]), || Err(accel_ir::error::internal("no"))).is_err());
    assert_eq!(numbers(&cache), [3, 1, 2, 3, 3 * 132]);
}

#[test]
fn clearing_removes_only_our_files() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("cache");
    let cache = open(&folder, 1000);
    cache.clear().unwrap();
    fetch(&cache, "a");
    let key = Key::new(&["b"]).to_string();
    let others = ["notes.kernel", "accel-draft-notes", &key, &(key.to_uppercase() + ".kernel")];
    others.iter().for_each(|name| fs::write(folder.join(name), "").unwrap());
    fs::create_dir(file(&folder, "c")).unwrap();
    fs::write(folder.join("accel-draft-x.kernel"), "").unwrap();
    cache.clear().unwrap();
    assert!(others.iter().all(|name| folder.join(name).exists()));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), others.len() + 1);
    fetch(&cache, "a");
    assert_eq!(numbers(&cache), [0, 0, 2, 1, 132]);
    let error = open(&folder.join(others[0]), 1000).clear().unwrap_err();
    assert_eq!(error.kind(), accel_ir::error::ErrorKind::Io);
}

#[test]
fn many_short_processes_keep_the_limit_and_seldom_scan() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, limit) = (folder.path(), 100 * 332);
    // A scan is detected by its removal of the abandoned temporary file.
    let [abandoned, young] =
        ["x", "y"].map(|name| folder.join(format!("accel-draft-{name}.kernel")));
    fs::write(&young, "").unwrap();
    let mut scans = 0;
    for name in 100..400 {
        fs::File::create(&abandoned).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        hits(folder, limit, &name.to_string());
        scans += usize::from(!abandoned.exists());
        assert!(open(folder, limit).statistics().disk_bytes <= limit);
    }
    assert!((2..=21).contains(&scans) && young.exists(), "{scans}");
}

#[test]
fn an_entry_beyond_the_limit_evicts_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let found = ["a", "large", "large", "a"].map(|name| hits(folder.path(), 140, name));
    assert_eq!(found, [false, false, false, true]);
}

#[test]
fn neither_eviction_nor_clearing_starts_a_second_compilation() {
    let (cache, key) = (Cache::new(&Settings::default()), Key::new(&[]));
    std::thread::scope(|scope| {
        let compile = || {
            (0..=MEMORY_ENTRIES).for_each(|name| fetch(&cache, &name.to_string()));
            cache.clear()?;
            scope.spawn(|| assert_eq!(*cache.get_or_compile(key, || Ok(vec![2])).unwrap(), [1]));
            std::thread::sleep(Duration::from_millis(50));
            Ok(vec![1])
        };
        cache.get_or_compile(key, compile).unwrap();
    });
}
