"""How a trial of a script or a function is started."""

import json
from pathlib import Path

from trainables.engine.forker import How
from trainables.protocol import Member, SlotSetup
from trainables.runtime.dotted import nested
from trainables.scripts import lines
from trainables.scripts.arguments import command_line
from trainables.scripts.program import Program

_FUNCTION_PROCESS = str(Path(__file__).with_name("function_process.py"))


def program_of(setup: SlotSetup) -> Program:
    return Program(setup.kind, setup.name, setup.import_path or setup.workdir, setup.command, setup.python)


def invocation(setup: SlotSetup, program: Program, member: Member, folder: Path) -> tuple[How, list[str], str | None]:
    """How it is run, with which arguments, and with which folder first on sys.path."""
    settings = {setup.renames.get(name, name): value for name, value in member.settings.items()}
    if setup.kind == "function":
        call: dict[str, object] = {
            "name": setup.name,
            "config": nested(settings),
            "metric": setup.objective.metric,
            "trial": member.id,
        }
        call |= {"ray": program.source.imports("ray"), "marker": lines.MARKER, "returned": lines.RETURNED}
        return "script", [_FUNCTION_PROCESS, json.dumps(call)], str(program.folder)
    if setup.arguments == "hydra":
        # Trials that start in the same second would otherwise share a folder.
        settings = {"hydra.run.dir": str(folder)} | settings
    argv = command_line(program.command, settings, setup.arguments, program.source.options)
    if not program.forks:
        return "program", argv, None
    if argv[1] == "-m":
        return "module", argv[2:], str(program.folder)
    return "script", argv[1:], str(Path(argv[1]).parent)
