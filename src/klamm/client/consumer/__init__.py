"""The consumer.

It has two sides. The application's side (`session`, `assignment`, `reader`) hands out records and runs the
rebalance callbacks. The loop's side (`fetcher`, `positions`, `offsets` and the group protocols) talks to
brokers. In the blocking class they are on two threads, and take no lock: each field that they share has one
writer, and what passes between them goes through deques.
"""
