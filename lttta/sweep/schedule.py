"""Running a sweep's jobs: a few at a time, skipping what is done, carrying on past failures."""

import os
import shlex
import signal
import sys
import time
from collections import Counter, defaultdict, deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType

from filelock import FileLock, Timeout

from lttta.errors import InputError, printable
from lttta.runs import results
from lttta.runs.layout import CONFIG
from lttta.sweep import worker
from lttta.sweep.inputs import Inputs
from lttta.sweep.jobs import Job

SECONDS_TO_SAVE = 120


@dataclass
class Running:
    job: Job
    process: BaseProcess
    devices: list[str]
    started: float
    log_start: int


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a sweep as Ctrl-C does."""


def _terminate(number: int, frame: FrameType | None) -> None:
    raise Terminated


class Schedule:
    def __init__(self, jobs: list[Job], output: Path) -> None:
        self.jobs = jobs
        self.output = output
        self.failures: dict[Job, str] = {}
        self.running: list[Running] = []
        self.ended = 0
        self.inputs = Inputs(output)
        self.stale: set[Job] = set()

    def print_commands(self) -> None:
        for job in self._unfinished():
            print(shlex.join(["lttta", *_argv(job)]))
        self.print_failures()

    def run(self, at_a_time: int | None) -> int:
        """Returns 0, or the exit code of the signal that stopped the sweep."""
        with ExitStack() as stack:
            try:
                (self.output / "logs").mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.output / "logs" / "lock", timeout=0))
            except Timeout as error:
                raise InputError(
                    f"Another sweep is writing to {self.output}. Wait, or choose another --output."
                ) from error
            except OSError as error:
                raise InputError(f"Cannot write to --output {self.output}: {error}.") from error
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _terminate))
            try:
                self._work(self._unfinished(), at_a_time)
            except KeyboardInterrupt as interrupt:
                return 143 if isinstance(interrupt, Terminated) else 130
            finally:
                self._stop()
        return 0

    def _unfinished(self) -> list[Job]:
        runs = []
        for job in (job for job in self.jobs if job.command == "test"):
            try:
                if any(self.inputs.changed(each) for each in (job, job.needs) if each):
                    self.stale.add(job)
                    raise InputError(
                        "The images, or a file that the config names, changed after this was run. "
                        "Choose another --output."
                    )
                if _finished(job):
                    continue
                if job.needs and "data.root" not in job.needs.flags:
                    raise InputError(
                        "The method needs source images. Give --source_data DIR, or "
                        "its model.fitted under the sweep's method_flags."
                    )
                runs.append(job)
            except InputError as error:
                self.failures[job] = printable(error)
        fits = dict.fromkeys(job.needs for job in runs if job.needs and not _finished(job.needs))
        todo = {*runs, *fits}
        return [job for job in self.jobs if job in todo]

    def _work(self, todo: list[Job], at_a_time: int | None) -> None:
        total = sum(job.command == "test" for job in self.jobs)
        left = sum(job.command == "test" for job in todo)
        done = total - left - len(self.failures)
        print(f"Runs in {self.output}: {done} finished already, {left} to run.", flush=True)
        self.print_failures("cannot start")
        if not todo:
            return
        on_cpu = all(job.setting("trainer.accelerator") == "cpu" for job in todo)
        devices = [] if on_cpu else worker.cuda_devices()
        widest = max(_width(job, devices) for job in todo)
        slots = min(len(todo), at_a_time or max(1, len(devices) // max(1, widest)))
        print(f"{slots} at a time, on {'CUDA ' + ', '.join(devices) if devices else 'the CPU'}.")
        waiting = deque(todo)
        while waiting or self.running:
            while len(self.running) < slots and (job := self._next(waiting)):
                if job.needs in self.failures:
                    self._end(job, len(todo), f"{job.needs} failed first", 0)
                else:
                    self._start(job, devices, slots)
            if self.running:
                ready = wait([running.process.sentinel for running in self.running])
                for running in [r for r in self.running if r.process.sentinel in ready]:
                    running.process.join()
                    self.running.remove(running)
                    seconds = time.monotonic() - running.started
                    self._end(running.job, len(todo), _outcome(running), seconds)

    def _next(self, waiting: deque[Job]) -> Job | None:
        """The first job whose fit is not under way. A fit always comes before its runs."""
        busy = {running.job for running in self.running}
        job = next((job for job in waiting if job.needs not in busy), None)
        if job:
            waiting.remove(job)
        return job

    def _start(self, job: Job, devices: list[str], slots: int) -> None:
        load = Counter(device for running in self.running for device in running.devices)
        chosen = sorted(devices, key=load.__getitem__)[: _width(job, devices)]
        argv = _argv(job)
        try:
            job.log.parent.mkdir(parents=True, exist_ok=True)
            self.inputs.record(job)
            with job.log.open("ab") as log:
                log.write(os.fsencode(f"$ {shlex.join(['lttta', *argv])}\n"))
                log_start = log.tell()
        except OSError as error:
            raise InputError(f"Cannot write to --output {self.output}: {error}.") from error
        print(f"{'Resuming' if '--resume' in argv else 'Starting'} {job}", flush=True)
        process = worker.start(argv, job.log, chosen, slots)
        self.running.append(Running(job, process, chosen, time.monotonic(), log_start))

    def _end(self, job: Job, total: int, failure: str | None, seconds: float) -> None:
        self.ended += 1
        if failure:
            self.failures[job] = failure
        outcome = f"FAILED: {failure.splitlines()[-1]}" if failure else f"done in {seconds:.0f} s"
        print(f"[{self.ended}/{total}] {job} {outcome}", flush=True)

    def _stop(self) -> None:
        if not self.running:
            return
        print("Waiting for the runs to save. Ctrl-C again ends them at once.", flush=True)
        with suppress(KeyboardInterrupt):
            for running in self.running:
                running.process.terminate()
            deadline = time.monotonic() + SECONDS_TO_SAVE
            for running in self.running:
                running.process.join(max(0, deadline - time.monotonic()))
        for running in self.running:
            if running.process.is_alive() and (pid := running.process.pid):
                # Its group holds its loaders and further ranks too.
                with suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)
                running.process.kill()
                running.process.join()

    def print_failures(self, verb: str = "failed") -> None:
        sys.stdout.flush()
        by_cause = defaultdict(list)
        for job, cause in self.failures.items():
            by_cause[cause].append(job)
        for cause, (first, *others) in by_cause.items():
            more = f" and {len(others)} more" if others else ""
            log = f"\nLog: {first.log}" if first.log.exists() else ""
            print(f"\n{first}{more} {verb}:\n{cause}{log}", file=sys.stderr)


def _finished(job: Job) -> bool:
    if job.command == "fit":
        return (job.folder / "fitted.safetensors").exists()  # It is written whole or not at all.
    outcome = results.read(job.folder)
    return outcome is not None and outcome["complete"]


def _argv(job: Job) -> list[str]:
    if job.command == "test" and (job.folder / CONFIG).exists():
        return ["test", "--resume", str(job.folder)]
    return job.argv()


def _width(job: Job, devices: list[str]) -> int:
    """How many devices a job takes."""
    asked = job.setting("trainer.devices") or "1"
    if job.command == "fit":
        return 1
    return int(asked) if asked.isdecimal() else len(devices)


def _outcome(running: Running) -> str | None:
    """None for a job that ended well; otherwise the cause, from the end of its log."""
    job, code = running.job, running.process.exitcode or 0
    if code < 0:
        return f"It was ended by signal {-code}" + (": out of memory?" if code == -9 else ".")
    with suppress(InputError):
        if code == 0 and (job.command == "fit" or _finished(job)):
            return None
    with job.log.open("rb") as log:
        log.seek(max(running.log_start, job.log.stat().st_size - 4000))
        lines = [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]
    return "\n".join(map(printable, lines[-4:])) or f"It ended with code {code}, unfinished."
