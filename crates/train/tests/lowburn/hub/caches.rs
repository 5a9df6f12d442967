//! Commits, and caches that stand in for the hub.

use super::{
    WEIGHTS, embeds_as, predict,
    server::{FIRST_COMMIT, Hub, ID, Response},
};
use crate::harness::{Sandbox, fixture};

const SECOND_COMMIT: &str = "2222222222222222222222222222222222222222";

/// Puts some files of a tiny model into Python's cache at `cache`.
fn fill_pythons_cache(here: &Sandbox, cache: &str, family: &str, names: &[&str]) {
    let folder = format!("{cache}/models--somebody--tiny");
    for name in names {
        here.copy(
            &fixture(&format!("text/{family}/model/{name}")),
            &format!("{folder}/snapshots/{FIRST_COMMIT}/{name}"),
        );
    }
    here.write(&format!("{folder}/refs/main"), FIRST_COMMIT);
}

#[test]
fn all_files_are_of_one_commit_and_are_fetched_once() {
    let hub = Hub::serving(ID, "mpnet");
    let here = hub.sandbox();
    embeds_as(&here, ID, "mpnet");
    let requests = hub.requests();
    assert!(requests[0].revision == "main" && requests[1..].iter().all(|request| request.revision == FIRST_COMMIT));
    embeds_as(&here, ID, "mpnet");
    assert_eq!(hub.requests().len(), 1);
}

#[test]
fn a_changed_model_is_fetched_again_but_a_run_keeps_its_own() {
    let hub = Hub::serving(ID, "mpnet");
    let here = hub.sandbox();
    let job = format!("train text --data corpus.txt --model {ID} --no-eval --out run");
    here.run(&format!("{job} --max-steps 1")).ok();
    assert!(here.text("run/config.toml").contains(&format!("{ID}@{FIRST_COMMIT}")));

    hub.push(SECOND_COMMIT, "roberta");
    embeds_as(&here, ID, "roberta").says(&format!("the earlier model is {ID}@{FIRST_COMMIT}"));
    embeds_as(&here, &format!("{ID}@{FIRST_COMMIT}"), "mpnet");
    here.run(&format!("{job} --max-steps 2 --resume")).ok().says("Resuming after step 1");
    here.with("HF_HUB_OFFLINE", "1").run("train text --max-steps 3 --resume --out run").ok();
}

#[test]
fn a_run_that_recorded_no_commit_resumes() {
    let hub = Hub::serving(ID, "mpnet");
    let here = hub.sandbox();
    here.run(&format!("train text --data corpus.txt --model {ID} --no-eval --max-steps 1 --out run")).ok();
    here.write("run/config.toml", here.text("run/config.toml").replace(&format!("@{FIRST_COMMIT}"), ""));
    here.run("train text --max-steps 2 --resume --out run").ok().says("Resuming after step 1");
}

#[test]
fn without_the_hub_the_latest_commit_that_has_its_weights_is_used_at_once() {
    let hub = Hub::serving(ID, "mpnet");
    let here = hub.sandbox();
    predict(&here, ID).ok();
    hub.push(SECOND_COMMIT, "roberta");
    here.run(&format!("plan text --data corpus.txt --model {ID}")).ok();
    hub.meddle(|_, _| Response::new(503, ""));
    hub.requests();
    embeds_as(&here, ID, "mpnet").says("Using the cached");
    assert_eq!(hub.requests().len(), 1);
}

#[test]
fn the_cache_of_the_first_release_works_offline() {
    let hub = Hub::serving(ID, "roberta");
    let here = hub.sandbox().with("HF_HUB_OFFLINE", "1");
    here.copy(&fixture("text/mpnet/model"), ".cache/hub/models--somebody--tiny/files");
    here.write(".cache/hub/models--somebody--tiny/absent/tokenizer.json", "");
    embeds_as(&here, ID, "mpnet");

    // It left in Python's cache what it found there.
    std::fs::remove_file(here.path(".cache/hub/models--somebody--tiny/files").join(WEIGHTS)).unwrap();
    predict(&here, ID).exits(1).says("could not fetch weights").says("HF_HUB_OFFLINE is set");
    fill_pythons_cache(&here, "hf/hub", "mpnet", &[WEIGHTS]);
    embeds_as(&here, ID, "mpnet");
    assert!(hub.requests().is_empty());
}

#[test]
fn what_transformers_has_cached_works_offline_wherever_its_variables_put_it() {
    let hub = Hub::serving(ID, "roberta");
    let mut places = vec![("XDG_CACHE_HOME", "xdg", "xdg/huggingface/hub"), ("SENTENCE_TRANSFORMERS_HOME", "st", "st")];
    places.extend(cfg!(unix).then_some(("HF_HOME", "~/models", "home/models/hub")));
    for (variable, value, cache) in places {
        let here = hub.sandbox().with("TRANSFORMERS_OFFLINE", "1").with("HF_HOME", "");
        let home = here.path("home").display().to_string();
        let here = here.with("HOME", &home).with("XDG_CACHE_HOME", &home).with(variable, value);
        fill_pythons_cache(&here, cache, "bert", &["config.json", "pytorch_model.bin", "vocab.txt"]);
        embeds_as(&here, ID, "bert");
    }
    assert!(hub.requests().is_empty());
}

#[test]
fn what_python_has_cached_of_the_hubs_commit_is_not_fetched_again() {
    let hub = Hub::serving(ID, "roberta");
    let here = hub.sandbox();
    fill_pythons_cache(&here, "hf/hub", "roberta", &[WEIGHTS]);
    embeds_as(&here, ID, "roberta");
    assert!(hub.requests().iter().all(|request| request.file != WEIGHTS));
}

#[test]
#[cfg(feature = "image")]
fn the_weights_that_timm_has_cached_need_no_config_offline() {
    use lowburn_models::{
        Hardware,
        resnet::{Architecture, Classifier, Config},
    };

    let here = Hub::serving(ID, "roberta").sandbox().with("HF_HUB_OFFLINE", "1");
    let cached = "hf/hub/models--timm--resnet18.a1_in1k";
    let snapshot = here.path(&format!("{cached}/snapshots/{FIRST_COMMIT}"));
    here.write(&format!("{cached}/refs/main"), FIRST_COMMIT);
    std::fs::create_dir_all(&snapshot).unwrap();
    let classifier = Classifier::new(Config::new(Architecture::ResNet18));
    classifier.params().initialise(0, Hardware::cpu().device());
    lowburn_models::weights::save(&snapshot.join(WEIGHTS), classifier.params().iter()).unwrap();

    lowburn_data::image::generate(&here.path("photos"), 2, 2, 40, 1).unwrap();
    here.run("train image --data photos --model resnet18 --image-size 32 --max-steps 1 --no-eval --out run").ok();
    assert_eq!(here.json("run/model/config.json")["pretrained_cfg"]["crop_pct"], 0.95);
}
