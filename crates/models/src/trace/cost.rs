//! What a stage takes.

/// The memory and work of one stage on inputs of known shapes. Memory is in bytes and is an upper bound.
///
/// A forward pass peaks at input + `output` + `saved` + `forward`, and a backward pass at input + `output` (by then
/// its gradient) + `saved` + `backward`. Parameters and their gradients are counted apart.
///
/// [`Tracer`](crate::Tracer) derives all this from a stage itself. The methods here are for stating it by hand.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Cost {
    /// What the plan calls the stage.
    pub name: String,
    /// The output bundle.
    pub output: u64,
    /// What the tape holds besides the input; the output too, if the backward pass reads it.
    pub saved: u64,
    /// Temporaries of the forward pass.
    pub forward: u64,
    /// Temporaries of the backward pass, the input's gradient among them.
    pub backward: u64,
    /// The largest single tensor, which a GPU must be able to hold in one buffer.
    pub largest: u64,
    /// Floating-point operations of the forward pass.
    pub work: f64,
    /// What else the tracer found. A cost that is stated by hand has none.
    #[doc(hidden)]
    pub traced: Option<Traced>,
}

/// What only a trace can tell of a stage.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Traced {
    /// Where its samples meet, if they do.
    pub meetings: Option<Meetings>,
    /// The bytes of parameters and gradients that both passes read from a slower tier.
    pub read: u64,
    /// The bytes of gradients that they write there.
    pub written: u64,
    /// The bytes that it makes of data on the host.
    pub uploaded: u64,
    /// The bytes of its input that its tape does not hold. Under 16 bits, what it needs of them is in `saved`.
    pub released: u64,
    /// Whether it draws from Burn's generator.
    pub draws: bool,
    /// Why the stages could not be run on shapes. No other figure then holds.
    pub fault: Option<String>,
}

/// What a stage whose samples meet takes when it runs on slices of the batch, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Meetings {
    /// The tensors that wait at its meetings, all together and besides its input.
    pub waiting: u64,
    /// The largest bundle at any of them.
    pub widest: u64,
    /// The most rows that one of them gathers.
    pub rows: u64,
    /// Whether the stage is nothing but a function of the gathered rows, so that slicing saves none of its memory.
    pub is_whole: bool,
}

impl Cost {
    /// A stage whose output has `floats` elements. The other methods add to it, also in elements.
    pub fn new(name: impl Into<String>, floats: usize) -> Self {
        Self { name: name.into(), output: bytes(floats), largest: bytes(floats), ..Self::default() }
    }

    /// Stands for the costs of stages that could not be traced.
    #[doc(hidden)]
    pub fn untraceable(fault: &str) -> Self {
        Self { traced: Some(Traced { fault: Some(fault.into()), ..Traced::default() }), ..Self::default() }
    }

    /// Adds to what the tape holds.
    #[must_use]
    pub fn saves(self, floats: usize) -> Self {
        Self { saved: self.saved + bytes(floats), ..self }
    }

    /// Adds temporaries to the forward and to the backward pass.
    #[must_use]
    pub fn scratch(self, forward: usize, backward: usize) -> Self {
        Self { forward: self.forward + bytes(forward), backward: self.backward + bytes(backward), ..self }
    }

    /// Notes a single tensor that may be larger than the output.
    #[must_use]
    pub fn holds(self, floats: usize) -> Self {
        Self { largest: self.largest.max(bytes(floats)), ..self }
    }

    /// Adds multiply-adds to the forward pass.
    #[must_use]
    pub fn multiplies(self, count: f64) -> Self {
        Self { work: self.work + 2.0 * count, ..self }
    }
}

fn bytes(floats: usize) -> u64 {
    floats as u64 * size_of::<f32>() as u64
}
