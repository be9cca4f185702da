"""The producer.

    send -> serializer -> partitioner -> accumulator -> outbox -> sender -> broker

The first three run on the caller's thread, once a record, and are compiled. The rest runs on the event loop,
once a batch. The accumulator is all that the two sides share.
"""
