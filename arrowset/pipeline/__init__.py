"""Plan tasks, run them on an executor, fingerprint, resume, and report progress."""
