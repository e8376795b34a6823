"""What every load tool is built on: deployments, seeding, load, and checks of the result."""
