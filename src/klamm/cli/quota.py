"""`klamm quota`: how much a user or a client may ask of each broker."""

from dataclasses import asdict

from click import Group, argument, option

from klamm.cli.arguments import connection_options, dry_run_option, json_option, yes_option
from klamm.cli.connecting import Target
from klamm.cli.output import confirm, print_json, print_table, report, say
from klamm.cli.status import WRONG_USAGE, fail

user_option = option("--user", metavar="NAME", help="A user's name, or '<default>'.")
client_id_option = option("--client-id", metavar="NAME", help="A client.id, or '<default>'.")
ip_option = option(
    "--ip", metavar="ADDRESS", help="For Kafka's connection_creation_rate: one, or '<default>'."
)

app = Group("quota", help="List, set and delete the quotas of users and clients.")


@app.command("list")
@connection_options
@json_option
def list_quotas(bootstrap: str | None, command_config: str | None, as_json: bool) -> None:
    """List every quota.

    \b
    Example:
      klamm quota list
    """
    with Target(bootstrap, command_config).admin() as admin:
        quotas = admin.list_quotas()
    if as_json:
        print_json([asdict(quota) for quota in quotas])
    else:
        rows = [
            (q.user, q.client_id, q.ip, key, _text(value)) for q in quotas for key, value in q.limits.items()
        ]
        print_table(("user", "client-id", "ip", "key", "value"), rows)


@app.command("set")
@argument(
    "limits",
    metavar="KEY=VALUE...",
    nargs=-1,
    required=True,
    help="producer_byte_rate or consumer_byte_rate, in bytes a second.",
)
@user_option
@client_id_option
@ip_option
@connection_options
@json_option
def set_quota(
    limits: tuple[str, ...],
    user: str | None,
    client_id: str | None,
    ip: str | None,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Set limits, which hold for each broker. The others stay.

    '<default>' stands for each user or client id that has no limit of its own.

    \b
    Examples:
      klamm quota set --user ann producer_byte_rate=1048576
      klamm quota set --user '<default>' consumer_byte_rate=10e6
    """
    from klamm import Quota

    _check_whose(user, client_id, ip)
    values = dict(map(_limit, limits))
    with Target(bootstrap, command_config).admin() as admin:
        admin.alter_quota(values, user=user, client_id=client_id, ip=ip)
    report(as_json, asdict(Quota(user, client_id, ip, values)), f"Set {_listed(values)}.")


@app.command()
@argument("keys", metavar="[KEY]...", nargs=-1, help="Default: all of them")
@user_option
@client_id_option
@ip_option
@yes_option
@dry_run_option
@connection_options
@json_option
def delete(
    keys: tuple[str, ...],
    user: str | None,
    client_id: str | None,
    ip: str | None,
    yes: bool,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Delete limits. It asks first.

    \b
    Examples:
      klamm quota delete --user ann
      klamm quota delete --client-id backfill consumer_byte_rate
    """
    from klamm import Quota

    _check_whose(user, client_id, ip)
    with Target(bootstrap, command_config).admin() as admin:
        quotas = {(quota.user, quota.client_id, quota.ip): quota.limits for quota in admin.list_quotas()}
        held = quotas.get((user, client_id, ip), {})
        missing = [key for key in keys if key not in held]
        if missing or not held:
            fail(
                f"There is no such {' or '.join(missing) or 'quota'}. `klamm quota list` shows what there is."
            )
        chosen = {key: held[key] for key in keys or held}
        if dry_run and not as_json:
            say(f"To delete: {_listed(chosen)}")
        if not dry_run:
            confirm(f"Delete {_listed(chosen)}?", yes)
            admin.alter_quota(dict.fromkeys(chosen), user=user, client_id=client_id, ip=ip)
    report(as_json, asdict(Quota(user, client_id, ip, chosen)), f"Deleted {_listed(chosen)}.", not dry_run)


def _check_whose(user: str | None, client_id: str | None, ip: str | None) -> None:
    if (user is None and client_id is None) == (ip is None):
        fail("Say whose quota it is: --user, --client-id or both, or else --ip.", WRONG_USAGE)
    if user is not None and user.startswith("User:"):
        fail(f"A quota takes the bare name: --user {user.removeprefix('User:')!r}.", WRONG_USAGE)


def _limit(text: str) -> tuple[str, float]:
    key, _, value = text.partition("=")
    try:
        number = float(value)
    except ValueError:
        number = 0
    if not (key and 0 < number < float("inf")):
        fail(
            f"{text!r} is not KEY=VALUE with a number above 0, as in producer_byte_rate=1048576.", WRONG_USAGE
        )
    return key, number


def _text(value: float) -> str:
    return f"{value:.0f}" if value.is_integer() else str(value)


def _listed(limits: dict[str, float]) -> str:
    return ", ".join(f"{key}={_text(value)}" for key, value in limits.items())
