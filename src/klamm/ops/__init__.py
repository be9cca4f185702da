"""What operators ask of a cluster. It is built on the clients, so it works on any Kafka."""
