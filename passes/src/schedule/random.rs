//! Seeded random numbers, in the forms that the searches draw them.

pub struct Random(oorandom::Rand32);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(oorandom::Rand32::new(seed))
    }

    /// A number in `0..bound`, or zero if that is empty.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u64::from(self.0.rand_u32()) * bound as u64) >> 32) as usize
    }

    /// A number from zero up to one.
    pub fn fraction(&mut self) -> f64 {
        self.0.rand_float().into()
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.fraction() < probability
    }

    /// How much an annealer's next move may raise the energy.
    ///
    /// This is the Metropolis rule, which accepts a rise of `d` with probability `exp(-d / temperature)`. Drawing the
    /// limit before the move is measured lets the measuring stop as soon as the limit is passed.
    pub fn tolerance(&mut self, temperature: f64) -> f64 {
        temperature * -f64::from(libm::logf(1.0 - self.0.rand_float()))
    }

    /// An offset of up to about `reach` either way, with every order of magnitude as likely.
    pub fn offset(&mut self, reach: usize) -> isize {
        let magnitude = 2 << self.below(reach.ilog2() as usize + 1);
        let distance = 1 + self.below(magnitude) as isize;
        if self.chance(0.5) { distance } else { -distance }
    }
}
