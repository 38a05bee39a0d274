//! Whatever a client sends, the sampler answers each request in turn, once and truthfully, in a
//! way that the real client accepts, and stops at the first that is not.

use gpu_sampler_protocol::conversation::Conversation;
use gpu_sampler_protocol::handshake::{self, Greeting};
use gpu_sampler_protocol::message::{Answer, Command, DriverChoice, Reply, Request};
use gpu_sampler_protocol::relay::Argument;
use gpu_sampler_protocol::{GpuStatus, Sample, Source, frame, limits};
use gpu_sampler_serve::session::serve;

use super::playback::Playback;
use super::{plausible, wire};

struct Scenario {
    name: &'static str,
    /// The pid and memory of the processes on its first GPU.
    processes: &'static [(u32, u64)],
    /// `None` where the driver does not start.
    gpus: Option<u32>,
}

const TICKET: &[(u32, u64)] = &[(3342, 144392192), (3545, 55574528), (5010, 159383552)];
const MIG: &[(u32, u64)] = &[(3342, 16 << 30), (3545, 1 << 30), (5010, 4 << 30)];
const MPS: &[(u32, u64)] = &[(900, 30 << 20), (3342, 4 << 30), (3545, 2 << 30)];

/// Built in, and harmless to the process that runs them.
const SCENARIOS: &[Scenario] = &[
    Scenario { name: "535.54.03", processes: TICKET, gpus: Some(1) },
    Scenario { name: "535.86.10", processes: TICKET, gpus: Some(1) },
    Scenario { name: "440.33.01", processes: TICKET, gpus: Some(1) },
    Scenario { name: "future", processes: TICKET, gpus: Some(1) },
    Scenario { name: "mig", processes: MIG, gpus: Some(1) },
    Scenario { name: "mps", processes: MPS, gpus: Some(2) },
    Scenario { name: "lost-gpu", processes: &[(3342, 144392192)], gpus: Some(3) },
    Scenario { name: "no-gpus", processes: &[], gpus: Some(0) },
    Scenario { name: "no-driver", processes: &[], gpus: None },
    Scenario { name: "version-mismatch", processes: &[], gpus: None },
];

/// The first byte chooses the scenario. The rest is the client's [`wire::stream`].
///
/// A process has one simulated driver, so only one thread may call this.
pub fn check(input: &[u8]) -> usize {
    let Some((choice, rest)) = input.split_first() else { return 0 };
    let scenario = &SCENARIOS[usize::from(*choice) % SCENARIOS.len()];
    let script = Script::new(&wire::stream(rest), scenario);

    let mut output = Vec::new();
    let outcome = serve(&script.bytes[..], &mut output, Box::leak(Box::default()), |start| {
        start();
        false
    });

    if wire::versions(&script.bytes).is_none() {
        assert_eq!(outcome.is_ok(), script.bytes.len() < handshake::LENGTH);
        assert!(output.is_empty(), "a stranger got an answer");
        return 0;
    }
    let mut replies = output.strip_prefix(&Greeting::OURS.encode()[..]).expect("no greeting");
    let (mut due, mut orderly) = (&[][..], true);
    if wire::is_compatible(&script.bytes) {
        due = in_turn(&script.requests, scenario);
        orderly = due.len() == script.requests.len() && !script.ends_badly;
    }
    for request in due {
        let reply = wire::take_frame(&mut replies).expect("a request got no reply");
        let Reply { number, answer } = frame::decode(reply).expect("a reply is not valid");
        assert_eq!(number, request.number);
        let is_old = wire::versions(&script.bytes).is_some_and(|(_, newest)| newest == 1);
        assert!(!(is_old && matches!(answer, Answer::SampleWithExtras { .. })));
        let answer = answer.with_extras_joined().expect("an extra is not valid");
        plausible::answer(&answer);
        assert_true(scenario, &request.command, &answer);
        assert_client_accepts(&request.command, answer);
    }
    assert!(replies.is_empty(), "a reply to nothing");
    assert_eq!(outcome.is_ok(), orderly, "{outcome:?}");
    due.len()
}

/// A stream in which every `Start` names our scenario: a fuzzer must never choose what is loaded.
struct Script {
    bytes: Vec<u8>,
    requests: Vec<Request>,
    ends_badly: bool,
}

impl Script {
    fn new(stream: &[u8], scenario: &Scenario) -> Self {
        let (greeting, mut rest) = stream.split_at(stream.len().min(handshake::LENGTH));
        let (mut bytes, mut requests) = (greeting.to_vec(), Vec::new());
        // Nothing follows a bad frame, so that no unfiltered `Start` can hide behind one.
        let (last, ends_badly) = loop {
            let Some(whole) = wire::take_frame(&mut rest) else {
                let oversized = wire::announced(rest) > Some(limits::FRAME_BYTES);
                break (if oversized { &rest[..4] } else { rest }, oversized);
            };
            let Ok(mut request) = frame::decode::<Request>(whole) else { break (whole, true) };
            match &mut request.command {
                Command::Start(driver) | Command::Inspect(driver) => {
                    *driver = DriverChoice::Simulated(scenario.name.into())
                }
                Command::Survey { wanted, .. } => {
                    *wanted = DriverChoice::Simulated(scenario.name.into())
                }
                Command::Enter(run_dir) | Command::EnterAmd(run_dir) => {
                    *run_dir = b"/dev/null".into()
                }
                _ => {}
            }
            // The sampler takes the client's word for a signature, so only the device is fuzzed.
            if let Command::Relay(call) = &mut request.command {
                let device = call.arguments.drain(..).find(|a| matches!(a, Argument::Device(_)));
                let name = if device.is_some() { "GetMinorNumber" } else { "GetCount_v2" };
                call.function = format!("nvmlDevice{name}");
                call.arguments.extend(
                    device.into_iter().chain([Argument::Buffer { bytes: 4, first_word: 0 }]),
                );
            }
            bytes.extend(frame::encode(&request).unwrap());
            requests.push(request);
        };
        bytes.extend(last);
        Self { bytes, requests, ends_badly }
    }
}

/// Any that prepare, then one `Inspect` or `Start`, then queries if that started a driver.
fn in_turn<'a>(requests: &'a [Request], scenario: &Scenario) -> &'a [Request] {
    let (mut is_loaded, mut is_running) = (false, false);
    let out_of_turn = requests.iter().position(|request| match request.command {
        Command::Enter(_)
        | Command::EnterAmd(_)
        | Command::Survey { .. }
        | Command::LeaveOutHealth => is_loaded,
        Command::Start(_) | Command::Inspect(_) => {
            is_running = matches!(request.command, Command::Start(_)) && scenario.gpus.is_some();
            std::mem::replace(&mut is_loaded, true)
        }
        _ => !is_running,
    });
    &requests[..out_of_turn.unwrap_or(requests.len())]
}

fn assert_true(scenario: &Scenario, command: &Command, answer: &Answer) {
    match (answer, scenario.gpus) {
        (Answer::Unavailable { source: Source::Simulated, .. }, None) => {}
        (Answer::Started { source: Source::Simulated, confined: false }, Some(_)) => {}
        (Answer::Entered(true) | Answer::Inspected { source: Source::Simulated, .. }, _) => {}
        (Answer::Noted, _) => {}
        (Answer::Drivers(drivers), _) => {
            assert_eq!(*drivers, [DriverChoice::Simulated(scenario.name.into())])
        }
        (Answer::Probed(_) | Answer::Timings(_), Some(_)) => {}
        (Answer::Returned(_), Some(_)) if matches!(command, Command::Relay(_)) => {}
        (Answer::Sample { sample, .. }, Some(count)) => {
            assert_eq!(sample.source, Source::Simulated);
            assert_asked_gpus(sample, command, count);
            for gpu in sample.gpus.iter().filter(|g| g.index == 0 && g.status == GpuStatus::Ok) {
                let listed = gpu.processes.iter().flatten().map(|p| (p.pid, p.memory_bytes));
                let real = scenario.processes.iter().map(|(pid, bytes)| (*pid, Some(*bytes)));
                assert!(listed.eq(real), "{} gave {gpu:?}", scenario.name);
            }
        }
        _ => panic!("{} answered {command:?} with {answer:?}", scenario.name),
    }
}

fn assert_asked_gpus(sample: &Sample, command: &Command, count: u32) {
    let wanted = |index: &u32| !matches!(command, Command::SampleOne(only) if only != index);
    assert!(sample.gpus.iter().map(|gpu| gpu.index).eq((0..count).filter(wanted)), "{sample:?}");
    if let Command::SampleExcept(avoid)
    | Command::ListExcept(avoid)
    | Command::AccountExcept(avoid) = command
    {
        for gpu in sample.gpus.iter().filter(|gpu| gpu.status == GpuStatus::Ok) {
            assert!(avoid.iter().all(|avoided| avoided.uuid != gpu.uuid), "{gpu:?} was asked");
        }
    }
}

fn assert_client_accepts(command: &Command, answer: Answer) {
    let reply =
        frame::encode(&Reply { number: 1, answer: answer.clone().with_extras_apart() }).unwrap();
    let mut sampler = Playback { unread: &reply, sent: Vec::new(), hangs: false };
    let outcome = Conversation::default().ask(&mut sampler, command.clone());
    assert_eq!(outcome, Ok(answer), "the client refuses the answer to {command:?}");
}
