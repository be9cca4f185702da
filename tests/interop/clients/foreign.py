"""franz-go and kafkajs. Each is a small program in the directory of its name, built on first use."""

import os
import shutil
from pathlib import Path

from tests.interop.clients.child import child_process
from tests.interop.clients.java import JavaMember
from tests.support.programs import built_once, require_program, run

HERE = Path(__file__).parent


def _built(name, *command):
    sources = sorted(path for path in (HERE / name).iterdir() if path.is_file())

    def build(directory):
        for source in sources:
            shutil.copy(source, directory)
        run(require_program(command[0]), *command[1:], cwd=directory, timeout=900)

    return built_once(name, b"".join(source.read_bytes() for source in sources), build)


def franz_command():
    return [_built("franz", "go", "build", "-buildvcs=false", "-o", "client", ".") / "client"]


def kafkajs_command():
    node = require_program("node")
    return [node, _built("kafkajs", "npm", "install", "--ignore-scripts", "--no-audit") / "client.js"]


def franz_process(broker):
    return child_process([*franz_command(), broker.bootstrap_servers])


def kafkajs_process(broker):
    quiet = os.environ | {"KAFKAJS_NO_PARTITIONER_WARNING": "1"}
    return child_process([*kafkajs_command(), broker.bootstrap_servers], quiet)


class ForeignClient:
    """It produces with the library's defaults, and joins with the library's default assignor."""

    def __init__(self, call):
        self.call = call

    def produce(self, topic, records, *, codec):
        return self.call("produce", topic=topic, codec=codec, records=[each._asdict() for each in records])

    def join(self, topic, group, *, cooperative, instance_id):
        assert not cooperative
        assert instance_id is None
        return JavaMember(self.call, self.call("join", topic=topic, group=group))
