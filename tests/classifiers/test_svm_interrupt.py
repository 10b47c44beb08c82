"""Ctrl-C stops `SVMDAG.fit`, although libsvm does not check for it."""

import _thread
import threading

import numpy as np
import pytest

from fastrep.classifiers import SVMDAG, kernel

THREAD_EXIT_TIMEOUT_SECONDS = 20


def test_interrupt_stops_the_solver_and_keeps_the_model_unfitted(monkeypatch):
    # Random labels under a linear kernel take many minutes at this C.
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1500, 5))
    y = generator.integers(3, size=1500)
    solver_threads = []

    def send_interrupt():
        solver_threads.extend(t for t in threading.enumerate() if t.name == "fastrep-svc")
        _thread.interrupt_main()

    monkeypatch.setattr(kernel, "check_cancelled", send_interrupt)
    model = SVMDAG(kernel="linear", C=1e9)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    (solver_thread,) = solver_threads
    solver_thread.join(THREAD_EXIT_TIMEOUT_SECONDS)
    assert not solver_thread.is_alive()
    assert not hasattr(model, "classes_")
