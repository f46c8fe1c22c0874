"""Trains packs in this process, with no sweep around them."""

import dataclasses
import itertools

import torch

from trainables.engine.learner import Solo
from trainables.engine.loaded import load
from trainables.engine.pack_runner import PackRunner
from trainables.protocol import Assignment, Member
from trainables.runtime.hardware import CPU, Hardware


class OlderCard(Hardware):
    def half_dtype(self):
        return torch.float16


def assignment(task, members, folder, **options):
    members = [Member(name, settings) for name, settings in members.items()]
    return Assignment(task, members, members[0].settings["epochs"], folder / task.replace(":", ""), **options)


def train(job, runner=None, stop=lambda: False):
    """Each member's metrics by epoch, who diverged, and the last report."""
    runner, curves, diverged = runner or PackRunner(CPU), {member.id: {} for member in job.members}, set()
    while True:
        report = runner.advance(job, stop)
        assert hasattr(report, "outcomes"), report.traceback
        for name, outcome in report.outcomes.items():
            curves[name] |= {epoch: metrics for epoch, _, metrics in outcome.epochs}
            diverged |= {name} if outcome.diverged else set()
        if report.done:
            return curves, diverged, report


def resumed(job, report):
    members = [dataclasses.replace(m, checkpoint=job.checkpoint_stem.with_name(report.checkpoint)) for m in job.members]
    stem = job.checkpoint_stem.with_name(report.checkpoint[:40] + "r")
    return dataclasses.replace(job, members=members, epoch=report.epoch, step=report.step, checkpoint_stem=stem)


def solo(task, hardware=CPU, **settings):
    """A learner, and the first epoch's batches."""
    loaded = load(task, None, settings, hardware)
    member = loaded.type.settings_type.from_plain(settings)
    loaded.begin(member)
    return Solo(loaded, member), loaded.task.batches(0, 0)


def interrupted(job, regroup=lambda job: [job]):
    """The curves of a pack that stops at every chance. `regroup` may split it differently after each stop."""
    curves, counter = {member.id: {} for member in job.members}, itertools.count()
    while job.epoch < job.until:
        members = []
        for part in regroup(job):
            part = dataclasses.replace(part, checkpoint_stem=job.checkpoint_stem.with_name(f"part{next(counter)}"))
            found, _, report = train(part, stop=lambda: True)
            curves |= {name: curves[name] | epochs for name, epochs in found.items()}
            members += resumed(part, report).members
        job = dataclasses.replace(job, members=members, epoch=report.epoch, step=report.step)
    return curves
