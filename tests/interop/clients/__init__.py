"""Other people's client libraries behind one interface, so that each scenario is written once.

A client has:

    produce(topic, records, *, acks, codec, idempotent)   returns the acknowledged offsets
    offset_for_time(topic, timestamp)                     in partition 0; None if nothing is that late
    join(topic, group, *, cooperative, instance_id)       returns a Member

Those that know the consumer protocol (KIP-848) also have:

    join_consumer_group(group, *, topic, pattern, instance_id)
"""
