//! Holding pictures out by their content.

use std::collections::BTreeSet;

use lowburn_data::{
    Key,
    image::{ImageSet, Options},
};

use crate::scene::{Scene, centred, images, shade};

fn shades(set: &ImageSet) -> BTreeSet<u8> {
    images(set, centred(2)).iter().map(|image| image.pixels.data[0]).collect()
}

fn split(scene: &Scene, fraction: f64, seed: u64) -> (ImageSet, ImageSet) {
    scene.open("").unwrap().hold_out_by_content(fraction, Key::new(seed)).unwrap()
}

#[test]
fn neither_new_pictures_nor_copies_move_a_picture_across() {
    let scene = Scene::with(&[]);
    let add = |name: &str, level: u8| scene.write(&format!("class {}/{name}{level}.png", level % 3), shade(level));
    (0..100).for_each(|level| add("first", level));
    let before = shades(&split(&scene, 0.2, 1).1);
    assert!((10..=30).contains(&before.len()) && before != shades(&split(&scene, 0.2, 2).1));

    // Enough of them that their hashes are cached.
    (0..=255).for_each(|level| ["a", "b"].into_iter().for_each(|name| add(name, level)));
    for _from_the_cache in [false, true] {
        let (rest, held_out) = split(&scene, 0.2, 1);
        assert_eq!(shades(&held_out).range(..100).copied().collect::<BTreeSet<_>>(), before);
        assert!(shades(&rest).is_disjoint(&shades(&held_out)) && rest.len() + held_out.len() == 612);
    }
    let trained_on = (0..100).find(|level| !before.contains(level)).unwrap();
    scene.write(&format!("class {}/a{trained_on}.png", trained_on % 3), shade(*before.first().unwrap()));
    let (rest, held_out) = split(&scene, 0.2, 1);
    assert!(shades(&rest).is_disjoint(&shades(&held_out)), "a picture that was replaced is hashed again");
}

#[test]
fn every_class_keeps_a_picture_and_any_share_holds_one_out() {
    let scene = Scene::with(&["a/1.png", "a/2.png", "a/3.png", "b/1.png"]);
    for seed in 0..20 {
        let counts = [0.0, 1e-9, 1.0].map(|fraction| split(&scene, fraction, seed).1.counts());
        assert_eq!(counts, [[0, 0], [1, 0], [2, 0]]);
    }
}

#[test]
fn pictures_with_several_classes_give_their_share_and_keep_every_class() {
    let (scene, mut table) = (Scene::with(&[]), "file,labels\n".to_owned());
    for level in 0..40 {
        scene.write(&format!("{level}.png"), shade(level));
        let labels = if level == 39 { "a|rare" } else { ["a|b|c", "b|c", "c"][level as usize % 3] };
        table += &format!("{level}.png,{labels}\n");
    }
    scene.write("labels.csv", table);
    let mut options = Options::default();
    options.multi_label = true;
    let set = ImageSet::open_with(&[scene.path("labels.csv")], &options).unwrap();
    assert_eq!(set.hold_out(0.25, Key::new(0)).1.len(), 10);
    for seed in 0..5 {
        assert!(!set.hold_out_by_content(1.0, Key::new(seed)).unwrap().0.counts().contains(&0));
    }
}
