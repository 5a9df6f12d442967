//! `--freeze` and `--lora`.

use super::{
    agreement::{Reference, write_model, write_pictures},
    with_photos,
};
use crate::{harness::Sandbox, promises::number};

const JOB: &str = "train image --data photos --model model --no-augment --no-eval --batch-size 4";

fn with_a_transformer() -> Sandbox {
    let here = Sandbox::new();
    write_pictures(&here);
    write_model(&here, &Reference::of("transformers-vit"));
    here
}

#[test]
fn the_saved_model_is_the_frozen_one_plus_its_adapter() {
    let here = Sandbox::new();
    write_pictures(&here);
    let base = write_model(&here, &Reference::of("vit"));
    here.run(&format!("{JOB} --lora 2 --freeze 2 --lr 0.01 --max-steps 3 --out run")).ok().says("are frozen");
    let [merged, adapter] =
        ["model", "adapter/adapter_model"].map(|name| here.tensors(&format!("run/model/{name}.safetensors")));
    let targets = here.json("run/model/adapter/adapter_config.json")["target_modules"].clone();
    assert_eq!((targets.as_array().unwrap().len(), adapter.len()), (4, 2 * 4 + 2));
    for (name, base) in base.iter().filter(|(name, _)| !name.starts_with("head")) {
        let part = |letter| {
            adapter.get(&format!("base_model.model.{}", name.replace(".weight", &format!(".lora_{letter}.weight"))))
        };
        let (Some(down), Some(up)) = (part("A"), part("B")) else {
            assert!(merged[name] == *base, "{name} has changed");
            continue;
        };
        let (inputs, found) = (down.len() / 2, &merged[name]);
        let change =
            |at: usize| (0..2).map(|rank| up[at / inputs * 2 + rank] * down[rank * inputs + at % inputs]).sum::<f32>();
        assert!(found != base && (0..base.len()).all(|at| (found[at] - base[at] - change(at)).abs() < 1e-6), "{name}");
    }
    assert_eq!(here.checkpoint("run", 3, "weights").len(), adapter.len(), "a checkpoint holds no frozen weight");
}

#[test]
fn the_adapter_names_the_layers_as_transformers_has_them_in_memory() {
    let here = with_a_transformer();
    here.run(&format!("{JOB} --lora 2 --freeze 2 --max-steps 1 --out run")).ok();
    let layers = ["attention.q_proj", "attention.k_proj", "attention.v_proj", "attention.o_proj", "mlp.fc1", "mlp.fc2"];
    let config = here.json("run/model/adapter/adapter_config.json");
    assert_eq!(config["target_modules"], serde_json::json!(layers.map(|layer| format!("vit.layers.1.{layer}"))));
}

#[test]
fn a_run_does_not_resume_on_other_frozen_weights() {
    let here = with_a_transformer();
    here.run(&format!("{JOB} --freeze blocks.0 --max-steps 1 --out run")).ok();
    let mut file = std::fs::read(here.path("model/model.safetensors")).unwrap();
    let middle = file.len() / 2;
    file[middle..middle + 4].fill(0);
    here.write("model/model.safetensors", file);
    here.run("train image --resume --max-steps 2 --out run").exits(1).says("frozen weights in --model are not those");
}

#[test]
fn a_head_learns_the_same_from_cached_features_and_reads_no_picture_twice() {
    let here = with_a_transformer();
    let job = format!("{JOB} --freeze all --schedule constant --checkpoint-every 1000");
    // A resumed run has to fill its cache again.
    here.run(&format!("{job} --max-steps 2 --out fresh")).ok();
    here.run(&format!("{job} --max-steps 4 --resume --out fresh")).ok();
    let running = here.start(&format!("{job} --max-steps 10000000"), "cached", 4);
    std::fs::rename(here.path("photos"), here.path("gone")).unwrap();
    let steps = here.steps("cached").len() + 20;
    running.after(&here, "cached", steps).kill();
    assert_eq!(here.curve("cached", "loss")[..4], here.curve("fresh", "loss"));
}

#[test]
fn what_cannot_be_frozen_or_adapted_is_explained() {
    let here = with_a_transformer();
    for (flags, words) in [
        ("--freeze 9", "a number up to 4, or the last stage to freeze: embeddings, blocks.0, blocks.1, features"),
        ("--freeze layer1", "--freeze is layer1"),
        ("--lora 25", "from 1 to 24"),
        ("--lora 2 --freeze all", "no layer for --lora"),
        ("--lora 2 --model scratch:resnet18", "--lora is for transformers"),
        ("--image-size 16 --model scratch:convnext_atto", "needs at least 32"),
    ] {
        here.run(&format!("{JOB} {flags}")).exits(2).says(words);
    }
}

#[test]
fn vit_base_at_batch_128_fits_the_budgets_that_the_manual_names() {
    let here = with_photos(2, 80);
    let job = "plan image --data photos --model scratch:vit_base_patch16_224 --batch-size 128 --threads 8 --json";
    here.run(&format!("{job} --memory 3GiB")).ok();
    here.run(&format!("{job} --memory 1GiB {}", here.spill())).ok();
    here.run(&format!("{job} --memory 1GiB")).exits(3).says("--lora 8, for a minimum").says("--freeze all, for a");
    let tight = here.run(&format!("{job} --memory 384MiB --lora 8")).ok().json();
    assert!(number(&tight["streamed_bytes"]) > 300 << 20 && tight["spill_bytes"].is_null(), "{tight}");
}
