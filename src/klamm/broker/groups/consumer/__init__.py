"""Groups under the consumer protocol (KIP-848), in which the coordinator assigns and nobody waits for all.

Three epochs chase each other. The group's rises when members, subscriptions or topics change. The target
assignment is then computed for that epoch. Each member follows at its own heartbeats: it gives up what it
must, moves to the target's epoch, and takes its new partitions as their last owners let go of them.
"""
