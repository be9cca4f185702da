"""`klamm user`: the users who log in by SCRAM."""

import os
from typing import Final

from click import Group, IntRange, argument, get_current_context, option

from klamm.cli.arguments import ANY_PATH, connection_options, dry_run_option, json_option, yes_option
from klamm.cli.connecting import Target, fail_missing
from klamm.cli.output import confirm, print_json, print_table, report
from klamm.cli.status import WRONG_USAGE, fail
from klamm.cli.text import printable

MECHANISMS: Final = ("SCRAM-SHA-256", "SCRAM-SHA-512")
MAX_PASSWORD_FILE_BYTES: Final = 4096

user_argument = argument("user")
mechanism_option = option(
    "--mechanism", metavar="NAME", help="Only SCRAM-SHA-256, or only SCRAM-SHA-512. Default: both"
)

app = Group("user", help="List, create and delete the users who log in by SCRAM.")


@app.command("list")
@connection_options
@json_option
def list_users(bootstrap: str | None, command_config: str | None, as_json: bool) -> None:
    """List the SCRAM users. Those of PLAIN are in the brokers' settings.

    \b
    Example:
      klamm user list --command-config admin.properties
    """
    with Target(bootstrap, command_config).admin() as admin:
        users = admin.list_users().values()
    if as_json:
        print_json([{"user": user.name, "iterations": user.iterations} for user in users])
    else:
        rows = [(user.name, *credential) for user in users for credential in user.iterations.items()]
        print_table(("user", "mechanism", "iterations"), rows)


# Click would quote a surplus argument in its error, and that is likely the password.
@app.command("set", context_settings={"allow_extra_args": True})
@user_argument
@option("--password-file", metavar="FILE", type=ANY_PATH, help="A file whose one line is the password.")
@mechanism_option
@option(
    "--iterations",
    metavar="N",
    type=IntRange(4096, 16_384),
    default=4096,
    show_default=True,
    help="Rounds of hashing.",
)
@connection_options
@json_option
def set_password(
    user: str,
    password_file: str | None,
    mechanism: str | None,
    iterations: int,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Create a user, or change a password.

    The password is asked for, or read from standard input or a file. It is never an argument, which other
    users of the machine could see.

    \b
    Examples:
      klamm user set ann
      klamm user set ann --password-file ann.secret
    """
    if get_current_context().args:
        fail("Give one user, and the password by prompt, standard input or --password-file.", WRONG_USAGE)
    mechanisms = _mechanisms(mechanism)
    target = Target(bootstrap, command_config)
    is_asked = password_file is None and os.isatty(0)
    password = None if is_asked else _read_password(password_file)
    with target.admin() as admin:
        password = password or _ask_password(user)
        admin.set_user_password(user, password, mechanisms=mechanisms, iterations=iterations)
    done = f"Set the password of {user!r} for {' and '.join(mechanisms)}."
    report(as_json, {"user": user, "mechanisms": mechanisms}, done)


@app.command()
@user_argument
@mechanism_option
@yes_option
@dry_run_option
@connection_options
@json_option
def delete(
    user: str,
    mechanism: str | None,
    yes: bool,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Delete a user's passwords. The user's ACLs and quotas stay.

    \b
    Example:
      klamm user delete ann
    """
    chosen = _mechanisms(mechanism)
    with Target(bootstrap, command_config).admin() as admin:
        users = admin.list_users()
        if user not in users:
            fail_missing("SCRAM user", user, lambda: users)
        held = [name for name in chosen if name in users[user].iterations]
        if not held:
            fail(f"{user!r} has no password for {chosen[0]}.")
        what = f"the password of {user!r} for {' and '.join(held)}"
        if not dry_run:
            confirm(f"Delete {what}?", yes)
            admin.delete_user(user, mechanisms=held)
    report(as_json, {"user": user, "mechanisms": held}, f"Deleted {what}.", not dry_run)


def _mechanisms(name: str | None) -> list[str]:
    if name is not None and name.upper() not in MECHANISMS:
        fail(f"--mechanism must be {' or '.join(MECHANISMS)}, not {name!r}.", WRONG_USAGE)
    return list(MECHANISMS) if name is None else [name.upper()]


def _ask_password(user: str) -> str:
    from getpass import getpass

    try:
        password = getpass(f"Password for {printable(user)}: ")
        again = password and getpass("Again: ")
    except EOFError:
        password = again = ""
    if not password or again != password:
        fail(f"{'The two passwords differ' if password else 'No password was given'}. Nothing was changed.")
    return password


def _read_password(file: str | None) -> str:
    where = "Standard input" if file is None else repr(file)
    try:
        with open(0 if file is None else file, "rb", closefd=file is not None) as source:
            data = source.read(MAX_PASSWORD_FILE_BYTES + 1)
        text = data.decode("utf-8-sig")
    except OSError as error:
        fail(f"Cannot read the password. {where}: {error.strerror}.", WRONG_USAGE)
    except UnicodeDecodeError:
        fail(f"{where} is not UTF-8. Save the password as that.", WRONG_USAGE)
    lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip()]
    if len(lines) != 1 or len(data) > MAX_PASSWORD_FILE_BYTES:
        fail(
            f"{where} must hold one line of at most {MAX_PASSWORD_FILE_BYTES:,} bytes: the password.",
            WRONG_USAGE,
        )
    if lines[0] != lines[0].strip():
        fail(
            f"{where} has white space around the password. Remove it, or type it at the prompt.", WRONG_USAGE
        )
    return lines[0]
