"""Client options for the listeners of a Secured broker."""

from tests.support.secured import PASSWORDS

# That of the SCRAM users that tests create. SASLprep would change it, and Kafka does not apply that.
PASSWORD = "pä=ss, wörd m²"


def login(secured, protocol, mechanism=None, user="admin", password=None):
    """The arguments of any of our clients. Over SSL the certificate says who it is."""
    certificates = secured.certificates
    options = {"bootstrap_servers": secured.servers(protocol), "security_protocol": protocol}
    if protocol.endswith("SSL"):
        options["ssl_cafile"] = certificates.ca
    if protocol == "SSL":
        options |= {"ssl_certfile": certificates.client.certificate, "ssl_keyfile": certificates.client.key}
    if protocol.startswith("SASL"):
        options |= {
            "sasl_mechanism": mechanism,
            "sasl_plain_username": user,
            "sasl_plain_password": password or (PASSWORDS[user] if mechanism == "PLAIN" else PASSWORD),
        }
    return options
