"""`klamm acl`: who may do what."""

from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Final

from click import Group, argument, option

from klamm.cli.arguments import connection_options, dry_run_option, json_option, together, yes_option
from klamm.cli.connecting import Target
from klamm.cli.output import agreed, print_json, print_table, report
from klamm.cli.status import fail
from klamm.ops.wording import counted

if TYPE_CHECKING:
    from klamm import Acl

_HEADER: Final = ("principal", "operation", "type", "name", "pattern", "permission", "host")

_PRINCIPAL_HELP: Final = "A user's name, User:NAME, or '*' for everyone."
resource_options = together(
    option("--topic", "topics", metavar="NAME", multiple=True, help="'*' is every topic."),
    option("--group", "groups", metavar="NAME", multiple=True, help="A consumer group."),
    option(
        "--transactional-id",
        "transactional_ids",
        metavar="NAME",
        multiple=True,
        help="A producer's transactional id.",
    ),
    option("--cluster", is_flag=True, help="The cluster itself."),
)
rule_options = together(
    option(
        "--operation",
        "operations",
        metavar="NAME",
        multiple=True,
        help="Such as read, write, create, describe, alter or all.",
    ),
    option(
        "--producer",
        is_flag=True,
        help="Write, describe and create the topics, and use the transactional ids.",
    ),
    option("--consumer", is_flag=True, help="Read and describe the topics, and read as the groups."),
    option("--prefixed", is_flag=True, help="The names are prefixes."),
    option("--deny", is_flag=True, help="Rules that deny, which win over those that allow."),
    option("--host", metavar="IP", help="Only for connections from this address."),
)

app = Group("acl", help="List, add and remove the rules on who may do what.")


@app.command("list")
@argument("principal", metavar="[PRINCIPAL]", required=False, help=_PRINCIPAL_HELP)
@resource_options
@connection_options
@json_option
def list_acls(
    principal: str | None,
    topics: tuple[str, ...],
    groups: tuple[str, ...],
    transactional_ids: tuple[str, ...],
    cluster: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """List the rules, or those that apply to a principal or a resource, wildcards and prefixes included.

    \b
    Examples:
      klamm acl list
      klamm acl list ann --topic orders
    """
    from klamm.ops import acls

    resources = acls.resources(topics, groups, transactional_ids, cluster)
    with Target(bootstrap, command_config).admin() as admin:
        rules = [acl for acl in admin.list_acls() if acls.applies(acl, principal, resources)]
    if as_json:
        print_json([asdict(rule) for rule in rules])
    else:
        _show(rules)


@app.command()
@argument("principal", metavar="PRINCIPAL", help=_PRINCIPAL_HELP)
@resource_options
@rule_options
@dry_run_option
@connection_options
@json_option
def add(
    principal: str,
    topics: tuple[str, ...],
    groups: tuple[str, ...],
    transactional_ids: tuple[str, ...],
    cluster: bool,
    operations: tuple[str, ...],
    producer: bool,
    consumer: bool,
    prefixed: bool,
    deny: bool,
    host: str | None,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Add a rule for each resource and operation, and print them. Resources and operations may be repeated.

    \b
    Examples:
      klamm acl add ann --producer --topic orders
      klamm acl add bob --consumer --topic orders --group billing
      klamm acl add bob --deny --operation read --topic payroll- --prefixed
    """
    from klamm.ops import acls

    resources = acls.resources(topics, groups, transactional_ids, cluster)
    selection = acls.Selection(principal, resources, operations, producer, consumer, prefixed, deny, host)
    rules = selection.rules()
    if not dry_run:
        with Target(bootstrap, command_config).admin() as admin:
            admin.create_acls(rules)
    if not as_json:
        _show(rules)
    _report("Added", rules, as_json, not dry_run)


@app.command()
@argument("principal", metavar="PRINCIPAL", help=_PRINCIPAL_HELP)
@resource_options
@rule_options
@yes_option
@dry_run_option
@connection_options
@json_option
def remove(
    principal: str,
    topics: tuple[str, ...],
    groups: tuple[str, ...],
    transactional_ids: tuple[str, ...],
    cluster: bool,
    operations: tuple[str, ...],
    producer: bool,
    consumer: bool,
    prefixed: bool,
    deny: bool,
    host: str | None,
    yes: bool,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Remove the rules that `add` makes of the same arguments. It shows them, and asks first.

    Without resources, operations or a host, it takes the principal's rules for any. Rules that deny are
    removed only with --deny.

    \b
    Examples:
      klamm acl remove ann --producer --topic orders
      klamm acl remove bob
    """
    from klamm.ops import acls

    resources = acls.resources(topics, groups, transactional_ids, cluster)
    selection = acls.Selection(principal, resources, operations, producer, consumer, prefixed, deny, host)
    with Target(bootstrap, command_config).admin() as admin:
        rules = selection.among(admin.list_acls())
        if not rules:
            fail("No rule matches, so nothing was removed. `klamm acl list` shows what there is.")
        question = f"Remove {'this rule' if len(rules) == 1 else f'these {len(rules)} rules'}?"
        if is_applied := agreed(lambda: _show(rules), question, yes=yes, dry_run=dry_run, as_json=as_json):
            admin.delete_acls(rules)
    _report("Removed", rules, as_json, is_applied)


def _show(rules: "list[Acl]") -> None:
    print_table(_HEADER, map(astuple, rules))


def _report(verb: str, rules: "list[Acl]", as_json: bool, is_applied: bool) -> None:
    result = {"acls": [asdict(rule) for rule in rules]}
    report(as_json, result, f"{verb} {counted(len(rules), 'rule')}.", is_applied)
