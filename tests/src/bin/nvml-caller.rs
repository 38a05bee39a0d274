//! `nvml-caller LIBRARY`: calls NVML as Slurm does. Reads one command a line and answers each
//! with a line of JSON. Under the name `slurmstepd` the proxy takes it for one.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, stdin};
use std::process::{Child, Command, Stdio};
use std::ptr::null_mut;

use gpu_sampler_nvml_abi::{NVML_ERROR_INSUFFICIENT_SIZE, NVML_ERROR_NOT_FOUND};
use libloading::Library;
use serde_json::{Value, json};

type Function = extern "C" fn(usize, usize, usize, usize) -> u32;

struct Nvml {
    library: Library,
    functions: RefCell<BTreeMap<String, Function>>,
    /// The handle that `handle` last fetched.
    device: usize,
    tasks: Vec<Child>,
}

impl Nvml {
    /// Each function is looked up once, as the loader does it for Slurm.
    fn call(&self, name: &str, arguments: &[usize]) -> u32 {
        let mut functions = self.functions.borrow_mut();
        if !functions.contains_key(name) {
            // SAFETY: up to four words travel in registers; each test passes what its function takes.
            functions.insert(name.into(), *unsafe { self.library.get(name) }.unwrap());
        }
        let word = |place| arguments.get(place).copied().unwrap_or(0);
        functions[name](word(0), word(1), word(2), word(3))
    }

    /// A sizing call, then a fetch into exactly that much room, as words.
    fn list(
        &self,
        words: usize,
        call: impl Fn(*mut u32, *mut u64) -> u32,
    ) -> Result<Vec<Vec<u64>>, u32> {
        let mut count = 0;
        match call(&mut count, null_mut()) {
            0 | NVML_ERROR_NOT_FOUND => return Ok(Vec::new()),
            NVML_ERROR_INSUFFICIENT_SIZE => {}
            code => return Err(code),
        }
        let mut records = vec![7; (count as usize + 1) * words];
        let code = call(&mut count, records.as_mut_ptr());
        assert_eq!(records[records.len() - words..], vec![7; words], "the buffer was overrun");
        match code {
            0 => Ok(records.chunks(words).take(count as usize).map(Vec::from).collect()),
            NVML_ERROR_NOT_FOUND => Ok(Vec::new()),
            code => Err(code),
        }
    }

    fn processes(&self, name: &str, device: usize, words: usize) -> Result<Vec<Vec<u64>>, u32> {
        self.list(words, |count, out| self.call(name, &[device, count as usize, out as usize]))
    }

    /// The memory and SM use that Slurm would book for `pid`: the sum of its first record in each
    /// list of each GPU, with one cursor for all GPUs.
    fn poll(&self, pid: u32) -> Result<[u64; 2], u32> {
        let checked = |code| if code == 0 { Ok(()) } else { Err(code) };
        let (mut count, mut memory, mut sm, mut cursor) = (0_u32, 0, 0, 0);
        checked(self.call("nvmlDeviceGetCount_v2", &[&raw mut count as usize]))?;
        let own =
            |records: Vec<Vec<u64>>| records.into_iter().find(|record| record[0] as u32 == pid);
        for index in 0..count as usize {
            let mut device = 0;
            checked(
                self.call("nvmlDeviceGetHandleByIndex_v2", &[index, &raw mut device as usize]),
            )?;
            for list in [
                "nvmlDeviceGetComputeRunningProcesses_v3",
                "nvmlDeviceGetGraphicsRunningProcesses_v3",
            ] {
                memory += own(self.processes(list, device, 3)?).map_or(0, |record| record[1]);
            }
            let name = "nvmlDeviceGetProcessUtilization";
            let rows = self.list(4, |count, out| {
                self.call(name, &[device, out as usize, count as usize, cursor])
            })?;
            if let Some(row) = own(rows) {
                (cursor, sm) = (row[1] as usize, sm + (row[2] & 0xffff_ffff));
            }
        }
        Ok([memory, sm])
    }

    /// The memory that Slurm 23.02 would book on `device`, which it skips if it has no rows.
    fn poll_as_23_02(&self, pid: u32) -> Result<u64, u32> {
        let name = "nvmlDeviceGetProcessUtilization";
        let rows = self.list(4, |count, out| {
            self.call(name, &[self.device, out as usize, count as usize, 0])
        })?;
        let listed = self.processes("nvmlDeviceGetComputeRunningProcesses_v3", self.device, 3)?;
        let own = listed.iter().find(|record| record[0] as u32 == pid && !rows.is_empty());
        Ok(own.map_or(0, |record| record[1]))
    }

    fn obey(&mut self, words: &[&str]) -> Value {
        let number = |word: &str| word.parse::<usize>().unwrap();
        match *words {
            ["poll", first, last] => json!(
                (number(first)..=number(last)).map(|pid| self.poll(pid as u32)).collect::<Vec<_>>()
            ),
            ["poll-23.02", pid] => json!(self.poll_as_23_02(number(pid) as u32)),
            ["list", name, bytes] => json!(self.processes(name, self.device, number(bytes) / 8)),
            ["rows"] => json!(self.list(4, |count, out| {
                self.call(
                    "nvmlDeviceGetProcessUtilization",
                    &[self.device, out as usize, count as usize, 0],
                )
            })),
            // A task, which ends when we do. The answer is its first line.
            ["task", ref script @ ..] => {
                let mut shell = Command::new("sh");
                shell.args(["-c", &script.join(" ")]).stdin(Stdio::piped()).stdout(Stdio::piped());
                let mut task = shell.spawn().unwrap();
                let line = BufReader::new(task.stdout.take().unwrap()).lines().next();
                self.tasks.push(task);
                json!(line.unwrap().unwrap())
            }
            ["handle", index] => {
                let mut device = 0;
                let code = self.call(
                    "nvmlDeviceGetHandleByIndex_v2",
                    &[number(index), &raw mut device as usize],
                );
                self.device = device;
                json!(code)
            }
            ["timed", ref command @ ..] => {
                let began = std::time::Instant::now();
                let answer = self.obey(command);
                json!((began.elapsed(), answer))
            }
            ["audit"] => json!(gpu_sampler_tests::host::Audit::of_this_process()),
            // Any function. `device` is the handle, `out` a buffer, and `count` its capacity.
            [name, ref arguments @ ..] => {
                let mut buffers = [[0_u32; 64]; 4];
                let argument = |(word, buffer): (&&str, &mut [u32; 64])| match *word {
                    "device" => self.device,
                    "out" => buffer.as_mut_ptr() as usize,
                    "count" => {
                        buffer[0] = 64;
                        buffer.as_mut_ptr() as usize
                    }
                    word => number(word),
                };
                let arguments: Vec<_> = arguments.iter().zip(&mut buffers).map(argument).collect();
                json!((self.call(name, &arguments), buffers.as_flattened()))
            }
            [] => Value::Null,
        }
    }
}

fn main() {
    // SAFETY: the test names one of our own libraries.
    let library = unsafe { Library::new(std::env::args_os().nth(1).unwrap()) }.unwrap();
    let mut nvml = Nvml { library, functions: RefCell::default(), device: 0, tasks: Vec::new() };
    for line in stdin().lock().lines().map(Result::unwrap) {
        println!("{}", nvml.obey(&line.split(' ').collect::<Vec<_>>()));
    }
}
