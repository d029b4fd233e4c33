//! Which faults strike, in what order.

use std::time::Duration;

pub(super) const WORKERS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Kill {
        worker: usize,
    },
    /// Stops the process for longer than its leases.
    Freeze {
        worker: usize,
    },
    RestartBroker {
        cleanly: bool,
    },
    Cut,
    /// The broker acts on requests whose replies never arrive.
    LoseReplies,
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) pause: Duration,
    pub(super) fault: Fault,
}

/// `kills` kills, and the other faults in proportion, at least one of each.
pub(super) fn generate(seed: u64, kills: usize) -> Vec<Step> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let one_for_every = |n: usize| 0..kills.div_ceil(n).max(1);

    let mut faults = Vec::from_iter((0..kills).map(|_| Fault::Kill {
        worker: rng.usize(..WORKERS),
    }));
    faults.extend(one_for_every(5).map(|_| Fault::Freeze {
        worker: rng.usize(..WORKERS),
    }));
    faults.extend(one_for_every(10).map(|n| Fault::RestartBroker {
        cleanly: n % 2 == 1,
    }));
    faults.extend(one_for_every(5).flat_map(|_| [Fault::Cut, Fault::LoseReplies]));
    rng.shuffle(&mut faults);

    let step = |fault| Step {
        pause: Duration::from_millis(rng.u64(..150)),
        fault,
    };
    faults.into_iter().map(step).collect()
}

pub(super) fn describe(steps: &[Step]) -> String {
    let count = |is: fn(Fault) -> bool| steps.iter().filter(|step| is(step.fault)).count();
    format!(
        "{} kills, {} freezes, {} broker restarts, {} cuts",
        count(|fault| matches!(fault, Fault::Kill { .. })),
        count(|fault| matches!(fault, Fault::Freeze { .. })),
        count(|fault| matches!(fault, Fault::RestartBroker { .. })),
        count(|fault| matches!(fault, Fault::Cut | Fault::LoseReplies)),
    )
}
