//! The native part of `gpu_sampler`. Figures cross as JSON, and no background thread ever calls into
//! Python, so nothing here can get in the way of the interpreter's exit.

mod log_queue;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gpu_sampler_client::{self as client, Choice, Client, Members, Scope, Variables, json};
use gpu_sampler_os::fork::Guarded;
use gpu_sampler_os::sys;
use pyo3::exceptions::{PyProcessLookupError, PyValueError};
use pyo3::prelude::*;

/// `None` once it has been closed.
#[pyclass(frozen)]
struct Monitor(Guarded<Option<Arc<client::Monitor>>>);

#[pyclass(frozen)]
struct Job(client::Job);

#[derive(FromPyObject)]
enum Chosen {
    Place(usize),
    Uuid(String),
}

#[pymethods]
impl Monitor {
    #[new]
    fn new(options: Vec<(String, OsString)>) -> PyResult<Self> {
        let mut builder = Client::builder();
        for (name, value) in options {
            let refused = |why| PyValueError::new_err(format!("{name}: {why}"));
            builder = builder.option(&name, &value).map_err(refused)?;
        }
        let client = builder.build().map_err(|why| PyValueError::new_err(why.to_string()))?;
        Ok(Self(Guarded::new(Some(client::Monitor::start(client)?.into()))))
    }

    /// The latest reading's number and JSON, and whether more can come.
    fn wait(&self, python: Python, seen: u64, milliseconds: u64) -> PyResult<(u64, String, bool)> {
        let monitor = self.open()?;
        let goes_on = monitor.is_running();
        // If it is closed meanwhile, this ends the sampler, and must not hold the GIL for that.
        let reading =
            python.detach(move || monitor.wait(seen, Duration::from_millis(milliseconds)));
        Ok((reading.number(), json::reading(&reading).to_string(), goes_on))
    }

    fn attach_pids(&self, pids: Vec<u32>) -> PyResult<Job> {
        self.open()?.attach(Members::Pids(pids)).map(Job).map_err(of_process)
    }

    fn attach_tree(&self, root: u32) -> PyResult<Job> {
        self.open()?.attach(Members::Tree(root)).map(Job).map_err(of_process)
    }

    /// This process and its descendants, on the GPUs that they see or on those that are `chosen`.
    fn track(&self, chosen: Option<Vec<Chosen>>) -> PyResult<Job> {
        let choice = |chosen| match chosen {
            Chosen::Place(place) => Choice::Place(place),
            Chosen::Uuid(uuid) => Choice::Uuid(uuid),
        };
        let variables = Variables::read(std::env::var_os);
        let scope = match chosen {
            Some(chosen) => Scope::chosen(variables, chosen.into_iter().map(choice).collect()),
            None => Scope::visible(variables),
        };
        Ok(Job(self.open()?.track(Members::Tree(std::process::id()), scope)?))
    }

    fn attach_cgroup(&self, folder: PathBuf) -> PyResult<Job> {
        Ok(Job(self.open()?.attach(Members::Cgroup(folder))?))
    }

    fn resume(&self, checkpoint: &[u8]) -> PyResult<Job> {
        self.open()?
            .resume(checkpoint)
            .map(Job)
            .map_err(|why| PyValueError::new_err(why.to_string()))
    }

    fn rearm(&self) -> PyResult<()> {
        Ok(self.open()?.rearm()?)
    }

    fn close(&self, python: Python) {
        let monitor = self.take();
        python.detach(|| drop(monitor));
    }

    /// Ending a sampler can take a second, which neither the garbage collector nor an exit may wait for.
    fn close_in_background(&self) {
        if let Some(monitor) = self.take() {
            let _ = sys::spawn_thread(move || drop(monitor));
        }
    }
}

impl Monitor {
    fn open(&self) -> PyResult<Arc<client::Monitor>> {
        let monitor = self.0.lock().and_then(|monitor| monitor.clone());
        monitor.ok_or_else(|| PyValueError::new_err("the monitor is closed"))
    }

    fn take(&self) -> Option<Arc<client::Monitor>> {
        self.0.lock()?.take()
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.close_in_background();
    }
}

#[pymethods]
impl Job {
    fn totals(&self) -> String {
        json::totals(&self.0.totals(), &self.0.status()).to_string()
    }

    fn finish(&self, python: Python) {
        python.detach(|| self.0.finish());
    }

    fn window(&self) -> Self {
        Self(self.0.window())
    }

    fn series(&self, python: Python) -> Vec<String> {
        python.detach(|| {
            let source = self.0.totals().source;
            self.0.series().iter().map(|point| json::point(point, source).to_string()).collect()
        })
    }

    fn set_gpus(&self, uuids: Vec<String>) {
        self.0.set_gpus(uuids);
    }

    fn checkpoint(&self) -> PyResult<Vec<u8>> {
        Ok(self.0.checkpoint()?)
    }
}

fn of_process(error: io::Error) -> PyErr {
    match error.kind() {
        ErrorKind::NotFound => PyProcessLookupError::new_err(error.to_string()),
        _ => error.into(),
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    log_queue::install();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Monitor>()?;
    module.add_class::<Job>()?;
    module.add_function(wrap_pyfunction!(log_queue::take_log, module)?)
}
