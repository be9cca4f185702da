"""The names that a shell offers at a press of Tab."""

import io
import re
from collections.abc import Callable, Iterable, MutableMapping
from contextlib import redirect_stderr
from typing import Final

from typer import Context

import klamm

# For connecting, and again for the question. The shell stands still meanwhile.
PATIENCE_SECONDS: Final = 1.5
# A group's id can be any text, and a shell would put it on the command line unquoted.
_PLAIN: Final = re.compile(r"[A-Za-z0-9._][A-Za-z0-9._-]*")


def rejoin_bash_words(environment: MutableMapping[str, str]) -> None:
    """Bash cuts words at : and =, which would turn `-b HOST:PORT` into a host and two arguments."""
    words, cursor = environment["COMP_WORDS"].split("\n"), int(environment["COMP_CWORD"])
    if len(words) > 1:
        before = re.sub(r"\n([:=])\n", r"\1", "\n".join(words[:cursor])).split("\n")
        environment["COMP_WORDS"] = "\n".join(before + words[cursor:])
        environment["COMP_CWORD"] = str(len(before))


def topic_names(ctx: Context) -> list[str]:
    return _names(ctx, lambda admin: admin.list_topics(timeout=PATIENCE_SECONDS))


def group_names(ctx: Context) -> list[str]:
    return _names(ctx, lambda admin: admin.list_groups(timeout=PATIENCE_SECONDS))


def transactional_ids(ctx: Context) -> list[str]:
    return _names(ctx, lambda admin: admin.list_transactions(timeout=PATIENCE_SECONDS))


def _names(ctx: Context, ask: Callable[["klamm.Admin"], Iterable[str]]) -> list[str]:
    from klamm.cli.connecting import Target
    from klamm.errors import KlammError

    try:
        # A complaint would land in the middle of the line that is being typed.
        with redirect_stderr(io.StringIO()):
            target = Target(ctx.params.get("bootstrap"), ctx.params.get("command_config"))
            with target.admin(PATIENCE_SECONDS) as admin:
                return [name for name in ask(admin) if _PLAIN.fullmatch(name)]
    except (KlammError, SystemExit):
        return []
