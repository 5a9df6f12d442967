//! Scores, point clouds and pictures.

use std::fs;

use lowburn_data::nuscenes::{self, FREE, Grid, LabelSource, Labels, Scores};

use crate::street::*;

#[test]
fn voxels_are_summed_over_frames_and_absent_classes_left_out() {
    let mut scores = Scores::new(LabelSource::Occ3d);
    assert_eq!((scores.iou(), scores.miou()), (None, None));
    scores.add(&Labels::new(vec![4, 4, 4, FREE, 7], vec![true, true, true, true, false]), &[4, 4, 3, 4, 7]);
    scores.add(&Labels::new(vec![4, 0, FREE], vec![true; 3]), &[FREE, 0, FREE]);
    assert_eq!(scores.per_class(), [("others", 1.0), ("bus", 0.0), ("car", 0.4)]);
    assert_eq!((scores.iou(), scores.miou()), (Some(4.0 / 6.0), Some(1.4 / 3.0)));
}

#[test]
fn surround_occ_does_not_score_class_zero() {
    let mut scores = Scores::new(LabelSource::SurroundOcc);
    scores.add(&Labels::new(vec![4, 4, 0, FREE], vec![true, true, false, true]), &[4, 0, 4, FREE]);
    assert_eq!((scores.per_class(), scores.iou()), (vec![("car", 0.5)], Some(1.0)));
}

#[test]
fn the_point_cloud_has_a_vertex_for_each_occupied_voxel() {
    let folder = tempfile::tempdir().unwrap();
    let (path, grid) = (folder.path().join("a.ply"), Grid::new([-2.0, 10.0, 0.0], 2.0, [2, 1, 2]));
    nuscenes::write_ply(&path, &grid, &[FREE, FREE, 4, FREE]).unwrap();
    let file = fs::read(&path).unwrap();
    let (header, vertex) = file.split_at(file.len() - 16);
    assert!(header.ends_with(b"end_header\n") && str::from_utf8(header).unwrap().contains("element vertex 1\n"));
    assert_eq!((&vertex[..12], vertex[15]), ([1f32, 11.0, 1.0].map(f32::to_le_bytes).as_flattened(), 4));
    assert_says(nuscenes::write_npz(&path.join("b"), &grid, &[FREE; 4]).unwrap_err(), &["a.ply"]);
}

#[test]
fn the_picture_has_the_vehicle_facing_up_on_either_grid() {
    let street = Street::new(1, 1);
    // A voxel 30 m ahead and 10 m to the left.
    for (grid, point, [x, y]) in
        [(Grid::OCC3D, [30.1, 10.1, 0.0], [149, 49]), (Grid::SURROUND_OCC, [-10.1, 30.1, 0.0], [159, 79])]
    {
        let frame = frames(&street.open_with(|options| options.grid = Some(grid)).unwrap()).remove(0);
        let mut prediction = vec![FREE; grid.voxels()];
        prediction[grid.locate(point).unwrap()] = class("car");
        let picture = nuscenes::picture(&frame, &prediction);
        assert_eq!((picture.width, picture.height), (1208, 2 * 154 + 400));
        let [marked, beside] = [x, x + 4].map(|x| picture.pixel(x, 2 * 154 + y));
        assert!(marked[2] > 2 * marked[0] && beside == [255; 3], "{marked:?} {beside:?}");
    }
}

#[test]
fn the_figure_has_titles_a_true_scale_and_a_legend_of_the_classes_that_occur() {
    let mut frame = frames(&Street::new(1, 1).open_with(|_| ()).unwrap()).remove(0);
    frame.labels = None;
    let mut prediction = vec![FREE; frame.grid.voxels()];
    prediction[0] = class("car");
    let figure = nuscenes::figure(&frame, &prediction);
    let count = |lines: std::ops::Range<u32>, wanted: &dyn Fn([u8; 3]) -> bool| {
        lines.flat_map(|y| (0..figure.width).map(move |x| (x, y))).filter(|&(x, y)| wanted(figure.pixel(x, y))).count()
    };
    let views = 22 + 2 * (22 + 154) + 22;
    for title in [0, 22, views - 22] {
        assert!(count(title..title + 22, &|pixel| pixel[0] > 100) > 100, "no title at line {title}");
    }
    // The view is 80 m in 400 pixels, and its bar is 20 m.
    let bar = (0..110).filter(|&x| figure.pixel(x, views + 385) == [232, 235, 240]);
    assert_eq!(bar.count(), 100);
    let [car, bus] = [[30, 130, 235], [245, 215, 40]];
    let swatch = |colour| count(views + 400..figure.height, &|pixel| pixel == colour);
    assert_eq!([swatch(car), swatch(bus)], [14 * 14, 0]);
}
