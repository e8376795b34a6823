"""The destinations of events: Kafka, a webhook and the balance cache in Redis."""
