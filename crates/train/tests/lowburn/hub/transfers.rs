//! Downloads over a network that fails.

use std::fs;

use super::{
    WEIGHTS, embeds_as, predict,
    server::{FIRST_COMMIT, Hub, ID, Response},
};

const CACHED: &str = ".cache/hub/models--somebody--tiny";

/// The `Range` of each request for the weights since this was last asked.
fn ranges(hub: &Hub) -> Vec<String> {
    let requests = hub.requests().into_iter().filter(|request| request.file == WEIGHTS);
    requests.map(|request| request.headers.get("range").cloned().unwrap_or_default()).collect()
}

#[test]
fn a_busy_hub_is_asked_again_after_the_pause_that_it_names() {
    let hub = Hub::serving(ID, "roberta");
    let mut failures = vec![
        Response::new(429, "").with("RateLimit", "\"resolvers\";r=0;t=0"),
        Response::new(429, "").with("Retry-After", 1),
        Response::new(503, ""),
    ];
    hub.meddle(move |_, usual| failures.pop().unwrap_or(usual));
    embeds_as(&hub.sandbox(), ID, "roberta").says("again in 0.25 s").says("again in 1 s").says("again in 0 s");
}

#[test]
fn a_hub_that_stays_down_is_given_up_after_six_tries() {
    let hub = Hub::serving(ID, "roberta");
    hub.meddle(|_, _| Response::new(503, "").with("Retry-After", 0));
    predict(&hub.sandbox(), ID).exits(1).says("check the network");
    assert_eq!(hub.requests().len(), 6);
}

#[test]
fn a_download_that_is_cut_or_stalls_goes_on_from_its_last_byte() {
    let hub = Hub::serving(ID, "roberta");
    hub.meddle(|request, usual| match &*request.file {
        WEIGHTS if request.headers.contains_key("range") => usual.cut_after(6000),
        WEIGHTS => usual.stalled_after(6000),
        _ => usual,
    });
    embeds_as(&hub.sandbox().with("HF_HUB_DOWNLOAD_TIMEOUT", "1"), ID, "roberta");
    // More than six tries, since each has advanced.
    assert_eq!(ranges(&hub)[1..], (1..8).map(|piece| format!("bytes={}-", piece * 6000)).collect::<Vec<_>>());
}

#[test]
fn a_server_without_ranges_and_a_draft_that_is_too_long_start_from_the_first_byte() {
    let hub = Hub::serving(ID, "roberta");
    let draft = format!("{CACHED}/drafts/{FIRST_COMMIT}--{WEIGHTS}");
    let here = hub.sandbox();
    here.write(&draft, [7; 100_000]);
    here.write(&format!("{CACHED}/drafts/older--{WEIGHTS}"), "left over");
    embeds_as(&here, ID, "roberta");
    assert_eq!(ranges(&hub), ["bytes=100000-", ""]);
    assert_eq!(fs::read_dir(here.path(CACHED).join("drafts")).unwrap().count(), 0);

    let whole = fs::read(crate::harness::fixture("text/roberta/model").join(WEIGHTS)).unwrap();
    hub.meddle(move |request, usual| if request.file == WEIGHTS { Response::new(200, &*whole) } else { usual });
    let here = hub.sandbox();
    here.write(&draft, [7; 100]);
    embeds_as(&here, ID, "roberta");
}

#[test]
fn a_stray_404_and_a_login_page_are_not_remembered() {
    let hub = Hub::serving(ID, "roberta");
    let here = hub.sandbox();
    for page in
        [Response::new(200, "Log in").with("Content-Type", "text/html"), Response::new(200, "\n<!DOCTYPE html>")]
    {
        let mut page = Some(page);
        hub.meddle(move |request, usual| page.take_if(|_| request.file == "modules.json").unwrap_or(usual));
        predict(&here, ID).exits(1).says("a web page came in its place");
    }
    hub.meddle(|request, usual| if request.file == "modules.json" { Response::new(404, "") } else { usual });
    predict(&here, ID).ok().says("did not find modules.json");
    hub.meddle(|_, usual| usual);
    embeds_as(&here, ID, "roberta");
}

#[test]
#[cfg(unix)]
fn ctrl_c_ends_a_download_at_once_and_the_next_run_completes_it_for_all_users() {
    use std::{os::unix::fs::PermissionsExt, thread, time::Duration};

    let hub = Hub::serving(ID, "roberta");
    hub.meddle(|request, usual| if request.file == WEIGHTS { usual.stalled_after(6000) } else { usual });
    let here = hub.sandbox();
    let running = here.start(&format!("train text --data corpus.txt --model {ID}"), "run", 0);
    let draft = here.path(&format!("{CACHED}/drafts/{FIRST_COMMIT}--{WEIGHTS}"));
    for _ in (0..6000).take_while(|_| fs::metadata(&draft).map_or(0, |draft| draft.len()) < 6000) {
        thread::sleep(Duration::from_millis(10));
    }
    assert!(!running.interrupt().exits(130).stderr.contains("Stopping at the end"));

    hub.meddle(|_, usual| usual);
    embeds_as(&here, ID, "roberta");
    assert_eq!(ranges(&hub), ["", "bytes=6000-"]);
    let mode = |name: &str| fs::metadata(here.path(name)).unwrap().permissions().mode();
    here.write("plain", "");
    assert_eq!(mode(&format!("{CACHED}/snapshots/{FIRST_COMMIT}/{WEIGHTS}")), mode("plain"));
}

#[test]
fn processes_that_start_together_fetch_the_weights_once() {
    let hub = Hub::serving(ID, "roberta");
    let here = &hub.sandbox();
    std::thread::scope(|scope| {
        for out in 0..3 {
            scope.spawn(move || here.run(&format!("predict {ID} --data corpus.txt --out {out}.npy")).ok());
        }
    });
    assert_eq!(ranges(&hub), [""]);
}

#[test]
fn a_socks_proxy_carries_every_request() {
    let (hub, proxy) = (Hub::serving(ID, "mpnet"), Hub::serving(ID, "roberta"));
    let here = hub.sandbox().with("NO_PROXY", "").with("ALL_PROXY", &format!("socks5://{}", proxy.address));
    embeds_as(&here, ID, "roberta");
    assert!(hub.requests().is_empty() && proxy.requests().iter().all(|request| request.through_socks));
}
