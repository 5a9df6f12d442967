//! Models that cannot be had. A stand-in for the hub runs on the loopback address.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use super::with_photos;
use crate::harness::Sandbox;

const RESNET: &str = r#"{"architecture": "resnet18"}"#;

/// A sandbox whose hub answers each request's first line with `reply`.
fn with_hub(reply: fn(&str) -> String) -> Sandbox {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            _ = stream.write_all(reply(&request[0]).as_bytes());
        }
    });
    let here = with_photos(2, 2).with("HF_ENDPOINT", &address).with("HF_HUB_CACHE", "no-cache");
    here.with("HF_HUB_OFFLINE", "").with("HF_TOKEN", "").with("NO_PROXY", "127.0.0.1").with("no_proxy", "127.0.0.1")
}

fn response(status: &str, length: usize, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}")
}

fn refused(here: &Sandbox, model: &str, words: &str) {
    here.run(&format!("train image --data photos --image-size 32 --model {model} --out run")).exits(1).says(words);
    assert!(!here.path("run/model").exists());
}

#[test]
fn an_unknown_id_or_no_network_says_what_to_do() {
    refused(&with_hub(|_| response("404 Not Found", 0, "")), "nobody/nothing", "check the spelling");
    refused(&with_hub(|_| String::new()), "nobody/nothing", "check the network");
}

#[test]
fn a_download_that_breaks_off_is_not_kept() {
    let here = with_hub(|request| match request.contains("config.json") {
        true => response("200 OK", RESNET.len(), RESNET),
        false => response("200 OK", 1000, "cut short"),
    });
    (0..2).for_each(|_| refused(&here, "somebody/resnet", "could not fetch model.safetensors"));
}

#[test]
fn missing_weights_and_other_architectures_never_give_random_weights() {
    let here = with_photos(2, 2);
    here.write("vit/config.json", r#"{"architecture": "vit_base_patch16_224"}"#);
    refused(&here, "vit", "is not supported");
    refused(&here, "scratch:resnet19", "is not supported");
    here.write("bare/config.json", RESNET);
    refused(&here, "bare", "it has no weights");
    here.write("bare/model.safetensors", b"\x02\0\0\0\0\0\0\0{}");
    refused(&here, "bare", "conv1.weight");
}

#[test]
fn a_budget_below_the_weights_is_refused_before_they_are_looked_for() {
    let here = with_photos(2, 2);
    here.write("bare/config.json", RESNET);
    here.run("train image --data photos --model bare --memory 100MiB --out run").exits(3).says("the minimum is");
}
