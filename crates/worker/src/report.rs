use babelqueue_routing::Ending;

/// What a worker did, and why it stopped.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) stop_reason: StopReason,
    pub(crate) tally: Tally,
}

/// Why a worker stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// A signal came, or the shutdown future ended.
    Shutdown,
    /// Nothing was ready.
    Empty,
    /// It had settled its maximum of jobs.
    MaxJobs,
    /// It had run for its maximum time.
    MaxRuntime,
    /// The process had passed its memory limit.
    MemoryLimit,
}

impl Report {
    /// Why it stopped.
    pub fn stop_reason(&self) -> StopReason {
        self.stop_reason
    }

    /// How many deliveries the broker confirmed to have ended this way.
    pub fn count(&self, ending: Ending) -> u64 {
        let found = self
            .tally
            .endings
            .iter()
            .find(|(counted, _)| *counted == ending);
        found.map_or(0, |(_, count)| *count)
    }

    /// How many deliveries were no longer this worker's when it came to settle them.
    pub fn lost_leases(&self) -> u64 {
        self.tally.lost_leases
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    endings: Vec<(Ending, u64)>,
    pub(crate) lost_leases: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, ending: Ending) {
        match self
            .endings
            .iter_mut()
            .find(|(counted, _)| *counted == ending)
        {
            Some((_, count)) => *count += 1,
            None => self.endings.push((ending, 1)),
        }
    }
}
