//! One thing that `doctor` has to say.

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Ok,
    /// Harmless, or could not be determined.
    Info,
    /// It would hurt a job, or a program that calls NVML directly.
    Warning,
    /// Nothing can be sampled.
    Error,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

pub struct Finding {
    pub level: Level,
    /// For programs.
    pub check: &'static str,
    pub message: String,
    /// What it means for a program that calls NVML directly.
    pub impact: Option<&'static str>,
    pub remedy: Option<&'static str>,
}

impl Finding {
    pub fn new(level: Level, check: &'static str, message: impl Into<String>) -> Self {
        Self { level, check, message: message.into(), impact: None, remedy: None }
    }

    pub fn means(self, impact: &'static str, remedy: &'static str) -> Self {
        Self { impact: Some(impact), remedy: Some(remedy), ..self }
    }
}
