from . import accounting, clients, confinement, control, discovery, faults, loading

__all__ = ["accounting", "clients", "confinement", "control", "discovery", "faults", "loading"]
