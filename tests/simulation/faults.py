"""Injects faults, up to the edge of what the cluster promises to survive, and mends them again.

Anything that destroys no written bytes may happen to any number of brokers at once. What does is limited:
fewer than min.insync.replicas brokers may have lost data and not yet be back in sync.
"""

import errno
from functools import partial
from random import Random

from tests.simulation.store import EVERYONE


class Faults:
    def __init__(self, cluster, plan):
        self._cluster = cluster
        self._plan = plan
        self._random = Random(cluster.random.getrandbits(64))
        self._machines = list(cluster.machines.values())
        self._repairs = {}
        # The nodes that have lost data, with the metadata position at which they did.
        self._bereft = {}
        self._is_over = False

    def start(self):
        self._cluster.store.on_append.append(self._ambush)
        self._keep_injecting()

    def heal(self):
        self._is_over = True
        self._cluster.trace.note("faults", "all is mended")
        for repair in list(self._repairs):
            self._repair(repair)

    def _keep_injecting(self):
        if not self._is_over:
            delay = self._random.expovariate(1 / self._plan.fault_interval)
            self._cluster.scheduler.after(delay, self._inject)
            self._cluster.scheduler.after(delay, self._keep_injecting)

    def _ambush(self, entry):
        if self._random.random() < self._plan.ambush_chance:
            self._cluster.scheduler.after(
                self._random.expovariate(0.2 / self._cluster.store.latency), self._inject
            )

    def _inject(self):
        if not self._is_over:
            name = self._random.choice(self._plan.faults)
            if FAULTS[name](self, self._victim()) is not False:
                self._cluster.trace.count(name)

    def _victim(self):
        """Often a leader, and most often one with few replicas behind it."""
        states = [state for topic in self._cluster.image.topics.values() for state in topic.partitions]
        leader = min(self._random.choices(states, k=2), key=lambda state: len(state.isr)).leader
        if leader > 0 and self._random.random() < 0.5:
            return self._cluster[leader]
        return self._random.choice(self._machines)

    def _for_a_while(self, repair, what=None):
        if what is not None:
            self._cluster.trace.note("faults", what)
        entry = (repair, what)
        self._repairs[entry] = None
        duration = self._random.choice([0.05, 0.5, 2, 5, 8]) * self._random.uniform(0.2, 1)
        self._cluster.scheduler.after(0 if self._is_over else duration, self._repair, entry)

    def _repair(self, entry):
        if entry in self._repairs:
            del self._repairs[entry]
            repair, what = entry
            if what is not None:
                self._cluster.trace.note("faults", f"over: {what}")
            repair()

    # Processes

    def _restart(self, machine, process):
        """Start the machine once this process of it has ended, unless another fault has done so."""
        if machine.process is process:
            if machine.is_running:
                self._cluster.scheduler.after(0.05, self._restart, machine, process)
            else:
                machine.start()

    def _end(self, machine, how):
        how()
        self._for_a_while(partial(self._restart, machine, machine.process))

    def _crash(self, machine):
        return machine.is_running and self._end(machine, machine.crash)

    def _crash_all(self, _):
        for machine in self._machines:
            self._crash(machine)

    def _crash_within_disk_work(self, machine):
        if not machine.is_running:
            return False
        disk = machine.disk

        def die():
            may_cut = self._random.random() < 0.5 and (self._plan.fsync or self._may_lose_data(machine))
            self._end(machine, machine.cut_power if may_cut else machine.crash)

        machine.die_within_disk_work(self._random.randint(0, 20), die)
        return self._for_a_while(partial(disk.crash_after, None))

    def _stop(self, machine):
        return machine.is_running and self._end(machine, machine.stop)

    def _pause(self, machine):
        if not machine.is_running:
            return False
        machine.pause()
        return self._for_a_while(partial(machine.resume))

    # Disks

    def _may_lose_data(self, machine):
        """If so, it counts as having lost some from now on."""
        if self._plan.is_reckless:
            return True
        self._bereft = {node: at for node, at in self._bereft.items() if not self._has_recovered(node, at)}
        if len(self._bereft.keys() | {machine.node_id}) >= self._plan.min_isr:
            return False
        self._bereft[machine.node_id] = self._cluster.image.position
        return True

    def _has_recovered(self, node, lost_at):
        image, machine = self._cluster.image, self._cluster[node]
        states = [state for topic in image.topics.values() for state in topic.partitions]
        # Being ready, this run has registered. An entry that the last run left on its way proves nothing.
        has_rejoined = machine.is_ready and image.brokers[node].epoch > lost_at
        return has_rejoined and all(node in state.isr for state in states if node in state.replicas)

    def _cut_power(self, machine):
        return (self._plan.fsync or self._may_lose_data(machine)) and self._end(machine, machine.cut_power)

    def _cut_all_power(self, _):
        if not self._plan.fsync:
            return False
        for machine in self._machines:
            self._cut_power(machine)
        return True

    def _wipe(self, machine):
        return self._may_lose_data(machine) and self._end(machine, machine.wipe)

    def _fill_disk(self, machine):
        def free():
            machine.disk.capacity = None
            if machine.refusal is not None and not machine.is_running:
                machine.start()

        if not machine.is_ready:
            return False
        machine.may_refuse = True
        machine.disk.capacity = machine.disk.used() + self._random.choice([0, 100, 2000])
        return self._for_a_while(free, f"the disk of {machine.name} is full")

    def _fail_disk(self, machine):
        def restart():
            if machine.disk is disk:
                self._random.choice([self._crash, self._stop])(machine)

        if not machine.is_ready:
            return False
        disk, call = machine.disk, self._random.choice(["write", "sync", "read"])
        disk.fail(call, ".log", code=errno.EIO)
        return self._for_a_while(restart, f"the disk of {machine.name} fails a {call}")

    def _slow_disk(self, machine):
        machine.disk_latency = self._random.choice([0.1, 0.5])
        mend = partial(setattr, machine, "disk_latency", self._plan.cluster["disk_latency"])
        self._for_a_while(mend, f"the disk of {machine.name} takes {machine.disk_latency} s")

    def _drop_cache(self, machine):
        machine.disk.drop_cache()

    # Links

    def _another(self, machine):
        names = [other.name for other in self._machines if other is not machine]
        return self._random.choice(names * 3 + list(self._cluster.client_machines))

    def _cut(self, links, what):
        network = self._cluster.network
        for link in links:
            network.cut(*link)
        self._for_a_while(lambda: [network.mend(*link) for link in links], what)

    def _cut_link(self, machine):
        link = (machine.name, self._another(machine))
        self._cut([link, link[::-1]], f"{link[0]} and {link[1]} are cut apart")

    def _cut_one_way(self, machine):
        link = tuple(self._random.sample([machine.name, self._another(machine)], 2))
        self._cut([link], f"nothing goes from {link[0]} to {link[1]}")

    def _isolate(self, machine):
        links = [(machine.name, other.name) for other in self._machines if other is not machine]
        self._cut(links + [link[::-1] for link in links], f"{machine.name} reaches only clients")
        if self._random.random() < 0.7:
            self._trouble_store(machine, "unreachable")

    def _slow_link(self, machine):
        link = tuple(self._random.sample([machine.name, self._another(machine)], 2))
        delays = self._cluster.network.extra_delay
        delays[link] = self._random.choice([0.05, 0.3, 1.5])
        self._for_a_while(partial(delays.pop, link, None), f"{link[0]} to {link[1]} takes {delays[link]} s")

    def _reset(self, machine):
        other = self._another(machine)
        self._cluster.trace.note("faults", f"connections between {machine.name} and {other} are reset")
        self._cluster.network.reset(machine.name, other)

    # The store

    def _trouble_store(self, machine, condition, everyone=0.0):
        who = EVERYONE if self._random.random() < everyone else machine.name
        reasons = getattr(self._cluster.store, condition)
        reasons[who] += 1
        self._for_a_while(partial(reasons.subtract, [who]), f"store: {condition} for {who}")

    def _expire_session(self, machine):
        """Early, which a store does only when its clock or its operator misbehaves. Safety must not care."""
        self._cluster.trace.note("faults", f"the session of {machine.name} ends")
        return self._cluster.store.sessions.pop(machine.node_id, None) is not None


FAULTS = {
    "crash": Faults._crash,
    "crash of all brokers": Faults._crash_all,
    "death set to strike within disk work": Faults._crash_within_disk_work,
    "graceful restart": Faults._stop,
    "pause": Faults._pause,
    "power cut": Faults._cut_power,
    "power cut of all brokers": Faults._cut_all_power,
    "wiped disk": Faults._wipe,
    "full disk": Faults._fill_disk,
    "failing disk": Faults._fail_disk,
    "slow disk": Faults._slow_disk,
    "cold page cache": Faults._drop_cache,
    "cut link": Faults._cut_link,
    "one-way link": Faults._cut_one_way,
    "isolated broker": Faults._isolate,
    "slow link": Faults._slow_link,
    "reset connections": Faults._reset,
    "store outage for all": partial(Faults._trouble_store, condition="unreachable", everyone=1),
    "store outage for one": partial(Faults._trouble_store, condition="unreachable"),
    "store losing replies": partial(Faults._trouble_store, condition="losing_replies", everyone=0.5),
    "store delaying appends": partial(Faults._trouble_store, condition="landing_late", everyone=0.5),
    "stalled watch": partial(Faults._trouble_store, condition="watch_stalled"),
    "session ended early": Faults._expire_session,
}
