//! Each stage's derived cost, held against what the allocator counts while the stage runs.

use lowburn_train::{
    burn::tensor::{Device, Tensor},
    models::{
        Bundle, Cost, Hardware, Kernels, Precision, Stage, Tracer, bert, occupancy, resnet, vision, weights::Source,
    },
};

use super::counting;

/// Handles, graph nodes and a kernel's packing buffers, which the plan counts with the thread.
const SMALL_CHANGE: i64 = 1 << 20;

/// The bytes in use, and the most since the last look.
type Look<'a> = &'a dyn Fn() -> [i64; 2];

fn released(cost: &Cost) -> i64 {
    cost.traced.as_ref().unwrap().released as i64
}

/// Records all `stages` and runs their tapes.
fn assert_within(stages: &[Stage], costs: &[Cost], device: &Device, look: Look, slack: i64) {
    assert_eq!(stages.len(), costs.len());
    let (mut bundle, mut tapes, [start, _]) = (Bundle::default(), Vec::new(), look());
    // What all stages before each one hold.
    let mut held = vec![0];
    for (stage, cost) in stages.iter().zip(costs) {
        let (output, tape) =
            if tapes.len() + 1 == stages.len() { stage.record_loss(bundle) } else { stage.record(bundle) };
        let (before, [now, most]) = (held[tapes.len()], look());
        let kept = before + (cost.output + cost.saved) as i64;
        assert!(now - start <= kept - released(cost) + slack, "{} keeps {}, not {kept}", cost.name, now - start);
        assert!(most - start <= kept + cost.forward as i64 + slack, "{cost:?} rises by {}", most - start - before);
        held.push(now - start);
        tapes.push(tape);
        bundle = output;
    }
    let stated: i64 = costs.iter().map(|cost| (cost.output + cost.saved) as i64 - released(cost)).sum();
    assert!(held[stages.len()] > 8 * slack, "the case is too small to show anything");
    assert!(stated as f64 <= 1.5 * held[stages.len()] as f64, "{stated} are stated for {held:?}");

    drop(bundle);
    let mut gradient: Bundle = Tensor::<1>::ones([1], device).into();
    for (place, (tape, cost)) in tapes.into_iter().zip(costs).enumerate().rev() {
        look();
        gradient = tape.backward(gradient);
        let (allowed, [_, most]) =
            (held[place] - released(cost) + (cost.output + cost.saved + cost.backward) as i64, look());
        assert!(most - start <= allowed + slack, "{cost:?} rises by {} going back", most - start - held[place]);
    }
}

fn scratch(name: &str) -> Source {
    Source::open(&format!("scratch:{name}"), |_| {}).unwrap()
}

/// On six images of `side`.
fn classifier(name: &str, is_frozen: bool, side: usize, hardware: &Hardware, look: Look) {
    let mut config = vision::Config::open(&scratch(name)).unwrap();
    config.image_size = side;
    let model = vision::Classifier::new(config).with_drop_path(0.1);
    let model = if is_frozen { model.with_frozen_norm() } else { model };
    model.load(&scratch(name), 0, hardware.device()).unwrap();
    let pixels: Vec<u8> = (0..side * side * 3).map(|place| (place * 7) as u8).collect();
    let tracer = Tracer::new(hardware.kernels());
    let stages = |device| {
        let keys = if name.starts_with("resnet") { &[][..] } else { &[1, 2, 3, 4, 5, 6] };
        let mut stages = model.stages(vec![&pixels; 6], keys, device);
        stages.push(vision::loss::of_labels(vec![1; 6], 6.0));
        stages
    };
    check(&stages(hardware.device()), &tracer.costs(|| stages(tracer.device())), hardware, look);
}

fn tsdae(lengths: [usize; 4], hardware: &Hardware, look: Look) {
    let (device, kernels) = (hardware.device(), hardware.kernels());
    let source = scratch("bert-tiny");
    let model = bert::Tsdae::new(bert::Encoder::open(&source, bert::Config::open(&source).unwrap()).unwrap().into());
    model.load(&source, 0, device).unwrap();
    let ids: Vec<u32> = (0..400).map(|place| 5 + place % 90).collect();
    let examples = lengths.map(|length| bert::Example { noisy: &ids[..length], clean: &ids[..length], key: 1 });
    check(&model.stages(&examples, 1.0, device), &model.costs(&lengths, kernels), hardware, look);
}

fn occupancy(hardware: &Hardware, look: Look) {
    let (device, kernels) = (hardware.device(), hardware.kernels());
    let source = scratch("resnet18");
    let grid = occupancy::Grid::new([-20.0, -20.0, -2.0], 1.0, [40, 40, 6], "ego");
    let classes = ["road", "car"].map(String::from).into();
    let mut config = occupancy::Config::new(&resnet::Config::open(&source).unwrap(), grid, classes)
        .with_gaussians(1600)
        .with_latest_revision();
    (config.image_size, config.width, config.blocks) = ([128, 64], 32, 2);
    let (labels, scored) = (vec![1; config.grid.voxels()], vec![true; config.grid.voxels()]);
    let model = occupancy::Network::new(config);
    model.load(&source, 0, device).unwrap();
    let pixels: Vec<u8> = (0..128 * 64 * 3).map(|place| (place * 7) as u8).collect();
    let projection = [[64.0, -60.0, 0.0, 0.0], [32.0, 0.0, -60.0, 0.0], [1.0, 0.0, 0.0, 0.0]];
    let cameras = vec![occupancy::Camera { pixels: &pixels, projection }; 3];
    let frame = occupancy::Frame::new(cameras).labelled(&labels, &scored, &[[3.0, 1.0, 0.0]]);
    check(&model.stages(vec![frame; 2], [1e4, 2.0], device), &model.costs(2, 3, kernels), hardware, look);
}

/// Runs the stages once, so that their gradients and the kernels' buffers exist, and then measures them.
fn check(stages: &[Stage], costs: &[Cost], hardware: &Hardware, look: Look) {
    let (loss, tapes) = stages.iter().fold((Bundle::default(), Vec::new()), |(input, mut tapes), stage| {
        let (output, tape) = stage.record(input);
        tapes.push(tape);
        (output, tapes)
    });
    drop(tapes.into_iter().rfold(loss, |gradient, tape| tape.backward(gradient)));
    let slack = if hardware.kernels() == Kernels::Cpu { SMALL_CHANGE } else { SMALL_CHANGE / 16 };
    assert_within(stages, costs, hardware.device(), look, slack);
}

#[test]
fn no_stage_takes_more_than_its_cost() {
    // One thread, so that its count is the whole count.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(16 << 20).build().unwrap();
    pool.install(|| {
        let (cpu, look) = (&Hardware::cpu(), &counting::look);
        for (name, is_frozen) in [("resnet18", false), ("resnet50", false), ("resnet18", true)] {
            classifier(name, is_frozen, 96, cpu, look);
        }
        for name in ["vit_tiny_patch16_224", "convnext_atto", "convnextv2_atto", "efficientnet_b0", "resnext14d_8x4d"] {
            classifier(name, false, 112, cpu, look);
        }
        tsdae([400, 7, 250, 130], cpu, look);
        occupancy(cpu, look);
        Precision::Bf16.during(|| {
            for name in ["resnet50", "vit_tiny_patch16_224", "efficientnet_b0"] {
                classifier(name, false, 112, cpu, look);
            }
            tsdae([400, 7, 250, 130], cpu, look);
        });
    });
}

/// A GPU's pool counts what is in use between stages. The peaks inside them are held by each task's own check.
#[test]
#[cfg(feature = "wgpu")]
fn on_the_gpu_no_stage_keeps_more_than_its_cost() {
    // The pool belongs to the process, so the test runs in one of its own.
    if std::env::var_os("LOWBURN_TEST_ALONE").is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("on_the_gpu_no_stage_keeps_more").env("LOWBURN_TEST_ALONE", "1").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && said.contains("1 passed"), "{said}");
    }
    let hardware = Hardware::open(lowburn_train::models::DeviceChoice::Wgpu).unwrap();
    let look = || {
        hardware.finish().unwrap();
        [hardware.device().memory_pool_usage().unwrap().bytes_in_use as i64; 2]
    };
    classifier("resnet18", false, 32, &hardware, &look);
    tsdae([30, 7, 20, 12], &hardware, &look);
}
