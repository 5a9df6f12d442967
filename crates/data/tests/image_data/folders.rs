use std::{fs, time::SystemTime};

use lowburn_data::image::{ImageSet, Rgb};

use crate::scene::{Scene, allowance, assert_skipped, centred, contents, parts, shade};

#[test]
fn pictures_are_found_by_content_and_litter_is_ignored() {
    let scene = Scene::with(&["cat/a.JPG", "cat/deep/er/b.png", "dog/no-extension"]);
    for litter in ["cat/._a.jpg", "__MACOSX/cat/a.jpg", ".ipynb_checkpoints/a.png", "dog/.ipynb_checkpoints/a.png"] {
        scene.write(litter, shade(99));
    }
    for litter in [".DS_Store", "cat/Thumbs.db", "LICENSE.txt", "dog/LICENSE", "docs/README.md"] {
        scene.write(litter, "BMW is not a picture, though it starts like one");
    }
    let set = scene.open("").unwrap();
    assert_eq!(set.classes(), ["cat", "dog"]);
    assert_eq!(contents(&set), "0:cat 1:cat 2:dog");
    assert_skipped(&set, &[]);
}

#[test]
fn class_names_are_kept_and_sorted_naturally() {
    let classes = ["2", "10", "<b>", "=1+1", "apple pie", "Café, noir", "class9", "class10"];
    let names = classes.map(|class| format!("{class}/à b,c.png"));
    let names: Vec<_> =
        names.iter().map(String::as_str).filter(|name| !(cfg!(windows) && name.contains('<'))).collect();
    let expected: Vec<_> = names.iter().map(|name| name.split_once('/').unwrap().0).collect();
    let set = Scene::with(&names).open("").unwrap();
    assert_eq!(set.classes(), expected);
    assert!(set.source(0).ends_with("à b,c.png"));
}

#[test]
fn split_folders_are_never_classes() {
    for [train, val, test] in [["train", "val", "test"], ["Training", "VALID", "Test"], ["TRAIN", "dev", "testing"]] {
        let names = [
            format!("{train}/a/0.png"),
            format!("{train}/b/0.png"),
            format!("{val}/b/0.png"),
            format!("{test}/a/0.png"),
        ];
        let scene = Scene::with(&names.each_ref().map(String::as_str));
        fs::create_dir(scene.path(&format!("{val}/a"))).unwrap();
        assert_eq!(parts(&scene.open("").unwrap()), ["0:a 1:b", "2:b", "3:a"]);
    }
}

#[test]
fn layouts_are_told_apart() {
    let layouts: [(&[&str], [&str; 3]); 8] = [
        (&["bus/0.png", "car/0.png", "train/0.png"], ["0:bus 1:car 2:train", "", ""]),
        (&["train/bus/0.png", "train/train/0.png", "val/train/0.png"], ["0:bus 1:train", "2:train", ""]),
        (&["a/0.png", "b/0.png", "validation/b/0.png"], ["0:a 1:b", "2:b", ""]),
        (&["pets/train/train/a/0.png", "pets/train/train/b/0.png", "pets/val/a/0.png"], ["0:a 1:b", "2:a", ""]),
        (&["training_set/a/0.png", "training_set/b/0.png", "testset/a/0.png"], ["0:a 1:b", "", "2:a"]),
        (&["train/a/0.png", "train/b/0.png", "test1/0.png", "samples/0.png"], ["0:a 1:b", "", ""]),
        (&["bullet train/0.png", "test tube/0.png", "test1/0.png"], ["0:bullet train 1:test tube 2:test1", "", ""]),
        (&["unpacked/a/0.png", "unpacked/b/0.png"], ["0:a 1:b", "", ""]),
    ];
    for (names, expected) in layouts {
        assert_eq!(parts(&Scene::with(names).open("").unwrap()), expected, "{names:?}");
    }
}

#[test]
fn pictures_without_a_class_are_listed() {
    let scene = Scene::with(&["train/a/0.png", "train/b/0.png", "test/1.png", "test/unknown/2.png", "extra/3.png"]);
    let set = scene.open("").unwrap();
    assert_eq!(contents(&set), "0:a 1:b");
    assert_skipped(&set, &[("1.png", "no label"), ("3.png", "outside the split"), ("2.png", "no class `unknown`")]);
    assert!(Scene::with(&["0.png", "1.png"]).error("").contains("none of its 2 pictures has a label"));
    assert!(Scene::with(&[]).error("").contains("holds no pictures"));
}

#[test]
fn a_validation_class_that_training_lacks_is_named() {
    let error = Scene::with(&["train/cat/0.png", "train/dog/0.png", "val/Dog/0.png"]).error("");
    assert!(error.contains("validation has pictures of `Dog`"), "{error}");
}

#[cfg(unix)]
#[test]
fn links_are_followed_once() {
    let scene = Scene::with(&["data/cat/0.png", "store/dogs/1.png", "store/2.png", "store/more/3.png"]);
    let links = [
        ("store/dogs", "data/dog"),
        ("store/2.png", "data/cat/2.png"),
        ("store/more", "data/cat/more"),
        ("data", "data/loop"),
        ("data", "data/cat/up"),
        ("data/cat", "store/dogs/cats"),
        ("data/cat", "store/more/back"),
        ("nowhere.png", "data/cat/broken.png"),
    ];
    for (target, link) in links {
        std::os::unix::fs::symlink(scene.path(target), scene.path(link)).unwrap();
    }
    let set = scene.open("data").unwrap();
    assert_eq!(contents(&set), "0:cat 2:cat 3:cat 1:dog");
    assert_skipped(&set, &[("broken.png", "cannot be read")]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_unicode_is_read() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};
    let scene = Scene::with(&["a/0.png", "b/0.png"]);
    fs::write(scene.path("a").join(OsStr::from_bytes(b"caf\xe9.png")), shade(7)).unwrap();
    assert_eq!(contents(&scene.open("").unwrap()), "0:a 7:a 1:b");
}

#[test]
fn bad_files_are_skipped_until_they_are_most() {
    let scene = Scene::with(&["a/0.png", "a/1.png", "b/0.png"]);
    let jpeg = Rgb::from_fn(64, 64, |x, y| [(x * y) as u8; 3]).to_jpeg(90);
    scene.write("a/cut.jpg", &jpeg[..jpeg.len() / 2]);
    scene.write("a/empty.jpg", "");
    scene.write("b/page.jpg", "<html>not found</html>");
    let set = scene.open("").unwrap();
    assert_eq!(set.counts(), [2, 1]);
    assert_skipped(&set, &[("cut.jpg", "truncated"), ("empty.jpg", "empty"), ("page.jpg", "not a JPEG")]);
    scene.write("b/phone.heic", "ftypheic");
    assert!(scene.error("").contains("4 of its 7 pictures are unusable"));
}

#[test]
fn a_union_matches_classes_by_name() {
    let pictures = ["one/cat/0.png", "one/dog/0.png", "two/in/ant/0.png", "two/in/dog/0.png", "three/cat/x/0.png"];
    let scene = Scene::with(&pictures);
    let set = ImageSet::open(&["one", "two", "three", "one"].map(|name| scene.path(name))).unwrap();
    assert_eq!(set.classes(), ["ant", "cat", "dog"]);
    assert_eq!(contents(&set), "0:cat 1:dog 2:ant 3:dog 4:cat");
}

#[test]
fn without_labels_every_picture_is_taken() {
    let scene = Scene::with(&["all/0.png", "all/test/1.png", "all/train/a/2.png", "3.png"]);
    scene.write("empty.png", "");
    let set = ImageSet::open_unlabelled(&["all", "empty.png", "3.png"].map(|name| scene.path(name))).unwrap();
    assert_eq!(contents(&set), "0: 1: 2: 3:");
    assert_skipped(&set, &[("empty.png", "empty")]);
}

#[test]
fn the_fingerprint_follows_the_samples_and_not_their_place() {
    let scene = Scene::with(&["here/a/0.png", "here/a/1.png", "here/b/2.png"]);
    let mut seen = vec![scene.open("here").unwrap().fingerprint()];
    fs::rename(scene.path("here"), scene.path("there")).unwrap();
    scene.write("there/a/0.png", shade(0));
    assert_eq!(scene.open("there").unwrap().fingerprint(), seen[0]);
    let changes: [&dyn Fn(); 3] = [
        &|| fs::rename(scene.path("there/a/1.png"), scene.path("there/b/1.png")).unwrap(),
        &|| scene.write("there/a/0.png", Rgb::from_fn(9, 9, |x, _| [x as u8; 3]).to_png()),
        &|| scene.write("there/b/3.png", shade(3)),
    ];
    for change in changes {
        change();
        let fingerprint = scene.open("there").unwrap().fingerprint();
        assert!(!seen.contains(&fingerprint));
        seen.push(fingerprint);
    }
}

#[test]
fn headers_are_remembered_until_a_file_changes() {
    let names: Vec<_> = (0..600).map(|number| format!("{}/{number}.png", number % 2)).collect();
    let scene = Scene::with(&[]);
    names.iter().for_each(|name| scene.write(name, shade(1)));
    assert_eq!(scene.open("").unwrap().len(), 600);

    // With its length and time unchanged, a spoiled file is not opened again: it fails in its slot.
    let written = fs::metadata(scene.path("0/0.png")).unwrap().modified().unwrap();
    let set_time =
        |time| fs::File::options().write(true).open(scene.path("0/0.png")).unwrap().set_modified(time).unwrap();
    scene.write("0/0.png", vec![0; shade(1).len()]);
    set_time(written);
    let set = scene.open("").unwrap();
    let failed: Vec<_> = set.stream(None, 0, centred(2), allowance()).map(|image| image.is_err()).collect();
    assert_eq!((failed.len(), failed.iter().rposition(|&failed| failed)), (600, Some(0)));

    set_time(SystemTime::UNIX_EPOCH);
    assert_skipped(&scene.open("").unwrap(), &[("0.png", "not a JPEG")]);
}
