"""The service, in layered areas. CONTRIBUTING.md has the map."""
