"""Shell completion: how it is set up, and the names that it offers at a press of Tab."""

import io
import os
import re
from collections.abc import Callable, Iterable, MutableMapping
from contextlib import redirect_stderr
from typing import Final

from click import Command, Context, Parameter

import klamm

SHELLS: Final = ("bash", "zsh", "fish", "powershell")
VARIABLE: Final = "_KLAMM_COMPLETE"
# For connecting, and again for the question. The shell stands still meanwhile.
PATIENCE_SECONDS: Final = 1.5
# A group's id can be any text, and a shell would put it on the command line unquoted.
_PLAIN: Final = re.compile(r"[A-Za-z0-9._][A-Za-z0-9._-]*")


def script(root: Command, shell: str) -> str:
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion is not None, "Click knows all of SHELLS"
    return completion(root, {}, "klamm", VARIABLE).source()


def install(root: Command, shell: str) -> str:
    """Saves the script where bash, zsh or fish will load it, and returns that place."""
    from pathlib import Path

    home = Path.home()
    if shell == "fish":
        file = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "fish/completions/klamm.fish")
    else:
        file = home / f".local/share/klamm/completion.{shell}"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(script(root, shell))
    if shell != "fish":
        line = f"source ~/{file.relative_to(home)}".encode()
        directory = (shell == "zsh" and os.environ.get("ZDOTDIR")) or home
        with Path(directory, f".{shell}rc").open("a+b") as start_up:
            start_up.seek(0)
            if line not in start_up.read().splitlines():
                start_up.write(b"\n" + line + b"\n")
    return str(file)


def rejoin_bash_words(environment: MutableMapping[str, str]) -> None:
    """Bash cuts words at : and =, which would turn `-b HOST:PORT` into a host and two arguments."""
    words, cursor = environment["COMP_WORDS"].split("\n"), int(environment["COMP_CWORD"])
    if len(words) > 1:
        before = re.sub(r"\n([:=])\n", r"\1", "\n".join(words[:cursor])).split("\n")
        environment["COMP_WORDS"] = "\n".join(before + words[cursor:])
        environment["COMP_CWORD"] = str(len(before))


def topic_names(ctx: Context, param: Parameter, typed: str) -> list[str]:
    return _names(ctx, typed, lambda admin: admin.list_topics(timeout=PATIENCE_SECONDS))


def group_names(ctx: Context, param: Parameter, typed: str) -> list[str]:
    return _names(ctx, typed, lambda admin: admin.list_groups(timeout=PATIENCE_SECONDS))


def transactional_ids(ctx: Context, param: Parameter, typed: str) -> list[str]:
    return _names(ctx, typed, lambda admin: admin.list_transactions(timeout=PATIENCE_SECONDS))


def _names(ctx: Context, typed: str, ask: Callable[["klamm.Admin"], Iterable[str]]) -> list[str]:
    from klamm.cli.connecting import Target
    from klamm.errors import KlammError

    try:
        # A complaint would land in the middle of the line that is being typed.
        with redirect_stderr(io.StringIO()):
            target = Target(ctx.params.get("bootstrap"), ctx.params.get("command_config"))
            with target.admin(PATIENCE_SECONDS) as admin:
                return [name for name in ask(admin) if name.startswith(typed) and _PLAIN.fullmatch(name)]
    except (KlammError, SystemExit):
        return []
