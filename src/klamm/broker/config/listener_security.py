"""Reads a listener's TLS and SASL settings from Kafka's keys. No error quotes a value that may be secret."""

from functools import partial

from klamm.broker.config.listener import Sasl, Tls
from klamm.broker.config.listener_keys import PREFIX, ListenerKeys
from klamm.errors import InvalidConfig
from klamm.net import jaas
from klamm.net.principals import parse_rules
from klamm.net.sasl import Credentials
from klamm.net.tls import refuse_store


def read_tls(keys: ListenerKeys, listener: str, *, beside_sasl: bool) -> Tls:
    get = partial(keys.get, listener)
    protocols = get("ssl.enabled.protocols") or Tls().protocols
    tls = Tls(
        keystore_file=get("ssl.keystore.location"),
        key_pem=get("ssl.keystore.key"),
        chain_pem=get("ssl.keystore.certificate.chain"),
        key_password=get("ssl.key.password"),
        truststore_file=get("ssl.truststore.location"),
        trusted_pem=get("ssl.truststore.certificates"),
        # As in Kafka, the plain key is for the listeners that have no other way to know a client.
        client_auth=get("ssl.client.auth", inherit=not beside_sasl),
        protocols=("TLSv1.2",) if get("ssl.protocol") == "TLSv1.2" else protocols,
        checks_host_name=bool(get("ssl.endpoint.identification.algorithm")),
        principal_rules=get("ssl.principal.mapping.rules"),
    )
    try:
        for store, file in (("keystore", tls.keystore_file), ("truststore", tls.truststore_file)):
            # Kafka's default.
            kind = get(f"ssl.{store}.type") or "JKS"
            if file is not None and kind.upper() != "PEM":
                refuse_store(kind, file, has_key=store == "keystore")
        parse_rules(tls.principal_rules)
        _check_stores(tls)
    except ValueError as error:
        raise InvalidConfig(f"For the listener {listener}: {error}") from None
    return tls


def _check_stores(tls: Tls) -> None:
    has_texts = (tls.key_pem is not None, tls.chain_pem is not None)
    if has_texts != ((False, False) if tls.keystore_file else (True, True)):
        raise ValueError(
            "TLS needs a key and a certificate. Set either ssl.keystore.location, or both ssl.keystore.key "
            "and ssl.keystore.certificate.chain."
        )
    if tls.client_auth != "none" and not (tls.truststore_file or tls.trusted_pem):
        raise ValueError(
            "ssl.client.auth needs the CAs of your clients, in ssl.truststore.location or "
            "ssl.truststore.certificates. With the system's, anyone with a public certificate would get in."
        )


def read_sasl(keys: ListenerKeys, listener: str) -> Sasl:
    mechanisms = keys.get(listener, "sasl.enabled.mechanisms")
    if not mechanisms:
        raise InvalidConfig(
            f"The listener {listener} uses SASL. Set sasl.enabled.mechanisms to some of PLAIN, "
            "SCRAM-SHA-256 and SCRAM-SHA-512."
        )
    options = {mechanism: _jaas_options(keys, listener, mechanism) for mechanism in mechanisms}
    passwords = {
        name.removeprefix("user_"): password
        for name, password in options.get("PLAIN", {}).items()
        if name.startswith("user_")
    }
    if "PLAIN" in mechanisms and not passwords:
        raise InvalidConfig(
            f"PLAIN has no users on the listener {listener}. Set {jaas_key(listener, 'PLAIN')} to: "
            'org.apache.kafka.common.security.plain.PlainLoginModule required user_NAME="PASSWORD";'
        )
    return Sasl(
        mechanisms={name: keys.get(listener, "connections.max.reauth.ms", name) for name in mechanisms},
        plain_passwords=passwords,
        logins={
            mechanism: Credentials(mechanism, values["username"], values["password"])
            for mechanism, values in options.items()
            if values.get("username") and values.get("password")
        },
        max_receive_bytes=keys.get(listener, "sasl.server.max.receive.size"),
    )


def jaas_key(listener: str, mechanism: str) -> str:
    return f"{PREFIX}{listener}.{mechanism}.sasl.jaas.config".lower()


def _jaas_options(keys: ListenerKeys, listener: str, mechanism: str) -> dict[str, str]:
    text = keys.get(listener, "sasl.jaas.config", mechanism)
    if text is None:
        return {}
    where = f"In the sasl.jaas.config of {mechanism} on the listener {listener}"
    try:
        module, options = jaas.parse(text)
    except ValueError as error:
        raise InvalidConfig(f"{where}: {error}") from None
    expected = "PlainLoginModule" if mechanism == "PLAIN" else "ScramLoginModule"
    if module.rpartition(".")[2] != expected:
        raise InvalidConfig(
            f"{where}: the module must be Kafka's {expected}. Give each mechanism a line of its own, "
            f"as {jaas_key(listener, mechanism)}."
        )
    if mechanism != "PLAIN" and any(name.startswith("user_") for name in options):
        raise InvalidConfig(
            f"{where}: only PLAIN takes user_NAME entries. Give SCRAM's first user as username and "
            "password, and create the others with `klamm user`."
        )
    return options
