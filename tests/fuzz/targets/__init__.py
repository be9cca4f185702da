"""A target makes one case from a `Random`, and returns whether the input was taken or refused.

It catches the errors that its parser is documented to raise. Any other is a finding.
"""

TARGETS = {
    "requests": "tests.fuzz.targets.messages:request",
    "responses": "tests.fuzz.targets.messages:response",
    "stored-messages": "tests.fuzz.targets.messages:stored_message",
    "produced-batches": "tests.fuzz.targets.batches:produced",
    "fetched-batches": "tests.fuzz.targets.batches:fetched",
    "recovery": "tests.fuzz.targets.logs:recovery",
    "jaas": "tests.fuzz.targets.jaas:login_module",
}
