use std::io::{Cursor, Read};

use lowburn_data::{
    Bytes,
    image::{ImageSet, Transform},
    pixels::{self, Crop, DecodeError, Filter, Header, Rgb},
};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::{
    heap::peak_of,
    scene::{Scene, centred, difference, fixtures, images, shade},
};

fn transformed(file: &[u8], transform: Transform) -> Rgb {
    let scene = Scene::with(&[]);
    scene.write("picture", file);
    images(&ImageSet::open_unlabelled(&[scene.path("picture")]).unwrap(), transform).remove(0).pixels
}

pub fn large_photos() -> Vec<(String, Vec<u8>, Rgb)> {
    let unpack = |packed: &[u8]| {
        let mut file = Vec::new();
        flate2::read::GzDecoder::new(packed).read_to_end(&mut file).unwrap();
        file
    };
    fixtures("large").into_iter().map(|(name, packed, expected)| (name, unpack(&packed), expected)).collect()
}

#[test]
fn every_format_gives_pillows_upright_pixels() {
    for (name, file, expected) in fixtures("formats") {
        let (mean, largest) = difference(&pixels::decode(&file).unwrap(), &expected);
        let is_lossy = name.ends_with(".jpg") || name.starts_with("lossy");
        assert!(if is_lossy { mean <= 1.0 } else { largest == 0 }, "{name}: mean {mean}, largest {largest}");
        let header = Header::read(Cursor::new(&file)).unwrap();
        assert_eq!((header.width(), header.height()), (expected.width, expected.height), "{name}");
    }
}

#[test]
fn a_picture_turned_by_its_tag_is_cropped_like_the_upright_one() {
    let crop = Crop { left: 1.5, top: 2.0, width: 7.0, height: 9.25 };
    for (name, file, upright) in fixtures("formats").iter().filter(|(name, ..)| name.ends_with(".png")) {
        let resized = pixels::decode_resized(file, crop, 11, 5, Filter::Bicubic).unwrap();
        assert_eq!(resized, upright.resize(crop, 11, 5, Filter::Bicubic), "{name}");
    }
}

#[test]
fn the_centred_transform_is_timms() {
    for (name, file, expected) in fixtures("centred") {
        let filter = if name.contains("bicubic") { Filter::Bicubic } else { Filter::Bilinear };
        let (mean, largest) = difference(&transformed(&file, Transform::centred(24, 0.875, filter)), &expected);
        assert!(mean < 0.05 && largest <= 1, "{name}: mean {mean}, largest {largest}");
    }
}

#[test]
fn fifty_megapixels_decoded_at_an_eighth_give_timms_crop() {
    for (name, file, expected) in large_photos() {
        let (mean, largest) = difference(&transformed(&file, centred(32)), &expected);
        assert!(mean < 0.5 && largest <= 3, "{name}: mean {mean}, largest {largest}");
    }
}

#[test]
fn a_file_cut_anywhere_before_its_last_pixels_is_refused_by_its_header() {
    for (name, file, _) in fixtures("formats") {
        // The animation's second frame is never needed, nor are the last bytes of a PNG or a TIFF directory.
        let needed = if name.ends_with(".gif") { file.len() / 2 } else { file.len() - 16 };
        for length in 0..needed {
            assert!(Header::read(Cursor::new(&file[..length])).is_err(), "{name} cut to {length}");
        }
    }
}

#[test]
fn data_after_the_picture_is_no_fault() {
    for (name, file, _) in fixtures("formats") {
        let longer = [&file[..], b"the film of a motion photo \xff\xd8\xff"].concat();
        assert_eq!(pixels::decode(&longer).unwrap(), pixels::decode(&file).unwrap(), "{name}");
    }
}

#[test]
fn a_header_that_claims_too_many_pixels_is_refused_before_any_allocation() {
    let mut png = shade(0);
    png[16..24].copy_from_slice(&[0, 0, 0xea, 0x60, 0, 0, 0xea, 0x60]);
    let mut jpeg = Rgb::from_fn(8, 8, |_, _| [0; 3]).to_jpeg(90);
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&[0xea, 0x60, 0xea, 0x60]);
    for file in [png, jpeg] {
        let (result, peak) = peak_of(|| pixels::decode(&file));
        assert!(matches!(result, Err(DecodeError::TooManyPixels { width: 60_000, height: 60_000 })), "{result:?}");
        assert!(peak < Bytes::kib(64), "{peak}");
    }
}

#[test]
fn a_crop_that_leaves_the_picture_is_cut_off() {
    let picture = Rgb::from_fn(8, 8, |x, y| [x as u8 * 30, y as u8 * 30, 0]);
    let resized = |left, width| picture.resize(Crop { left, width, ..Crop::WHOLE }, 4, 4, Filter::Bilinear);
    assert_eq!(resized(-3.0, 7.0), resized(0.0, 4.0));
    assert_eq!(resized(6.0, 50.0), resized(6.0, 2.0));
    assert_eq!(resized(99.0, f64::NAN).pixel(0, 0)[0], 210);
}

#[test]
fn a_webp_chunk_that_claims_too_much_is_refused_by_the_header() {
    let claim = |mut file: Vec<u8>, chunk: &[u8], offset: usize| {
        let place = file.windows(4).position(|name| name == chunk).unwrap() + offset;
        file[place..][..4].copy_from_slice(&[0xff, 0x3f, 0xff, 0x3f]);
        Header::read(Cursor::new(file)).unwrap_err()
    };
    let fixture = |name: &str| fixtures("formats").into_iter().find(|fixture| fixture.0 == name).unwrap();
    assert!(matches!(claim(fixture("turned6.webp").1, b"EXIF", 4), DecodeError::Truncated));

    let (_, plain, expected) = fixture("lossy.webp");
    let [width, height] = [expected.width, expected.height].map(|side| (side - 1).to_le_bytes());
    let length = (plain.len() as u32 + 10).to_le_bytes();
    let extended =
        [b"RIFF", &length[..], b"WEBPVP8X\x0a\0\0\0\0\0\0\0", &width[..3], &height[..3], &plain[12..]].concat();
    assert_eq!(pixels::decode(&extended).unwrap(), pixels::decode(&plain).unwrap());
    assert!(claim(extended, b"VP8 ", 14).to_string().contains("disagree"));
}

/// Decodes `file` if its header is accepted, and holds the peak against the header's figure.
pub fn assert_bounded(file: &[u8]) {
    let (header, peak) = peak_of(|| Header::read(Cursor::new(file)));
    assert!(peak < Bytes::mib(4), "{peak} for the header of {:x?}", &file[..16]);
    let Ok(scratch) = header.map(|header| header.scratch(16, 16)) else { return };
    if scratch < Bytes::mib(32) {
        let (_, peak) = peak_of(|| pixels::decode_resized(file, Crop::WHOLE, 16, 16, Filter::Bicubic));
        assert!(peak <= scratch, "{peak} against {scratch} for {:x?}", &file[..16]);
    }
}

#[test]
fn damaged_files_cause_no_panic_and_stay_inside_their_bound() {
    let damage = prop::collection::vec((any::<Index>(), any::<u8>()), 1..6);
    // Shrinking a case that takes gigabytes would take minutes.
    let config = |cases| ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Default::default()
    };
    // In a large photo the tables and the first scan header lie in the first 400 bytes.
    for (files, reach, cases) in [(fixtures("formats"), usize::MAX, 3000), (large_photos(), 400, 40)] {
        proptest!(config(cases), |(which in any::<Index>(), damage in damage.clone())| {
            let mut file = which.get(&files).1.clone();
            let reach = reach.min(file.len());
            damage.iter().for_each(|(at, byte)| file[at.index(reach)] = *byte);
            assert_bounded(&file);
        });
    }
}
