//! The encoder families. They share one computation, and differ mostly in what their checkpoints call things.

/// A `model_type` of transformers, or several that are the same model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Bert,
    /// Counts positions from the padding token's id plus one.
    Roberta,
    /// Has no token types, no pooler, and no dropout after the attention's output.
    DistilBert,
    /// As RoBERTa, with no token types, and with a bias by distance in the attention.
    Mpnet,
}

pub(super) struct Names {
    /// What the encoder's names start with in a checkpoint that has a head.
    pub(super) prefix: &'static str,
    pub(super) layers: &'static str,
    /// Query, key, value, output and norm.
    pub(super) attention: [&'static str; 5],
    /// Up, down and norm.
    pub(super) feed_forward: [&'static str; 3],
    /// The language-model head's dense layer, norm and vocabulary bias.
    pub(super) head: [&'static str; 3],
}

const BERT: Names = Names {
    prefix: "bert.",
    layers: "encoder.layer",
    attention: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
    ],
    feed_forward: ["intermediate.dense", "output.dense", "output.LayerNorm"],
    head: ["cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions.bias"],
};
const ROBERTA: Names =
    Names { prefix: "roberta.", head: ["lm_head.dense", "lm_head.layer_norm", "lm_head.bias"], ..BERT };
const MPNET: Names = Names {
    prefix: "mpnet.",
    attention: ["attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o", "attention.LayerNorm"],
    ..ROBERTA
};
const DISTILBERT: Names = Names {
    prefix: "distilbert.",
    layers: "transformer.layer",
    attention: ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm"],
    feed_forward: ["ffn.lin1", "ffn.lin2", "output_layer_norm"],
    head: ["vocab_transform", "vocab_layer_norm", "vocab_projector.bias"],
};

impl Family {
    /// The family of a `model_type`, and transformers' class for its bare encoder.
    pub(super) fn of(model_type: &str) -> Option<(Self, &'static str)> {
        match model_type {
            "bert" => Some((Self::Bert, "BertModel")),
            "roberta" => Some((Self::Roberta, "RobertaModel")),
            "xlm-roberta" => Some((Self::Roberta, "XLMRobertaModel")),
            "camembert" => Some((Self::Roberta, "CamembertModel")),
            "distilbert" => Some((Self::DistilBert, "DistilBertModel")),
            "mpnet" => Some((Self::Mpnet, "MPNetModel")),
            _ => None,
        }
    }

    pub(super) fn names(self) -> Names {
        match self {
            Self::Bert => BERT,
            Self::Roberta => ROBERTA,
            Self::DistilBert => DISTILBERT,
            Self::Mpnet => MPNET,
        }
    }
}
