//! Pictures that are more than 8-bit colour: deep values, transparency, and rare forms of file.

use std::io::Cursor;

use image::{DynamicImage, GrayAlphaImage, ImageBuffer, ImageFormat, Luma, RgbaImage};
use lowburn_data::{
    image::{Filter, Transform},
    pixels::{self, Alpha, Header, Rendering},
};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use tiff::encoder::{TiffEncoder, TiffValue, colortype};

use crate::{
    decoding::assert_bounded,
    scene::{Scene, assert_tells, difference, fixtures, images},
};

fn png(picture: impl Into<DynamicImage>) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.into().write_to(&mut file, ImageFormat::Png).unwrap();
    file.into_inner()
}

fn deep_png(values: [u16; 4]) -> Vec<u8> {
    png(ImageBuffer::<Luma<u16>, _>::from_raw(2, 2, values.to_vec()).unwrap())
}

fn grey_tiff<C: colortype::ColorType>(values: &[C::Inner; 4]) -> Vec<u8>
where
    [C::Inner]: TiffValue,
{
    let mut file = Cursor::new(Vec::new());
    TiffEncoder::new(&mut file).unwrap().write_image::<C>(2, 2, values).unwrap();
    file.into_inner()
}

/// The red of each pixel of a picture of 2 x 2, as a data set gives it.
fn levels(file: &[u8], change: impl FnOnce(&mut Rendering)) -> Vec<u8> {
    let scene = Scene::with(&[]);
    scene.write("picture", file);
    let set = scene.open_with("picture", |options| {
        options.unlabelled = true;
        change(&mut options.rendering);
    });
    images(&set.unwrap(), Transform::centred(2, 1.0, Filter::Bilinear))
        .remove(0)
        .pixels
        .data
        .into_iter()
        .step_by(3)
        .collect()
}

#[test]
fn deep_values_are_scaled_by_the_range_that_they_use() {
    let cases = [
        (deep_png([0, 1, 100, 200]), [0, 1, 100, 200]),
        (deep_png([0, 16, 2048, 4095]), [0, 1, 128, 255]),
        (deep_png([0, 256, 4096, 65535]), [0, 1, 16, 255]),
        (grey_tiff::<colortype::Gray32Float>(&[-0.01, 0.2, f32::NAN, 1.01]), [0, 51, 0, 255]),
        (grey_tiff::<colortype::Gray32Float>(&[0.0, 1.0, 100.0, 255.0]), [0, 1, 100, 255]),
        (grey_tiff::<colortype::Gray64Float>(&[-2.0, -1.2, 2.0, 0.4]), [0, 51, 255, 153]),
        (grey_tiff::<colortype::GrayI16>(&[-2000, -1000, 0, 3000]), [0, 51, 102, 255]),
        (grey_tiff::<colortype::Gray32>(&[0, 200_000, 400_000, 1_000_000]), [0, 51, 102, 255]),
    ];
    for (file, expected) in cases {
        assert_eq!(levels(&file, |_| {}), expected);
    }
    assert_eq!(
        levels(&deep_png([0, 100, 200, 900]), |rendering| rendering.range = Some([100.0, 611.0])),
        [0, 0, 50, 255]
    );
}

#[test]
fn a_drawing_that_lies_in_the_alpha_channel_is_seen() {
    let drawing = |ink: u8| png(GrayAlphaImage::from_raw(2, 2, vec![ink, 0, ink, 255, ink, 51, ink, 0]).unwrap());
    assert_eq!(levels(&drawing(0), |_| {}), [255, 0, 204, 255]);
    assert_eq!(levels(&drawing(255), |_| {}), [0, 255, 51, 0]);
    assert_eq!(levels(&drawing(0), |rendering| rendering.alpha = Alpha::Drop), [0; 4]);

    let red_on_nothing = png(RgbaImage::from_raw(2, 2, [[0, 0, 0, 0], [200, 0, 0, 255]].repeat(2).concat()).unwrap());
    assert_eq!(levels(&red_on_nothing, |_| {}), [0, 200, 0, 200]);
    assert_eq!(levels(&red_on_nothing, |rendering| rendering.alpha = Alpha::White), [255, 200, 255, 200]);
}

#[test]
fn what_becomes_of_deep_and_transparent_pictures_is_told() {
    let scene = Scene::with(&["a/0.png"]);
    scene.write("a/1.png", deep_png([0; 4]));
    scene.write("a/2.png", png(RgbaImage::new(2, 2)));
    let set = scene.open("").unwrap();
    assert_tells(&set, &["more than 8 bits a channel: 1", "--value-range"]);
    assert_tells(&set, &["transparency: 1", "--alpha"]);
}

#[test]
fn rare_forms_of_tiff_and_pnm_give_pillows_pixels() {
    for (name, file, expected) in fixtures("rare") {
        let (mean, largest) =
            difference(&pixels::decode(&file).unwrap_or_else(|cause| panic!("{name}: {cause}")), &expected);
        assert!(
            if name.contains("jpeg") { mean <= 1.0 } else { largest == 0 },
            "{name}: mean {mean}, largest {largest}"
        );
        assert!(Header::read(Cursor::new(&file[..file.len() / 2])).is_err(), "{name}");
    }
}

#[test]
fn what_cannot_be_decoded_is_refused_by_its_header_with_the_remedy() {
    let reason = |file: &[u8]| Header::read(Cursor::new(file)).unwrap_err().to_string();
    assert!(reason(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic").starts_with("HEIC cannot be read; convert"));
    assert!(reason(b"\0\0\0\x1cftypavif\0\0\0\0avifmif1").starts_with("AVIF cannot be read; convert"));
    let mut file = grey_tiff::<colortype::Gray8>(&[0; 4]);
    let compression = file.windows(4).position(|entry| entry == [3, 1, 3, 0]).unwrap();
    file[compression + 8] = 6;
    assert!(reason(&file).contains("compression 6"), "{}", reason(&file));
}

#[test]
fn damaged_rare_files_cause_no_panic_and_stay_inside_their_bound() {
    let files: Vec<_> = fixtures("rare").into_iter().filter(|(name, ..)| !name.contains("jpeg")).collect();
    let damage = prop::collection::vec((any::<Index>(), any::<u8>()), 1..4);
    let config = ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Default::default()
    };
    proptest!(config, |(which in any::<Index>(), damage in damage)| {
        let mut file = which.get(&files).1.clone();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut file) = *byte);
        assert_bounded(&file);
    });
}
