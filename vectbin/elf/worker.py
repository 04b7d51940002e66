from vectbin.workers.scripts import run_script as run_worker

__all__ = ["run_worker"]
