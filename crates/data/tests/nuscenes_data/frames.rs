//! The order of frames, and that images, points and projections agree.

use std::fs;

use lowburn_data::{
    Allowance, Bytes, Key,
    nuscenes::{Frame, MAX_FRAME_POINTS},
    pixels::Rgb,
};
use serde_json::json;

use crate::street::*;

#[test]
fn the_order_depends_on_the_key_alone_and_resumes_anywhere() {
    let street = Street::new(2, 4);
    let dataset = street.open();
    let ids = |order, start, allowance| -> Vec<_> {
        dataset.stream(order, start, [8, 8], false, allowance).map(|frame| frame.unwrap().id).collect()
    };
    let mut shuffled = ids(Some(Key::new(1)), 0, allowance());
    assert_eq!(ids(Some(Key::new(1)), 3, Allowance::new(1, 1, Bytes(0))), shuffled[3..]);
    assert_ne!(ids(Some(Key::new(2)), 0, allowance()), shuffled);
    shuffled.sort();
    assert_eq!((ids(None, 0, allowance()), ids(None, 9, allowance())), (shuffled, vec![]));
    assert_eq!(Street::new(2, 4).open().fingerprint(), dataset.fingerprint());
}

#[test]
fn generated_images_show_what_the_lidar_measured() {
    let street = Street::new(3, 1);
    let (mut right, mut all) = (0, 0);
    for frame in street.open().stream(None, 0, [256, 128], true, allowance()).map(Result::unwrap) {
        let labels = frame.labels.as_ref().unwrap();
        for (camera, &point) in frame.cameras.iter().flat_map(|camera| frame.points.iter().map(move |p| (camera, p))) {
            let (Some([u, v, _]), Some(voxel)) = (camera.project(point), frame.grid.locate(point)) else { continue };
            let [red, green, blue] = camera.pixels.pixel(u as u32, v as u32).map(i32::from);
            let is_green = [class("vegetation"), class("terrain")].contains(&labels.classes[voxel]);
            right += usize::from(is_green == (green > red.max(blue) + 12));
            all += 1;
        }
    }
    assert!(all > 20_000 && right * 100 > all * 94, "{right} of {all}");
}

#[test]
fn a_spot_projects_to_its_place_at_any_size() {
    let street = Street::new(1, 1);
    // The vehicle is at x = 100 for the scan, and 2 m farther for the images. The front camera is 1.7 m ahead of that.
    street.edit("ego_pose", |rows| {
        for (row, x) in rows.iter_mut().zip([100, 102, 102]) {
            (row["translation"], row["rotation"]) = (json!([x, 0, 0]), json!([1, 0, 0, 0]));
        }
    });
    // At a depth of 10 m, a metre is 20 pixels from the centre at (127.5, 71.5).
    let point = [13.7, -1.0, 0.0];
    let spot = |x, y| if (144..152).contains(&x) && (98..106).contains(&y) { [255; 3] } else { [0; 3] };
    fs::write(street.file("CAM_FRONT", 0), Rgb::from_fn(256, 144, spot).to_png()).unwrap();
    for size in [[256, 144], [704, 256], [100, 37], [90, 120]] {
        let frame = street.open().stream(None, 0, size, false, allowance()).next().unwrap().unwrap();
        let camera = frame.cameras.iter().find(|camera| camera.name == "CAM_FRONT").unwrap();
        let places = (0..size[1]).flat_map(|y| (0..size[0]).map(move |x| (x, y)));
        let [x, y, mass] = places.fold([0.0; 3], |[sum_x, sum_y, mass], (x, y)| {
            let weight = f32::from(camera.pixels.pixel(x, y)[0]);
            [sum_x + weight * (x as f32 + 0.5), sum_y + weight * (y as f32 + 0.5), mass + weight]
        });
        let [u, v, depth] = camera.project(point).unwrap();
        assert!((u - x / mass).hypot(v - y / mass) < 0.05 && (depth - 10.0).abs() < 1e-4, "{size:?}: {u} {v} {depth}");
    }
}

#[test]
fn boxes_hold_the_points_that_the_generator_counted() {
    let street = Street::new(1, 2);
    let dataset = street.open();
    let mut rows = street.rows("sample_annotation").into_iter();
    for frame in frames(&dataset) {
        let objects = dataset.objects(&frame).unwrap();
        for (object, row) in objects.iter().zip(&mut rows) {
            let inside: Vec<_> = frame.points.iter().filter(|&&point| object.contains(point)).collect();
            // Pedestrians walk through each other, and a point on a face that two share counts for one of them.
            let is_shared = |point: &&&[f32; 3]| objects.iter().filter(|other| other.contains(***point)).count() > 1;
            let (shared, counted) = (inside.iter().filter(is_shared).count(), row["num_lidar_pts"].as_u64().unwrap());
            assert!((inside.len() - shared..=inside.len()).contains(&(counted as usize)), "{} in {row}", inside.len());
        }
    }
    assert!(rows.next().is_none());
}

#[test]
fn a_dense_scan_is_thinned() {
    let street = Street::new(1, 1);
    street.remove(&["lidarseg"]);
    let scan = street.file("LIDAR_TOP", 0);
    fs::write(&scan, fs::read(&scan).unwrap().repeat(5)).unwrap();
    assert_eq!(frames(&street.open())[0].points.len(), MAX_FRAME_POINTS);
}

#[test]
fn in_an_augmented_frame_each_point_keeps_its_pixel_and_its_label() {
    let street = Street::new(1, 1);
    let mut frame = frames(&street.open()).remove(0);
    // Tinting keeps dark apart from light.
    for camera in &mut frame.cameras {
        camera.pixels = Rgb::from_fn(SIZE[0], SIZE[1], |x, _| [if x < SIZE[0] / 3 { 30 } else { 220 }; 3]);
    }
    let is_light = |frame: &Frame, camera: usize, point: usize| {
        let [u, v, _] = frame.cameras[camera].project(frame.points[point])?;
        Some(frame.cameras[camera].pixels.pixel(u as u32, v as u32)[0] > 100)
    };
    let class = |frame: &Frame, point: usize| {
        frame.grid.locate(frame.points[point]).map(|voxel| frame.labels.as_ref().unwrap().classes[voxel])
    };
    let share = |holds: &dyn Fn(usize) -> bool| {
        (0..frame.points.len()).filter(|&point| holds(point)).count() as f64 / frame.points.len() as f64
    };
    for key in (0..8).map(Key::new) {
        let changed = frame.clone().augmented(key, 0.4);
        assert!(changed == frame.clone().augmented(key, 0.4) && changed.points != frame.points);
        for camera in 0..frame.cameras.len() {
            assert!(share(&|point| is_light(&changed, camera, point) == is_light(&frame, camera, point)) > 0.999);
            let place = changed.cameras[camera].camera_to_grid.map(|row| row[3] as f32);
            let rows = changed.cameras[camera].grid_to_image;
            assert!(rows.iter().all(|[a, b, c, d]| (a * place[0] + b * place[1] + c * place[2] + d).abs() < 1e-2));
        }
        // A point near a voxel's side may land in its neighbour.
        assert!(share(&|point| class(&changed, point) == class(&frame, point)) > 0.75);
    }
}
