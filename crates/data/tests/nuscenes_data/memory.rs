//! The stated bounds against what is really allocated.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use lowburn_data::{Allowance, Bytes, pixels::Rgb};

use crate::street::*;

struct Counting;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the block came from `System` with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

fn peak_of<T>(work: impl FnOnce() -> T) -> (T, Bytes) {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    (work(), Bytes((PEAK.load(Relaxed) - before) as u64))
}

#[test]
fn indexing_stays_inside_its_bound() {
    alone(|_| {
        // 6,000 key frames without files, and 30,000 boxes.
        let street = Street::new(1, 1);
        street.edit("sample_annotation", |rows| rows.truncate(1));
        for (table, copies) in [("sample", 6000), ("sample_data", 6000), ("sample_annotation", 30_000)] {
            let (rows, token) =
                (street.rows(table), street.rows("sample")[0]["token"].as_str().unwrap()[..28].to_owned());
            let rows = rows.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
            let copy = |n| rows.replace(&token, &format!("{token}{:04}", n % 6000)).replace("__0000", &format!("_{n}"));
            fs::write(street.path(table), format!("[{}]", (0..copies).map(copy).collect::<Vec<_>>().join(",")))
                .unwrap();
        }
        for table in ["sample", "sample_data", "sample_annotation"] {
            relocate(&street.path(table), &street.table(table));
        }
        for _cold_then_warm in 0..2 {
            let (dataset, peak) = peak_of(|| street.open());
            assert_says(&dataset.skipped()[5999].reason, &["file is missing"]);
            assert!(
                peak <= dataset.index_bytes() && peak * 4 > dataset.index_bytes(),
                "{peak} {}",
                dataset.index_bytes()
            );
        }
    });
}

#[test]
fn loading_stays_inside_its_bound() {
    alone(|_| {
        let (large_image, dense_scans) = (Street::new(1, 1), Street::new(1, 3));
        let image = Rgb::from_fn(1600, 900, |x, y| [(x * y) as u8, (x ^ y) as u8, (x * x) as u8]);
        fs::write(large_image.file("CAM_FRONT", 0), image.to_png()).unwrap();
        large_image.edit("sample_data", |rows| (rows[2]["width"], rows[2]["height"]) = (1600.into(), 900.into()));
        dense_scans.remove(&["lidarseg"]);
        for scan in (0..3).map(|frame| dense_scans.file("LIDAR_TOP", frame)) {
            fs::write(&scan, fs::read(&scan).unwrap().repeat(16)).unwrap();
        }
        for street in [large_image, dense_scans] {
            let (dataset, size) = (street.open().take(1), [704, 256]);
            let (frame, peak) = peak_of(|| dataset.stream(None, 0, size, true, Allowance::new(1, 1, Bytes(0))).next());
            let bound = dataset.frame_bytes(size) + dataset.largest_scratch(size);
            assert!(frame.unwrap().unwrap().labels.is_some() && peak <= bound && peak * 4 > bound, "{peak} {bound}");
        }
    });
}
