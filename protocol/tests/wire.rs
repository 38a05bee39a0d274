//! The bytes on the pipe and on the socket. If a test here fails, released clients and proxies will break.

use gpu_sampler_protocol::handshake::Greeting;
use gpu_sampler_protocol::message::*;
use gpu_sampler_protocol::*;
use serde::{Serialize, de::DeserializeOwned};

fn id() -> GpuId {
    GpuId { index: 1, uuid: Some("G".into()) }
}

/// Every field has a value of its own, so that swapping two shows.
fn sample() -> Sample {
    let mut process = Process::default();
    (process.pid, process.memory_bytes, process.sm_percent) = (3342, Some(11), Some(12));
    (process.kinds.compute, process.mig_uuid) = (true, Some("M".into()));
    let mut slice = Slice::default();
    (slice.uuid, slice.memory_total_bytes) = ("M".into(), Some(15));
    (slice.memory_used_bytes, slice.utilization_percent) = (Some(14), Some(13));
    let mut gpu = Gpu::default();
    (gpu.uuid, gpu.index, gpu.minor) = (Some("G".into()), 1, Some(2));
    (gpu.name, gpu.pci_address) = (Some("n".into()), Some("p".into()));
    (gpu.memory_total_bytes, gpu.memory_used_bytes, gpu.utilization_percent) =
        (Some(100), Some(4), Some(5));
    (gpu.power_milliwatts, gpu.energy_millijoules, gpu.window_milliseconds) =
        (Some(6), Some(7), 1000);
    (gpu.mig, gpu.processes) = (Some(vec![slice]), Some(vec![process]));
    let mut sample = Sample::default();
    (sample.source, sample.gpus) = (Source::Simulated, vec![gpu]);
    (sample.driver.version, sample.driver.library) = (Some("v".into()), Some("l".into()));
    sample.driver.process_record_bytes = Some(32);
    sample.problems.push(Problem::new(ProblemKind::Implausible, "m").on(id()).in_call("c"));
    sample
}

fn reply(sample: Sample) -> Reply {
    Reply { number: 2, answer: Answer::Sample { sample, worn_out: true } }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[track_caller]
fn pin<T: Serialize + DeserializeOwned + Validate + PartialEq + std::fmt::Debug>(
    message: T,
    golden: &str,
) {
    let bytes = frame::encode(&message).unwrap();
    assert_eq!(hex(&bytes), golden.replace(' ', ""));
    assert_eq!(frame::decode(&bytes), Ok(message));
}

#[test]
fn the_greeting_never_changes() {
    assert_eq!(Greeting::OURS.encode(), b"GPUSMPLR\x03\x00\x03\x00");
    assert_eq!(
        Greeting::decode(b"GPUSMPLR\x02\x00\x03\x01"),
        Ok(Greeting { oldest: 2, newest: 259 })
    );
    assert_eq!(Greeting::decode(b"hello world\n"), Err(Error::NotAHandshake));
    let peers =
        [(1, 2), (1, 3), (3, 9), (4, 9)].map(|(oldest, newest)| Greeting { oldest, newest });
    assert_eq!(
        peers.map(|peer| Greeting::OURS.shares_a_version_with(peer)),
        [false, true, true, false]
    );
}

#[test]
fn requests_keep_their_bytes() {
    let request = |command| Request { number: 300, command };
    pin(request(Command::Start(DriverChoice::System)), "04000000 ac02 00 00");
    pin(request(Command::Start(DriverChoice::Library(b"/l".into()))), "07000000 ac02 00 01 022f6c");
    pin(request(Command::Start(DriverChoice::Simulated(b"s".into()))), "06000000 ac02 00 02 0173");
    pin(request(Command::SampleExcept(vec![id()])), "08000000 ac02 01 01 01 010147");
    pin(request(Command::SampleOne(3)), "04000000 ac02 02 03");
    pin(request(Command::ListExcept(vec![])), "04000000 ac02 03 00");
    pin(request(Command::Start(DriverChoice::Procfs)), "04000000 ac02 00 03");
    pin(request(Command::Enter(b"/r".into())), "06000000 ac02 05 022f72");
    pin(request(Command::Inspect(DriverChoice::System)), "04000000 ac02 06 00");
    pin(request(Command::Probe { function: "f".into(), gpu: 3 }), "06000000 ac02 07 0166 03");
    pin(request(Command::Timings), "03000000 ac02 08");
    pin(request(Command::EnterAmd(b"/r".into())), "06000000 ac02 0b 022f72");
    pin(request(Command::AccountExcept(vec![])), "04000000 ac02 0c 00");
    let device = relay::Device { gpu: id(), slice: Some(GpuId { index: 5, uuid: None }) };
    let buffer = relay::Argument::Buffer { bytes: 8, first_word: 9 };
    let arguments = vec![relay::Argument::Device(device), relay::Argument::Number(7), buffer];
    let call = relay::Call { function: "f".into(), arguments };
    pin(request(Command::Relay(call)), "13000000 ac02 04 0166 03 01 01010147 010500 0007 020809");
}

#[test]
fn replies_keep_their_bytes() {
    let answer = |answer| Reply { number: 1, answer };
    pin(answer(Answer::Started { source: Source::Nvml, confined: true }), "04000000 01 00 00 01");
    pin(answer(Answer::Entered(true)), "03000000 01 04 01");
    let library = probe::Library { path: Some("p".into()), version: None };
    pin(answer(Answer::Inspected { source: Source::Nvml, library }), "07000000 01 05 00 010170 00");
    let listing = probe::Listing::Answered(probe::RecordSize::Exactly(32));
    pin(answer(Answer::Probed(listing)), "05000000 01 06 04 0220");
    let timing = probe::Timing { call: "c".into(), microseconds: 9 };
    pin(answer(Answer::Timings(vec![timing])), "06000000 01 07 01 0163 09");
    pin(
        answer(Answer::Returned(relay::Returned { code: 7, buffers: vec![9] })),
        "05000000 01 03 07 0109",
    );
    let problem = Problem::new(ProblemKind::DriverNotLoaded, "m");
    pin(
        answer(Answer::Unavailable { source: Source::Nvml, problem }),
        "08000000 01 02 00 06 00 00 016d",
    );
    pin(
        reply(sample()),
        "4b000000 02 01 01 010176 01016c 0120 \
         01 010147 01 0102 01016e 010170 00 0164 0104 0105 0106 0107 e807 \
         0101 014d 010f 010e 010d \
         0101 8e1a 01000000 010b 010c 01014d \
         01 01 0101010147 010163 016d 01",
    );
}

#[test]
fn extras_keep_their_bytes_and_an_unknown_one_is_skipped() {
    let (mut rich, mut exited) = (sample(), Process::default());
    exited.pid = 9;
    exited.set_percents([Some(1), Some(2), None, Some(4)]);
    let gpu = &mut rich.gpus[0];
    (gpu.unlisted_processes, gpu.has_hidden_slices) = (Some(vec![exited]), true);
    gpu.processes.as_mut().unwrap()[0].encoder_percent = Some(3);
    assert_eq!(frame::encode(&reply(rich.clone())), frame::encode(&reply(sample())));

    let bytes = frame::encode(&reply(rich.clone()).answer.with_extras_apart()).unwrap();
    let (old, new) = (hex(&frame::encode(&reply(sample()).answer).unwrap()), hex(&bytes));
    let golden = "06 01000001 01000101 01090201 018e1a0403 01090302 01090504";
    assert_eq!(new[8..], format!("08{}{}", &old[10..], golden.replace(' ', "")));

    let joined_with = |gpu, pid, figure, value| {
        let mut answer: Answer = postcard::from_bytes(&bytes[4..]).unwrap();
        let Answer::SampleWithExtras { extras, .. } = &mut answer else { panic!() };
        extras.push(message::Extra { gpu, pid, figure, value });
        answer.with_extras_joined()
    };
    assert_eq!(joined_with(7, 7, 777, u64::MAX), Ok(reply(rich).answer));
    for (gpu, pid, figure, value) in [
        (0, 9, 3, 1),
        (1, 8, 3, 1),
        (1, 9, 3, 101),
        (1, 9, 2, 1),
        (1, 3342, 2, 1),
        (1, 1 << 23, 2, 1),
        (1, 0, 17, 151),
        (1, 9, 17, 50),
        (0, 0, 17, 50),
    ] {
        assert_eq!(joined_with(gpu, pid, figure, value), Err(Error::Implausible("extra figure")));
    }
}

#[test]
fn each_figure_keeps_its_number_crosses_as_an_extra_and_leaves_the_fixed_fields_alone() {
    let numbers: Vec<_> =
        figures::FIGURES.iter().map(|it| format!("{} {}", it.number, it.key)).collect();
    let released = "16 vendor,17 temperature_celsius,18 power_limit_milliwatts,19 sm_clock_mhz,20 memory_clock_mhz,\
        21 memory_bandwidth_percent,22 throttle_reasons,23 ecc_corrected_errors,24 ecc_uncorrected_errors,\
        25 remap_pending,26 remap_failed,27 last_xid,28 xid_errors,29 sm_active_percent,30 tensor_active_percent";
    assert!(numbers.join(",").starts_with(released));
    for figure in figures::FIGURES {
        let mut rich = sample();
        (figure.set)(&mut rich.gpus[0], Some(1));
        assert_eq!((figure.get)(&rich.gpus[0]), Some(1));
        assert_eq!(frame::encode(&reply(rich.clone())), frame::encode(&reply(sample())));
        let bytes = frame::encode(&reply(rich.clone()).answer.with_extras_apart()).unwrap();
        assert!(bytes.ends_with(&[1, 1, 0, figure.number as u8, 1]));
        let answer: Answer = postcard::from_bytes(&bytes[4..]).unwrap();
        assert_eq!(answer.with_extras_joined(), Ok(reply(rich).answer));
    }
}

#[test]
fn reports_keep_their_bytes() {
    let report = Report {
        ending: Ending::Signalled(11),
        source: Source::Simulated,
        driver_version: Some("v".into()),
        call: Some("c".into()),
        gpu: Some(id()),
        gpu_count: 8,
        another_answered: true,
        output: "o".into(),
    };
    pin(report, "12000000 0216 01 010176 010163 0101010147 08 01 016f");
}

#[test]
fn the_sockets_messages_and_names_keep_their_bytes() {
    use agent::{Library, PolledGpu, PolledProcess, Reply, Request, Snapshot, Version};
    pin(Version::OURS, "01000000 01");
    pin(Request::Hello(vec![(b"a".into(), b"bc".into())]), "07000000 00 01 0161 026263");
    pin(Request::Poll { meters: true, library: Library::Nvml }, "03000000 01 01 00");
    pin(Request::Poll { meters: false, library: Library::RocmSmi }, "03000000 01 00 01");
    pin(Request::Start, "01000000 02");
    pin(
        Request::Relay(relay::Call { function: "f".into(), arguments: vec![] }),
        "04000000 03 0166 00",
    );
    pin(Request::Ping, "01000000 04");
    pin(Request::Rearm, "01000000 05");
    pin(Request::Jobs, "01000000 06");

    pin(Reply::Refused, "01000000 00");
    pin(Reply::Note("n".into()), "03000000 01 016e");
    pin(Reply::Welcome { deadline_seconds: 9 }, "02000000 02 09");
    let process = PolledProcess {
        pid: 7,
        is_listed: true,
        memory_bytes: Some(8),
        percents: Some([1, 2, 3, 4]),
        computes: false,
        mps: true,
        slice: Some("M".into()),
    };
    let gpu = PolledGpu {
        id: id(),
        power_milliwatts: Some(5),
        energy_millijoules: Some(6),
        has_list: true,
        has_rows: false,
        processes: vec![process],
    };
    pin(
        Reply::Snapshot(Snapshot { is_current: true, gpus: vec![gpu] }),
        "1c000000 03 01 01 01010147 0105 0106 01 00 01 07 01 0108 0101020304 00 01 01014d",
    );
    pin(Reply::Returned(relay::Returned { code: 7, buffers: vec![9] }), "04000000 04 07 0109");
    pin(Reply::Done, "01000000 05");
    pin(Reply::Failed(9), "02000000 06 09");
    assert_eq!(
        [Library::Nvml, Library::RocmSmi].map(Library::relay_role),
        ["relay", "relay-rocm-smi"]
    );
}

#[test]
fn variants_and_flags_keep_their_places() {
    fn names<T: DeserializeOwned + std::fmt::Debug>() -> String {
        let variants = (0..128).map_while(|number| postcard::from_bytes::<T>(&[number, 0]).ok());
        variants.map(|variant| format!("{variant:?}")).collect::<Vec<_>>().join(" ")
    }
    assert_eq!(names::<Source>(), "Nvml Simulated Procfs Amdgpu Mixed");
    assert_eq!(names::<GpuStatus>(), "Ok Lost NoPermission Failed Quarantined");
    assert_eq!(names::<Ending>(), "Stopped Exited(0) Signalled(0) Killed Unkillable NotStarted(0)");
    assert_eq!(
        names::<ProblemKind>(),
        "QueryFailed Implausible GpuLost NoPermission NoLibrary BadScenario DriverNotLoaded \
         VersionMismatch DriverError NoGpus Crash Hang BadFrame Quarantined Stuck NoSampler \
         NoResources Disabled Off Unattributed Gap BadSetting"
    );
    let kind = |place: u32| {
        postcard::from_bytes::<Kinds>(&(1_u32 << (8 * place)).to_le_bytes()).unwrap().names()
    };
    assert!((0..4).flat_map(kind).eq(["compute", "graphics", "mps", "mps_server"]));
}

#[test]
fn damaged_frames_are_refused() {
    let good = frame::encode(&reply(sample())).unwrap();
    for length in 0..good.len() {
        assert_eq!(frame::decode::<Reply>(&good[..length]), Err(Error::Malformed));
    }
    let mut padded = [&good[..], &[0]].concat();
    padded[0] += 1;
    assert_eq!(frame::decode::<Reply>(&padded), Err(Error::TrailingBytes));
    let too_long = limits::FRAME_BYTES + 1;
    assert_eq!(frame::missing(&(too_long as u32).to_le_bytes()), Err(Error::Oversized(too_long)));
}

#[test]
fn implausible_values_are_refused() {
    fn process(gpu: &mut Gpu) -> &mut Process {
        &mut gpu.processes.as_mut().unwrap()[0]
    }
    let damages: [fn(&mut Gpu); 14] = [
        |gpu| gpu.uuid = None,
        |gpu| gpu.uuid = Some("a b".into()),
        |gpu| gpu.name = Some("\x1b[2J".into()),
        |gpu| gpu.name = Some("n".repeat(limits::NAME_BYTES + 1)),
        |gpu| gpu.status = GpuStatus::Lost,
        |gpu| gpu.memory_used_bytes = Some(101),
        |gpu| gpu.utilization_percent = Some(101),
        |gpu| gpu.power_milliwatts = Some(u32::MAX),
        |gpu| gpu.energy_millijoules = Some(u64::MAX),
        |gpu| gpu.mig = None,
        |gpu| gpu.processes.as_mut().unwrap().extend_from_within(..),
        |gpu| process(gpu).pid = 0,
        |gpu| process(gpu).pid = u32::MAX,
        |gpu| process(gpu).memory_bytes = Some(u64::MAX),
    ];
    for damage in damages {
        let mut sample = sample();
        damage(&mut sample.gpus[0]);
        let decoded = frame::decode::<Reply>(&frame::encode(&reply(sample)).unwrap());
        assert!(matches!(decoded, Err(Error::Implausible(_))), "{decoded:?}");
    }
}

#[test]
fn the_largest_real_node_fits_with_room_and_longer_lists_do_not() {
    let node = |gpus: u32, processes: usize| {
        let mut node = sample();
        let mut gpu = node.gpus.pop().unwrap();
        let (mut slice, mut process) =
            (gpu.mig.take().unwrap().remove(0), gpu.processes.take().unwrap().remove(0));
        (gpu.memory_total_bytes, process.memory_bytes) = (Some(1 << 40), Some(1 << 39));
        for index in 0..gpus {
            (gpu.index, gpu.uuid) = (index, Some(format!("GPU-{index:036}")));
            for n in 0..7 {
                slice.uuid = format!("MIG-{n:036}");
                gpu.mig.get_or_insert_default().push(slice.clone());
            }
            for n in 0..processes as u32 {
                (process.pid, process.mig_uuid) = (4_000_000 + n, Some(slice.uuid.clone()));
                gpu.processes.get_or_insert_default().push(process.clone());
            }
            node.gpus.push(gpu.clone());
            (gpu.mig, gpu.processes) = (None, None);
        }
        frame::encode(&reply(node)).unwrap()
    };
    let largest = node(16, 950);
    assert!(largest.len() * 8 < limits::FRAME_BYTES && frame::decode::<Reply>(&largest).is_ok());
    assert_eq!(frame::decode::<Reply>(&node(1, limits::PROCESSES + 1)), Err(Error::Malformed));
    assert_eq!(frame::decode::<Reply>(&node(limits::GPUS as u32 + 1, 1)), Err(Error::Malformed));
}

#[test]
fn foreign_text_becomes_one_printable_line() {
    assert_eq!(
        text::printable(b"a\n\x1b[2J\xff \xe2\x80\xae\xc3\xa9", 99),
        r"a\n\u{1b}[2J\xff \u{202e}é"
    );
    assert_eq!(text::printable("ééé".as_bytes(), 5), "éé");
}
