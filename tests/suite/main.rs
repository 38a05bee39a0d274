//! Tests with real processes, pipes and libraries. Only the driver is simulated.
