//! Streams the frames of a nuScenes folder with their labels, and can draw them.
//!
//!     cargo run --release -p lowburn-data --example stream_frames -- [DATA [PICTURES]]
//!
//! Each picture shows the LiDAR points on the images, red near and blue far, above the labels. Without `DATA` it
//! reads a generated street.

use std::{env, error::Error, fs, path::PathBuf, time::Instant};

use lowburn_data::{
    Allowance, Bytes,
    nuscenes::{self, Dataset, FREE, Frame, Options},
};

const IMAGE_SIZE: [u32; 2] = [704, 256];

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1).map(PathBuf::from);
    let (data, pictures, scratch) = (arguments.next(), arguments.next(), tempfile::tempdir()?);
    if data.is_none() {
        nuscenes::generate(scratch.path(), 1, 4, 0)?;
    }
    let data = data.unwrap_or_else(|| scratch.path().into());
    let dataset = Dataset::open(&[data], &Options::default()).map_err(|error| error.to_string())?;
    println!("{} frames in {} scenes; {}", dataset.len(), dataset.scenes().len(), dataset.label_source());
    dataset.notes().iter().for_each(|note| println!("{note}"));

    let allowance = Allowance::new(2, 4, Bytes::mib(128));
    let stream_bytes = allowance.bytes(dataset.frame_bytes(IMAGE_SIZE), dataset.largest_scratch(IMAGE_SIZE));
    println!("at most {} for the index and {stream_bytes} for the stream", dataset.index_bytes());

    let start = Instant::now();
    for frame in dataset.stream(None, 0, IMAGE_SIZE, true, allowance) {
        let mut frame = match frame {
            Ok(frame) => frame,
            Err(skipped) => {
                println!("skipped {}: {}", skipped.source, skipped.reason);
                continue;
            }
        };
        let labels = frame.labels.clone().ok_or("labels were asked for")?;
        let known = labels.mask.iter().filter(|&&known| known).count();
        let occupied = labels.classes.iter().filter(|&&class| class != FREE).count();
        println!("{}: {} points, {occupied} voxels occupied, {known} known", frame.file_stem(), frame.points.len());
        if let Some(folder) = &pictures {
            draw_points(&mut frame);
            fs::create_dir_all(folder)?;
            fs::write(folder.join(frame.file_stem() + ".png"), nuscenes::picture(&frame, &labels.classes).to_png())?;
        }
    }
    println!("{:.2} s", start.elapsed().as_secs_f64());
    Ok(())
}

fn draw_points(frame: &mut Frame) {
    for camera in &mut frame.cameras {
        for &point in &frame.points {
            let Some([u, v, depth]) = camera.project(point) else { continue };
            let far = (depth / 40.0).min(1.0);
            let colour = [1.0 - far, 1.0 - (2.0 * far - 1.0).abs(), far].map(|share| (255.0 * share) as u8);
            let (width, height) = (camera.pixels.width as usize, camera.pixels.height as usize);
            for y in (v - 0.5) as usize..height.min((v + 1.5) as usize) {
                let row = &mut camera.pixels.data.as_chunks_mut::<3>().0[y * width..][..width];
                row[(u - 0.5) as usize..width.min((u + 1.5) as usize)].fill(colour);
            }
        }
    }
}
