//! A street made of upright blocks on flat ground, and what a ray meets in it.
//!
//! Its frame has x along the street, y to the left and z up. The vehicle starts at the origin, in a lane kept clear.

use std::{f64::consts::PI, ops::Range};

use glam::{DVec2, DVec3};

use crate::Rng;

const ROAD: &str = "flat.driveable_surface";
const SIDEWALK: &str = "flat.sidewalk";
const TERRAIN: &str = "flat.terrain";
const TERRACE: &str = "flat.other";
const BUILDING: &str = "static.manmade";
const PLANT: &str = "static.vegetation";
const PEDESTRIAN: &str = "human.pedestrian.adult";
/// Category, length, width and height, and the usual paint. Cars are listed twice, as they are the commonest.
const VEHICLES: [(&str, [f64; 3], [f64; 3]); 4] = [
    ("vehicle.car", [4.4, 1.9, 1.6], [40.0, 40.0, 120.0]),
    ("vehicle.car", [4.7, 2.0, 1.8], [205.0, 50.0, 50.0]),
    ("vehicle.truck", [7.0, 2.4, 3.0], [235.0, 235.0, 240.0]),
    ("vehicle.bus.rigid", [11.0, 2.6, 3.3], [240.0, 195.0, 35.0]),
];
const LANE_WIDTH: f64 = 3.5;
/// Low enough for the cameras to see its top, in metres.
const TERRACE_HEIGHT: f64 = 0.85;
/// How far the street reaches beyond the vehicle's path, and how far a sensor sees, in metres.
const SIGHT: f64 = 70.0;

pub(super) struct Block {
    pub category: &'static str,
    /// At time 0.
    centre: DVec3,
    /// Length, width and height.
    pub size: DVec3,
    pub yaw: f64,
    /// Along the street, in metres a second.
    speed: f64,
    colour: DVec3,
}

impl Block {
    pub fn centre(&self, time: f64) -> DVec3 {
        self.centre + DVec3::X * self.speed * time
    }

    /// Whether nuScenes would draw a box around it.
    pub fn is_annotated(&self) -> bool {
        ![TERRACE, BUILDING, PLANT].contains(&self.category)
    }
}

pub(super) struct Street {
    pub blocks: Vec<Block>,
    /// The vehicle's, in metres a second.
    speed: f64,
    /// The y of the kerbs, and of the sidewalks' outer edges.
    road: Range<f64>,
    paved: Range<f64>,
    daylight: f64,
}

/// Where a ray ends.
pub(super) struct Hit {
    /// Over the ground, not along the ray.
    pub distance: f64,
    pub category: &'static str,
    pub colour: DVec3,
    /// Its number among the blocks, unless it is the ground.
    pub block: Option<usize>,
}

impl Street {
    /// A street long enough for `seconds` of driving.
    pub fn new(rng: &mut Rng, seconds: f64) -> Self {
        let lanes = [rng.below(3), rng.below(3)];
        let [right, left] = lanes.map(|count| (count as f64 + 0.5) * LANE_WIDTH + 0.5);
        let paved = -right - rng.between(1.5, 3.5)..left + rng.between(1.5, 3.5);
        let (speed, daylight) = (rng.between(7.0, 12.0), rng.between(0.85, 1.1));
        let mut street = Self { blocks: Vec::new(), speed, road: -right..left, paved, daylight };
        let span = -SIGHT..SIGHT + speed * seconds;
        for (side, lanes, kerb, verge) in
            [(-1.0, lanes[0], right, -street.paved.start), (1.0, lanes[1], left, street.paved.end)]
        {
            street.line_with_lots(rng, &span, side, verge);
            street.raise_terraces(rng, &span, side, verge);
            street.add_pedestrians(rng, &span, side * (kerb + verge) / 2.0);
            for lane in 1..=lanes {
                // The outer lane is for parking. Traffic comes towards the vehicle on its left.
                let speed = if lane == lanes { 0.0 } else { -side * rng.between(3.0, 9.0) };
                street.add_vehicles(rng, &(span.start..span.end - speed.min(0.0) * seconds), side * lane as f64, speed);
            }
        }
        street
    }

    /// Where the vehicle is, and its yaw. It weaves a little in its lane.
    pub fn vehicle(&self, time: f64) -> (DVec3, f64) {
        let (sin, cos) = (1.3 * time).sin_cos();
        (DVec3::new(self.speed * time, 0.4 * sin, 0.0), (0.4 * 1.3 * cos).atan2(self.speed))
    }

    /// Plots beside the street: a building near or far, a hedge, trees, or open ground.
    fn line_with_lots(&mut self, rng: &mut Rng, span: &Range<f64>, side: f64, verge: f64) {
        let (mut x, usual_setback) = (span.start, rng.between(0.0, 9.0));
        while x < span.end {
            let length = rng.between(9.0, 22.0);
            let (middle, front) = (x + length / 2.0, verge + usual_setback * rng.unit() + rng.between(0.0, 6.0));
            let mut add = |rng: &mut Rng, category, [x, y, floor]: [f64; 3], size: [f64; 3], colour: [f64; 3]| {
                let centre = DVec3::new(x, side * (y + size[1] / 2.0), floor + size[2] / 2.0);
                let colour = vary(rng, colour);
                self.blocks.push(Block { category, centre, size: size.into(), yaw: 0.0, speed: 0.0, colour });
            };
            match rng.below(10) {
                0..6 => {
                    let size = [length - rng.between(0.0, 3.0), rng.between(6.0, 12.0), rng.between(3.5, 11.0)];
                    add(rng, BUILDING, [middle, front, 0.0], size, [190.0, 150.0, 125.0]);
                }
                6 => {
                    let size = [length - 1.0, rng.between(1.2, 2.5), rng.between(1.4, 3.2)];
                    add(rng, PLANT, [middle, front, 0.0], size, [35.0, 110.0, 45.0]);
                }
                7 | 8 => {
                    for x in [x + length * 0.25, x + length * 0.75] {
                        let (crown, trunk) = (rng.between(2.6, 4.4), rng.between(1.6, 2.6));
                        add(rng, PLANT, [x, front, trunk], [crown; 3], [35.0, 110.0, 45.0]);
                        add(rng, PLANT, [x, front + crown / 2.0 - 0.25, 0.0], [0.5, 0.5, trunk], [85.0, 60.0, 35.0]);
                    }
                }
                _ => {}
            }
            x += length;
        }
    }

    /// Raises about half of the ground beside the street. Ground is most of what a LiDAR finds occupied, so if it all
    /// lay at one height, a model could score well without looking.
    fn raise_terraces(&mut self, rng: &mut Rng, span: &Range<f64>, side: f64, verge: f64) {
        let mut x = span.start;
        while x < span.end {
            let size = DVec3::new(rng.between(20.0, 50.0), SIGHT, TERRACE_HEIGHT);
            if rng.below(2) == 0 {
                let centre = DVec3::new(x + size.x / 2.0, side * (verge + size.y / 2.0), size.z / 2.0);
                let colour = vary(rng, [60.0, 110.0, 175.0]);
                self.blocks.push(Block { category: TERRACE, centre, size, yaw: 0.0, speed: 0.0, colour });
            }
            x += size.x;
        }
    }

    fn add_vehicles(&mut self, rng: &mut Rng, span: &Range<f64>, lane: f64, speed: f64) {
        let mut x = span.start;
        while x < span.end {
            let (category, size, paint) = VEHICLES[rng.below(VEHICLES.len())];
            let centre = DVec3::new(x + size[0] / 2.0, lane * LANE_WIDTH, size[2] / 2.0);
            let yaw = if lane > 0.0 { PI } else { 0.0 } + if speed == 0.0 { rng.between(-0.06, 0.06) } else { 0.0 };
            self.blocks.push(Block { category, centre, size: size.into(), yaw, speed, colour: vary(rng, paint) });
            x += size[0] + rng.between(3.0, 30.0);
        }
    }

    fn add_pedestrians(&mut self, rng: &mut Rng, span: &Range<f64>, y: f64) {
        for _ in 0..((span.end - span.start) / 30.0) as usize {
            let (centre, size) = (DVec3::new(rng.between(span.start, span.end), y, 0.9), DVec3::new(0.6, 0.6, 1.8));
            let (speed, colour) = (rng.between(-1.4, 1.4), vary(rng, [225.0, 70.0, 200.0]));
            self.blocks.push(Block { category: PEDESTRIAN, centre, size, yaw: 0.0, speed, colour });
        }
    }

    /// The rays from `origin` that share a `bearing`, a unit vector: a column of an image, or one firing of a LiDAR.
    pub fn fan(&self, origin: DVec3, bearing: DVec2, time: f64) -> Fan<'_> {
        let cross = |(number, block): (usize, &Block)| {
            let (offset, half) = ((origin - block.centre(time)).truncate(), block.size.truncate() / 2.0);
            if offset.perp_dot(bearing).abs() > half.element_sum() {
                return None;
            }
            let turn = DVec2::from_angle(-block.yaw);
            let (from, along) = (turn.rotate(offset), turn.rotate(bearing));
            let (low, high) = ((-half - from) / along, (half - from) / along);
            let (enter, leave) = (low.min(high), low.max(high).min_element());
            let span = enter.max_element()..leave;
            (span.start > 0.0 && span.start < leave.min(SIGHT)).then_some((number, span, enter.x > enter.y))
        };
        let mut crossed: Vec<_> = self.blocks.iter().enumerate().filter_map(cross).collect();
        crossed.sort_by(|a, b| a.1.start.total_cmp(&b.1.start));
        Fan { street: self, origin, bearing, crossed }
    }

    fn ground(&self, place: DVec3) -> (&'static str, DVec3) {
        let from_line = (place.y.rem_euclid(LANE_WIDTH) - LANE_WIDTH / 2.0).abs();
        let (category, colour) = match (self.road.contains(&place.y), self.paved.contains(&place.y)) {
            (true, _) if from_line < 0.08 && place.x.rem_euclid(6.0) < 3.0 => (ROAD, [220.0; 3]),
            (true, _) => (ROAD, [70.0, 70.0, 76.0]),
            (_, true) => (SIDEWALK, [160.0, 158.0, 152.0]),
            _ => (TERRAIN, [130.0, 165.0, 80.0]),
        };
        (category, colour.into())
    }
}

fn vary(rng: &mut Rng, colour: [f64; 3]) -> DVec3 {
    colour.map(|value| value + rng.between(-18.0, 18.0)).into()
}

pub(super) struct Fan<'a> {
    street: &'a Street,
    origin: DVec3,
    bearing: DVec2,
    /// Nearest first: each block that the fan crosses, from and to which distance, and whether through an end face.
    crossed: Vec<(usize, Range<f64>, bool)>,
}

impl Fan<'_> {
    /// What the ray meets that rises by `slope` for each metre over the ground. `None` is the sky.
    pub fn trace(&self, slope: f64) -> Option<Hit> {
        let place = |distance: f64| self.origin + self.bearing.extend(slope) * distance;
        let mut nearest = if slope < 0.0 { -self.origin.z / slope } else { f64::INFINITY };
        let mut met = None;
        for (number, span, is_end) in &self.crossed {
            if span.start >= nearest {
                break;
            }
            let block = &self.street.blocks[*number];
            let at_height = |side: f64| (block.centre.z + side * block.size.z - self.origin.z) / slope;
            let (floor, roof) = (at_height(-0.5), at_height(0.5));
            let enter = floor.min(roof).max(span.start);
            if enter < floor.max(roof).min(span.end).min(nearest) {
                let light = if enter > span.start {
                    1.1
                } else if *is_end {
                    0.75
                } else {
                    0.95
                };
                (nearest, met) = (enter, Some((*number, block, light)));
            }
        }
        let (category, colour) = match met {
            Some((_, block, light)) => {
                // Windows of one size everywhere tell a camera how far a wall is.
                let place = place(nearest);
                let is_window = || place.z.rem_euclid(3.0) > 1.6 && (place.x + place.y).rem_euclid(2.5) < 1.2;
                (block.category, block.colour * if block.category == BUILDING && is_window() { 0.45 } else { light })
            }
            None if nearest.is_finite() => self.street.ground(place(nearest)),
            None => return None,
        };
        Some(Hit { distance: nearest, category, colour, block: met.map(|(number, ..)| number) })
    }

    /// The colour that a camera records along a ray, with haze in the distance.
    pub fn colour(&self, slope: f64) -> [u8; 3] {
        const HAZE: DVec3 = DVec3::new(190.0, 210.0, 235.0);
        let colour = match self.trace(slope) {
            Some(hit) => hit.colour.lerp(HAZE, hit.distance / (hit.distance + 2.0 * SIGHT)),
            None => HAZE - DVec3::new(150.0, 90.0, 0.0) * slope.min(0.6),
        };
        let colour = colour * self.street.daylight;
        [colour.x as u8, colour.y as u8, colour.z as u8]
    }

    /// As [`Fan::trace`], within a LiDAR's range.
    pub fn echo(&self, slope: f64) -> Option<Hit> {
        self.trace(slope).filter(|hit| hit.distance < SIGHT)
    }
}
