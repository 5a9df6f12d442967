//! The flags of the recipe that no reference pins down, and pictures with several classes.

use lowburn_data::{
    Allowance, Bytes, Key,
    image::{Filter, ImageSet, Mixup, Transform},
};
use serde_json::json;

use super::with_photos;
use crate::harness::Sandbox;

const SMALL: &str = "--model scratch:mobilenetv3_small_050 --image-size 32";

#[test]
fn mixup_blends_each_picture_with_its_mirror_in_the_batch() {
    let here = with_photos(2, 5);
    let (set, order) = (ImageSet::open(&[here.path("photos")]).unwrap(), Key::new(3));
    let (transform, allowance) = (Transform::augmented(16, Filter::Bilinear), Allowance::new(2, 2, Bytes::mib(8)));
    let plain: Vec<_> = set.stream(Some(order), 0, transform, allowance).map(Result::unwrap).collect();
    let blends = set.stream_mixed(order, 1.., transform, allowance, Mixup::new(2.0, 4).unwrap()).map(Result::unwrap);
    let mut shares = Vec::new();
    for (blend, (own, other)) in blends.zip((1..).zip([2, 1, 0, 7, 6, 5, 4, 9, 8])) {
        let (id, share) = blend.partner.unwrap();
        assert_eq!([blend.image.id, id], [plain[own].id, plain[other].id]);
        for (place, &level) in blend.image.pixels.data.iter().enumerate() {
            let [own, other] = [own, other].map(|image| f32::from(plain[image].pixels.data[place]));
            assert!((f32::from(level) - own - share * (other - own)).abs() <= 0.501);
        }
        shares.push(share);
    }
    shares.dedup();
    assert_eq!(shares.len(), 3, "each batch draws one share");
}

#[test]
fn each_random_flag_changes_the_loss_and_a_wrong_value_is_named() {
    let here = with_photos(2, 4);
    let job = format!("train image --data photos {SMALL} --max-steps 1 --no-eval");
    let mut losses = Vec::new();
    for (run, flag) in ["", "--augment strong", "--mixup 1", "--drop-path 0.5"].into_iter().enumerate() {
        here.run(&format!("{job} {flag} --out run{run}")).ok();
        let loss = here.curve(&format!("run{run}"), "loss")[0];
        assert!(!losses.contains(&loss), "{flag} does nothing");
        losses.push(loss);
    }
    for flag in ["--mixup 9", "--drop-path 1", "--layer-decay 0", "--ema -1", "--label-smoothing nan"] {
        here.run(&format!("{job} {flag}")).exits(2).says("it must be");
    }
}

#[test]
fn a_family_has_its_own_defaults_for_adamw_alone() {
    let here = with_photos(2, 2);
    let job = "train image --data photos --image-size 32 --max-steps 1 --no-eval --model";
    here.run(&format!("{job} scratch:convnext_atto --out fresh")).ok();
    here.run(&format!("{job} fresh --weight-decay 0.2 --out tuned")).ok();
    here.run(&format!("{job} fresh --optimizer sgd --lr 0.01 --out plain")).ok();
    let [fresh, tuned, plain] = ["fresh", "tuned", "plain"].map(|run| here.text(&format!("{run}/config.toml")));
    assert!(fresh.contains("lr = 0.0003") && !fresh.contains("layer_decay"), "{fresh}");
    assert!(
        ["lr = 0.0002", "layer_decay = 0.8", "weight_decay = 0.2"].iter().all(|line| tuned.contains(line)),
        "{tuned}"
    );
    assert!(plain.contains("warmup = 0") && !plain.contains("layer_decay"), "{plain}");
}

/// Four pictures, called `0.png` and so on.
fn with_four_pictures() -> Sandbox {
    let here = Sandbox::new();
    for number in 0..4 {
        let picture = lowburn_data::pixels::Rgb::from_fn(32, 32, |_, _| [200 * (number & 1), 100 * (number & 2), 0]);
        here.write(&format!("{number}.png"), picture.to_png());
    }
    here
}

#[test]
fn several_classes_are_read_in_each_form_that_users_write() {
    let here = with_four_pictures();
    let rows = |header: &str, cells: [&str; 4]| {
        header.to_owned() + &(0..4).map(|n| format!("\n{n}.png,{}", cells[n])).collect::<String>()
    };
    let forms = [
        ("bars.csv", rows("file,labels", ["", "red", "pale green", "red|pale green"])),
        ("commas.csv", rows("file,labels", ["NaN", "Red", "pale green", "\"red, pale green, red\""])),
        ("python.csv", rows("file,labels", ["[]", "['red']", "['pale green']", "\"['red', 'pale green']\""])),
        ("columns.csv", rows("file,red,pale green", ["0,0", "1,0", "0,1", "1,1"])),
        ("twice.csv", rows("file,labels", ["", "red\n1.png,red", "pale green", "red;pale green"])),
        ("long.csv", rows("file,label", ["", "red", "pale green", "red\n3.png,pale green"])),
        (
            "lines.jsonl",
            [r#"[]"#, r#"["red"]"#, r#"["pale green"]"#, r#"["red", "pale green"]"#]
                .iter()
                .zip(0..)
                .map(|(labels, n)| format!("{{\"file\": \"{n}.png\", \"labels\": {labels}}}\n"))
                .collect(),
        ),
    ];
    for (name, text) in forms {
        here.write(name, text);
        let census = here.run(&format!("check image --data {name} --multi-label --json")).ok().json();
        assert_eq!(
            [&census["samples"], &census["classes"]],
            [&json!(4), &json!({"pale green": 2, "red": 2})],
            "{name}"
        );
    }
    here.write("spaces.csv", rows("file,labels", ["haze", "red", "pale green", "red haze"]));
    here.run("check image --data spaces.csv --multi-label").ok().says("separated by spaces (--label-separator)");
    let whole = here.run("check image --data spaces.csv --multi-label --label-separator ; --json").ok().json();
    assert_eq!(whole["classes"]["pale green"], 1);
    here.write("one-each.csv", rows("file,labels", ["red", "red", "pale green", "pale green"]));
    here.run("check image --data bars.csv --val one-each.csv --multi-label").ok();
}

#[test]
fn a_model_for_several_classes_learns_and_says_all_that_it_sees() {
    let here = with_four_pictures();
    here.write("labels.csv", "file,labels\n0.png,\n1.png,red\n2.png,green\n3.png,red|green\n");
    let job = "--model scratch:convnext_atto --image-size 32 --no-augment --max-steps 25 --no-eval";
    here.run(&format!("train image --data labels.csv --multi-label {job} --out run")).ok();
    let scores = here.run("eval run --data labels.csv --json --out listed").ok().json();
    assert_eq!([&scores["f1"], &scores["accuracy"]], [1.0, 1.0]);
    assert!(here.text("listed/samples.csv").contains("green|red,green|red"));
    let table = here.run("predict run --data 0.png 1.png 3.png").ok().stdout;
    let labels: Vec<_> = table.lines().skip(1).map(|row| row.split(',').nth(1).unwrap()).collect();
    assert_eq!(labels, ["", "red", "green|red"]);
}
