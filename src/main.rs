//! The `tenfold` command line. Results go to standard output, and progress and logs to standard
//! error.

mod args;
mod commands;
mod events;
mod fault;
mod forecast;
mod local;
mod output;
mod reference;
mod results;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Cli, Command, LogFormat};
use crate::fault::Fault;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::start_logging(
        cli.log_format,
        matches!(cli.command, Command::Coordinator(_) | Command::Worker(_)),
    );
    if cli.log_format == LogFormat::Events {
        events::start();
    }
    let loud = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() != Some(tenfold_client::read::GUARDED_THREAD) {
            loud(panic);
        }
    }));
    dispatch(cli.command).map_or_else(Fault::report, |()| ExitCode::SUCCESS)
}

fn dispatch(command: Command) -> Result<(), Fault> {
    use commands::{answer, evaluate, export, inspect, manage, predict, serve, setup, study};
    match command {
        Command::Run(args) => study::run(&args),
        Command::Submit(args) => study::submit(&args),
        Command::Inspect(args) => inspect::inspect(&args),
        Command::Init(args) => setup::init(&args),
        Command::Coordinator(args) => block_on(serve::coordinator(args)),
        Command::Worker(args) => block_on(serve::worker(args)),
        Command::Status(args) => block_on(manage::status(&args)),
        Command::Cancel(args) => block_on(manage::cancel(&args)),
        Command::Delete(args) => block_on(manage::delete(&args)),
        Command::Gc(args) => block_on(commands::space::gc(&args)),
        Command::Backup(args) => commands::space::backup(&args),
        Command::Report(args) => block_on(manage::report(&args)),
        Command::Export(args) => block_on(export::export(&args)),
        Command::Predict(args) => predict::predict(&args),
        Command::Completions { shell } => setup::completions(shell),
        Command::Evaluate(args) => evaluate::evaluate(&args),
        Command::Answer { model } => answer::serve(&model),
        Command::LineUp { names } => setup::line_up(&names),
        Command::Schema => setup::schema(),
        Command::Trainer { setup } => {
            allow_huge_pages(true);
            tenfold_worker::trainer::main(&setup).map_err(Fault::failed)
        }
    }
}

/// Does not wait for reading that is still under way on other threads: nobody wants its result.
fn block_on(work: impl Future<Output = Result<(), Fault>>) -> Result<(), Fault> {
    allow_huge_pages(false);
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Huge pages speed up reading and training. In a process that only passes blobs around, on many
/// threads, they double the memory. Child processes inherit the choice.
#[allow(unsafe_code)]
fn allow_huge_pages(allowed: bool) {
    #[cfg(target_os = "linux")]
    // SAFETY: this option reads and writes no memory. If it is refused, nothing changes.
    unsafe {
        libc::prctl(
            libc::PR_SET_THP_DISABLE,
            libc::c_ulong::from(!allowed),
            0_u64,
            0_u64,
            0_u64,
        )
    };
}
