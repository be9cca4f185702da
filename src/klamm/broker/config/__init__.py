"""The settings of brokers and topics, under Kafka's names, and how a broker reads its own."""
