"""`klamm acl`: who may do what."""

from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Annotated, Final, TypeAlias

from typer import Argument, Option

from klamm.cli.arguments import AsJson, Bootstrap, CommandConfig, DryRun, Yes, new_app
from klamm.cli.connecting import Target
from klamm.cli.output import confirm, note, print_json, print_table
from klamm.cli.status import fail

if TYPE_CHECKING:
    from klamm import Acl

_HEADER: Final = ("principal", "operation", "type", "name", "pattern", "permission", "host")

_PRINCIPAL: Final = Argument(metavar="PRINCIPAL", help="A user's name, User:NAME, or '*' for everyone.")
Topics: TypeAlias = Annotated[list[str] | None, Option("--topic", metavar="NAME", help="'*' is every topic.")]
Groups: TypeAlias = Annotated[list[str] | None, Option("--group", metavar="NAME", help="A consumer group.")]
TransactionalIds: TypeAlias = Annotated[
    list[str] | None, Option("--transactional-id", metavar="NAME", help="A producer's transactional id.")
]
Cluster: TypeAlias = Annotated[bool, Option("--cluster", help="The cluster itself.")]
Operations: TypeAlias = Annotated[
    list[str] | None,
    Option("--operation", metavar="NAME", help="Such as read, write, create, describe, alter or all."),
]
Producer: TypeAlias = Annotated[
    bool, Option("--producer", help="Write, describe and create the topics, and use the transactional ids.")
]
Consumer: TypeAlias = Annotated[
    bool, Option("--consumer", help="Read and describe the topics, and read as the groups.")
]
Prefixed: TypeAlias = Annotated[bool, Option("--prefixed", help="The names are prefixes.")]
Deny: TypeAlias = Annotated[bool, Option("--deny", help="Rules that deny, which win over those that allow.")]
Host: TypeAlias = Annotated[str | None, Option(metavar="IP", help="Only for connections from this address.")]

app = new_app("List, add and remove the rules on who may do what.")


@app.command("list")
def list_acls(
    principal: Annotated[str | None, _PRINCIPAL] = None,
    topics: Topics = None,
    groups: Groups = None,
    transactional_ids: TransactionalIds = None,
    cluster: Cluster = False,
    bootstrap: Bootstrap = None,
    command_config: CommandConfig = None,
    as_json: AsJson = False,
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
        _print([acl for acl in admin.list_acls() if acls.applies(acl, principal, resources)], as_json)


@app.command()
def add(
    principal: Annotated[str, _PRINCIPAL],
    topics: Topics = None,
    groups: Groups = None,
    transactional_ids: TransactionalIds = None,
    cluster: Cluster = False,
    operations: Operations = None,
    producer: Producer = False,
    consumer: Consumer = False,
    prefixed: Prefixed = False,
    deny: Deny = False,
    host: Host = None,
    dry_run: DryRun = False,
    bootstrap: Bootstrap = None,
    command_config: CommandConfig = None,
    as_json: AsJson = False,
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
    selection = acls.Selection(
        principal, resources, operations or [], producer, consumer, prefixed, deny, host
    )
    rules = selection.rules()
    if not dry_run:
        with Target(bootstrap, command_config).admin() as admin:
            admin.create_acls(rules)
    _print(rules, as_json)


@app.command()
def remove(
    principal: Annotated[str, _PRINCIPAL],
    topics: Topics = None,
    groups: Groups = None,
    transactional_ids: TransactionalIds = None,
    cluster: Cluster = False,
    operations: Operations = None,
    producer: Producer = False,
    consumer: Consumer = False,
    prefixed: Prefixed = False,
    deny: Deny = False,
    host: Host = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    bootstrap: Bootstrap = None,
    command_config: CommandConfig = None,
    as_json: AsJson = False,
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
    selection = acls.Selection(
        principal, resources, operations or [], producer, consumer, prefixed, deny, host
    )
    with Target(bootstrap, command_config).admin() as admin:
        rules = selection.among(admin.list_acls())
        if not rules:
            fail("No rule matches, so nothing was removed. `klamm acl list` shows what there is.")
        if not as_json:
            _print(rules, as_json)
        elif not (yes or dry_run):
            for rule in rules:
                note(str(rule))
        if not dry_run:
            confirm(f"Remove {'this rule' if len(rules) == 1 else f'these {len(rules)} rules'}?", yes)
            admin.delete_acls(rules)
    if as_json:
        _print(rules, as_json)


def _print(rules: "list[Acl]", as_json: bool) -> None:
    if as_json:
        print_json([asdict(rule) for rule in rules])
    else:
        print_table(_HEADER, map(astuple, rules))
