//! Indexes an image data set, streams it once and prints what it found.
//!
//! `stream_images [--list] [--unlabelled] [--augment] [--save FOLDER] [PATH...]`
//!
//! `--list` prints each sample. `--save` writes each picture file as decoded and as transformed, for
//! `scripts/image_fixtures.py compare`. Without a path it reads a few generated pictures.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use lowburn_data::{
    Allowance, Bytes, Key,
    image::{self, Filter, ImageSet, Split, Transform},
    pixels,
};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("error: {cause}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let (mut list, mut unlabelled, mut augment, mut save, mut paths) = (false, false, false, None, Vec::new());
    let mut arguments = env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("--list") => list = true,
            Some("--unlabelled") => unlabelled = true,
            Some("--augment") => augment = true,
            Some("--save") => save = Some(PathBuf::from(arguments.next().ok_or("--save needs a folder")?)),
            _ => paths.push(PathBuf::from(argument)),
        }
    }
    let scratch = tempfile::tempdir()?;
    if paths.is_empty() {
        image::generate(scratch.path(), 3, 4, 48, 0)?;
        paths.push(scratch.path().into());
    }

    let started = Instant::now();
    let set = if unlabelled { ImageSet::open_unlabelled(&paths) } else { ImageSet::open(&paths) }?;
    eprintln!("indexed in {:.2?}: {} held, {} at most", started.elapsed(), set.held_bytes(), set.index_bytes());
    set.notes().iter().for_each(|note| eprintln!("note: {note}"));
    println!("classes: {:?}", set.classes());
    for split in [Split::Train, Split::Validation, Split::Test] {
        let part = set.part(split);
        println!("{split:?}: {} {:?}", part.len(), part.counts());
    }
    set.skipped().iter().for_each(|skipped| println!("skipped {}: {}", skipped.source, skipped.reason));

    let (order, transform) = if augment {
        (Some(Key::new(0)), Transform::augmented(224, Filter::Bicubic))
    } else {
        (None, Transform::centred(224, 0.95, Filter::Bicubic))
    };
    let (started, mut saved) = (Instant::now(), Vec::new());
    for image in set.stream(order, 0, transform, Allowance::new(2, 16, Bytes::mib(64))) {
        let Ok(image) = image.inspect_err(|failed| println!("failed {}: {}", failed.source, failed.reason)) else {
            continue;
        };
        let source = set.source(image.id);
        if list {
            println!("{} {:?}", Path::new(&source).file_name().unwrap_or_default().display(), image.label);
        }
        if let Some(folder) = &save {
            let decoded = pixels::decode(&fs::read(&source)?)?;
            fs::create_dir_all(folder)?;
            fs::write(folder.join(format!("{}-decoded.png", saved.len())), decoded.to_png())?;
            fs::write(folder.join(format!("{}-centred.png", saved.len())), image.pixels.to_png())?;
            saved.push(source);
        }
    }
    eprintln!("streamed in {:.2?}, with up to {} for one picture", started.elapsed(), set.largest_scratch(&transform));
    if let Some(folder) = save {
        fs::write(folder.join("sources.json"), serde_json::to_string(&saved)?)?;
    }
    Ok(())
}
