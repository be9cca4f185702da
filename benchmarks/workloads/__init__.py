"""The workloads by name, in the order of the table. To add one, write its module and list it here."""

from benchmarks.workloads import fetch, idle_memory, launch, produce

WORKLOADS = {
    "produce-single": produce.SINGLE_RECORDS,
    "produce-batches": produce.BATCHES,
    "fetch": fetch.FROM_PAGE_CACHE,
    "launch": launch.TO_FIRST_RECORD,
    "idle-memory": idle_memory.RESIDENT,
}
