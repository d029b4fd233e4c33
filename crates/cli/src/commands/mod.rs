//! Each command: a call to the library, and the display of its result.

mod dlq;
mod doctor;
mod peek;
mod send;
mod stats;
mod top;
mod trace;
mod validate;
mod work;

use clap::CommandFactory;

use crate::args::{Cli, Command, Dlq};
use crate::failure::{Ending, Outcome};
use crate::output::Output;
use crate::session::Session;

pub(crate) async fn run(cli: Cli) -> Outcome {
    let mut out = Output::new(cli.json);
    let outcome = dispatch(&cli, &mut out).await;
    let written = out.finish();
    let ending = outcome?;
    written?;
    Ok(ending)
}

async fn dispatch(cli: &Cli, out: &mut Output) -> Outcome {
    let url = cli.url.as_deref();
    let open = || Session::open_existing(url);
    match &cli.command {
        Command::Send(args) => send::run(&Session::open(url).await?, args, out).await,
        Command::Work(args) => work::run(url, args, out).await,
        Command::Stats(queues) => stats::run(&open().await?, &queues.names, out).await,
        Command::Top(args) => top::run(&open().await?, args, out).await,
        Command::Peek(args) => peek::run(&open().await?, args, out).await,
        Command::Dlq(import @ Dlq::Import(_)) => {
            dlq::run(&Session::open(url).await?, import, out).await
        }
        Command::Dlq(command) => dlq::run(&open().await?, command, out).await,
        Command::Trace(args) => trace::run(&open().await?, args, out).await,
        Command::Validate(args) => Ok(validate::run(&args.files, out)),
        Command::Doctor(queues) => doctor::run(&open().await?, &queues.names, out).await,
        Command::Completions { shell } => {
            // Through a buffer, since the generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "babelqueue", &mut script);
            out.verbatim(&script);
            Ok(Ending::Clean)
        }
    }
}
