//! The classes that both benchmarks use, and how the tables' categories map to them.

/// The name of each class id. Id 0 is anything occupied that has no better class.
pub const CLASS_NAMES: [&str; 18] = [
    "others",
    "barrier",
    "bicycle",
    "bus",
    "car",
    "construction_vehicle",
    "motorcycle",
    "pedestrian",
    "traffic_cone",
    "trailer",
    "truck",
    "driveable_surface",
    "other_flat",
    "sidewalk",
    "terrain",
    "manmade",
    "vegetation",
    "free",
];

/// The class id of empty space.
pub const FREE: u8 = 17;
pub(super) const OTHERS: u8 = 0;

/// lidarseg's categories in the order of their `index`, each with its class. `None` is not part of the scene.
pub(super) const CATEGORIES: [(&str, Option<u8>); 32] = [
    ("noise", None),
    ("animal", Some(0)),
    ("human.pedestrian.adult", Some(7)),
    ("human.pedestrian.child", Some(7)),
    ("human.pedestrian.construction_worker", Some(7)),
    ("human.pedestrian.personal_mobility", Some(0)),
    ("human.pedestrian.police_officer", Some(7)),
    ("human.pedestrian.stroller", Some(0)),
    ("human.pedestrian.wheelchair", Some(0)),
    ("movable_object.barrier", Some(1)),
    ("movable_object.debris", Some(0)),
    ("movable_object.pushable_pullable", Some(0)),
    ("movable_object.trafficcone", Some(8)),
    ("static_object.bicycle_rack", Some(0)),
    ("vehicle.bicycle", Some(2)),
    ("vehicle.bus.bendy", Some(3)),
    ("vehicle.bus.rigid", Some(3)),
    ("vehicle.car", Some(4)),
    ("vehicle.construction", Some(5)),
    ("vehicle.emergency.ambulance", Some(0)),
    ("vehicle.emergency.police", Some(0)),
    ("vehicle.motorcycle", Some(6)),
    ("vehicle.trailer", Some(9)),
    ("vehicle.truck", Some(10)),
    ("flat.driveable_surface", Some(11)),
    ("flat.other", Some(12)),
    ("flat.sidewalk", Some(13)),
    ("flat.terrain", Some(14)),
    ("static.manmade", Some(15)),
    ("static.other", Some(0)),
    ("static.vegetation", Some(16)),
    ("vehicle.ego", None),
];

/// The class of a category: by nuScenes' name, else by the class's own name (as in Lyft's tables), else "others".
pub(super) fn of_category(name: &str) -> Option<u8> {
    if let Some(&(_, class)) = CATEGORIES.iter().find(|(category, _)| *category == name) {
        return class;
    }
    Some((0..FREE).find(|&class| CLASS_NAMES[usize::from(class)].eq_ignore_ascii_case(name)).unwrap_or(OTHERS))
}

/// Vehicles and people.
pub(super) fn can_move(class: u8) -> bool {
    matches!(class, 2..=7 | 9 | 10)
}

/// Ground, buildings and plants, which stay behind when a box around them moves.
pub(super) fn is_scenery(class: u8) -> bool {
    (11..FREE).contains(&class)
}

/// The colour of a class in pictures and point clouds.
pub(super) fn colour(class: u8) -> [u8; 3] {
    const COLOURS: [[u8; 3]; 17] = [
        [110, 116, 128],
        [240, 130, 60],
        [250, 170, 200],
        [245, 215, 40],
        [30, 130, 235],
        [40, 210, 210],
        [190, 160, 20],
        [230, 35, 45],
        [255, 225, 150],
        [135, 75, 25],
        [140, 60, 220],
        [205, 120, 200],
        [150, 140, 140],
        [105, 55, 110],
        [160, 215, 95],
        [170, 145, 105],
        [30, 140, 55],
    ];
    COLOURS.get(usize::from(class)).copied().unwrap_or([255; 3])
}
