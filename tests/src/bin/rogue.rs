//! A sampler that sends what a corrupt heap could. The scenario's name chooses what, and the
//! first sample is always honest.

use std::io::{self, Read, Write};
use std::{thread, time::Duration};

use gpu_sampler_protocol::handshake::{self, Greeting};
use gpu_sampler_protocol::message::{
    Answer, Command, DriverChoice, Ending, Reply, Report, Request,
};
use gpu_sampler_protocol::{Gpu, Sample, Source, frame};

fn send(bytes: &[u8]) {
    io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()).unwrap();
}

fn receive() -> Request {
    let mut bytes = Vec::new();
    while let Ok(missing @ 1..) = frame::missing(&bytes) {
        if io::stdin().take(missing as u64).read_to_end(&mut bytes).unwrap() == 0 {
            std::process::exit(0);
        }
    }
    frame::decode(&bytes).unwrap()
}

fn sample(number: u32, utilization_percent: u8) -> Vec<u8> {
    let (mut sample, mut gpu) = (Sample::default(), Gpu::default());
    (gpu.uuid, gpu.utilization_percent) = (Some("GPU-0".into()), Some(utilization_percent));
    (sample.source, sample.gpus) = (Source::Simulated, vec![gpu]);
    frame::encode(&Reply { number, answer: Answer::Sample { sample, worn_out: false } }).unwrap()
}

fn main() {
    io::stdin().read_exact(&mut [0; handshake::LENGTH]).unwrap();
    send(&Greeting::OURS.encode());
    let Request { number, command: Command::Survey { wanted, .. } } = receive() else { return };
    send(&frame::encode(&Reply { number, answer: Answer::Drivers(vec![wanted]) }).unwrap());
    let Request { number, command: Command::Start(DriverChoice::Simulated(mode)) } = receive()
    else {
        return;
    };
    let started = |number| {
        frame::encode(&Reply {
            number,
            answer: Answer::Started { source: Source::Simulated, confined: false },
        })
        .unwrap()
    };
    send(&started(number));
    let honest = sample(receive().number, 50);
    send(&honest);

    let number = receive().number;
    let good = sample(number, 50);
    match &*mode {
        b"truncated" => return send(&good[..good.len() / 2]),
        b"stalled" => send(&good[..good.len() / 2]),
        b"oversized" => send(&u32::MAX.to_le_bytes()),
        b"empty" => send(&[0; 4]),
        b"trailing" => send(&[&[good[0] + 1], &good[1..], &[0]].concat()),
        b"duplicated" => send(&honest),
        b"implausible" => send(&sample(number, 200)),
        b"wrong-answer" => send(&started(number)),
        b"endless-list" => {
            send(&[13, 0, 0, 0, number as u8, 1, 1, 0, 0, 0, 255, 255, 255, 255, 255, 255, 127])
        }
        b"late" => {
            // The lifeline ends when the client has given up.
            let _ = rustix::io::read(io::stderr(), &mut [0]);
            send(&good);
        }
        b"trickle" => good.chunks(1).for_each(|byte| {
            send(byte);
            thread::sleep(Duration::from_secs(1));
        }),
        b"newer-report" => {
            let report = Report { ending: Ending::Signalled(11), ..Report::default() };
            let frames = [frame::encode(&report).unwrap(), frame::encode(&"unknown").unwrap()];
            return io::stderr().write_all(&frames.concat()).unwrap();
        }
        b"false-report" => loop {
            let _ = io::stderr().write_all(&[0x1b; 1000]);
        },
        _ => panic!("no such mode"),
    }
    loop {
        thread::park();
    }
}
