//! Which GPUs count for a job that no scheduler has told us about.

mod list;
mod variables;

use gpu_sampler_protocol::Vendor;

use crate::{Gpu, GpuStatus, Problem, ProblemKind, Sample, Totals};
use list::Doubts;
pub use variables::Variables;

/// One of the GPUs that a program has asked to have counted.
#[derive(Debug, Clone)]
pub enum Choice {
    /// Its place among the visible GPUs, as in `cuda:0`.
    Place(usize),
    /// Its UUID or that of a slice, or the start of one.
    Uuid(String),
}

/// Names a job's GPUs, as soon as a sample shows what its environment means.
#[derive(Debug, Clone)]
pub struct Scope {
    variables: Variables,
    kind: Kind,
    /// They are kept once they are certain, since an index changes its meaning when a GPU is lost.
    found: Option<Found>,
}

#[derive(Debug, Clone)]
enum Kind {
    Named,
    Visible,
    Chosen(Vec<Choice>),
}

#[derive(Debug, Clone)]
pub(crate) struct Found {
    pub uuids: Vec<String>,
    pub doubts: Doubts,
    /// Whether they count only because no variable hides them.
    is_by_default: bool,
}

impl Scope {
    /// The GPUs that the `variables` name for certain, and any that the job uses.
    pub fn named(variables: Variables) -> Self {
        Self { variables, kind: Kind::Named, found: None }
    }

    /// Every GPU that a program with these `variables` sees. GPUs of one model are taken to be in the
    /// order of the bus.
    pub fn visible(variables: Variables) -> Self {
        Self { variables, kind: Kind::Visible, found: None }
    }

    /// Only these of the visible GPUs.
    pub fn chosen(variables: Variables, choices: Vec<Choice>) -> Self {
        Self { variables, kind: Kind::Chosen(choices), found: None }
    }

    /// Whether a GPU that is not named is left out, even if the job uses it.
    pub(crate) fn is_exclusive(&self) -> bool {
        matches!(self.kind, Kind::Chosen(_))
    }

    /// `None` if nothing names any. Fails if a chosen GPU cannot be told.
    pub(crate) fn look_up(&mut self, sample: &Sample) -> Result<Option<&Found>, Problem> {
        if self.found.as_ref().is_none_or(|found| !found.doubts.is_certain()) {
            self.found = match &self.kind {
                Kind::Named => self.of_variables(sample, false),
                Kind::Visible => Some(self.of_visible(sample))
                    .filter(|it| !it.is_by_default || it.doubts.meant() > 0),
                Kind::Chosen(choices) => Some(self.of_choices(choices, sample)?),
            };
        }
        Ok(self.found.as_ref())
    }

    /// Says in `totals` which GPUs they lack or should not have, and withholds what that falsifies.
    pub(crate) fn qualify(&self, totals: &mut Totals) {
        let Some(found) = &self.found else { return };
        let (known, meant) = (totals.gpus.len(), found.doubts.meant());
        if known < meant && matches!(self.kind, Kind::Visible) {
            totals.usage.energy_joules = None;
            totals.usage.energy_share_joules = None;
            totals.usage.energy_coverage *= known as f64 / meant as f64;
        }
        let mut problems = found.doubts.clone().left_by(totals);
        if found.is_by_default && meant > 1 && totals.gpus.iter().any(|gpu| gpu.shared && !gpu.used)
        {
            let why = "a GPU that only others use counts too, since it is visible. Name yours in gpus or CUDA_VISIBLE_DEVICES";
            problems.push(Problem::new(ProblemKind::Unattributed, why));
        }
        totals.problems.extend(problems);
    }

    fn of_variables(&self, sample: &Sample, is_in_bus_order: bool) -> Option<Found> {
        let (uuids, doubts) = self.variables.resolve(sample, is_in_bus_order)?;
        Some(Found { uuids, doubts, is_by_default: false })
    }

    fn of_visible(&self, sample: &Sample) -> Found {
        self.of_variables(sample, is_one_model(sample)).unwrap_or_else(|| {
            // Beside NVIDIA's, one of AMD's is usually there for a screen.
            let (nvidia, amd) = variables::by_vendor(sample);
            let gpus = if nvidia.is_empty() { amd } else { nvidia };
            let uuids: Vec<String> = gpus.iter().filter_map(|gpu| gpu.uuid.clone()).collect();
            // No program sees a GPU that has left the bus.
            let is_nameless = |gpu: &&Gpu| gpu.uuid.is_none() && gpu.status != GpuStatus::Lost;
            let nameless: Vec<&Gpu> = gpus.into_iter().filter(is_nameless).collect();
            Found {
                doubts: Doubts::about_nameless(uuids.len(), &nameless),
                uuids,
                is_by_default: true,
            }
        })
    }

    fn of_choices(&self, choices: &[Choice], sample: &Sample) -> Result<Found, Problem> {
        let visible = self.of_visible(sample);
        let gpus: Vec<&Gpu> = allowed(sample).collect();
        let is_ordered = visible.doubts.is_certain()
            && gpus.iter().all(|gpu| gpu.uuid.is_some())
            && (is_one_model(sample) || self.variables.fix_the_order());
        let uuid = |choice: &Choice| match choice {
            Choice::Uuid(name) => {
                list::by_name(name, &gpus).map_err(|doubt| (name.clone(), doubt.why()))
            }
            Choice::Place(place) if !is_ordered => Err((place.to_string(), list::UNORDERED)),
            Choice::Place(place) => {
                let why = "fewer GPUs are visible";
                visible.uuids.get(*place).cloned().ok_or((place.to_string(), why))
            }
        };
        let uuids = choices.iter().map(uuid).collect::<Result<_, _>>().map_err(|(name, why)| {
            let message = format!("{name:?} in gpus cannot be tied to a GPU: {why}");
            Problem::new(ProblemKind::Unattributed, message)
        })?;
        Ok(Found { uuids, doubts: Doubts::default(), is_by_default: false })
    }
}

/// A GPU that the sampler may not open is another job's.
pub(crate) fn allowed(sample: &Sample) -> impl Iterator<Item = &Gpu> {
    sample.gpus.iter().filter(|gpu| gpu.status != GpuStatus::NoPermission)
}

/// Whether CUDA, which counts the fastest first, has no GPU to prefer.
fn is_one_model(sample: &Sample) -> bool {
    let mut names =
        allowed(sample).filter(|gpu| gpu.vendor != Some(Vendor::Amd)).map(|gpu| &gpu.name);
    names.next().is_none_or(|first| names.all(|name| name == first))
}
