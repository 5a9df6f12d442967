//! Training on texts that belong together: `--loss contrastive`, `--loss cosent` and `--loss crops`.

use std::str::FromStr;

use lowburn_data::{Bytes, Key};
use lowburn_models::bert::{Config, Contrast, Group, PairLoss};
use serde::Serialize;

use super::{
    TextTask,
    partners::Partners,
    set::{Loss, Set},
};
use crate::{Error, Result, tasks::note};

/// `exp` of twice this still fits a double.
const MOST_SCALE: f64 = 300.0;

#[derive(clap::Args, Serialize)]
pub(super) struct PairFlags {
    /// What the pair losses multiply cosines by [default: 20]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    scale: Option<f64>,
    /// Also train embeddings that are cut to these lengths, such as 256,128,64
    #[arg(long, value_name = "N,N")]
    matryoshka: Option<String>,
    /// What is put before each anchor, and saved with the model [default: the model's query prompt]
    #[arg(long, value_name = "TEXT")]
    query_prompt: Option<String>,
    /// The same for the texts that anchors are matched with [default: the model's document prompt]
    #[arg(long, value_name = "TEXT")]
    passage_prompt: Option<String>,
}

/// One sample as token ids.
pub(crate) struct Pairing {
    /// Its place in the epoch, which keys its dropout.
    pub(super) place: u64,
    pub(super) group: Group,
    pub(super) cut: u64,
}

/// A pair loss, and what it needs of the training set.
pub(super) struct Objective {
    pub(super) contrast: Contrast,
    /// In each sample.
    pub(super) texts: usize,
    partners: Option<Partners>,
}

/// The texts of a sample, what its kin share, and its score.
type Row = (Vec<String>, u64, f64);

impl PairFlags {
    pub(super) fn set_prompts(&self, config: &mut Config) {
        config.set_search_prompts([self.query_prompt.as_deref(), self.passage_prompt.as_deref()]);
    }

    /// `None` for TSDAE.
    pub(super) fn contrast(&self, loss: Loss, dimension: usize) -> Result<Option<Contrast>> {
        let mut contrast = match loss {
            Loss::Contrastive | Loss::Crops => Contrast::new(PairLoss::Ranking),
            Loss::Cosent => Contrast::new(PairLoss::Cosent),
            Loss::Tsdae if self.scale.is_none() && self.matryoshka.is_none() => return Ok(None),
            Loss::Tsdae => {
                return Err(Error::Usage(
                    "--scale and --matryoshka need --loss contrastive or cosent, or crops".into(),
                ));
            }
        };
        if let Some(scale) = self.scale {
            if !(scale > 0.0 && scale <= MOST_SCALE) {
                return Err(Error::Usage(format!("--scale is {scale}; it must be above 0 and at most {MOST_SCALE}")));
            }
            contrast.scale = scale as f32;
        }
        contrast.widths = self.matryoshka.as_deref().map_or(Ok(Vec::new()), |list| widths(list, dimension))?;
        Ok(Some(contrast))
    }
}

/// The lengths in `list` and the whole `dimension`, longest first.
fn widths(list: &str, dimension: usize) -> Result<Vec<usize>> {
    let width = |word: &str| usize::from_str(word.trim()).ok().filter(|width| (1..=dimension).contains(width));
    let listed: Option<Vec<usize>> = list.split(',').map(width).collect();
    let mut widths = listed.ok_or_else(|| {
        Error::Usage(format!("--matryoshka is {list}; it must be lengths from 1 to {dimension}, set apart by commas"))
    })?;
    widths.push(dimension);
    widths.sort_unstable_by(|a, b| b.cmp(a));
    widths.dedup();
    Ok(widths)
}

pub(super) fn hash(text: &str) -> u64 {
    Key::new(0).named(text).bits()
}

impl Objective {
    pub(super) fn new(contrast: Contrast, training: &Set) -> Result<Self> {
        let mut objective = Self { contrast, texts: 2, partners: None };
        match training {
            Set::Matches(rows) => {
                objective.texts = rows.stream(None, 0).next().transpose()?.map_or(2, |row| row.texts.len())
            }
            Set::Labelled(rows) => {
                let partners = Partners::gather(rows)?;
                let [classes, alone] = partners.counts();
                if classes < 2 {
                    return Err(Error::Usage(
                        "all sentences have one label, so there is nothing to contrast; check --label-column".into(),
                    ));
                }
                note(format!(
                    "Each sentence is paired with another of its class. Of {classes} classes, {alone} have no other"
                ));
                objective.partners = Some(partners);
            }
            Set::Pairs(_) | Set::Text(_) => {}
        }
        Ok(objective)
    }

    pub(super) fn bytes(&self) -> Bytes {
        self.partners.as_ref().map_or(Bytes(0), |partners| partners.bytes)
    }

    /// A sample of at least `tokens` in all, with texts as long as they can be.
    pub(super) fn blank(&self, tokens: usize, max_tokens: usize) -> Pairing {
        let length = |text: usize| tokens.saturating_sub(text * max_tokens).clamp(1, max_tokens);
        let mut group = Group::default();
        group.texts = (0..self.texts).map(|text| (vec![0; length(text)], 0)).collect();
        Pairing { place: 0, group, cut: 0 }
    }

    fn rows<'a>(
        &'a self,
        set: &Set,
        order: Key,
        start: u64,
    ) -> Box<dyn Iterator<Item = lowburn_data::Result<Row>> + 'a> {
        match set {
            Set::Matches(rows) => Box::new(rows.stream(Some(order), start).map(|row| {
                row.map(|row| {
                    let kin = hash(&row.texts[0]);
                    (row.texts, kin, 0.0)
                })
            })),
            Set::Pairs(rows) => Box::new(
                rows.stream(Some(order), start).map(|row| row.map(|row| (vec![row.first, row.second], 0, row.score))),
            ),
            Set::Labelled(rows) => Box::new(rows.stream(Some(order), start).zip(start..).map(move |(row, place)| {
                let (row, partners) = (row?, self.partners.as_ref().expect("labelled sentences have partners"));
                let partner = partners.of(&row, order.named("partner").at(place)).to_owned();
                Ok((vec![row.text, partner], hash(&row.label), 0.0))
            })),
            Set::Text(_) => unreachable!("single sentences are refused for a pair loss"),
        }
    }
}

impl Pairing {
    pub(super) fn tokens(&self) -> usize {
        self.group.texts.iter().map(|(ids, _)| ids.len()).sum()
    }
}

impl TextTask {
    /// An epoch of `set` from `start` on.
    pub(super) fn pairings<'a>(
        &'a self,
        objective: &'a Objective,
        set: &Set,
        order: Key,
        start: u64,
    ) -> impl Iterator<Item = Result<Pairing>> + use<'a> {
        let config = self.encoder.config();
        // Only a search has two sides.
        let prompts = if matches!(set, Set::Matches(_)) { config.search_prompts() } else { [config.prompt(); 2] };
        objective.rows(set, order, start).zip(start..).map(move |(row, place)| {
            let (texts, kin, score) = row?;
            let mut pairing = Pairing { place, group: Group::default(), cut: 0 };
            (pairing.group.kin, pairing.group.score) = (kin, score as f32);
            for (column, text) in texts.iter().enumerate() {
                let tokens =
                    self.encoder.tokenizer().encode(&format!("{}{text}", prompts[column.min(1)]), self.max_tokens);
                self.mention_cut(tokens.cut);
                pairing.cut += u64::from(tokens.cut);
                pairing.group.texts.push((tokens.ids, hash(text)));
            }
            Ok(pairing)
        })
    }
}
