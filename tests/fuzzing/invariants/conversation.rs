//! Whatever a sampler sends, the client takes only a plausible answer to the question it asked.

use gpu_sampler_protocol::conversation::{Broken, Conversation};
use gpu_sampler_protocol::handshake::{self, Greeting};
use gpu_sampler_protocol::message::{Answer, Command, DriverChoice, Reply, Request};
use gpu_sampler_protocol::{GpuId, GpuStatus, ProblemKind, frame, limits};

use super::playback::Playback;
use super::{plausible, wire};

/// The first four bytes choose the commands that follow `Start`. The rest is the sampler's
/// [`wire::stream`].
pub fn check(input: &[u8]) -> usize {
    let Some((choices, rest)) = input.split_first_chunk::<4>() else { return 0 };
    let stream = wire::stream(rest);
    let mut sampler = Playback { unread: &stream, sent: Vec::new(), hangs: rest.len() % 2 == 0 };
    let mut client = Conversation::default();
    if !greet(&mut client, &mut sampler) {
        return 0;
    }
    let commands = [Command::Start(DriverChoice::System)].into_iter().chain(choices.map(command));
    let mut numbers = Vec::new();
    commands.take_while(|command| ask(&mut client, &mut sampler, command, &mut numbers)).count()
}

/// The low bits are one GPU's index, or a set of GPUs to leave out.
fn command(choice: u8) -> Command {
    if choice & 0x80 != 0 {
        return Command::SampleOne(u32::from(choice & 3));
    }
    let uuid = |index| format!("GPU-{index:08}-0000-0000-0000-000000000000");
    let id = |index| GpuId { index, uuid: (choice & 0x40 != 0).then(|| uuid(index)) };
    Command::SampleExcept((0..4).filter(|index| choice >> index & 1 != 0).map(id).collect())
}

fn greet(client: &mut Conversation, sampler: &mut Playback) -> bool {
    let offered = sampler.unread;
    let outcome = client.greet(sampler);
    assert_eq!(std::mem::take(&mut sampler.sent), Greeting::OURS.encode());
    match wire::versions(offered) {
        _ if offered.len() < handshake::LENGTH => assert_eq!(outcome, Err(sampler.end())),
        None => assert!(matches!(outcome, Err(Broken::BadFrame(_))), "{outcome:?}"),
        Some(_) if wire::is_compatible(offered) => assert_eq!(outcome, Ok(())),
        Some((oldest, newest)) => {
            assert_eq!(outcome, Err(Broken::Incompatible(Greeting { oldest, newest })))
        }
    }
    outcome.is_ok()
}

fn ask(
    client: &mut Conversation,
    sampler: &mut Playback,
    command: &Command,
    numbers: &mut Vec<u32>,
) -> bool {
    let mut offered = sampler.unread;
    let outcome = client.ask(sampler, command.clone());

    let request: Request = frame::decode(&std::mem::take(&mut sampler.sent)).unwrap();
    assert_eq!(request.command, *command);
    assert!(!numbers.contains(&request.number), "a duplicated reply could pass for a new one");
    numbers.push(request.number);

    let oversized = wire::announced(offered) > Some(limits::FRAME_BYTES);
    let whole = wire::take_frame(&mut offered);
    let reply = whole.and_then(|bytes| frame::decode::<Reply>(bytes).ok());
    let reply =
        reply.and_then(|it| Some(Reply { answer: it.answer.with_extras_joined().ok()?, ..it }));
    match reply.filter(|reply| reply.number == request.number && fits(command, &reply.answer)) {
        Some(Reply { answer, .. }) => {
            plausible::answer(&answer);
            assert_eq!(outcome, Ok(answer));
            assert_eq!(sampler.unread, offered, "the client read past the reply");
        }
        None if whole.is_none() && !oversized => assert_eq!(outcome, Err(sampler.end())),
        None => match &outcome {
            Err(Broken::BadFrame(why)) => plausible::line(why),
            other => panic!("a bad reply to {request:?} gave {other:?}"),
        },
    }
    outcome.is_ok()
}

fn fits(command: &Command, answer: &Answer) -> bool {
    use ProblemKind::*;
    match answer {
        Answer::Started { .. } => matches!(command, Command::Start(_)),
        // Other kinds are the client's own verdicts, and would steer its policy.
        Answer::Unavailable { problem, .. } => {
            [NoLibrary, BadScenario, DriverNotLoaded, VersionMismatch, DriverError]
                .contains(&problem.kind)
        }
        Answer::Sample { sample, .. } if !matches!(command, Command::Start(_)) => {
            sample.gpus.iter().all(|gpu| {
                let asked = gpu.status != GpuStatus::Quarantined;
                match command {
                    Command::SampleOne(index) => asked && gpu.index == *index,
                    Command::SampleExcept(avoid) => {
                        asked || avoid.iter().any(|avoided| avoided.matches(&gpu.id()))
                    }
                    _ => false,
                }
            })
        }
        _ => false,
    }
}
