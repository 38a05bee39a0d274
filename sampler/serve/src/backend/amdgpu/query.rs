//! The reads of one GPU in one sample, and what a failed one costs.

use gpu_sampler_protocol::{GpuId, Problem};

use super::files::{Files, Found};

pub struct Query<'a> {
    pub files: &'a Files,
    pub gpu: &'a GpuId,
    pub problems: &'a mut Vec<Problem>,
}

impl Query<'_> {
    /// One failed read costs one field.
    pub fn field<T>(&mut self, what: &str, found: Found<T>) -> Option<T> {
        found.unwrap_or_else(|cause| {
            let message = format!("the {what} of GPU {} is unknown: {cause}", self.gpu.index);
            let problem = Problem::new(cause.kind, message).on(self.gpu.clone());
            self.problems.push(problem.in_call(cause.call.as_deref()));
            None
        })
    }

    /// The number in the first of `paths` that exists, which is at most `most` once it is divided.
    pub fn scaled<T: TryFrom<u64>>(
        &mut self,
        what: &str,
        paths: &[String],
        (divisor, most): (u64, u64),
    ) -> Option<T> {
        let mut numbers = paths.iter().map(|path| self.files.number(path, most * divisor));
        let found = numbers.find(|found| *found != Ok(None)).unwrap_or(Ok(None));
        self.field(what, found)
            .and_then(|number| ((number + divisor / 2) / divisor).try_into().ok())
    }
}
