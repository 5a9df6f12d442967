use std::fs;

use lowburn_data::{
    Allowance, Bytes, Key,
    image::{self, Filter, Image, ImageSet, Rgb, Transform},
};

use crate::scene::{Scene, allowance, centred, contents, images};

fn generated(classes: usize, per_class: usize) -> (Scene, ImageSet) {
    let scene = Scene::with(&[]);
    image::generate(&scene.path(""), classes, per_class, 32, 1).unwrap();
    let set = scene.open("").unwrap();
    (scene, set)
}

fn ids(images: &[Image]) -> Vec<u64> {
    images.iter().map(|image| image.id).collect()
}

#[test]
fn an_epoch_depends_only_on_its_key_and_resumes_anywhere() {
    let (_scene, set) = generated(3, 7);
    let epoch = |key, start, allowance| -> Vec<Image> {
        let transform = Transform::augmented(16, Filter::Bilinear);
        set.stream(Some(Key::new(key)), start, transform, allowance).map(Result::unwrap).collect()
    };
    let (mut first, mut second) = (epoch(1, 0, allowance()), epoch(2, 0, allowance()));
    assert_eq!(epoch(1, 0, Allowance::new(1, 1, Bytes(0))), first);
    assert_eq!(epoch(1, 8, Allowance::new(4, 9, Bytes::gib(1))), first[8..]);
    assert_eq!(epoch(1, 99, allowance()), []);
    assert_ne!(ids(&first), ids(&second));
    first.sort_by_key(|image| image.id);
    second.sort_by_key(|image| image.id);
    assert_eq!(ids(&first), (0..21).collect::<Vec<_>>());
    assert!(first.iter().zip(&second).all(|(one, other)| one.label == other.label && one.pixels != other.pixels));
}

#[test]
fn random_crops_cover_the_stated_areas_and_ratios_and_half_are_mirrored() {
    // Red tells the column and green the row, so the corners of a result tell its crop.
    let scene = Scene::with(&[]);
    scene.write("a/ramp.png", Rgb::from_fn(256, 256, |x, y| [x as u8, y as u8, 0]).to_png());
    let set = scene.open("").unwrap();
    for min_scale in [0.08, 0.6] {
        let transform = Transform::augmented(64, Filter::Bilinear).with_min_scale(min_scale);
        let (mut areas, mut mirrored) = (Vec::new(), 0);
        for epoch in 0..200 {
            let crop = set.stream(Some(Key::new(epoch)), 0, transform, allowance()).next().unwrap().unwrap().pixels;
            let (first, last) = (crop.pixel(0, 0), crop.pixel(63, 63));
            let [width, height] = [0, 1].map(|axis| f64::from(first[axis].abs_diff(last[axis])) / 63.0 / 4.0);
            assert!((0.72..1.38).contains(&(width / height)), "{width} x {height}");
            areas.push(width * height);
            mirrored += usize::from(first[0] > last[0]);
        }
        areas.sort_by(f64::total_cmp);
        assert!((areas[0] - min_scale).abs() < 0.03 && areas[199] > 0.9, "{} to {}", areas[0], areas[199]);
        assert!((75..125).contains(&mirrored), "{mirrored}");
    }
}

#[test]
fn holding_out_is_seeded_and_stratified_and_spares_small_classes() {
    let scene = Scene::with(&["lone/0.png", "pair/0.png", "pair/1.png"]);
    image::generate(&scene.path(""), 2, 20, 8, 1).unwrap();
    let set = scene.open("").unwrap();
    assert_eq!(set.counts(), [20, 1, 2, 20]);
    let held_out = |fraction, key| set.hold_out(fraction, Key::new(key)).1;
    let (rest, part) = set.hold_out(0.2, Key::new(1));
    assert_eq!((rest.counts(), part.counts()), (vec![16, 1, 1, 16], vec![4, 0, 1, 4]));
    let mut all = [rest, part.clone()].map(|set| ids(&images(&set, centred(2)))).concat();
    all.sort_unstable();
    assert_eq!(all, (0..43).collect::<Vec<_>>());
    assert_eq!(held_out(0.2, 1).fingerprint(), part.fingerprint());
    assert_ne!(held_out(0.2, 2).fingerprint(), part.fingerprint());
    assert_eq!(held_out(1.0, 1).counts(), [19, 0, 1, 19]);
    assert!(held_out(0.0, 1).is_empty());
    assert_eq!(generated(20, 3).1.hold_out(0.1, Key::new(1)).1.len(), 6);
}

#[test]
fn labels_are_matched_to_a_models_classes_by_name() {
    let scene = Scene::with(&["cat/0.png", "dog/1.png"]);
    let set = scene.open("").unwrap();
    let matched = set.with_classes(&["dog", "ant", "cat"].map(String::from)).unwrap();
    assert_eq!((matched.counts(), contents(&matched)), (vec![1, 0, 1], "0:cat 1:dog".into()));
    assert_eq!(matched.load(1, &centred(2)).unwrap().label, Some(0));
    let error = set.with_classes(&["cat".into()]).unwrap_err().to_string();
    assert!(error.contains("has pictures of `dog`"), "{error}");
}

#[test]
fn a_file_that_changes_after_indexing_fails_in_its_slot() {
    let scene = Scene::with(&["a/0.png", "a/1.png", "b/2.png", "b/3.png"]);
    let set = scene.open("").unwrap();
    fs::remove_file(scene.path("a/1.png")).unwrap();
    scene.write("b/2.png", Rgb::from_fn(900, 900, |_, _| [0; 3]).to_png());
    let results: Vec<_> = set.stream(None, 0, centred(2), allowance()).collect();
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, false, true]);
    let failure = results[2].as_ref().unwrap_err();
    assert!(failure.source.ends_with("2.png") && failure.reason.contains("changed"), "{failure:?}");
}

#[test]
fn generated_classes_can_be_told_apart_in_any_crop() {
    let (_scene, set) = generated(4, 25);
    assert_eq!(set.classes(), ["blue-crosses", "green-stripes", "red-dots", "yellow-rings"]);
    // Even the nearest class mean of the colour's direction gets nearly all crops right.
    let tint = |image: &Image| {
        let [r, g, b] =
            [0, 1, 2].map(|c| image.pixels.data.iter().skip(c).step_by(3).map(|&v| f64::from(v)).sum::<f64>());
        [r - g, g - b, b - r]
    };
    let mut means = [[0.0; 3]; 4];
    for image in images(&set, centred(16)) {
        means[image.label.unwrap() as usize].iter_mut().zip(tint(&image)).for_each(|(sum, value)| *sum += value);
    }
    let dot = |a: [f64; 3], b: [f64; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
    let is_right = |image: &Image| {
        let scores = means.map(|mean| dot(mean, tint(image)) / dot(mean, mean).sqrt());
        scores.iter().all(|&score| score <= scores[image.label.unwrap() as usize])
    };
    let crops = set.stream(Some(Key::new(1)), 0, Transform::augmented(16, Filter::Bicubic), allowance());
    assert!(crops.map(Result::unwrap).filter(is_right).count() >= 95);
}
