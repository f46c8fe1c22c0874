"""Trains packs in this process, with no sweep around them."""

import dataclasses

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
