"""What every area builds on, with no feature in it: HTTP, identity, telemetry and spreadsheets."""
