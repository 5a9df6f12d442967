//! Names, tokens and refusals.

use super::{
    WEIGHTS, embeds_as, predict,
    server::{Hub, ID, Response},
};

#[test]
fn a_name_without_its_owner_is_found_as_in_sentence_transformers_and_timm() {
    let hub = Hub::serving("sentence-transformers/tiny", "roberta");
    let here = hub.sandbox();
    embeds_as(&here, "tiny", "roberta").says("Taking tiny for sentence-transformers/tiny");
    embeds_as(&here.with("HF_HUB_OFFLINE", "1"), "tiny", "roberta");

    for (name, id) in [
        ("resnet18", "timm/resnet18.a1_in1k"),
        ("resnet50.tv_in1k", "timm/resnet50.tv_in1k"),
        ("hf-hub:somebody/resnet", "somebody/resnet"),
    ] {
        predict(&hub.sandbox(), name).exits(1).says(&format!("shows no model {id};"));
    }
    let oldest = Hub::serving("bert-base-uncased", "roberta");
    embeds_as(&oldest.sandbox(), "bert-base-uncased", "roberta");
}

#[test]
fn each_refusal_has_its_own_remedy() {
    let hub = Hub::serving(ID, "roberta");
    let here = hub.sandbox();
    predict(&here, "nobody/nothing").exits(1).says("check the spelling").says("hf auth login");
    predict(&here, &format!("{ID}@v9")).exits(1).says("it has no revision v9");
    hub.meddle(|_, _| Response::new(404, ""));
    predict(&here, ID).exits(1).says("check the spelling");
    hub.meddle(|_, _| Response::refusal(403, "GatedRepo"));
    let outcome = predict(&here.with("HF_TOKEN", "made-up"), ID).exits(1);
    assert!(!outcome.says(&format!("accept its terms at http://{}/{ID}", hub.address)).stderr.contains("HF_TOKEN"));
}

#[test]
fn the_token_is_found_where_huggingface_hub_keeps_it() {
    let hub = Hub::serving(ID, "roberta");
    let sent = |here: &crate::harness::Sandbox| {
        predict(here, "nobody/nothing").exits(1);
        hub.requests()[0].headers.get("authorization").cloned()
    };
    let here = hub.sandbox();
    assert_eq!(sent(&here), None);
    here.write("hf/token", "stored\n");
    here.write("elsewhere", "moved");
    assert_eq!(sent(&here).unwrap(), "Bearer stored");
    let here = here.with("HF_TOKEN_PATH", "elsewhere");
    assert_eq!(sent(&here).unwrap(), "Bearer moved");
    assert_eq!(sent(&here.with("HF_TOKEN", "given")).unwrap(), "Bearer given");
}

#[test]
fn the_token_follows_a_renamed_model_but_never_leaves_the_hub() {
    let (hub, storage) = (Hub::serving(ID, "roberta"), Hub::serving(ID, "roberta"));
    let elsewhere = format!("http://{}", storage.address);
    hub.meddle(move |request, usual| {
        let renamed = format!("/{ID}/resolve/{}/{}", request.revision, request.file);
        match (&*request.id, &*request.file) {
            _ if !request.headers.contains_key("authorization") => Response::refusal(401, "RepoNotFound"),
            ("somebody/old", _) => Response::new(307, "").with("Location", renamed),
            (_, WEIGHTS) => Response::new(302, "").with("Location", format!("{elsewhere}{renamed}")),
            _ => usual,
        }
    });
    embeds_as(&hub.sandbox().with("HF_TOKEN", "made-up"), "somebody/old", "roberta");
    assert!(matches!(&storage.requests()[..], [only] if !only.headers.contains_key("authorization")));
}
