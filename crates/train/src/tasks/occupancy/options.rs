//! The task's flags, and the model that they describe.

use std::{fmt, path::PathBuf, str::FromStr};

use lowburn_models::occupancy::Config;
use serde::{Serialize, Serializer};

use crate::{
    Error, Result,
    tasks::{Saving, note},
};

#[derive(clap::Args, Serialize)]
pub(crate) struct Options {
    /// The number of Gaussians, rounded up to fill their lattice [default: 25600]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 22))]
    gaussians: Option<u32>,
    /// What each camera's image is scaled and cut to [default: the model's, or 704x256]
    #[arg(long, value_name = "WxH")]
    image_size: Option<Pair<usize, 'x'>>,
    /// A folder of Occ3D, SurroundOcc or lidarseg labels that lies outside the data
    #[arg(long, value_name = "PATH")]
    pub(super) labels: Option<PathBuf>,
    /// The version folder to read, such as v1.0-mini, where there are several
    #[arg(long, value_name = "NAME")]
    pub(super) tables: Option<String>,
    /// The floats in a LiDAR point, which start with x, y and z [default: worked out from the scans; nuScenes has 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(3..=32))]
    pub(super) lidar_fields: Option<u32>,
    /// Use only these scenes or splits, such as scene-0061 or mini_train
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub(super) scenes: Vec<String>,
    /// The scenes or splits to validate on [default: the official split, else a fifth of the scenes]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub(super) val_scenes: Vec<String>,
    /// Use at most this many frames for training, and as many for validation
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) max_frames: Option<u32>,
    /// Make labels from LiDAR on voxels of this side, over Occ3D's 80 x 80 x 6.4 m [default: 0.4]
    #[arg(long, value_name = "METRES", value_parser = voxel_size)]
    pub(super) voxel_size: Option<f64>,
    /// How many of the ResNet's four groups of blocks to use [default: 4]
    #[arg(long, value_name = "N")]
    resnet_groups: Option<u32>,
    /// The features of each column of four Gaussians; a multiple of 8 [default: 256]
    #[arg(long, value_name = "N")]
    width: Option<u32>,
    /// How many times the Gaussians are refined [default: 4]
    #[arg(long, value_name = "N")]
    blocks: Option<u32>,
    /// The least and the greatest standard deviation of a Gaussian, in metres [default: by their number; 0.08,1.8]
    #[arg(long, value_name = "MIN,MAX")]
    scales: Option<Pair<f32, ','>>,
    /// Also turn each training scene by up to this angle either way; it helps a little where scenes are few [default: 0]
    #[arg(long, value_name = "DEGREES", value_parser = angle)]
    pub(super) turn: Option<f64>,
    /// Train on the frames as they are: no mirroring, turning or tinting
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) no_augment: bool,
    /// The model's design; 1 is that of release 0.1, which memorises its streets [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=2))]
    revision: Option<u32>,
    /// That of a transformer's backbone.
    #[arg(skip)]
    #[serde(skip)]
    patch: Option<usize>,
}

impl Options {
    /// Lower values of the flags that [`Options::shape`] has filled in.
    pub(super) fn savings(&self) -> Vec<Saving> {
        let [width, height] = self.image_size.map(|size| size.0).unwrap_or_default();
        let sizes = [3, 2].map(|quarters| {
            let [width, height] =
                [width, height].map(|side| (side * quarters / 4).next_multiple_of(self.patch.unwrap_or(1)));
            format!("{width}x{height}")
        });
        let gaussians = self.gaussians.unwrap_or_default();
        vec![
            Saving::new("image_size", sizes, "the model sees less detail"),
            Saving::new("gaussians", [gaussians / 2, gaussians / 4], "coarser shapes"),
        ]
    }

    /// Applies the flags to `config`, which is that of a model with weights if `trained`, and fills in the others.
    pub(super) fn shape(&mut self, mut config: Config, trained: bool, is_resumed: bool) -> Result<Config> {
        self.settle_revision(&mut config, trained, is_resumed)?;
        self.patch = config.patch();
        if let Some(gaussians) = self.gaussians.filter(|_| !trained) {
            config = config.with_gaussians(gaussians as usize);
        }
        let sizes = [
            ("gaussians", &mut self.gaussians, &mut config.gaussians),
            ("resnet-groups", &mut self.resnet_groups, &mut config.resnet_groups),
            ("width", &mut self.width, &mut config.width),
            ("blocks", &mut self.blocks, &mut config.blocks),
        ];
        for (flag, given, own) in sizes {
            if flag == "resnet-groups" && self.patch.is_some() {
                given.map_or(Ok(()), |_| {
                    Err(Error::Usage("the backbone is no ResNet; leave out --resnet-groups".into()))
                })?;
                continue;
            }
            let given = *given.get_or_insert(*own as u32) as usize;
            if trained && given != *own {
                return Err(Error::Usage(format!(
                    "--{flag} is {given}, but the model's weights are for {own}; leave the flag out, or give --model a ResNet"
                )));
            }
            *own = given;
        }
        config.image_size = self.image_size.get_or_insert(Pair(config.image_size)).0;
        config.scales = self.scales.get_or_insert(Pair(config.scales)).0;
        if let Some(fault) = config.fault() {
            return Err(Error::Usage(format!("the flags describe no model: {fault}")));
        }
        if !trained && config.gaussian_count() != config.gaussians {
            note(format!("The model has {} Gaussians, which fill its lattice", config.gaussian_count()));
        }
        Ok(config)
    }

    /// A run of release 0.1 names no revision, and must not gain a setting when it is resumed.
    fn settle_revision(&mut self, config: &mut Config, trained: bool, is_resumed: bool) -> Result<()> {
        let own = config.revision;
        config.revision = if is_resumed { self.revision.unwrap_or(1) } else { *self.revision.get_or_insert(own) };
        if trained && config.revision != own {
            return Err(Error::Usage(format!("the model's weights are for revision {own}; leave out --revision")));
        }
        if config.revision == 1 && self.turn.is_some() {
            return Err(Error::Usage("a model of revision 1 ties its weights to places; leave out --turn".into()));
        }
        Ok(())
    }
}

/// Two numbers with `BETWEEN` between them.
#[derive(Clone, Copy)]
struct Pair<T, const BETWEEN: char>([T; 2]);

impl<T: FromStr, const BETWEEN: char> FromStr for Pair<T, BETWEEN> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase().replace('×', "x");
        let parse = |(first, second): (&str, &str)| Some([first.trim().parse().ok()?, second.trim().parse().ok()?]);
        let example = if BETWEEN == 'x' { "704x256" } else { "0.08,1.8" };
        text.split_once(BETWEEN)
            .and_then(parse)
            .map(Self)
            .ok_or_else(|| format!("it must be two numbers, such as {example}"))
    }
}

impl<T: fmt::Display, const BETWEEN: char> Serialize for Pair<T, BETWEEN> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}{BETWEEN}{}", self.0[0], self.0[1]))
    }
}

fn angle(text: &str) -> Result<f64, String> {
    let degrees = text.parse().ok().filter(|degrees| (0.0..=180.0).contains(degrees));
    degrees.ok_or_else(|| "it must be from 0 to 180 degrees, such as 22.5".into())
}

fn voxel_size(text: &str) -> Result<f64, String> {
    let size = text.parse().ok().filter(|size| (0.125..=3.2).contains(size));
    size.ok_or_else(|| "it must be from 0.125 to 3.2 metres, such as 0.8".into())
}
