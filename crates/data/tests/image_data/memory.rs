use std::io::Cursor;

use image::{DynamicImage, ImageFormat, RgbImage};
use lowburn_data::{
    Bytes,
    image::{Filter, ImageSet, Rgb, Transform},
};

use crate::{
    decoding::large_photos,
    heap::peak_of,
    scene::{Scene, centred, shade},
};

/// Loads `file` under both transforms, holds the peak against the stated scratch, and returns that.
fn scratch_of(name: &str, file: &[u8], size: u32) -> Bytes {
    let scene = Scene::with(&[]);
    scene.write("picture", file);
    let set = ImageSet::open_unlabelled(&[scene.path("picture")]).unwrap();
    for transform in [centred(size), Transform::augmented(size, Filter::Bicubic)] {
        let (image, peak) = peak_of(|| set.load(0, &transform).unwrap());
        assert_eq!(image.pixels.data.len() as u32, size * size * 3);
        assert!(peak <= set.largest_scratch(&transform), "{name}: {peak} against {}", set.largest_scratch(&transform));
    }
    set.largest_scratch(&centred(size))
}

#[test]
fn each_format_decodes_inside_its_stated_scratch() {
    let rgb = DynamicImage::from(RgbImage::from_fn(1500, 1100, |x, y| [x as u8, y as u8, ((x * y) >> 6) as u8].into()));
    let (alpha, deep, grey) = (rgb.to_rgba8().into(), rgb.to_rgba16().into(), rgb.to_luma8().into());
    let flat = RgbImage::new(1500, 1100).into();
    let cases: [(ImageFormat, &[&DynamicImage]); 6] = [
        (ImageFormat::Jpeg, &[&rgb, &grey]),
        (ImageFormat::Png, &[&rgb, &deep, &grey]),
        (ImageFormat::WebP, &[&rgb, &alpha]),
        (ImageFormat::Bmp, &[&rgb]),
        (ImageFormat::Tiff, &[&rgb, &deep]),
        (ImageFormat::Gif, &[&flat]),
    ];
    for (format, pictures) in cases {
        for picture in pictures {
            let mut file = Cursor::new(Vec::new());
            picture.write_to(&mut file, format).unwrap();
            scratch_of(&format!("{format:?} {:?}", picture.color()), file.get_ref(), 224);
        }
    }
}

#[test]
fn a_fifty_megapixel_photo_takes_a_few_megabytes() {
    for (name, file, _) in large_photos() {
        assert!(scratch_of(&name, &file, 224) < Bytes::mib(12), "{name}");
    }
}

#[test]
fn a_progressive_photo_at_full_size_stays_inside_its_scratch() {
    let (name, file, _) = large_photos().into_iter().find(|(name, ..)| name.starts_with("progressive")).unwrap();
    assert!(scratch_of(&name, &file, 384) > Bytes::mib(280));
}

#[test]
fn a_pixel_a_panorama_and_a_strip_take_little() {
    for (width, height) in [(1, 1), (4000, 200), (200, 4000), (1, 60_000), (60_000, 1)] {
        let file = Rgb::from_fn(width, height, |x, y| [x as u8, y as u8, 9]).to_png();
        assert!(scratch_of(&format!("{width} x {height}"), &file, 224) < Bytes::mib(20), "{width} x {height}");
    }
}

#[test]
fn a_sample_costs_the_index_about_a_hundred_bytes() {
    const ROWS: usize = 100_000;
    let scene = Scene::with(&[]);
    scene.write("images/0000001.png", shade(0));
    scene.write("labels.csv", format!("file,label\n{}", "images/0000001.png,cat\n".repeat(ROWS)));
    let (set, peak) = peak_of(|| scene.open("labels.csv").unwrap());
    assert_eq!(set.len(), ROWS);
    // The stated peak also covers the longest row and the largest header that there could be.
    assert!(peak < set.held_bytes() && set.held_bytes() < Bytes(110) * ROWS, "{peak}, {}", set.held_bytes());
}
