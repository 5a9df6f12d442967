//! Why a run stops early.

use lowburn_data::Skipped;

use crate::Plan;

/// The result of planning or training.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run stops early. Each message names the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The data, or the run folder, cannot be used.
    #[error(transparent)]
    File(#[from] lowburn_data::Error),
    /// The model or the device cannot be used.
    #[error(transparent)]
    Model(#[from] lowburn_models::Error),
    /// A setting is out of range, or contradicts another.
    #[error("{0}")]
    Usage(String),
    /// No schedule fits the budget.
    #[error("{}", .0.refusal())]
    DoesNotFit(Box<Plan>),
    /// A sample was skipped, and the settings are strict.
    #[error("{}: {}; mend or remove it, or leave out --strict to skip it", .0.source, .0.reason)]
    Strict(Skipped),
    /// Samples that could be read before are failing in numbers. No step was applied without them.
    #[error(
        "the data has gone away: {count} of {of} samples can no longer be read, such as {} ({}); check that its drive \
         is connected and that nothing was moved or deleted, then go on",
        example.source,
        example.reason
    )]
    DataGone {
        /// How many failed.
        count: u64,
        /// Among how many. That may be only a draw from the data.
        of: u64,
        /// One of them.
        example: Skipped,
    },
    /// A step gave numbers that are not finite. It was not applied.
    #[error(
        "training diverged at step {step}: the {what} is not finite. Nothing from that step on was saved, and any \
         earlier checkpoint stands; start again with a lower --lr, a --warmup or a --clip"
    )]
    Diverged {
        /// The step, from 1.
        step: u64,
        /// Which number it was.
        what: &'static str,
    },
    /// A GPU failed, and a leaner plan did not help. No failed step was applied.
    #[error("the device failed: {cause}. {}; close other programs that use it, and go on with --resume", match saved {
        Some(step) => format!("The run is saved after step {step}"),
        None => "Nothing more could be saved, and any earlier checkpoint stands".into(),
    })]
    DeviceFailed {
        /// What the driver said.
        cause: String,
        /// The step of the checkpoint that was saved on the way out.
        saved: Option<u64>,
    },
    /// The user asked to stop. Training has saved a checkpoint.
    #[error("interrupted")]
    Interrupted,
    /// In a job of several processes, one of them has failed or was interrupted. All of them return this.
    #[error("{cause}")]
    #[non_exhaustive]
    Process {
        /// That process's own error.
        cause: String,
        /// The exit code that it stands for.
        code: u8,
        /// Whether the last step's weights are still worth saving.
        is_sound: bool,
    },
}

impl Error {
    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Usage(_) => 2,
            Self::DoesNotFit(_) => 3,
            Self::Interrupted => 130,
            Self::Process { code, .. } => *code,
            _ => 1,
        }
    }

    pub(crate) fn is_interrupt(&self) -> bool {
        self.exit_code() == Self::Interrupted.exit_code()
    }

    /// Whether a run that this stops still has the weights and the moments of its last step.
    pub(crate) fn leaves_sound_state(&self) -> bool {
        match self {
            Self::File(_) | Self::Strict(_) | Self::DataGone { .. } | Self::Interrupted => true,
            Self::Model(cause) => matches!(cause, lowburn_models::Error::Device(_)),
            Self::Process { is_sound, .. } => *is_sound,
            _ => false,
        }
    }
}
